"""The sum over a graph's paths, and the best of them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lfmmi.graphs.ctc import CtcGraphs
from lfmmi.losses.autograd import (
    backend_for,
    differentiable,
    entry_point,
    needs_gradient,
    result_dtype,
    to_device,
)
from lfmmi.losses.checks import Graphs, Lengths, check_graphs, check_scores


class BestPath(NamedTuple):
    """Each utterance's best path. Indices are int64, and -1 on padding or if there is no path.

    Attributes:
        score: (batch,) `-inf` if there is no path.
        labels: (batch, frames) the score column that each frame reads.
        token_starts: (batch, tokens) the first frame of each token of a CTC target; None for
            other graphs.
        arcs: (batch, frames) the index, within its graph, of the arc that each frame takes.
    """

    score: Tensor
    labels: Tensor
    token_starts: Tensor | None
    arcs: Tensor


@entry_point
def log_likelihood(
    scores: Tensor, lengths: Lengths, graphs: Graphs, *, backend: str = "auto"
) -> Tensor:
    """The log of the summed probability of all paths through each graph (the forward algorithm).

    A path's log-probability is the sum of its weights and of the scores that it reads. CTC and
    LF-MMI are both made of such sums, and so can a loss of your own be.

    Args:
        scores: (batch, frames, classes), in any float dtype. Padding is never used.
        lengths: (batch,) frames, in any order.
        graphs: one for each utterance, or a single `Graph` for all.
        backend: "auto", "cpu", "triton" or "reference".

    Returns:
        (batch,), differentiable. An utterance with no path gets `-inf`, and one whose graph reads
        a NaN gets NaN; both have zero gradient.
    """
    lengths = check_scores(scores, lengths)
    graphs = check_graphs(graphs, scores)
    sums = backend_for(backend, scores).graph_sums(
        scores.detach(), lengths, graphs, occupancy=needs_gradient(scores)
    )
    return differentiable(scores, sums, time_major=scores.stride(0) < scores.stride(1))


@entry_point
def best_path(
    scores: Tensor, lengths: Lengths, graphs: Graphs, *, backend: str = "auto"
) -> BestPath:
    """Find each utterance's single best path through its graph, by the Viterbi algorithm.

    With the graph of a transcript, this aligns it. The arguments are those of `log_likelihood`.
    """
    lengths = check_scores(scores, lengths)
    graphs = check_graphs(graphs, scores)
    score, arcs = backend_for(backend, scores).viterbi(scores.detach(), lengths, graphs)
    packed = graphs.packed
    first_arc = to_device(torch.tensor(packed.arc_offsets[:-1]), scores.device)
    packed_arcs = torch.where(arcs >= 0, arcs + first_arc[:, None], len(packed.label))

    def along_path(arc_values: np.ndarray, *, default: int) -> Tensor:
        table = torch.tensor(np.append(arc_values, default), dtype=torch.int64)
        return to_device(table, scores.device)[packed_arcs]

    starts = None
    if isinstance(graphs, CtcGraphs):
        # Token u begins where the path moves into state 2u + 1. Other frames go to a spare column.
        spare = graphs.targets.shape[1]
        begins = (packed.dst % 2 == 1) & (packed.src != packed.dst)
        token = along_path(np.where(begins, packed.dst // 2, spare), default=spare)
        frame = torch.arange(arcs.shape[1], device=arcs.device).expand_as(arcs)
        starts = arcs.new_full((len(arcs), spare + 1), -1).scatter_(1, token, frame)[:, :spare]
    labels = along_path(packed.label, default=-1)
    return BestPath(score.to(result_dtype(scores)), labels, starts, arcs)
