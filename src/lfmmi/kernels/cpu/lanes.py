"""Packing utterances into vector lanes, so that unequal lengths cost only their frames."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from lfmmi.kernels.cpu.buffers import Array, round_up
from lfmmi.kernels.cpu.hmm_block import ACTIVE, BEGINS, ENDS, TRACE_ROWS
from lfmmi.kernels.cpu.schedule import balance
from lfmmi.support.jit import kernel, register_bytes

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


def steps_of(frames: int) -> int:
    """The steps that an utterance takes in a lane: an idle one, its frames, and one to be even."""
    return frames + 2 - frames % 2


class Timeline:
    """When, and in which lane, a block runs each of its utterances."""

    def __init__(self, lanes: list[list[int]], lengths: list[int], width: int) -> None:
        places = []
        self.steps, self.width = 0, width
        for lane, utterances in enumerate(lanes):
            step = 0
            for utterance in utterances:
                places.append((utterance, lane, step, step + lengths[utterance]))
                step += steps_of(lengths[utterance])
            self.steps = max(self.steps, step)
        # (utterances, 4) each one's index in the batch, its lane, its idle step and its last step.
        self.places = np.array(places, np.int64)

    def new_trace(self, dtype: type) -> Array:
        """(steps, TRACE_ROWS, lanes) zeros, but for BEGINS, ENDS and ACTIVE."""
        trace: Array = np.zeros((self.steps, TRACE_ROWS, self.width), dtype)
        _mark_steps(self.places, trace)
        return trace

    def offsets(self, batch_stride: int, frame_stride: int, idle: int) -> Array:
        """(steps, lanes) where each frame starts in a flat array, or `idle` where there is none."""
        offsets = np.full((self.steps, self.width), idle, np.int64)
        _place_frames(self.places, batch_stride, frame_stride, offsets)
        return offsets


@kernel
def _mark_steps(places: Array, trace: Array) -> None:
    for index in range(len(places)):
        lane, begin, end = places[index, 1], places[index, 2], places[index, 3]
        trace[begin, BEGINS, lane] = trace[end, ENDS, lane] = 1
        for step in range(begin + 1, end + 1):
            trace[step, ACTIVE, lane] = 1


@kernel
def _place_frames(places: Array, batch_stride: int, frame_stride: int, offsets: Array) -> None:
    for index in range(len(places)):
        lane, begin, end = places[index, 1], places[index, 2], places[index, 3]
        first = places[index, 0] * batch_stride
        for frame in range(end - begin):
            offsets[begin + 1 + frame, lane] = first + frame * frame_stride
