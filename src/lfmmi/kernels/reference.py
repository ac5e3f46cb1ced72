"""The recursions in their plainest form: float64, log domain, one frame at a time.

With w(a, t) = weight[a] + scores[t, label[a]] for an arc a, and sums taken in the log semiring:

    alpha_0 = initial       alpha_t+1[j] = sum over arcs a into j of alpha_t[src] + w(a, t)
    beta_T  = final         beta_t[i]    = sum over arcs a out of i of w(a, t) + beta_t+1[dst]
    total   = sum(alpha_T + final)

The occupancy of a class at frame t adds up exp(alpha_t[src] + w + beta_t+1[dst] - total) over the
arcs that read it. A leak is an extra step, before every frame and after the last, in which any
state may jump to any other.
"""

from __future__ import annotations

from collections.abc import Iterable
from math import inf, nan
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from lfmmi.graphs.batch import GraphBatch
from lfmmi.kernels.interface import DenseOccupancy, LeakyHmm, Paths, Sums
from lfmmi.kernels.reference_transducer import transducer_arcs, transducer_gradient, transducer_sums

__all__ = [
    "denominator_sums",
    "graph_sums",
    "transducer_arcs",
    "transducer_gradient",
    "transducer_sums",
    "viterbi",
]


class _Arcs(NamedTuple):
    """Graphs padded with arcs and states of weight -inf."""

    src: Tensor  # (batch, arcs), as are the next three
    dst: Tensor
    label: Tensor
    weight: Tensor
    initial: Tensor  # (batch, states)
    final: Tensor

    def at(self, frame: Tensor) -> Tensor:
        """w(a, t), given the (batch, classes) scores of frame t."""
        return self.weight + frame.gather(1, self.label)


def graph_sums(scores: Tensor, lengths: Tensor, graphs: GraphBatch, *, occupancy: bool) -> Sums:
    x, live, broken = _clean(scores, lengths, graphs)
    return _sums(x, live, broken, _pad(graphs, x), None, occupancy)


def denominator_sums(scores: Tensor, lengths: Tensor, hmm: LeakyHmm, *, occupancy: bool) -> Sums:
    graphs = GraphBatch(hmm.graph)
    x, live, broken = _clean(scores, lengths, graphs)
    if hmm.clamp is not None:
        x = x.clamp(-hmm.clamp, hmm.clamp)

    def logs(probs: Iterable[float]) -> Tensor:
        return x.new_tensor([*probs, 0.0]).log().expand(len(x), -1)

    arcs = _pad(graphs, x)
    if hmm.boundary != "graph":
        arcs = arcs._replace(initial=logs(hmm.start), final=logs(hmm.end))
    return _sums(x, live, broken, arcs, logs(hmm.leak * hmm.stationary), occupancy)


def viterbi(scores: Tensor, lengths: Tensor, graphs: GraphBatch) -> Paths:
    x, live, broken = _clean(scores, lengths, graphs)
    arcs = _pad(graphs, x)
    index = torch.arange(arcs.src.shape[1], device=x.device)
    best, entered_by = arcs.initial, []
    for t in range(x.shape[1]):
        values = best.gather(1, arcs.src) + arcs.at(x[:, t])
        top = torch.full_like(best, -inf).scatter_reduce(1, arcs.dst, values, "amax")
        winners = torch.where(values == top.gather(1, arcs.dst), index, index[-1])
        entered_by.append(index[-1].expand_as(best).scatter_reduce(1, arcs.dst, winners, "amin"))
        best = torch.where(live[:, t, None], top, best)
    score, state = (best + arcs.final).max(1, keepdim=True)
    path = torch.full(live.shape, -1, device=x.device)
    for t in reversed(range(x.shape[1])):
        arc = entered_by[t].gather(1, state)
        path[:, t] = arc[:, 0]
        state = torch.where(live[:, t, None], arcs.src.gather(1, arc), state)
    score = score[:, 0].masked_fill(broken, nan)
    return Paths(score, path.masked_fill(~(live & score.isfinite()[:, None]), -1))


def _sums(
    x: Tensor, live: Tensor, broken: Tensor, arcs: _Arcs, jump: Tensor | None, occupancy: bool
) -> Sums:
    """`jump` is (batch, states): the log weight of leaking into each state."""

    def leak(alpha: Tensor) -> Tensor:
        return alpha if jump is None else alpha.logaddexp(jump + alpha.logsumexp(1, True))

    def leak_back(beta: Tensor) -> Tensor:
        return beta if jump is None else beta.logaddexp((jump + beta).logsumexp(1, True))

    alpha, alphas = leak(arcs.initial), []
    for t in range(x.shape[1]):
        if occupancy:
            alphas.append(alpha)
        moved = _log_sum_by(arcs.dst, alpha.gather(1, arcs.src) + arcs.at(x[:, t]), alpha)
        alpha = torch.where(live[:, t, None], leak(moved), alpha)
    total = (alpha + arcs.final).logsumexp(1).masked_fill(broken, nan)
    if not occupancy:
        return Sums(total, None)

    beta, counts = leak_back(arcs.final), torch.zeros_like(x)
    for t in reversed(range(x.shape[1])):
        onward = arcs.at(x[:, t]) + beta.gather(1, arcs.dst)
        posterior = (alphas[t].gather(1, arcs.src) + onward - total[:, None]).exp()
        counts[:, t].scatter_add_(1, arcs.label, posterior)
        beta = torch.where(live[:, t, None], leak_back(_log_sum_by(arcs.src, onward, beta)), beta)
    counted = live & total.isfinite()[:, None]
    return Sums(total, DenseOccupancy(counts.masked_fill_(~counted[:, :, None], 0)))


def _log_sum_by(state: Tensor, values: Tensor, like: Tensor) -> Tensor:
    """Log-add the (batch, arcs) `values` into their states, in a tensor shaped `like`."""
    top = torch.full_like(like, -inf).scatter_reduce(1, state, values, "amax").nan_to_num(neginf=0)
    shifted = (values - top.gather(1, state)).exp()
    return torch.zeros_like(like).scatter_add(1, state, shifted).log() + top


def _clean(scores: Tensor, lengths: Tensor, graphs: GraphBatch) -> tuple[Tensor, Tensor, Tensor]:
    """Return float64 scores free of NaN and +inf, the frames in use, and who had read either."""
    x = scores.detach().to(torch.float64, memory_format=torch.contiguous_format)
    live = torch.arange(x.shape[1], device=x.device) < lengths.to(x.device)[:, None]
    bad = x.isnan() | x.isposinf()
    reads = torch.zeros(len(graphs), x.shape[2], dtype=torch.bool)
    for index in range(len(graphs)):
        reads[index, torch.tensor(graphs[index].label, dtype=torch.int64)] = True
    broken = (bad & live[:, :, None] & reads.to(x.device)[:, None]).flatten(1).any(1)
    return x.masked_fill(bad, 0), live, broken


def _pad(graphs: GraphBatch, x: Tensor) -> _Arcs:
    members = [graphs[index] for index in range(len(graphs))]

    def padded(name: str, dtype: torch.dtype, fill: float) -> Tensor:
        rows = [torch.tensor(getattr(graph, name), dtype=dtype) for graph in members]
        table = pad_sequence(rows, batch_first=True, padding_value=fill)
        # One spare entry, so that even an empty graph has something to index.
        return torch.nn.functional.pad(table, (0, 1), value=fill).to(x.device).expand(len(x), -1)

    return _Arcs(
        *(padded(name, torch.int64, 0) for name in ("src", "dst", "label")),
        *(padded(name, torch.float64, -inf) for name in ("weight", "initial", "final")),
    )
