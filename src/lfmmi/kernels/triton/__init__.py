"""The Triton backend.

Triton is imported by the first call, not with this package, so loader workers can `prepare` graphs
without it. No call waits for the device, unless `lengths` has to be fetched from there.
"""

from __future__ import annotations

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lfmmi.graphs.batch import GraphBatch
from lfmmi.graphs.ctc import CtcGraphs
from lfmmi.kernels.interface import LeakyHmm, Paths, Sums
from lfmmi.kernels.triton.tables import arc_tables, ctc_tables


def prepare(graphs: GraphBatch) -> None:
    """Do now the host's share of `graph_sums`. The result stays with `graphs`, and pickles."""
    if isinstance(graphs, CtcGraphs):
        graphs.layout(ctc_tables)
    else:
        graphs.layout(arc_tables)


def graph_sums(scores: Tensor, lengths: Tensor, graphs: GraphBatch, *, occupancy: bool) -> Sums:
    from lfmmi.kernels.triton import ctc, log_sums

    if isinstance(graphs, CtcGraphs):
        return ctc.sums(*_inputs(scores, lengths), graphs, occupancy)
    return log_sums.sums(*_inputs(scores, lengths), graphs, occupancy)


def denominator_sums(scores: Tensor, lengths: Tensor, hmm: LeakyHmm, *, occupancy: bool) -> Sums:
    from lfmmi.kernels.triton import denominator

    return denominator.sums(*_inputs(scores, lengths), hmm, occupancy)


def viterbi(scores: Tensor, lengths: Tensor, graphs: GraphBatch) -> Paths:
    from lfmmi.kernels.triton import log_sums

    return log_sums.best_paths(*_inputs(scores, lengths), graphs)


def transducer_arcs(logits: Tensor, labels: Tensor, blank: int) -> tuple[Tensor, Tensor]:
    from lfmmi.kernels.triton import transducer

    return transducer.arcs_of(logits, labels, blank)


def transducer_gradient(
    logits: Tensor, labels: Tensor, blank: int, normalisers: Tensor, upstream: Tensor
) -> Tensor:
    from lfmmi.kernels.triton import transducer

    return transducer.gradient_of(logits, labels, blank, normalisers, upstream)


def transducer_sums(
    arcs: Tensor, lengths: Tensor, target_lengths: Tensor, *, occupancy: bool
) -> tuple[Tensor, Tensor | None]:
    from lfmmi.kernels.triton import transducer

    return transducer.sums(arcs, lengths, target_lengths, occupancy)


def _inputs(scores: Tensor, lengths: Tensor) -> tuple[Tensor, NDArray[np.int32]]:
    """Return the scores in a dtype that the kernels read, and the lengths on the host."""
    scores = scores.detach()
    if scores.dtype not in (torch.float32, torch.float16, torch.bfloat16):
        scores = scores.float()
    return scores, lengths.cpu().numpy().astype(np.int32)
