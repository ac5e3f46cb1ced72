"""Packing utterances into vector lanes, so that unequal lengths cost only their frames."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from lfmmi.kernels.cpu.buffers import Array, round_up
from lfmmi.kernels.cpu.jit import register_bytes
from lfmmi.kernels.cpu.schedule import balance

# Each width is compiled separately, which a smaller graph does not repay.
_ARCS_FOR_ALL_WIDTHS = 20_000


def step_costs(dtype: type, arcs: int) -> dict[int, float]:
    """The relative time of a step, for each number of lanes worth considering."""
    native = register_bytes() // 4
    if dtype is np.float64:
        return {8: 1.0}
    if arcs < _ARCS_FOR_ALL_WIDTHS:
        return {native: 1.0}
    return {4: 0.8, 8: 1.0, 16: 1.3 if native == 16 else 1.7}


def pack_lanes(
    steps: list[int], costs: Mapping[int, float], threads: int
) -> tuple[int, list[list[list[int]]]]:
    """Put items end to end in lanes, and lanes in blocks, so as to finish soonest.

    Returns:
        The width, and the blocks: lists of lanes, which are lists of indices into `steps`.
    """
    options = []
    for width, cost in costs.items():
        most = -(-len(steps) // width)
        full = max(1, sum(steps) // (width * max(steps)))
        for count in {most, full, full + 1, round_up(full, threads)}:
            lanes = balance(steps, count * width)
            blocks = [lanes[first : first + width] for first in range(0, len(lanes), width)]
            sizes = [sum(steps[item] for item in block[0]) for block in blocks]
            time = max(sum(sizes[block] for block in share) for share in balance(sizes, threads))
            options.append((time * cost, sizes[0], width, blocks))
    return min(options)[2:]


class Timeline:
    """Which utterance and frame each lane of a block has at each step."""

    def __init__(self, lanes: list[list[int]], lengths: Array, width: int) -> None:
        steps = max(int(lengths[lane].sum()) + len(lane) for lane in lanes)
        # All three are (steps, lanes). The frame is -1 at an utterance's idle step, and after all.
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
                step = stop
        self.active = self.frame >= 0
        self.members = self.utterance[self.ends]
        self.batch = len(lengths)

    def offsets(self, batch_stride: int, frame_stride: int, idle: int) -> Array:
        starts = self.utterance * batch_stride + self.frame * frame_stride
        return np.where(self.active, starts, idle)

    def summed(self, values: Array) -> Array:
        """Add up (steps, lanes) over the frames of each of `members`."""
        sums = np.bincount(self.utterance[self.active], values[self.active], self.batch)
        return sums[self.members]
