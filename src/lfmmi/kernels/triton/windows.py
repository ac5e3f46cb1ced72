"""Keeping forward-backward within a memory budget.

The batch is first split into groups. If one block of utterances is still too large, its frames are
cut into windows: a first pass keeps alpha only where each window starts, and a second pass, from
the last window to the first, computes alpha again beside beta.
"""

from __future__ import annotations

from collections.abc import Iterator
from math import isqrt
from typing import NamedTuple

from torch import Tensor

BLOCK = 32  # Fewer utterances at a time would leave most of the device idle.
_FORWARD_ONLY_WINDOW = 16  # With nothing to recompute, short windows beat a split batch.


class Plan(NamedTuple):
    group: int  # utterances at a time
    window: int  # frames at a time


def plan(
    batch: int, frames: int, budget: int, *, state_bytes: int, frame_bytes: int, revisit: bool
) -> Plan:
    """Choose the largest group, then the longest window, that fit.

    If nothing fits, the result is the smallest there is: one block, and about sqrt(frames).

    Args:
        state_bytes: the size of one utterance's alpha at one frame.
        frame_bytes: the size of all that a window holds for it at one frame, alpha included.
        revisit: whether alpha is needed again on the way back.
    """

    def needs(window: int) -> int:
        checkpoints = (frames - 1) // window if revisit else 0
        # Three more frames cover the window's far edge and what is carried between windows.
        return (window + 3) * frame_bytes + checkpoints * state_bytes

    frames = max(frames, 1)
    wanted = frames if revisit else min(frames, _FORWARD_ONLY_WINDOW)
    group = min(batch, max(budget // needs(wanted) // BLOCK, 1) * BLOCK)
    leanest = max(isqrt(frames * state_bytes // frame_bytes), 1) if revisit else 1
    window = max(min(frames, budget // (group * frame_bytes)), leanest)
    while window > leanest and group * needs(window) > budget:
        window -= 1
    return Plan(group, window)


def windows(alpha: Tensor, frames: int, *, revisit: bool) -> Iterator[tuple[int, bool]]:
    """Yield the first frame of each window to sweep, and whether this is the way back.

    `alpha` is (utterances or blocks, window + 1, ...). The caller sweeps it from its first slot to
    its last; between windows, this puts the right values in the first.
    """
    *earlier, last = range(0, max(frames, 1), alpha.shape[1] - 1)
    checkpoints = []
    for start in earlier:
        yield start, False
        if revisit:
            checkpoints.append((start, alpha[:, 0].clone()))
        alpha[:, 0] = alpha[:, -1]
    yield last, revisit
    while checkpoints:
        start, alpha[:, 0] = checkpoints.pop()
        yield start, True
