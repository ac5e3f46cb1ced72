"""The best path through a left-to-right graph, visiting only a band of its states at each frame.

Back pointers would take memory of frames times the band. So the forward pass keeps only the
band's scores at the start of each block of frames, and the trace computes each block again.
"""

from typing import NamedTuple

import numpy as np

from lfmmi.support.arrays import Floats, Ints
from lfmmi.support.jit import kernel

EPSILON = -1
_BLOCK = 512
_NEVER = -1e30  # The kernels are compiled on the promise that nothing is infinite.


class ArcsByTarget(NamedTuple):
    """Paths go from the first state to the last. An epsilon leads to a later state.

    Attributes:
        offsets: (states + 1,) where the arcs into each state begin.
        src, column, weight: (arcs,)
    """

    offsets: Ints
    src: Ints
    column: Ints
    weight: Floats


def banded_best_path(arcs: ArcsByTarget, scores: Floats, low: Ints, high: Ints) -> Ints:
    """(frames,) the arc that reads each frame. There must be a path.

    Args:
        scores: (frames, columns)
        low, high: (frames,) the range of states that each frame may lead to. Neither decreases.
    """
    before, after = np.full((2, len(arcs.offsets) - 1), _NEVER)

    def sweep(first: int, since: int, values: Floats) -> tuple[Ints, int, Floats]:
        """From the `values` of the states from `since` on, to the same after a block."""
        frames = slice(first, first + _BLOCK)
        lows, highs = low[frames], high[frames]
        before[since : highs[-1]] = _NEVER
        before[since : since + len(values)] = values
        back = np.empty((highs - lows).sum(), np.int32)
        _sweep(*arcs, scores[frames].astype(np.float32), lows, highs, since, before, after, back)
        return back, lows[-1], before[lows[-1] : highs[-1]].copy()

    firsts = range(0, len(scores), _BLOCK)
    kept = [(0, np.zeros(1))]
    for first in firsts[:-1]:
        kept.append(sweep(first, *kept[-1])[1:])
    path, state = np.empty(len(scores), np.int32), len(before) - 1
    for first in reversed(firsts):
        back = sweep(first, *kept.pop())[0]
        end = len(back)
        for frame in reversed(range(first, min(first + _BLOCK, len(scores)))):
            while arcs.column[arc := back[end - high[frame] + state]] == EPSILON:
                state = arcs.src[arc]
            path[frame], state = arc, arcs.src[arc]
            end -= high[frame] - low[frame]
    assert state == 0
    return path


@kernel
def _sweep(
    offsets: Ints,
    src: Ints,
    column: Ints,
    weight: Floats,
    scores: Floats,
    low: Ints,
    high: Ints,
    since: int,
    before: Floats,
    after: Floats,
    back: Ints,
) -> None:
    cell = 0
    for frame in range(len(scores)):
        for state in range(low[frame], high[frame]):
            best, chosen = _NEVER, -1
            for arc in range(offsets[state], offsets[state + 1]):
                if column[arc] != EPSILON:
                    value = before[src[arc]] + scores[frame, column[arc]] + weight[arc]
                elif src[arc] >= low[frame]:
                    value = after[src[arc]] + weight[arc]
                else:
                    continue
                if value > best:
                    best, chosen = value, arc
            after[state], back[cell] = best, chosen
            cell += 1
        for state in range(since, low[frame]):
            before[state] = _NEVER
        since = low[frame]
        for state in range(since, high[frame]):
            before[state] = after[state]
