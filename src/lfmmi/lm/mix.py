"""The linear interpolation of two n-gram models, as one back-off model."""

import math

import numpy as np

from lfmmi.lm.ngram import ArpaLm, Level
from lfmmi.support.arrays import Floats, Ints
from lfmmi.text.words import in_case, is_tag, letter_case

_LEAST_MASS = 1e-7  # What float32 probabilities can leave over.


def mix_lms(first: ArpaLm, second: ArpaLm, weight: float, case: str | None = None) -> ArpaLm:
    """Give `second` a share of `weight`, from 0 to 1.

    Every n-gram that either model lists gets the exact mixture. The rest back off, with weights
    that make each history's probabilities add up to 1.

    Args:
        case: "upper" or "lower", to put a model that is all in the other case into that one.
    """
    if weight in (0, 1):
        return second if weight else first
    names = [_vocabulary_in_case(lm, case) for lm in (first, second)]
    index = {word: i for i, word in enumerate(dict.fromkeys(names[0] + names[1]))}
    vocabulary, size = list(index), len(index)
    parts = [
        (lm, np.array([index[word] for word in words]), math.log(share))
        for lm, words, share in zip((first, second), names, (1 - weight, weight), strict=True)
    ]
    levels: list[Level] = []
    for n in range(1, max(first.order, second.order) + 1):
        ids = np.concatenate([new_id[lm.ngrams(n)[0]] for lm, new_id, _ in parts if lm.order >= n])
        keys = ids[:, 0]
        for level, column in zip(levels, ids.T[1:], strict=True):
            keys = level.keys.searchsorted(keys) * size + column
        keys, rows = np.unique(keys, return_index=True)
        ids, log_probs = ids[rows], np.full(len(keys), -np.inf)
        for lm, new_id, log_share in parts:
            old_id = np.full(size, -1)
            old_id[new_id] = np.arange(len(new_id))
            log_probs = np.logaddexp(log_probs, _last_word(lm, old_id[ids]) + log_share)
        if levels:
            shorter = _last_word(ArpaLm(vocabulary, levels), ids[:, 1:])
            left, below = (
                (1 - np.bincount(keys // size, np.exp(each), len(levels[-1].keys))).clip(
                    _LEAST_MASS
                )
                for each in (log_probs, shorter)
            )
            levels[-1].backoffs[:] = np.log(left / below)
        levels.append(Level(keys, log_probs.astype(np.float32), np.zeros(len(keys), np.float32)))
    return ArpaLm(vocabulary, levels)


def _last_word(lm: ArpaLm, ids: Ints) -> Floats:
    """(ngrams,) log P(last word | the others), for `ids` (ngrams, n), where -1 is OOV."""
    return lm._score(ids.ravel(), np.arange(0, ids.size, ids.shape[1])).reshape(ids.shape)[:, -1]


def _vocabulary_in_case(lm: ArpaLm, case: str | None) -> list[str]:
    words = [word if is_tag(word) else in_case(word, case) for word in lm.vocabulary]
    return words if letter_case(lm.words) and len(set(words)) == len(words) else lm.vocabulary
