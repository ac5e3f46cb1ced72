"""The best path through a left-to-right graph, visiting only a band of its states at each frame.

Back pointers would take memory of frames times the band. So the forward pass keeps only the
band's scores at the start of each block of frames, and the trace computes each block again.
"""

from typing import NamedTuple

import numpy as np

from lfmmi.support.arrays import Floats, Ints
from lfmmi.support.jit import kernel

EPSILON = -1
_MIN_BLOCK_FRAMES = 512
_BLOCK_CELLS = 1 << 22  # A narrow band gets longer blocks, with up to this many back pointers.
_NEVER = -1e30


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


def banded_best_path(arcs: ArcsByTarget, scores: Floats, low: Ints, high: Ints) -> Ints | None:
    """(frames,) the arc that reads each frame, or None if there is no path.

    Args:
        scores: (frames, columns) for at least one frame.
        low, high: (frames,) the range of states that each frame may lead to. Neither decreases.
    """
    before, after = np.full((2, len(arcs.offsets) - 1), _NEVER)

    def sweep(frames: slice, first_state: int, values: Floats) -> Ints:
        """Go on from the `values` of the states from `first_state` on. Return the back pointers."""
        lows, highs = low[frames], high[frames]
        before[first_state : highs[-1]] = _NEVER
        before[first_state : first_state + len(values)] = values
        back = np.empty((highs - lows).sum(), np.int32)
        block_scores = scores[frames].astype(np.float32)
        _sweep(*arcs, block_scores, lows, highs, first_state, before, after, back)
        return back

    length = max(_MIN_BLOCK_FRAMES, _BLOCK_CELLS // int((high - low).max()))
    blocks = [slice(first, first + length) for first in range(0, len(scores), length)]
    block_starts = [(0, np.zeros(1))]
    for frames in blocks[:-1]:
        sweep(frames, *block_starts[-1])
        last = frames.stop - 1
        block_starts.append((low[last], before[low[last] : high[last]].copy()))
    path, state = np.empty(len(scores), np.int32), len(before) - 1
    for frames in reversed(blocks):
        back = sweep(frames, *block_starts.pop())
        state = _trace(arcs.src, arcs.column, back, low[frames], high[frames], state, path[frames])
        if state < 0:
            return None
    assert state == 0
    return path


@kernel
def _trace(
    src: Ints, column: Ints, back: Ints, low: Ints, high: Ints, state: int, path: Ints
) -> int:
    """Fill in a block's `path` back from `state`. Return its first state, or -1 for no path."""
    end = len(back)
    for frame in range(len(path) - 1, -1, -1):
        while True:
            arc = back[end - high[frame] + state]
            if arc < 0:
                return -1
            state = src[arc]
            if column[arc] != EPSILON:
                break
        path[frame] = arc
        end -= high[frame] - low[frame]
    return state


@kernel
def _sweep(
    offsets: Ints,
    src: Ints,
    column: Ints,
    weight: Floats,
    scores: Floats,
    low: Ints,
    high: Ints,
    first_state: int,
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
        for state in range(first_state, low[frame]):
            before[state] = _NEVER
        first_state = low[frame]
        for state in range(first_state, high[frame]):
            before[state] = after[state]
