"""The linear interpolation of two n-gram models, as one back-off model."""

import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from lfmmi.lm.levels import Level, ngram_ids, ngram_keys
from lfmmi.lm.ngram import ArpaLm
from lfmmi.support.arrays import Floats, Ints
from lfmmi.text.words import letter_case, words_in_case

_MIN_MASS = 1e-7  # What float32 probabilities can leave over.
_MAX_TOTAL = 1.001  # More is no rounding error.


def mix_lms(first: ArpaLm, second: ArpaLm, weight: float, case: str | None = None) -> ArpaLm:
    """Give `second` a share of `weight`, from 0 to 1.

    Every n-gram that either model lists gets the exact mixture. The rest back off, with weights
    that make each history's probabilities add up to 1.

    Args:
        case: "upper" or "lower", to put a model that is all in the other case into that one.
    """
    if weight in (0, 1):
        return second if weight else first
    models = (first, second)
    spellings = [_vocabulary_in_case(lm, case) for lm in models]
    vocabulary = list(dict.fromkeys(spellings[0] + spellings[1]))
    index = {word: position for position, word in enumerate(vocabulary)}
    new_ids = [np.array([index[word] for word in words], np.int32) for words in spellings]

    def ngrams() -> Iterator[Ints]:
        for n in range(1, max(first.order, second.order) + 1):
            pairs = zip(models, new_ids, strict=True)
            yield np.concatenate([ids[lm.ngrams(n)[0]] for lm, ids in pairs if lm.order >= n])

    def mixture(ids: Ints) -> Floats:
        log_probs = np.full(len(ids), -np.inf)
        for lm, new_id, share in zip(models, new_ids, (1 - weight, weight), strict=True):
            old_id = np.full(len(vocabulary), -1, np.int32)
            old_id[new_id] = np.arange(len(new_id))
            log_probs = np.logaddexp(log_probs, lm.ngram_log_probs(old_id[ids]) + math.log(share))
        return log_probs

    return approximate_lm(vocabulary, ngrams(), mixture)


def approximate_lm(
    vocabulary: list[str], ngrams: Iterable[Ints], log_probs_of: Callable[[Ints], Floats]
) -> ArpaLm:
    """Make the back-off model that has another model's probabilities for the n-grams given.

    Args:
        ngrams: for each order, ids (ngrams, n), perhaps repeated. The 1-grams are all the words,
            and each longer n-gram's context is listed in the order below.
        log_probs_of: gives log P(last word | the others) for sorted ids (ngrams, n).
    """
    levels: list[Level] = []
    for listed in ngrams:
        keys = np.sort(ngram_keys(levels, listed) if levels else listed[:, 0].astype(np.int64))
        keys = keys[np.append(True, keys[1:] != keys[:-1])]
        level = Level(keys, np.zeros(len(keys), np.float32), np.zeros(len(keys), np.float32))
        ids = ngram_ids([*levels, level], np.arange(len(keys)))
        level.log_probs[:] = log_probs = log_probs_of(ids)
        if levels:
            contexts, backoffs = keys // len(vocabulary), levels[-1].backoffs
            shorter = ArpaLm.from_levels(vocabulary, levels).ngram_log_probs(ids[:, 1:])
            mass = np.bincount(contexts, np.exp(log_probs), len(backoffs))
            shorter_mass = np.bincount(contexts, np.exp(shorter), len(backoffs))
            backoffs[:] = np.log((1 - mass).clip(_MIN_MASS) / (1 - shorter_mass).clip(_MIN_MASS))
            # A model that was written or edited by hand may not add up to 1. No weight can mend it.
            backoffs[np.maximum(mass, shorter_mass) > _MAX_TOTAL] = 0
        levels.append(level)
    return ArpaLm.from_levels(vocabulary, levels)


def _vocabulary_in_case(lm: ArpaLm, case: str | None) -> list[str]:
    words = words_in_case(lm.vocabulary, case)
    return words if letter_case(lm.words) and len(set(words)) == len(words) else lm.vocabulary
