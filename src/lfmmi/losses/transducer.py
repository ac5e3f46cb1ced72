"""The transducer's sum over alignments, on the graph kernels.

In the lattice, a blank leads from (t, u) to (t + 1, u), and label u leads to (t, u + 1). Either
adds one to t + u, so the anti-diagonals are the frames of a graph: U + 1 states run for T + U
steps, in which state u has a loop that reads column 2u and an arc onwards that reads column 2u + 1.
Every column is `-inf` outside 0 <= t < T, so a path must end with a blank at the last frame.
"""

from __future__ import annotations

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lfmmi.errors import InputError
from lfmmi.graphs.graph import Graph
from lfmmi.losses.autograd import entry_point, to_device
from lfmmi.losses.checks import Lengths, check_scores
from lfmmi.losses.likelihood import log_likelihood
from lfmmi.losses.objective import Objective


def lattice_arcs(log_probs: Tensor, targets: Tensor, *, blank: int = 0) -> Tensor:
    """Keep the two scores at each lattice point that an alignment can use.

    Args:
        log_probs: (..., frames, tokens + 1, classes) from the joint network.
        targets: (..., tokens), padded with any valid column.

    Returns:
        (..., frames, tokens + 1, 2): the blank's score, then the next label's.
    """
    labels = functional.pad(targets, (0, 1), value=blank)
    columns = torch.stack([torch.full_like(labels, blank), labels], -1)
    columns = to_device(columns, log_probs.device).unsqueeze(-3)
    return log_probs.gather(-1, columns.expand(*log_probs.shape[:-1], 2))


@entry_point
def transducer_objective(
    arcs: Tensor, lengths: Lengths, target_lengths: Lengths, *, backend: str = "auto"
) -> Objective:
    """The full-sum loss. An utterance with no path, or with a NaN, is invalid: it adds nothing.

    Args:
        arcs: (batch, frames, tokens + 1, 2) from `lattice_arcs`. Padding is never used.
        lengths: (batch,) frames.
        target_lengths: (batch,) tokens.
    """
    scores, frames, tokens = _diagonals(arcs, lengths, target_lengths)
    graphs = [_graph(count) for count in tokens.tolist()]
    log_prob = log_likelihood(scores, frames + tokens, graphs, backend=backend)
    valid = log_prob.isfinite()
    loss = -log_prob.masked_fill(~valid, 0).sum()
    return Objective(loss, log_prob, to_device(frames, arcs.device), valid)


def _diagonals(
    arcs: Tensor, lengths: Lengths, target_lengths: Lengths
) -> tuple[Tensor, Tensor, Tensor]:
    """Return (batch, frames + tokens, 2 * tokens + 1) scores, and both lengths on the host."""
    if arcs.dim() != 4 or arcs.shape[3] != 2:
        raise InputError(
            f"arcs must be (batch, frames, tokens + 1, 2), not {tuple(arcs.shape)}. "
            "lattice_arcs makes them from the joint network's log-probabilities."
        )
    batch, longest, states, _ = arcs.shape
    columns = arcs.flatten(2)[:, :, :-1]
    frames = check_scores(columns, lengths)
    tokens = torch.as_tensor(target_lengths, device="cpu")
    if (
        tokens.shape != (batch,)
        or tokens.is_floating_point()
        or ((tokens < 0) | (tokens >= states)).any()
    ):
        raise InputError(f"target_lengths must be {batch} integers from 0 to {states - 1}.")

    device = arcs.device
    column = torch.arange(2 * states - 1, device=device)
    time = torch.arange(longest + states - 1, device=device)[:, None] - column // 2
    # One frame is added so that the indices are valid even when there are no frames.
    padded = functional.pad(columns, (0, 0, 0, 1))
    scores = padded.gather(1, time.clamp(0, longest).expand(batch, -1, -1))
    outside = (time < 0) | (time >= to_device(frames, device)[:, None, None])
    return scores.masked_fill(outside, -torch.inf), frames, tokens.long()


@lru_cache(maxsize=1024)
def _graph(tokens: int) -> Graph:
    column = np.arange(2 * tokens + 1, dtype=np.int32)
    state = np.arange(tokens + 1)
    return Graph(
        src=column // 2,
        dst=(column + 1) // 2,
        label=column,
        weight=np.zeros(len(column), np.float32),
        initial=np.where(state == 0, 0, -np.inf),
        final=np.where(state == tokens, 0, -np.inf),
    )
