"""A synthetic lexicon and text: words with Zipf frequencies, and random pronunciations."""

import numpy as np

PHONES = 39


def zipf(random, count, size, offset):
    weights = 1 / (np.arange(count) + offset)
    return random.choice(count, size, p=weights / weights.sum())


def write_lexicon(path, size):
    """Return its words, the commonest first. A tenth have two pronunciations."""
    random = np.random.default_rng(0)
    words = np.array([f"W{index}" for index in range(size)], object)
    # As in English, common words are short.
    lengths = 1 + random.poisson(0.55 * np.log(np.arange(size) + 5))
    names = np.array([f"P{phone}" for phone in range(PHONES)], object)
    spelt = np.split(names[zipf(random, PHONES, lengths.sum(), 6)], lengths.cumsum()[:-1])
    with open(path, "w") as file:
        for word, phones, variant in zip(words, spelt, random.random(size) < 0.1, strict=True):
            file.write(f"{word} {' '.join(phones)}\n")
            if variant:
                phones[random.integers(len(phones))] = random.choice(names)
                file.write(f"{word} {' '.join(phones)}\n")
    return words


def sentences(words, sizes, seed=0):
    """One of each of `sizes` words."""
    drawn = words[zipf(np.random.default_rng(seed), len(words), np.sum(sizes), 2)]
    return [" ".join(sentence) for sentence in np.split(drawn, np.cumsum(sizes)[:-1])]
