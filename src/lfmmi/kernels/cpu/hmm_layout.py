"""A denominator arranged so that a frame is one sparse product and two emissions a row.

A *row* is a state, with one label on its self-loop and one on all its other entering arcs. A state
that is entered with several labels gets an extra row for each, which is merged into it after every
frame, so an arbitrary graph never gains arcs.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lfmmi.kernels.cpu.buffers import Array, round_up
from lfmmi.kernels.cpu.general import WideGraph, wide_graph
from lfmmi.kernels.interface import LeakyHmm

GROUP = 4  # Rows whose arcs are interleaved, so that their sums do not wait on each other.
MASS = 2.0**40  # What alphas are scaled to add up to. It leaves room on both sides in float32.
_WINDOW = 512  # Rows are sorted by degree only this many at a time, to keep neighbours together.


class Product(NamedTuple):
    """A sparse matrix in groups of rows, each padded with zeros to its longest."""

    ends: Array  # (groups,) where each group's entries stop
    other: Array  # (entries,) the row that each one reads
    weight: Array  # (entries,)


class Rows(NamedTuple):
    """What the kernels read. A slot numbers a column that the graph uses; the last is for none."""

    entering: Product
    leaving: Product
    leaving_order: Array  # (rows,) the row that each row of `leaving` belongs to
    slots: Array  # (rows, 2) entering, self-loop
    factors: Array  # (rows, 3) self-loop weight, pi, and pi carried along the entering arcs
    start: Array  # (rows,) adding up to MASS
    end: Array  # (rows,) at most 1
    merges: Array  # (extra rows, 2) the row and its state's row
    leak: float
    leaked_end: float  # pi . end


@dataclass(frozen=True)
class HmmLayout:
    rows: Rows
    columns: Array  # (slots - 1,)
    log_step: float  # What the weights were divided by, so that no state's add up to more than 1.
    log_boundary: float  # The same for start and end together.
    max_degree: int
    inverse_pi: float  # The sum of 1 / pi over the states that can be reached.


def boundary_logs(hmm: LeakyHmm) -> tuple[Array, Array]:
    if hmm.boundary == "graph":
        return hmm.graph.initial.astype(np.float64), hmm.graph.final.astype(np.float64)
    return _log(hmm.stationary), np.zeros(hmm.graph.num_states)


def arrange(hmm: LeakyHmm, dtype: type) -> HmmLayout:
    graph, states = hmm.graph, hmm.graph.num_states
    columns, slot = np.unique(graph.label, return_inverse=True)
    unused = len(columns)
    src, dst = graph.src.astype(np.int64), graph.dst.astype(np.int64)
    weight, log_step = _scaled(graph.weight.astype(np.float64))
    outflow = np.bincount(src, weight).max(initial=1.0)
    weight, log_step = weight / outflow, log_step + math.log(outflow)
    (start, log_start), (end, log_end) = map(_scaled, boundary_logs(hmm))
    start_scale = MASS / max(start.sum(), 1.0)

    # Each state's first self-loop stays out of the product.
    (loops,) = (src == dst).nonzero()
    loops = loops[np.unique(src[loops], return_index=True)[1]]
    arcs = np.setdiff1d(np.arange(len(src)), loops, assume_unique=True)
    pairs, pair_of_arc = np.unique(dst[arcs] * (unused + 1) + slot[arcs], return_inverse=True)
    pair_state, pair_slot = np.divmod(pairs, unused + 1)
    extra = np.bincount(pair_state, minlength=states)[pair_state] > 1
    pair_row = np.where(extra, states + extra.cumsum() - 1, pair_state)
    size = round_up(max(states + int(extra.sum()), 1), GROUP)
    source, target = src[arcs], pair_row[pair_of_arc]

    slots, factors = np.full((size, 2), unused, np.uint32), np.zeros((size, 3))
    slots[pair_row, 0], slots[src[loops], 1] = pair_slot, slot[loops]
    pi = hmm.stationary
    factors[src[loops], 0], factors[:states, 1] = weight[loops], pi
    factors[:, 2] = np.bincount(target, pi[source] * weight[arcs], size)

    order = _order_rows(target, source, size)
    rank = np.argsort(order)
    source, target = rank[source], rank[target]
    leaving_order = _order_rows(source, target, size)
    rows = Rows(
        entering=_product(target, source, weight[arcs].astype(dtype), size),
        leaving=_product(
            np.argsort(leaving_order)[source], target, weight[arcs].astype(dtype), size
        ),
        leaving_order=leaving_order.astype(np.uint32),
        slots=slots[order],
        factors=factors[order].astype(dtype),
        start=np.pad(start * start_scale, (0, size - states))[order].astype(dtype),
        end=np.pad(end, (0, size - states))[order].astype(dtype),
        merges=rank[np.stack([pair_row[extra], pair_state[extra]], 1)].astype(np.uint32),
        leak=float(hmm.leak),
        leaked_end=float(pi @ end),
    )
    return HmmLayout(
        rows,
        columns,
        log_step,
        log_boundary=log_start + log_end - math.log(start_scale),
        max_degree=int(np.bincount(dst).max(initial=0)),
        inverse_pi=_inverse_pi(hmm),
    )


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


def _order_rows(row: Array, other: Array, size: int) -> Array:
    """BatchSpec rows so that neighbours read the same others, and have about as many."""
    degree = np.bincount(row, minlength=size)
    # Rows that share most of their others very likely share the least of a random numbering.
    numbering = np.random.default_rng(0).permutation(size)
    signature = np.full(size, size)
    np.minimum.at(signature, row, numbering[other])
    window = np.argsort(np.argsort(signature, kind="stable")) // _WINDOW
    return np.lexsort((signature, degree, window))


def _product(row: Array, other: Array, weight: Array, size: int) -> Product:
    order = np.lexsort((other, row))
    row, other, weight = row[order], other[order], weight[order]
    degree = np.bincount(row, minlength=size)
    entries = GROUP * degree.reshape(-1, GROUP).max(1)
    ends = entries.cumsum()
    position = np.arange(len(row)) - (degree.cumsum() - degree)[row]
    place = (ends - entries)[row // GROUP] + position * GROUP + row % GROUP
    index = np.zeros(ends[-1], np.uint16 if size <= 1 << 16 else np.uint32)
    weights = np.zeros(ends[-1], weight.dtype)
    index[place], weights[place] = other, weight
    return Product(ends, index, weights)
