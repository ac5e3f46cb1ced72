"""The denominator: fast scaled arithmetic, kept only where it is shown to be right.

Scaled sums lose whatever underflows, so they are lower bounds. An utterance's total is accepted if
the leak bounds what the lost mass could have become, or else if a second forward pass, which adds
the most that can be lost to every alpha, gives the same total. Its occupancies are accepted if
every frame's add up to 1. What fails in float32 is tried in float64, and then in wide numbers.
"""

from __future__ import annotations

import math
from functools import partial
from itertools import accumulate, pairwise

import numpy as np
import torch

from lfmmi.kernels.cpu import hmm_sweeps as sweeps
from lfmmi.kernels.cpu.buffers import Array, Scores, lanes_of
from lfmmi.kernels.cpu.general import general_sums
from lfmmi.kernels.cpu.hmm_layout import MASS, arrange, as_plain_graph
from lfmmi.kernels.cpu.lanes import Timeline, pack_lanes, step_costs, steps_of, use_tiles
from lfmmi.kernels.cpu.memory import aligned
from lfmmi.kernels.cpu.occupancy import SparseOccupancy
from lfmmi.kernels.cpu.schedule import (
    balance,
    fit_memory,
    forward_backward,
    in_threads,
    thread_count,
)
from lfmmi.kernels.cpu.sliced_matrix import indices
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
    for dtype in dict.fromkeys([scores.flat.dtype.type, np.float64]):
        if len(pending):
            tiled = use_tiles(steps_of(lengths[pending]).tolist(), dtype, hmm.graph.num_arcs)
            attempt = _ScaledPass(scores, shape, lengths, hmm, dtype, tiled, totals, flat)
            pending = attempt.run(pending)

    values = None if flat is None else flat[: math.prod(shape)].reshape(shape)
    if values is not None:
        written = np.where(np.isfinite(totals), lengths, 0)
        written[pending] = 0
        for index in (written < shape[1]).nonzero()[0]:
            values[index, written[index] :] = 0

    # A few utterances at a time, since their occupancies are held twice.
    threads, budget = torch.get_num_threads(), hmm.budget(len(lengths))
    for first in range(0, len(pending), threads):
        few = dict.fromkeys(pending[first : first + threads].tolist(), hmm.layout(as_plain_graph))
        exact = SparseOccupancy(shape) if occupancy else None
        general_sums(scores, lengths, few, totals, exact, clamp=hmm.score_limit, budget=budget)
        if exact is not None:
            exact.add_to(torch.from_numpy(values), torch.ones(len(lengths)))
    return totals, values


def _column_slots(hmm: LeakyHmm, dtype: type, tiled: bool, classes: int) -> Array:
    """(classes,) `indices` of each column's first slot, or of a blank one if no arc reads it."""
    layout = hmm.layout(arrange, dtype, tiled)
    slots = np.full(classes, layout.rows.slots.size - 1)
    slots[layout.columns] = layout.column_slots
    return indices(slots, layout.rows.slots.size)


class _ScaledPass:
    """One attempt at a batch, in one precision."""

    def __init__(
        self,
        scores: Scores,
        shape: tuple[int, ...],
        lengths: Array,
        hmm: LeakyHmm,
        dtype: type,
        tiled: bool,
        totals: Array,
        out: Array | None,
    ) -> None:
        self.scores, self.shape, self.lengths, self.hmm = scores, shape, lengths, hmm
        self.dtype, self.tiled, self.totals, self.out = dtype, tiled, totals, out
        self.layout = layout = hmm.layout(arrange, dtype, tiled)
        self.tiny = float(np.finfo(dtype).tiny)
        self.size, self.slots = len(layout.rows.start), layout.rows.slots.size
        self.column_slots = hmm.layout(_column_slots, dtype, tiled, shape[2])

    def run(self, utterances: Array) -> Array:
        """Fill in the totals and occupancies. Return the utterances whose results are in doubt."""
        steps = steps_of(self.lengths[utterances]).tolist()
        arcs = self.hmm.graph.num_arcs
        threads = thread_count(sum(steps) * arcs / 8)
        width, blocks = pack_lanes(steps, step_costs(self.dtype, arcs, self.tiled), threads)
        timelines = [
            Timeline([utterances[lane].tolist() for lane in block], self.lengths, width)
            for block in blocks
        ]
        costs = [len(timeline.frame) for timeline in timelines]
        threads, span = min(threads, len(costs)), 1
        if self.out is not None:
            step_bytes = (self.size + self.slots) * width * np.dtype(self.dtype).itemsize
            budget = self.hmm.budget(len(self.lengths))
            threads, span = fit_memory(max(costs), step_bytes, budget, threads)
        doubtful: list[int] = []

        def work(share: list[int]) -> None:
            memory = self._allocate(span, width)
            with np.errstate(all="ignore"):
                for block in share:
                    doubtful.extend(self._block(timelines[block], memory))

        in_threads(work, balance(costs, threads))
        return np.array(sorted(doubtful), np.int64)

    def _allocate(self, span: int, width: int) -> list[Array]:
        """The first fields of a `Block`. As one allocation, all are reused and on huge pages."""
        size, slots = self.size, self.slots
        shapes = (span + 1, size), (span, slots), (2, size), (2, size), (slots,), (slots,)
        bounds = [0, *accumulate(map(math.prod, shapes))]
        memory = aligned((bounds[-1], width), self.dtype)
        parts = zip(pairwise(bounds), shapes, strict=True)
        return [memory[first:stop].reshape(*shape, width) for (first, stop), shape in parts]

    def _block(self, timeline: Timeline, memory: list[Array]) -> list[int]:
        steps, width = timeline.frame.shape
        rows, lanes = self.layout.rows, lanes_of(self.dtype, width)
        trace: Array = np.zeros((steps, sweeps.TRACE_ROWS, width), self.dtype)
        trace[:, sweeps.BEGINS], trace[:, sweeps.ENDS] = timeline.begins, timeline.ends
        trace[:, sweeps.ACTIVE] = timeline.active
        block = sweeps.Block._make((*memory, self.column_slots, trace))
        floors: Array = np.zeros((steps, width), self.dtype)
        reads = timeline.offsets(self.scores.batch_stride, self.scores.frame_stride, idle=0)
        scores = sweeps.Frames(self.scores.flat, reads)
        clamp = self.hmm.score_limit
        forward = partial(sweeps.forward, rows, block, scores, clamp, floors, lanes)
        nowhere = sweeps.Frames(np.empty(0, np.float32), reads)
        forward_only = partial(forward, False, nowhere, 0, steps)

        block.alpha[:] = 0
        if self.out is None:
            forward_only()
            sound = np.ones(len(timeline.members), bool)
        else:
            _, frames, classes = self.shape
            writes = timeline.offsets(frames * classes, classes, idle=len(self.out) - classes)
            count = partial(forward, True, sweeps.Frames(self.out, writes))
            backward = partial(sweeps.backward, rows, block, scores, clamp, lanes)
            block.betas[0] = block.occupied[:] = 0
            # Here the backward pass is the one that is stored, so time is reversed.
            forward_backward(
                steps,
                len(block.emissions),
                lambda first, stop: backward(steps - stop, steps - first),
                lambda first, stop: count(steps - stop, steps - first),
                block.betas,
            )
            sound = self._fully_occupied(timeline, trace)

        totals = self._totals(timeline, trace)
        invalid = timeline.summed(np.isnan(trace[:, sweeps.TOP])) > 0
        sums = trace[:, sweeps.SUM].astype(np.float64)
        # End weights can underflow too.
        least_final = self.tiny / _LOST * (sums * (2 + rows.leak) + self.size)
        sound &= np.isfinite(totals) & (trace[:, sweeps.FINAL] > least_final)[timeline.ends]
        lost = self._most_lost(timeline, trace)
        unproven = sound & ~self._leak_outweighs(timeline, lost / sums)
        if unproven.any():
            floors[:] = lost
            forward_only()
            sound &= ~unproven | (abs(self._totals(timeline, trace) - totals) < _LOST)
        self.totals[timeline.members] = np.where(invalid, np.nan, totals)
        return timeline.members[~sound & ~invalid].tolist()

    def _fully_occupied(self, timeline: Timeline, trace: Array) -> Array:
        """Whether every frame's occupancies add up to the same, and that is the total."""
        found, expected = trace[:, sweeps.OCCUPIED], trace[:, sweeps.EXPECTED]
        total = trace[:, sweeps.FINAL] * MASS  # The last betas are the end weights, times MASS.
        right = (abs(found / expected - 1) < _UNOCCUPIED) & (found > self.tiny / _LOST)
        right &= ~timeline.ends | (abs(total / expected - 1) < _UNOCCUPIED)
        return timeline.summed(~right) == 0

    def _totals(self, timeline: Timeline, trace: Array) -> Array:
        scale, top, final = (
            trace[:, row].astype(np.float64) for row in (sweeps.SCALE, sweeps.TOP, sweeps.FINAL)
        )
        frames = timeline.summed(top - np.log(scale) + self.layout.log_step)
        return frames + np.log(final[timeline.ends]) + self.layout.log_boundary

    def _most_lost(self, timeline: Timeline, trace: Array) -> Array:
        """(steps, lanes) the most that underflow can take from one alpha at each step.

        A weight or an emission that underflows would have multiplied at most all the mass. A
        term of the product that underflows would then have been scaled up.
        """
        scale = np.where(timeline.active, trace[:, sweeps.SCALE].astype(np.float64), 1.0)
        terms = 4 * (self.layout.max_degree + 2)
        return self.tiny * (1 + self.hmm.leak) ** 2 * (8 * MASS + terms * (1 + scale))

    def _leak_outweighs(self, timeline: Timeline, lost: Array) -> Array:
        """Whether the loss is negligible whatever follows: the leak gives state j leak * pi[j]."""
        if self.hmm.leak == 0:
            return np.zeros(len(timeline.members), bool)
        gain = self.layout.inverse_pi / self.hmm.leak + self.size
        # The second term is for the start, whose sum is MASS.
        return (timeline.summed(lost) + self.tiny / MASS) * gain < _LOST
