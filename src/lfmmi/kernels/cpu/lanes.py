"""Packing utterances into vector lanes, so that unequal lengths cost only their frames."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from lfmmi.kernels.cpu.buffers import Array, round_up
from lfmmi.kernels.cpu.schedule import balance
from lfmmi.support.jit import register_bytes

# Each width is compiled separately, which is not worthwhile for a smaller graph.
_ARCS_FOR_ALL_WIDTHS = 5000


def step_costs(dtype: type, arcs: int, tiled: bool) -> dict[int, float]:
    """The relative time of a step, for each number of lanes worth considering."""
    avx512 = register_bytes() == 64
    if tiled:
        return {2: 0.9, 4: 1.0} if avx512 else {2: 0.7, 4: 1.0}
    if dtype is np.float64:
        return {4: 1.0}
    if arcs < _ARCS_FOR_ALL_WIDTHS:
        return {register_bytes() // 4: 1.0}
    return {4: 0.8, 8: 1.0, 16: 1.3 if avx512 else 1.7}


def use_tiles(steps: list[int], dtype: type, arcs: int) -> bool:
    """Whether there are so few utterances that a vector should hold four states.

    The choice changes the order of the sums, so it must not depend on the number of threads.
    """
    if dtype is np.float64 or arcs < _ARCS_FOR_ALL_WIDTHS:
        return False
    return sum(steps) <= 4 * max(steps)


def pack_lanes(
    steps: list[int], costs: Mapping[int, float], threads: int
) -> tuple[int, list[list[list[int]]]]:
    """Put items end to end in lanes, and lanes in blocks, so as to finish soonest.

    Returns:
        The width, and the blocks: lists of lanes, which are lists of indices into `steps`.
    """
    longest, total = max(steps), sum(steps)
    least = {w: cost * max(longest, total / (w * threads)) for w, cost in costs.items()}
    options: list[tuple[float, int, int, list[list[list[int]]]]] = []
    for width in sorted(costs, key=least.__getitem__):
        if options and min(options)[0] <= least[width]:
            break  # No packing of the remaining widths could do better.
        most, full = -(-len(steps) // width), max(1, total // (width * longest))
        for count in {most, full, min(full + 1, most), round_up(full, threads)}:
            lanes = balance(steps, count * width)
            blocks = [lanes[first : first + width] for first in range(0, len(lanes), width)]
            sizes = [sum(steps[item] for item in block[0]) for block in blocks]
            time = max(sum(sizes[block] for block in share) for share in balance(sizes, threads))
            options.append((time * costs[width], sizes[0], width, blocks))
    return min(options)[2:]


def steps_of(lengths: Array) -> Array:
    """The steps that utterances take in a lane: an idle one, their frames, and one to be even."""
    return round_up(lengths + 1, 2)


class Timeline:
    """Which utterance and frame each lane of a block has at each step."""

    def __init__(self, lanes: list[list[int]], lengths: Array, width: int) -> None:
        taken = steps_of(lengths)
        steps = max(int(taken[lane].sum()) for lane in lanes)
        # All three are (steps, lanes). The frame is -1 at idle steps.
        self.utterance = np.zeros((steps, width), np.int64)
        self.frame = np.full((steps, width), -1)
        self.begins, self.ends = np.zeros((2, steps, width), bool)
        for position, lane in enumerate(lanes):
            step = 0
            for index in lane:
                stop = step + lengths[index] + 1
                self.utterance[step:stop, position] = index
                self.frame[step + 1 : stop, position] = np.arange(lengths[index])
                self.begins[step, position] = self.ends[stop - 1, position] = True
                step += taken[index]
        self.active = self.frame >= 0
        self.members = self.utterance[self.ends]
        self.batch = len(lengths)
        self._owner = np.where(self.active, self.utterance, self.batch).ravel()

    def offsets(self, batch_stride: int, frame_stride: int, idle: int) -> Array:
        starts = self.utterance * batch_stride + self.frame * frame_stride
        return np.where(self.active, starts, idle)

    def summed(self, values: Array) -> Array:
        """Add up (steps, lanes) over the frames of each of `members`."""
        return np.bincount(self._owner, values.ravel(), self.batch)[self.members]
