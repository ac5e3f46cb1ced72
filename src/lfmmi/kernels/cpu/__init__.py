"""The CPU backend, compiled by numba. docs/kernels-cpu.md says how it works."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from lfmmi.graphs.batch import GraphBatch
from lfmmi.graphs.ctc import CtcGraphs
from lfmmi.kernels.cpu.best_path import best_paths
from lfmmi.kernels.cpu.buffers import Array, Scores, host_lengths
from lfmmi.kernels.cpu.ctc import ctc_sums
from lfmmi.kernels.cpu.denominator import leaky_sums
from lfmmi.kernels.cpu.general import WideGraph, general_sums, wide_graph
from lfmmi.kernels.cpu.memory import release_memory
from lfmmi.kernels.cpu.occupancy import HandedOverOccupancy, SparseOccupancy
from lfmmi.kernels.cpu.transducer import transducer_sums
from lfmmi.kernels.cpu.transducer_arcs import transducer_arcs, transducer_gradient
from lfmmi.kernels.interface import LeakyHmm, Paths, Sums

__all__ = [
    "denominator_sums",
    "graph_sums",
    "release_memory",
    "transducer_arcs",
    "transducer_gradient",
    "transducer_sums",
    "viterbi",
]


def graph_sums(scores: Tensor, lengths: Tensor, graphs: GraphBatch, *, occupancy: bool) -> Sums:
    if _is_denominator_sized(graphs, lengths):
        return denominator_sums(scores, lengths, graphs.layout(_without_leak), occupancy=occupancy)
    flat, frames = Scores.of(scores), host_lengths(lengths)
    totals = np.empty(len(frames))
    time_major = scores.stride(0) < scores.stride(1)
    result = SparseOccupancy(tuple(scores.shape), time_major) if occupancy else None
    pending = list(range(len(frames)))
    if isinstance(graphs, CtcGraphs) and scores.dtype != torch.float64:
        pending = ctc_sums(flat, frames, graphs, totals, result)
    layouts = {index: graphs.layout(_widen, 0 if graphs.shared else index) for index in pending}
    general_sums(flat, frames, layouts, totals, result)
    return Sums(torch.from_numpy(totals), result)


def denominator_sums(scores: Tensor, lengths: Tensor, hmm: LeakyHmm, *, occupancy: bool) -> Sums:
    frames, shape = host_lengths(lengths), tuple(scores.shape)
    totals, values = leaky_sums(Scores.of(scores), shape, frames, hmm, occupancy)
    if values is None:
        return Sums(torch.from_numpy(totals), None)
    kept = scores.detach()

    def recompute() -> Array:
        again, values = leaky_sums(Scores.of(kept), shape, frames, hmm, True)
        if values is None or not np.array_equal(again, totals, equal_nan=True):
            raise RuntimeError("The scores were changed in place between two backward passes.")
        return values

    return Sums(torch.from_numpy(totals.copy()), HandedOverOccupancy(values, recompute))


def viterbi(scores: Tensor, lengths: Tensor, graphs: GraphBatch) -> Paths:
    found = best_paths(Scores.of(scores), host_lengths(lengths), graphs, scores.shape[1])
    return Paths(*map(torch.from_numpy, found))


def _is_denominator_sized(graphs: GraphBatch, lengths: Tensor) -> bool:
    """Whether there is enough work on one graph to fill lanes, and to repay arranging it."""
    if not graphs.shared or len(graphs.packed.src) < 5000:
        return False
    return int(lengths.sum()) >= max(256, 3 * int(lengths.max()))


def _without_leak(graphs: GraphBatch) -> LeakyHmm:
    return LeakyHmm(graphs[0], leak=0.0, boundary="graph", clamp=None)


def _widen(graphs: GraphBatch, index: int) -> WideGraph:
    packed = graphs.packed
    arcs = slice(*packed.arc_offsets[index : index + 2])
    states = slice(*packed.state_offsets[index : index + 2])
    by_arc = (array[arcs] for array in (packed.src, packed.dst, packed.label, packed.weight))
    return wide_graph(*by_arc, packed.initial[states], packed.final[states])
