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

from lfmmi.kernels.cpu.buffers import Array, Scores, lanes_of
from lfmmi.kernels.cpu.general import general_sums
from lfmmi.kernels.cpu.hmm_backward import backward
from lfmmi.kernels.cpu.hmm_block import Block, Frames
from lfmmi.kernels.cpu.hmm_checks import ACCEPTED, LOST, REJECTED, UNPROVEN, check
from lfmmi.kernels.cpu.hmm_forward import forward
from lfmmi.kernels.cpu.hmm_layout import arrange, as_plain_graph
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
from lfmmi.kernels.cpu.sliced_matrix import TILE, eighths
from lfmmi.kernels.interface import LeakyHmm


def leaky_sums(
    scores: Scores, shape: tuple[int, ...], lengths: Array, hmm: LeakyHmm, occupancy: bool
) -> tuple[Array, Array | None]:
    """Return the totals (batch,) and, if asked, the occupancy (batch, frames, classes)."""
    totals = np.full(len(lengths), np.nan)
    # Idle lanes write to one more frame at the end.
    flat = aligned((math.prod(shape) + shape[2],), np.float32) if occupancy else None
    frames, pending = lengths.tolist(), list(range(len(lengths)))
    for dtype in dict.fromkeys([scores.flat.dtype.type, np.float64]):
        if pending:
            steps = [steps_of(frames[index]) for index in pending]
            tiled = use_tiles(steps, dtype, hmm.graph.num_arcs)
            attempt = _ScaledPass(scores, shape, frames, hmm, dtype, tiled, totals, flat)
            pending = attempt.run(pending, steps)

    values = None if flat is None else flat[: math.prod(shape)].reshape(shape)
    if values is not None:
        for index, total in enumerate(totals.tolist()):
            written = frames[index] if math.isfinite(total) else 0
            if written < shape[1]:
                values[index, written:] = 0

    # A few utterances at a time, since their occupancies are held twice.
    threads, budget = torch.get_num_threads(), hmm.budget(len(lengths))
    for first in range(0, len(pending), threads):
        few = dict.fromkeys(pending[first : first + threads], hmm.layout(as_plain_graph))
        exact = SparseOccupancy(shape) if occupancy else None
        general_sums(scores, lengths, few, totals, exact, clamp=hmm.score_limit, budget=budget)
        if exact is not None:
            exact.add_to(torch.from_numpy(values), torch.ones(len(lengths)))
    return totals, values


def _column_slots(hmm: LeakyHmm, dtype: type, vector_rows: int, classes: int) -> Array:
    """(classes,) each column's first slot, or a blank one if no arc reads it."""
    layout = hmm.layout(arrange, dtype, vector_rows)
    slots = np.full(classes, layout.rows.slots.size - 1)
    slots[layout.columns] = layout.column_slots
    return eighths(slots, layout.rows.slots.size, TILE)


class _ScaledPass:
    """One attempt at a batch, in one precision."""

    def __init__(
        self,
        scores: Scores,
        shape: tuple[int, ...],
        lengths: list[int],
        hmm: LeakyHmm,
        dtype: type,
        tiled: bool,
        totals: Array,
        out: Array | None,
    ) -> None:
        self.scores, self.shape, self.lengths, self.hmm = scores, shape, lengths, hmm
        self.dtype, self.tiled, self.totals, self.out = dtype, tiled, totals, out
        self.vector_rows = TILE if tiled else 1
        layout = hmm.layout(arrange, dtype, self.vector_rows)
        self.rows, self.size, self.slots = layout.rows, len(layout.rows.end), layout.rows.slots.size
        self.column_slots = hmm.layout(_column_slots, dtype, self.vector_rows, shape[2])
        self.constants = layout.constants

    def run(self, utterances: list[int], steps: list[int]) -> list[int]:
        """Fill in the totals and occupancies. Return the utterances whose results are in doubt.

        Their totals are left NaN.
        """
        arcs = self.hmm.graph.num_arcs
        threads = thread_count(sum(steps) * arcs / 8)
        width, blocks = pack_lanes(steps, step_costs(self.dtype, arcs, self.tiled), threads)
        timelines = [
            Timeline([[utterances[item] for item in lane] for lane in block], self.lengths, width)
            for block in blocks
        ]
        costs = [timeline.steps for timeline in timelines]
        threads, span = min(threads, len(costs)), 1
        if self.out is not None:
            step_bytes = (self.size + self.slots) * width * np.dtype(self.dtype).itemsize
            budget = self.hmm.budget(len(self.lengths))
            threads, span = fit_memory(max(costs), step_bytes, budget, threads)
        doubtful: list[int] = []

        def work(share: list[int]) -> None:
            memory = self._allocate(span, width)
            for block in share:
                doubtful.extend(self._block(timelines[block], memory))

        in_threads(work, balance(costs, threads))
        return sorted(doubtful)

    def _allocate(self, span: int, width: int) -> list[Array]:
        """The first fields of a `Block`. As one allocation, all are reused and on huge pages."""
        size, slots = self.size, self.slots
        shapes = (span + 1, size), (span, slots), (2, size), (2, size), (slots,), (slots,)
        bounds = [0, *accumulate(map(math.prod, shapes))]
        memory = aligned((bounds[-1], width), self.dtype)
        parts = zip(pairwise(bounds), shapes, strict=True)
        return [memory[first:stop].reshape(*shape, width) for (first, stop), shape in parts]

    def _block(self, timeline: Timeline, memory: list[Array]) -> list[int]:
        steps, width, places = timeline.steps, timeline.width, timeline.places
        block = Block._make((*memory, self.column_slots, timeline.new_trace(self.dtype)))
        floors: Array = np.zeros((steps, width), self.dtype)
        reads = timeline.offsets(self.scores.batch_stride, self.scores.frame_stride, idle=0)
        common = (
            self.rows,
            block,
            Frames(self.scores.flat, reads),
            self.hmm.score_limit,
            lanes_of(self.dtype, width),
            lanes_of(self.dtype, width * self.vector_rows),
        )
        nowhere = Frames(np.empty(0, np.float32), reads)
        forward_only = partial(forward, *common, floors, False, nowhere, 0, steps)

        def judge(counted: bool) -> tuple[Array, Array]:
            totals, verdicts = np.empty(len(places)), np.empty(len(places), np.int64)
            check(self.constants, places, block.trace, counted, totals, verdicts, floors)
            return totals, verdicts

        if self.out is None:
            forward_only()
        else:
            _, frames, classes = self.shape
            writes = timeline.offsets(frames * classes, classes, idle=len(self.out) - classes)
            count = partial(forward, *common, floors, True, Frames(self.out, writes))
            block.occupied.fill(0)
            # Here the backward sweep is the one that is stored, so time is reversed.
            forward_backward(
                steps,
                len(block.emissions),
                lambda first, stop: backward(*common, steps - stop, steps - first),
                lambda first, stop: count(steps - stop, steps - first),
                block.betas,
            )
        # This also fills in the floors.
        totals, verdicts = judge(counted=self.out is not None)

        if UNPROVEN in verdicts.tolist():
            forward_only()  # This time with the floors.
            unproven = verdicts == UNPROVEN
            agree = abs(judge(counted=False)[0][unproven] - totals[unproven]) < LOST
            verdicts[unproven] = np.where(agree, ACCEPTED, REJECTED)
        doubtful = []
        for utterance, total, verdict in zip(places[:, 0].tolist(), totals, verdicts, strict=True):
            if verdict == ACCEPTED:
                self.totals[utterance] = total
            else:
                doubtful.append(utterance)
        return doubtful
