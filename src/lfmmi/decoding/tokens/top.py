"""Finding the largest few of many scores, which is much of a search's time."""

import numpy as np

from lfmmi.support.arrays import Floats, Ints

_GROUPS = 128  # Enough for numpy to find their maxima at the speed of memory.
_MAX_SORTED_SCORES = 1000  # Up to here, one sort costs less than the calls that would avoid it.


def topk(scores: Floats, count: int) -> tuple[Floats, Ints]:
    """The `count` largest of each row of (rows, width), best first, and their columns.

    Finite ties go to the lower column. The column that goes with `-inf` may be any.
    """
    height, width = scores.shape
    if count >= width or scores.size <= _MAX_SORTED_SCORES:
        columns = (-scores).argsort(axis=1, stable=True)[:, :count]
        return scores[np.arange(height)[:, None], columns], columns

    # Only the few scores that reach a row's floor are sorted, in a table with a row for each.
    rows, columns = np.divmod(np.flatnonzero(scores >= _floors(scores, count)), width)
    places = np.arange(len(rows)) - np.searchsorted(rows, np.arange(height))[rows]
    shape = height, max(count, places.max(initial=0) + 1)
    values, table = np.full(shape, -np.inf, scores.dtype), np.zeros(shape, np.int64)
    values[rows, places], table[rows, places] = scores[rows, columns], columns
    best = np.arange(height)[:, None], (-values).argsort(axis=1, stable=True)[:, :count]
    return values[best], table[best]


def _floors(scores: Floats, count: int) -> Floats:
    """(rows, 1) finite values that each row's `count` largest finite scores reach.

    Deal a row's columns into groups, like cards. The maxima of `count` groups are `count` of its
    scores, so the smallest of them is such a floor.
    """
    height, width = scores.shape
    if width >= 2 * _GROUPS and count <= _GROUPS // 4:
        scores = scores[:, : width - width % _GROUPS].reshape(height, -1, _GROUPS).max(1)
    floors = np.partition(scores, -count, axis=1)[:, -count, None]
    return np.maximum(floors, np.finfo(scores.dtype).min)
