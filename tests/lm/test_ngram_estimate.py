import functools
import itertools
import math
import random
from collections import Counter, defaultdict

import numpy as np
import pytest

from lfmmi.errors import InputError
from lfmmi.lm.estimate import estimate_lm
from lfmmi.lm.ngram import ArpaLm


def zipf_text(seed, sentences, words):
    rng = random.Random(seed)
    names = [f"w{index}" for index in range(words)]
    weights = [1 / rank for rank in range(1, words + 1)]
    return [" ".join(rng.choices(names, weights, k=rng.randrange(9))) for _ in range(sentences)]


CORPORA = {
    "one empty sentence": [""],
    "one word": ["a"],
    "isolated words": ["yes", "no", "stop"] * 20,
    "small": zipf_text(0, 12, 5),
    "large enough to estimate discounts": zipf_text(1, 400, 150),
}


@pytest.mark.parametrize("order", [1, 2, 3, 5])
@pytest.mark.parametrize("corpus", CORPORA)
def test_every_history_sums_to_one(corpus, order):
    lm = estimate_lm(CORPORA[corpus], order, vocabulary=["unseen"])
    seen = [text.split()[:n] for text in CORPORA[corpus][:4] for n in range(5)]
    for history in [*seen, *map(list, itertools.product(lm.words[:3], repeat=2))]:
        scores = lm.word_log_probs([history, *([*history, word] for word in lm.words)])
        following = np.array([score[len(history)] for score in scores])
        assert np.isfinite(following).all()
        assert np.exp(following).sum() == pytest.approx(1, abs=1e-5)


def test_bigram_worked_by_hand():
    # Distinct predecessors: a 1, b 1, </s> 2. The default discounts free half of every count.
    unigram_b = 0.5 / 4 + 0.5 / 3
    lm = estimate_lm(["a b", "a"], 2)
    assert math.exp(lm.word_log_probs([["a", "b"]])[0][1]) == pytest.approx(0.25 + unigram_b / 2)
    assert math.exp(lm.word_log_probs([["b"]])[0][0]) == pytest.approx(unigram_b / 2)


def test_isolated_words_keep_nearly_all_the_mass():
    lm = estimate_lm(CORPORA["isolated words"], 4)
    assert lm.order == 3
    assert sum(math.exp(lm.sentence_log_prob([word])) for word in lm.words) > 0.9


def test_written_sentence_ends_and_sentence_order_change_nothing():
    text = CORPORA["small"]
    marked = estimate_lm([f"<s> {line} </s>" for line in reversed(text)])
    for ours, theirs in zip(marked.ngrams(3), estimate_lm(text).ngrams(3), strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_a_vocabulary_may_be_the_lines_of_a_file():
    assert estimate_lm(["a\n"], vocabulary=["a\n", "\n", "b\r\n"]).words == ["a", "b"]


def test_refusals():
    with pytest.raises(InputError, match="not one string"):
        estimate_lm("train.txt")
    with pytest.raises(InputError, match="not one string"):
        estimate_lm(["a"], vocabulary="<unk>")
    with pytest.raises(InputError, match="no text"):
        estimate_lm([])
    with pytest.raises(InputError, match="at least 1"):
        estimate_lm(["a"], 0)


def table_of(lm):
    """Each listed n-gram's probability."""
    table = {}
    for n in range(1, lm.order + 1):
        for ids, log_prob, _ in zip(*lm.ngrams(n), strict=True):
            table[tuple(lm.vocabulary[i] for i in ids)] = math.exp(log_prob)
    return table


def following(lm, history):
    """The probabilities of </s> and of each word, after a history that starts the sentence."""
    scores = lm.word_log_probs([history, *([*history, word] for word in lm.words)])
    return np.exp([score[len(history)] for score in scores])


def plain_kneser_ney(text, order, kept=None):
    """Chen and Goodman's formulas on dicts. With `kept`, the other n-grams are pruned."""
    raw = Counter()
    for line in text:
        words = ("<s>", *line.split(), "</s>")
        raw.update(words[i : i + n] for n in range(1, order + 1) for i in range(len(words) - n + 1))
    del raw["<s>",]
    before = Counter(ngram[1:] for ngram in raw)
    counts = {g: c if len(g) == order or g[0] == "<s>" else before[g] for g, c in raw.items()}
    discounts = {}
    for n in range(1, order + 1):
        seen = Counter(c for g, c in counts.items() if len(g) == n)
        y = seen[1] / (seen[1] + 2 * seen[2] or 1)
        found = [k - (k + 1) * y * seen[k + 1] / (seen[k] or 1) for k in (1, 2, 3)]
        valid = all(seen[k] for k in (1, 2, 3, 4)) and min(found) > 0
        discounts[n] = found if valid else [0.5, 1, 1.5]
    after = defaultdict(dict)
    for ngram in sorted(counts, key=len, reverse=True):
        after[ngram[:-1]][ngram[-1]] = counts[ngram]
        if kept is not None and ngram not in kept:
            counts[ngram[1:]] += counts[ngram] - 1

    @functools.cache
    def distribution(history):
        uniform = dict.fromkeys(after[()], 1 / len(after[()]))
        lower = distribution(history[1:]) if history else uniform
        if not (seen := after.get(history)):
            return lower
        listed = {w: c for w, c in seen.items() if kept is None or (*history, w) in kept}
        cuts = {w: discounts[len(history) + 1][min(c, 3) - 1] for w, c in listed.items()}
        total, freed = sum(seen.values()), sum(cuts.values())
        probs = {w: (c - cuts[w] + freed * lower[w]) / total for w, c in listed.items()}
        rest = sum(p for w, p in lower.items() if w not in listed)
        left = 1 - sum(probs.values())
        return {w: probs[w] if w in probs else left * p / rest for w, p in lower.items()}

    return distribution


@pytest.mark.parametrize("share", [None, 0.6, 0.2])
@pytest.mark.parametrize("order", [1, 2, 3, 4])
@pytest.mark.parametrize("corpus", CORPORA)
def test_probabilities_are_those_of_the_plain_formulas(corpus, order, share):
    text = CORPORA[corpus]
    full = estimate_lm(text, order)
    size = share and math.ceil(share * sum(full.counts))
    lm = estimate_lm(text, order, max_ngrams=size)
    if size:
        assert sum(lm.counts) == max(size, len(full.vocabulary))
    expected = plain_kneser_ney(text, order, table_of(lm) if size else None)
    for line in [*text[:8], " ".join(reversed(lm.words[:4]))]:
        for end in range(len(line.split()) + 1):
            history = line.split()[:end]
            probs = expected(("<s>", *history)[max(end + 2 - order, 0) :])
            wanted = [probs[word] for word in ["</s>", *lm.words]]
            np.testing.assert_allclose(following(lm, history), wanted, rtol=1e-5)


@pytest.mark.parametrize("seed", range(12))
def test_every_context_of_a_pruned_and_limited_model_sums_to_one(seed, tmp_path):
    rng = random.Random(seed)
    text = ["w0 w1", *zipf_text(seed, rng.choice([3, 60]), rng.choice([3, 9]))]
    words = {"w0", *(f"w{index}" for index in range(9) if rng.random() < 0.7)}
    size = rng.choice([None, 1, 25, 80])
    lm = estimate_lm(text, rng.randint(2, 5), max_ngrams=size, keep_word=words.__contains__)
    assert set(lm.words) == words & set(" ".join(text).split())
    lm.write(tmp_path / "lm.arpa")
    lm, table = ArpaLm.read(tmp_path / "lm.arpa"), table_of(lm)
    assert table_of(lm) == pytest.approx(table, rel=1e-5)
    for ngram in table:
        assert len(ngram) == 1 or (ngram[1:] in table and ngram[:-1] in table)
        if ngram[-1] != "</s>":
            history = [word for word in ngram if word != "<s>"]
            assert following(lm, history).sum() == pytest.approx(1, abs=1e-5)


def test_pruning_keeps_the_phrases_and_drops_the_noise():
    rng = random.Random(0)
    phrases = [(f"w{i}", f"w{i + 10}", f"w{i + 20}") for i in range(5, 10)]
    text = [f"{line} {' '.join(rng.choice(phrases))}" for line in zipf_text(2, 600, 40)]
    train, test = text[:500], [line.split() for line in text[500:]]
    full, pruned = estimate_lm(train), estimate_lm(train, max_ngrams=100)
    assert sum(full.counts) > 2000
    assert {phrase[:2] for phrase in phrases} <= table_of(pruned).keys()
    losses = [-np.concatenate(lm.word_log_probs(test)).mean() for lm in (full, pruned)]
    assert losses[1] < 1.02 * losses[0]


def test_no_ngram_spans_a_dropped_word():
    lm = estimate_lm(["a x b", "x"], keep_word=lambda word: word != "x")
    assert {ngram for ngram in table_of(lm) if len(ngram) > 1} == {("<s>", "a"), ("b", "</s>")}
