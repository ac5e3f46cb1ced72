"""A denominator arranged so that a frame is one sparse product and two emissions a row.

A *row* is a state, with one label on its self-loop and one on all its other entering arcs. A state
that is entered with several labels gets an extra row for each, which is merged into it after every
frame, so an arbitrary graph never gains arcs. States with the same future share a row.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from lfmmi.graphs.graph import Graph
from lfmmi.kernels.cpu.buffers import Array, round_up
from lfmmi.kernels.cpu.general import WideGraph, wide_graph
from lfmmi.kernels.cpu.memory import aligned_copy
from lfmmi.kernels.cpu.sliced_matrix import (
    ROW_MULTIPLE,
    SlicedMatrix,
    by_slice,
    eighths,
    order_rows,
    sliced_matrix,
    zigzag,
)
from lfmmi.kernels.interface import LeakyHmm

MASS = 2.0**40  # What alphas are scaled to add up to. It leaves room on both sides in float32.
# A row's self-loop weight, its pi, and pi carried along its entering arcs.
LOOP, PI, CARRIED_PI = 0, 1, 2


class Slots(NamedTuple):
    """The layout of a frame's emissions and occupancies.

    There are two adjacent slots for each pair of labels, entering and self-loop, that some row has.
    So a row takes one access instead of two.
    """

    size: int  # A multiple of ROW_MULTIPLE. The last slot is blank.
    copies: Array  # (copies, 2) a slot that repeats a label, and the label's first slot
    blanks: Array  # (blanks,) the slots that stand for no label


class Rows(NamedTuple):
    """What the kernels read. See sliced_matrix.py for `eighths` and `by_slice`."""

    entering: SlicedMatrix
    leaving: SlicedMatrix
    leaving_order: Array  # (rows,) `eighths`: the row that each row of `leaving` belongs to
    leaving_pi: Array  # `by_slice`: pi in that order
    runs: Array  # (2, runs) see `zigzag`
    slots: Slots
    entering_slot: Array  # (rows,) `eighths`
    factors: Array  # (slices, 3, rows of a vector, 4) `by_slice`: LOOP, PI and CARRIED_PI
    start: Array  # (rows,) adding up to MASS
    end: Array  # (rows,) at most 1
    merges: Array  # (extra rows, 2) the row and its state's row
    leak: float
    leaked_end: float  # pi . end


class Constants(NamedTuple):
    """What it takes to turn the sweeps' sums into totals, and to check them."""

    tiny: float  # The smallest normal number of the precision.
    leak: float
    size: int  # The number of rows.
    log_step: float  # What the weights were divided by, so that no state's add up to more than 1.
    log_boundary: float  # The same for start and end together.
    max_degree: int
    inverse_pi: float  # The sum of 1 / pi over the states that can be reached.


@dataclass(frozen=True)
class HmmLayout:
    rows: Rows
    constants: Constants
    columns: Array  # (labels,) those that the graph reads
    column_slots: Array  # (labels,) the first slot of each


def boundary_logs(hmm: LeakyHmm) -> tuple[Array, Array]:
    if hmm.boundary == "graph":
        return hmm.graph.initial.astype(np.float64), hmm.graph.final.astype(np.float64)
    return _log(hmm.start), np.zeros(hmm.graph.num_states)


def arrange(hmm: LeakyHmm, dtype: type, vector_rows: int) -> HmmLayout:
    """Lay the graph out for vectors that hold one row, or a tile of four."""
    graph = hmm.graph
    (start, log_start), (end, log_end) = map(_scaled, boundary_logs(hmm))
    state, kept = _lump(graph, boundary_logs(hmm)[1])
    states, own = len(kept), kept[state[graph.src]] == graph.src
    start, end = np.bincount(state, start, states), end[kept]
    pi = np.bincount(state, hmm.stationary, states)
    columns, label = np.unique(graph.label[own], return_inverse=True)
    unused, src, dst = len(columns), state[graph.src[own]], state[graph.dst[own]]
    weight, log_step = _scaled(graph.weight[own].astype(np.float64))
    outflow = np.bincount(src, weight).max(initial=1.0)
    weight, log_step = weight / outflow, log_step + math.log(outflow)
    start_scale = MASS / max(start.sum(), 1.0)

    # Each state's first self-loop stays out of the product.
    (loops,) = (src == dst).nonzero()
    loops = loops[np.unique(src[loops], return_index=True)[1]]
    arcs = np.setdiff1d(np.arange(len(src)), loops, assume_unique=True)
    pairs, pair_of_arc = np.unique(dst[arcs] * (unused + 1) + label[arcs], return_inverse=True)
    pair_state, pair_label = np.divmod(pairs, unused + 1)
    extra = np.bincount(pair_state, minlength=states)[pair_state] > 1
    pair_row = np.where(extra, states + extra.cumsum() - 1, pair_state)
    size = round_up(max(states + int(extra.sum()), 1), ROW_MULTIPLE)
    source, target = src[arcs], pair_row[pair_of_arc]

    labels, factors = np.full((2, size), unused), np.zeros((3, size))
    labels[0, pair_row], labels[1, src[loops]] = pair_label, label[loops]
    factors[LOOP, src[loops]], factors[PI, :states] = weight[loops], pi
    factors[CARRIED_PI] = np.bincount(target, pi[source] * weight[arcs], size)

    order = order_rows(target, source, size, vector_rows)
    rank = np.argsort(order)
    source, target, weight = rank[source], rank[target], weight[arcs]
    labels, factors = labels[:, order], factors[:, order]
    slots, column_slots, entering_slot = _pair_labels(labels, unused)
    leaving_order = order_rows(source, target, size, vector_rows)
    leaving_row = np.argsort(leaving_order)[source]
    rows = Rows(
        entering=sliced_matrix(target, source, weight, size, dtype, vector_rows),
        leaving=sliced_matrix(leaving_row, target, weight, size, dtype, vector_rows),
        leaving_order=eighths(leaving_order, size, vector_rows),
        leaving_pi=aligned_copy(by_slice(factors[PI, leaving_order], vector_rows), dtype),
        runs=zigzag(size),
        slots=slots,
        # With 16 bits, x86 would need an instruction more to scale each.
        entering_slot=eighths(entering_slot, slots.size, vector_rows).astype(np.uint32),
        factors=aligned_copy(np.stack([by_slice(row, vector_rows) for row in factors], 1), dtype),
        start=np.pad(start * start_scale, (0, size - states))[order].astype(dtype),
        end=np.pad(end, (0, size - states))[order].astype(dtype),
        merges=rank[np.stack([pair_row[extra], pair_state[extra]], 1)].astype(np.uint32),
        leak=float(hmm.leak),
        leaked_end=float(pi @ end),
    )
    constants = Constants(
        tiny=float(np.finfo(dtype).tiny),
        leak=rows.leak,
        size=size,
        log_step=log_step,
        log_boundary=log_start + log_end - math.log(start_scale),
        max_degree=int(np.bincount(dst).max(initial=0)),
        inverse_pi=_inverse_pi(hmm),
    )
    return HmmLayout(rows, constants, columns, column_slots)


def as_plain_graph(hmm: LeakyHmm) -> WideGraph:
    """The same sums with no leak: one more state holds the total of all the others.

    Every arc gets a copy that enters that state, and both a copy that leaves it, as the leak would.
    """
    graph = hmm.graph
    src, dst, label, weight = graph.src, graph.dst, graph.label, graph.weight.astype(np.float64)
    start, end = boundary_logs(hmm)
    if hmm.leak > 0:
        hub, leaked = np.full_like(src, graph.num_states), math.log(hmm.leak) + _log(hmm.stationary)
        weight = np.concatenate([weight, weight, *[weight + leaked[src]] * 2])
        src, dst = np.concatenate([src, src, hub, hub]), np.concatenate([dst, hub, dst, hub])
        label = np.tile(label, 4)
        start = np.append(start, np.logaddexp.reduce(start))
        end = np.append(end, np.logaddexp.reduce(leaked + end))
    return wide_graph(src, dst, label, weight, start, end)


def _lump(graph: Graph, end: Array) -> tuple[Array, Array]:
    """Number the states, giving one number to those with the same leaving arcs and end weight.

    Only the sum of their alphas matters. Unminimised graphs have two such states for each phone.

    Returns:
        (states,) each one's number, and (numbers,) the first state that has each.
    """
    order = np.lexsort((graph.label, graph.dst, graph.src))
    arcs = np.stack([graph.dst, graph.label, graph.weight], 1, dtype=np.float64)[order]
    bounds = graph.src[order].searchsorted(np.arange(graph.num_states + 1)).tolist()
    numbers: dict[tuple[float, bytes], int] = {}
    futures = zip(end.tolist(), (arcs[a:b].tobytes() for a, b in pairwise(bounds)), strict=True)
    state = np.array([numbers.setdefault(future, len(numbers)) for future in futures], np.int64)
    return state, np.unique(state, return_index=True)[1]


def _pair_labels(labels: Array, unused: int) -> tuple[Slots, Array, Array]:
    """Return the slots, each label's first one, and each row's entering one.

    Args:
        labels: (2, rows) entering and self-loop. Each number below `unused` occurs.
    """
    pairs, first_row, pair_of_row = np.unique(
        labels[0] * (unused + 1) + labels[1], return_index=True, return_inverse=True
    )
    # In the order in which a sweep first needs them, the processor fetches them ahead of it.
    order = np.argsort(first_row)
    pairs, pair_of_row = pairs[order], np.argsort(order)[pair_of_row]
    label = np.full(round_up(2 * len(pairs) + 1, ROW_MULTIPLE), unused)
    label[: 2 * len(pairs)] = np.stack(np.divmod(pairs, unused + 1), 1).ravel()
    first = np.unique(label, return_index=True)[1]
    (copies,) = ((first[label] < np.arange(len(label))) & (label < unused)).nonzero()
    slots = Slots(
        len(label),
        np.stack([copies, first[label[copies]]], 1).astype(np.uint32),
        (label == unused).nonzero()[0].astype(np.uint32),
    )
    return slots, first[:unused], 2 * pair_of_row


def _log(values: Array) -> Array:
    with np.errstate(divide="ignore"):
        return np.log(values)


def _scaled(logs: Array) -> tuple[Array, float]:
    """Return exp(logs) divided by its largest, and the log of that."""
    top = float(logs.max(initial=-np.inf))
    top = top if top > -math.inf else 0.0
    return np.exp(logs - top), top


def _inverse_pi(hmm: LeakyHmm) -> float:
    graph, pi = hmm.graph, hmm.stationary
    escapes = (pi[graph.src] > 0) & (pi[graph.dst] == 0) & (graph.weight > -np.inf)
    if escapes.any() or (boundary_logs(hmm)[0][pi == 0] > -np.inf).any():
        return math.inf
    with np.errstate(over="ignore"):
        return float((1 / pi[pi > 0]).sum())
