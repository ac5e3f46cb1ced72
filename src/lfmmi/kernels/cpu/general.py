"""Exact sums over any graph, in wide float64 numbers, which neither overflow nor underflow.

    alpha_t+1[j] = sum over arcs i -> j of alpha_t[i] * weight * emission_t[label]

and beta is the same with the arcs reversed. A frame is two passes over the arcs, in any order and
with no branch: the first finds each state's largest exponent, the second adds the aligned terms.
Wide arrays are (2, size): mantissas, then exponents.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from lfmmi.kernels.cpu.buffers import Array, Scores, lanes_of, round_up
from lfmmi.kernels.cpu.memory import aligned
from lfmmi.kernels.cpu.occupancy import SparseOccupancy
from lfmmi.kernels.cpu.schedule import (
    balance,
    fit_memory,
    forward_backward,
    in_threads,
    thread_count,
)
from lfmmi.kernels.interface import BASE_BUDGET
from lfmmi.support.jit import helper, kernel
from lfmmi.support.jit.vector_math import (
    count,
    flush_denormals,
    maximum,
    minimum,
    normalise,
    power_of_two,
    restore_denormals,
    wide_exp,
)
from lfmmi.support.jit.vectors import gather, scalars, vectors, zeros

_WIDTH = 4
_LANES = lanes_of(np.float64, _WIDTH)


class WideGraph(NamedTuple):
    src: Array  # (arcs,) uint32
    dst: Array  # (arcs,) uint32
    slot: Array  # (arcs,) uint32 index into `columns`
    columns: Array  # The distinct labels, uint32, with the last repeated to fill a vector.
    num_columns: int
    weight: Array  # Wide, as are the next two, and padded with zeros to fill a vector.
    initial: Array
    final: Array


def wide_graph(src: Array, dst: Array, label: Array, *log_weights: Array) -> WideGraph:
    """Arrange a graph, given as the arrays of `Graph` in any precision."""
    read = np.bincount(label) > 0
    (columns,) = read.nonzero()
    padded = columns.take(np.arange(round_up(len(columns), _WIDTH)), mode="clip")
    indices = (array.astype(np.uint32) for array in (src, dst, read.cumsum()[label] - 1, padded))
    weights = []
    for logs in log_weights:
        weights.append(np.full((2, round_up(len(logs), _WIDTH)), -np.inf))
        weights[-1][0, : len(logs)] = logs
        _exponentiate(weights[-1])
    return WideGraph._make((*indices, len(columns), *weights))


def general_sums(
    scores: Scores,
    lengths: Array,
    graphs: Mapping[int, WideGraph],
    totals: Array,
    occupancy: SparseOccupancy | None,
    *,
    clamp: float = math.inf,
    budget: int = BASE_BUDGET,
) -> None:
    """Fill in `totals` and `occupancy` for the utterances that are the keys of `graphs`."""
    jobs = [(index, int(lengths[index]), graph) for index, graph in graphs.items()]
    if not jobs:
        return
    costs = [length * len(graph.src) + 1 for _, length, graph in jobs]
    threads, span = min(thread_count(sum(costs)), len(jobs)), 1
    size = max(graph.initial.size + 2 * len(graph.columns) for *_, graph in jobs)
    if occupancy is not None:
        threads, span = fit_memory(max(job[1] for job in jobs), 8 * size, budget, threads)

    def work(share: list[int]) -> None:
        memory = aligned(((span + 1) * size,), np.float64)
        for index, length, graph in (jobs[job] for job in share):
            sweep = _Sweep(scores, index, graph, clamp, memory, span)
            if occupancy is None:
                sweep.forward(0, length)
                sweep.finish(length % 2)
            else:
                values = sweep.occupancy(length)
                if math.isfinite(sweep.total):
                    occupancy.parts[index] = graph.columns[: graph.num_columns], values
            totals[index] = sweep.total

    in_threads(work, balance(costs, threads))


class _Sweep:
    """The passes over one utterance."""

    def __init__(
        self, scores: Scores, index: int, graph: WideGraph, clamp: float, memory: Array, span: int
    ) -> None:
        self.scores = scores.flat[index * scores.batch_stride :]
        self.stride, self.graph, self.clamp, self.span = scores.frame_stride, graph, clamp, span
        split = (span + 1) * graph.initial.size
        self.alpha = memory[:split].reshape(span + 1, *graph.initial.shape)
        self.emissions = memory[split : split + span * 2 * len(graph.columns)].reshape(
            span, 2, len(graph.columns)
        )
        self.alpha[0] = graph.initial
        self.scratch = np.empty(len(graph.src))
        self.valid = True
        self.total = math.nan
        self.wide_total = (0.0, 0.0)

    def forward(self, first: int, stop: int) -> None:
        self.valid &= _forward(
            self.scores[first * self.stride :],
            self.stride,
            stop - first,
            self.clamp,
            self.graph,
            self.alpha,
            self.emissions,
            self.scratch,
        )

    def finish(self, row: int) -> None:
        if self.valid:
            self.wide_total = mantissa, exponent = _dot(self.alpha[row], self.graph.final)
            self.total = math.log(mantissa) + exponent * math.log(2)

    def occupancy(self, length: int) -> Array:
        values = np.empty((length, len(self.graph.columns)), np.float32)
        beta = np.empty((2, *self.graph.final.shape))
        beta[length % 2] = self.graph.final
        frame = np.empty(self.alpha.shape[2] + values.shape[1])

        def backward(first: int, stop: int) -> None:
            if stop == length:
                self.finish(stop - first)
            if math.isfinite(self.total):
                stored = self.graph, self.alpha, self.emissions, self.scratch
                _backward(first, stop, *self.wide_total, *stored, beta, frame, values)

        forward_backward(length, self.span, self.forward, backward, self.alpha)
        return values


@kernel
def _exponentiate(wide: Array) -> None:
    """Replace the logs in `wide[0]` by wide numbers."""
    zero = zeros(_LANES)
    mantissa, exponent = vectors(wide, 0, zero), vectors(wide, 1, zero)
    for k in range(wide.shape[1] // _WIDTH):
        mantissa[k], exponent[k] = wide_exp(mantissa[k])


@kernel
def _dot(a: Array, b: Array) -> tuple[float, float]:
    top = -np.inf
    for state in range(a.shape[1]):
        top = maximum(a[1, state] + b[1, state], top)
    mantissa = 0.0
    for state in range(a.shape[1]):
        mantissa += a[0, state] * b[0, state] * power_of_two(a[1, state] + b[1, state] - top)
    return normalise(mantissa, top)


@helper
def _find_exponents(
    src: Array, dst: Array, graph: Any, old: Array, emission: Array, new: Array, scratch: Array
) -> None:
    """Put each arc's exponent in `scratch`, and start `new` at zero with each state's largest."""
    zero = zeros(_LANES)
    mantissas, exponents = vectors(new, 0, zero), vectors(new, 1, zero)
    for k in range(new.shape[1] // _WIDTH):
        mantissas[k], exponents[k] = zero, zero - np.inf
    old_e, new_e, emission_e = scalars(old, 1), scalars(new, 1), scalars(emission, 1)
    weight_e, slot = scalars(graph.weight, 1), graph.slot
    for arc in range(len(src)):
        exponent = old_e[src[arc]] + weight_e[arc] + emission_e[slot[arc]]
        scratch[arc] = exponent
        new_e[dst[arc]] = maximum(exponent, new_e[dst[arc]])


@helper
def _normalise(wide: Array) -> None:
    zero = zeros(_LANES)
    mantissa, exponent = vectors(wide, 0, zero), vectors(wide, 1, zero)
    for k in range(wide.shape[1] // _WIDTH):
        mantissa[k], exponent[k] = normalise(mantissa[k], exponent[k])


@kernel
def _forward(
    scores: Array,
    stride: int,
    frames: int,
    clamp: float,
    graph: WideGraph,
    alpha: Array,
    emissions: Array,
    scratch: Array,
) -> bool:
    """Advance from `alpha[0]`, wrapping around its rows. Return whether every score was valid."""
    mode = flush_denormals()
    zero = zeros(_LANES)
    src, dst, slot, weight = graph.src, graph.dst, graph.slot, scalars(graph.weight, 0)
    columns = scalars(graph.columns, 0)
    valid = zero < np.inf
    for t in range(frames):
        emission = emissions[t % len(emissions)]
        row = scalars(scores, t * stride)
        mantissas, exponents = vectors(emission, 0, zero), vectors(emission, 1, zero)
        for k in range(len(graph.columns) // _WIDTH):
            x = gather(row, columns, k * _WIDTH, zero)
            valid = valid & (x < np.inf)
            mantissas[k], exponents[k] = wide_exp(minimum(maximum(x, -clamp), clamp))

        old, new = alpha[t % len(alpha)], alpha[(t + 1) % len(alpha)]
        _find_exponents(src, dst, graph, old, emission, new, scratch)
        old_m, emission_m = scalars(old, 0), scalars(emission, 0)
        new_m, new_e = scalars(new, 0), scalars(new, 1)
        for arc in range(len(src)):
            term = old_m[src[arc]] * weight[arc] * emission_m[slot[arc]]
            new_m[dst[arc]] += term * power_of_two(scratch[arc] - new_e[dst[arc]])
        _normalise(new)
    restore_denormals(mode)
    return count(valid) == _WIDTH


@kernel
def _backward(
    first: int,
    stop: int,
    total_m: float,
    total_e: float,
    graph: WideGraph,
    alpha: Array,
    emissions: Array,
    scratch: Array,
    beta: Array,
    frame: Array,
    occupancy: Array,
) -> None:
    """Take `beta[stop % 2]` back to `first`, filling those frames of `occupancy`."""
    mode = flush_denormals()
    zero = zeros(_LANES)
    src, dst, slot, weight = graph.src, graph.dst, graph.slot, scalars(graph.weight, 0)
    states = alpha.shape[2]
    share, sums = scalars(frame, 0), scalars(frame, states)
    for t in range(stop - 1, first - 1, -1):
        old, new, emission = beta[(t + 1) % 2], beta[t % 2], emissions[t - first]
        _find_exponents(dst, src, graph, old, emission, new, scratch)

        # An arc's occupancy is its aligned term times a factor that belongs to its source.
        before = alpha[t - first]
        alpha_m, alpha_e = vectors(before, 0, zero), vectors(before, 1, zero)
        tops, shares = vectors(new, 1, zero), vectors(frame, 0, zero)
        for k in range(states // _WIDTH):
            # The bound matters only for scores so large that exponents are rounded.
            exponent = minimum(4.0, alpha_e[k] + tops[k] - total_e)
            shares[k] = alpha_m[k] * (1 / total_m) * power_of_two(exponent)
        for k in range(occupancy.shape[1]):
            sums[k] = 0

        old_m, emission_m = scalars(old, 0), scalars(emission, 0)
        new_m, new_e = scalars(new, 0), scalars(new, 1)
        for arc in range(len(src)):
            state, column = src[arc], slot[arc]
            term = old_m[dst[arc]] * weight[arc] * emission_m[column]
            term *= power_of_two(scratch[arc] - new_e[state])
            new_m[state] += term
            sums[column] += term * share[state]
        _normalise(new)
        out = scalars(occupancy, t)
        for k in range(occupancy.shape[1]):
            out[k] = sums[k]
    restore_denormals(mode)
