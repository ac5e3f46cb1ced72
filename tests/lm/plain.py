"""Random ARPA models, and their scores by the format's definition."""

import itertools


def random_model(rng, order, words="abc", share=0.4):
    """A table with random holes, so that some n-grams lack their prefix or suffix."""
    table = {}
    for n in range(1, order + 1):
        for ngram in itertools.product(["<s>", *words, "</s>"], repeat=n):
            if n == 1 or ("<s>" not in ngram[1:] and rng.random() < share):
                has_backoff = n < order and rng.random() < 0.7
                table[ngram] = (rng.uniform(-3, -1), rng.uniform(-1, 0.3) if has_backoff else 0)
    sections = [[ngram for ngram in table if len(ngram) == n] for n in range(1, order + 1)]
    lines = ["\\data\\", *(f"ngram {n}={len(ngrams)}" for n, ngrams in enumerate(sections, 1))]
    for n, ngrams in enumerate(sections, 1):
        rng.shuffle(ngrams)
        lines.append(f"\\{n}-grams:")
        for ngram in ngrams:
            log_prob, backoff = table[ngram]
            lines.append(f"{log_prob:.9f}\t{' '.join(ngram)}\t{backoff:.9f}")
    return table, "\n".join([*lines, "\\end\\"])


def by_definition(table, ngram):
    """log10 P(the last word | the others)."""
    if ngram in table:
        return table[ngram][0]
    return table.get(ngram[:-1], (0, 0))[1] + by_definition(table, ngram[1:])
