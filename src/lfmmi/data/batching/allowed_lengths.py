"""Bringing utterances to a few lengths, so that batches need no padding, as Kaldi's do."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from lfmmi.data.batching.limits import Integers

# The largest factor by which a speed may be changed to reach an allowed length.
_MAX_SPEED_CHANGE = 1.12


def choose_lengths(wanted: int | Sequence[int], lengths: Integers, multiple: int) -> Integers:
    """The allowed lengths, rising: those given, or that many in a geometric series.

    The series spans `lengths` but for the shortest 1%, which cost little to pad.
    """
    if not isinstance(wanted, int):
        return np.unique(np.array(wanted, np.int64))
    series = np.geomspace(max(1, np.percentile(lengths, 1)), lengths.max(), wanted + 1)[1:]
    return np.unique(np.ceil(series.round(6) / multiple).astype(np.int64) * multiple)


def padded_lengths(lengths: Integers, allowed: Integers) -> Integers:
    """The least allowed length that holds each one, or 0 if none does."""
    return np.append(allowed, 0)[np.searchsorted(allowed, lengths)]


def speeds_to_fit(lengths: Integers, speed: float, allowed: Integers) -> NDArray[np.float64]:
    """For each length, the speed near `speed` that brings it to an allowed one, or just under.

    Speeds have two decimals, since finer ratios make resampling very slow. Padding does the rest.
    """
    middles = np.sqrt(allowed[1:] * allowed[:-1])
    nearest = allowed[np.searchsorted(middles, lengths / speed)]
    # The audio may be up to half a frame longer than its length says, and must still fit.
    speeds = np.ceil(100 * (lengths + 0.5) / (nearest + 0.5) - 1e-9) / 100
    near = (speeds <= speed * _MAX_SPEED_CHANGE) & (speeds >= speed / _MAX_SPEED_CHANGE)
    return np.where(near, speeds, speed)
