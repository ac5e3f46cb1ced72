"""How well a path's words fit the audio, as a ceiling on their confidences.

A lattice compares words only with their rivals. On music or noise no word fits, but one still beats
the others, so its posterior is high. What gives it away is the network's scores, which are then
flat, or peak on tokens that spell no word. Both show in the softmax of a frame's scores, at the
column that the path reads. A word's fit is the mean log of that over its frames.

CTC's softmax is a posterior, so speech has a fit near 0. LF-MMI leaves the choice among similar
columns to the graph, so its softmax is never near 1, and falls as columns are added. There the fit
is measured from chance, -log(columns), which makes it the usual likelihood ratio of the word to a
background model.

One word's fit is noisy, so it gets an allowance. The mean over the word and its neighbours gets
none, and the lower of the two decides. The limits were chosen on speech outside the test
sets, and on synthetic music and noise, with six models.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lfmmi.decoding.lattices.lattice import LatticePath
from lfmmi.support.arrays import Floats

_NEIGHBOURS = 3  # On either side.
_MIN_CEILING = 0.1  # Some words that fit very badly are right all the same.


class _Limits(NamedTuple):
    good: float  # From this fit up, the ceiling is 1.
    poor: float  # Here it has fallen about two thirds of the way.
    allowance: float  # How much worse than a passage one word may fit, for the same ceiling.


_CTC_LIMITS = _Limits(-0.2, -1.0, 0.2)
# In nats above chance. With fewer columns than this, certainty is nearer, and they shrink with it.
_MMI_LIMITS, _MMI_MIN_COLUMNS = _Limits(2.3, 1.95, 0.7), 40


def confidence_ceilings(
    path: LatticePath, scores: Floats, fillers: Sequence[int], *, is_ctc: bool
) -> Floats:
    """(words,) the most confidence that each word's fit allows.

    Args:
        scores: (frames, classes) what the path was decoded from.
        fillers: the columns that belong to no word.
        is_ctc: whether the model was trained with CTC's loss, whatever its topology.
    """
    if not path.words:
        return np.ones(0)
    frames = np.arange(len(path.columns))
    shifted = np.maximum(scores[frames], np.finfo(np.float32).min / 2, dtype=np.float32)
    shifted -= shifted.max(1, keepdims=True)
    frame_fits = shifted[frames, path.columns] - np.log(np.exp(shifted).sum(1))
    is_filler = np.isin(path.columns, fillers)
    word_fits = np.zeros(len(path.words))
    for index, (start, end) in enumerate(path.spans):
        own = frame_fits[start:end][~is_filler[start:end]]
        word_fits[index] = own.mean(dtype=np.float64) if len(own) else 0

    window, middle = np.ones(2 * _NEIGHBOURS + 1), slice(_NEIGHBOURS, -_NEIGHBOURS)
    sizes = np.convolve(np.ones_like(word_fits), window)[middle]
    good, poor, allowance = _CTC_LIMITS if is_ctc else _mmi_limits(scores.shape[1])
    # A word that fits very badly pays for that itself, and is kept from sinking its neighbours.
    passage_fits = np.convolve(np.maximum(word_fits, poor - allowance), window)[middle] / sizes
    shortfall = good - np.minimum(passage_fits, word_fits + allowance)
    fall = 1 - np.exp(-np.square(shortfall.clip(min=0) / (good - poor)))
    return 1 - (1 - _MIN_CEILING) * fall


def _mmi_limits(num_columns: int) -> _Limits:
    chance = -math.log(max(num_columns, 2))
    scale = min(-chance / math.log(_MMI_MIN_COLUMNS), 1)
    good, poor, allowance = _MMI_LIMITS
    return _Limits(chance + scale * good, chance + scale * poor, scale * allowance)
