"""The denominator: fast scaled arithmetic, kept only where it is shown to be right.

Scaled sums lose whatever underflows, so they are lower bounds. An utterance's total is accepted if
the leak bounds what the lost mass could have become, or else if a second forward pass, which adds
the most that can be lost to every alpha, gives the same total. Its occupancies are accepted if
every frame's add up to 1. What fails in float32 is tried in float64, and then in wide numbers.
"""

from __future__ import annotations

import math
from functools import partial

import numpy as np
import torch

from lfmmi.kernels.cpu import hmm_sweeps as sweeps
from lfmmi.kernels.cpu.buffers import Array, Scores, aligned, lanes_of
from lfmmi.kernels.cpu.general import general_sums
from lfmmi.kernels.cpu.hmm_layout import MASS, arrange, as_plain_graph
from lfmmi.kernels.cpu.jit import register_bytes
from lfmmi.kernels.cpu.occupancy import SparseOccupancy
from lfmmi.kernels.cpu.schedule import (
    balance,
    fit_memory,
    forward_backward,
    in_threads,
    thread_count,
)
from lfmmi.kernels.interface import LeakyHmm

_LOST = 5e-6  # The share of the total that underflow may take.
_UNOCCUPIED = 5e-5  # How far from 1 a frame's occupancies may add up, rounding included.


def leaky_sums(
    scores: Scores, shape: tuple[int, ...], lengths: Array, hmm: LeakyHmm, occupancy: bool
) -> tuple[Array, Array | None]:
    """Return the totals (batch,) and, if asked, the occupancy (batch, frames, classes)."""
    totals = np.full(len(lengths), np.nan)
    # Idle lanes write to one more frame at the end.
    flat = aligned((math.prod(shape) + shape[2],), np.float32) if occupancy else None
    pending = np.arange(len(lengths))
    for dtype in np.float32, np.float64:
        if len(pending):
            pending = _ScaledPass(scores, shape, lengths, hmm, dtype, totals, flat).run(pending)

    exact = SparseOccupancy(shape) if occupancy else None
    if len(pending):
        graphs = dict.fromkeys(pending.tolist(), hmm.layout(as_plain_graph))
        general_sums(
            scores, lengths, graphs, totals, exact, clamp=_clamp(hmm), budget=hmm.memory_budget
        )
    if flat is None or exact is None:
        return totals, None
    values = flat[: math.prod(shape)].reshape(shape)
    written = np.where(np.isfinite(totals), lengths, 0)
    written[pending] = 0
    for index in (written < shape[1]).nonzero()[0]:
        values[index, written[index] :] = 0
    if exact.parts:
        exact.add_to(torch.from_numpy(values), torch.ones(len(lengths)))
    return totals, values


def _clamp(hmm: LeakyHmm) -> float:
    return math.inf if hmm.clamp is None else float(hmm.clamp)


def pack_lanes(steps: list[int], width: int, threads: int) -> list[list[list[int]]]:
    """Arrange utterances end to end in lanes, and lanes in blocks, to finish soonest."""
    most = -(-len(steps) // width)
    full = max(1, sum(steps) // (width * max(steps)))
    options = []
    for count in {most, full, full + 1, -(-full // threads) * threads}:
        lanes = balance(steps, count * width)
        blocks = [lanes[first : first + width] for first in range(0, len(lanes), width)]
        costs = [sum(steps[item] for item in block[0]) for block in blocks]
        time = max(sum(costs[block] for block in share) for share in balance(costs, threads))
        options.append((time, costs[0], blocks))
    return min(options)[2]


class _Timeline:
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


class _ScaledPass:
    """One attempt at a batch, in one precision."""

    def __init__(
        self,
        scores: Scores,
        shape: tuple[int, ...],
        lengths: Array,
        hmm: LeakyHmm,
        dtype: type,
        totals: Array,
        out: Array | None,
    ) -> None:
        self.scores, self.shape, self.lengths, self.hmm = scores, shape, lengths, hmm
        self.dtype, self.totals, self.out = dtype, totals, out
        self.layout = layout = hmm.layout(arrange, dtype)
        self.tiny = float(np.finfo(dtype).tiny)
        self.width = register_bytes() // 4
        self.lanes = lanes_of(dtype, self.width)
        self.size, self.slots = len(layout.rows.start), len(layout.columns) + 1
        self.column_slots = np.full(shape[2], self.slots - 1, np.uint32)
        self.column_slots[layout.columns] = np.arange(self.slots - 1)

    def run(self, utterances: Array) -> Array:
        """Fill in the totals and occupancies. Return the utterances whose results are in doubt."""
        steps = (self.lengths[utterances] + 1).tolist()
        threads = thread_count(sum(steps) * self.hmm.graph.num_arcs / self.width)
        timelines = [
            _Timeline([utterances[lane].tolist() for lane in block], self.lengths, self.width)
            for block in pack_lanes(steps, self.width, threads)
        ]
        costs = [len(timeline.frame) for timeline in timelines]
        threads, span = min(threads, len(costs)), 1
        if self.out is not None:
            step_bytes = (self.size + self.slots) * self.width * np.dtype(self.dtype).itemsize
            threads, span = fit_memory(max(costs), step_bytes, self.hmm.memory_budget, threads)
        doubtful: list[int] = []

        def work(share: list[int]) -> None:
            alpha = aligned((span + 1, self.size, self.width), self.dtype)
            emissions = aligned((span, self.slots, self.width), self.dtype)
            with np.errstate(all="ignore"):
                for block in share:
                    doubtful.extend(self._block(timelines[block], alpha, emissions))

        in_threads(work, balance(costs, threads))
        return np.array(sorted(doubtful), np.int64)

    def _block(self, timeline: _Timeline, alpha: Array, emissions: Array) -> list[int]:
        steps, rows = len(timeline.frame), self.layout.rows
        trace = np.zeros((steps, sweeps.TRACE_ROWS, self.width), self.dtype)
        trace[:, sweeps.BEGINS], trace[:, sweeps.ENDS] = timeline.begins, timeline.ends
        trace[:, sweeps.ACTIVE] = timeline.active
        block = sweeps.Block(trace, alpha, emissions, self.column_slots)
        floors = np.zeros((steps, self.width), self.dtype)
        reads = timeline.offsets(self.scores.batch_stride, self.scores.frame_stride, idle=0)
        inputs = self.scores.flat, reads, _clamp(self.hmm), floors, self.lanes
        # Without a backward pass, two rows are enough, and stay in the cache.
        brief = block._replace(alpha=alpha[:2], emissions=emissions[:1])
        forward_only = partial(sweeps.forward, 0, steps, rows, brief, *inputs)

        alpha[0] = 0
        if self.out is None:
            forward_only()
            sound = np.ones(len(timeline.members), bool)
        else:
            _, frames, classes = self.shape
            writes = timeline.offsets(frames * classes, classes, idle=len(self.out) - classes)
            state = aligned((2 * self.size + self.slots + 1, self.width), self.dtype)
            state[:] = 0
            outputs = state, self.out, writes, self.lanes
            forward_backward(
                steps,
                len(emissions),
                lambda first, stop: sweeps.forward(first, stop, rows, block, *inputs),
                lambda first, stop: sweeps.backward(first, stop, rows, block, *outputs),
                alpha,
            )
            sound = timeline.summed(~(abs(trace[:, sweeps.OCCUPIED] - 1) < _UNOCCUPIED)) == 0

        totals = self._totals(timeline, trace)
        invalid = timeline.summed(np.isnan(trace[:, sweeps.TOP])) > 0
        sums = trace[:, sweeps.SUM].astype(np.float64)
        # End weights can underflow too.
        least_final = self.tiny / _LOST * (sums * (2 + rows.leak) + self.size)
        sound &= np.isfinite(totals) & (trace[:, sweeps.FINAL] > least_final)[timeline.ends]
        lost = self._most_lost(timeline, sums)
        unproven = sound & ~self._leak_outweighs(timeline, lost / sums)
        if unproven.any():
            floors[:] = lost
            forward_only()
            sound &= ~unproven | (abs(self._totals(timeline, trace) - totals) < _LOST)
        self.totals[timeline.members] = np.where(invalid, np.nan, totals)
        return timeline.members[~sound & ~invalid].tolist()

    def _totals(self, timeline: _Timeline, trace: Array) -> Array:
        scale, top, final = (
            trace[:, row].astype(np.float64) for row in (sweeps.SCALE, sweeps.TOP, sweeps.FINAL)
        )
        frames = timeline.summed(top - np.log(scale) + self.layout.log_step)
        return frames + np.log(final[timeline.ends]) + self.layout.log_boundary

    def _most_lost(self, timeline: _Timeline, sums: Array) -> Array:
        """(steps, lanes) the most that underflow can take from one alpha at each step.

        A weight or an emission that underflows would have multiplied at most all the mass. A
        term of the product that underflows would then have been scaled up.
        """
        scale = np.where(timeline.active, MASS / np.roll(sums, 1, axis=0), 1.0)
        terms = 4 * (self.layout.max_degree + 2)
        return self.tiny * (1 + self.hmm.leak) ** 2 * (8 * MASS + terms * (1 + scale))

    def _leak_outweighs(self, timeline: _Timeline, lost: Array) -> Array:
        """Whether the loss is negligible whatever follows: the leak gives state j leak * pi[j]."""
        if self.hmm.leak == 0:
            return np.zeros(len(timeline.members), bool)
        gain = self.layout.inverse_pi / self.hmm.leak + self.size
        # The second term is for the start, whose sum is MASS.
        return (timeline.summed(lost) + self.tiny / MASS) * gain < _LOST
