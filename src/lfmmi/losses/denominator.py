"""The sum over every transcript: one graph, shared by the batch, with a leak."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from torch import Tensor, nn

from lfmmi.errors import InputError
from lfmmi.graphs.graph import Graph
from lfmmi.kernels import check_backend_name
from lfmmi.kernels.interface import LeakyHmm, Sums
from lfmmi.losses.autograd import backend_for, differentiable, entry_point, needs_gradient
from lfmmi.losses.checks import Lengths, check_coefficient, check_labels, check_scores


class Denominator(nn.Module):
    """The denominator of LF-MMI: the summed score of all paths through one shared graph.

    The graph is neither a parameter nor a buffer, so casting the module cannot round its weights.
    It follows the scores to their device.

    Args:
        graph: all likely sequences of the network's outputs, such as `Lang.denominator()` gives.
        leaky_hmm_coefficient: smooths the loss. Between any two frames, this share of the
            probability may jump to any state, in proportion to the graph's averaged state
            distribution.
        boundary: where paths begin and end. "graph" uses the graph's own start state and final
            weights, and suits whole utterances with the graphs of a `Lang`. "stationary" starts
            from the averaged distribution and ends anywhere, as Kaldi does, and suits Kaldi's
            graphs and chunks of utterances. "given" starts from the graph's initial probabilities,
            leaks into them instead, and ends anywhere.
        clamp: scores are clipped to this magnitude, and the gradient passes straight through. None,
            with a leak of 0, gives the exact sum.
        backend: the implementation: "triton" on a GPU, "cpu", or the slow float64 "reference".
            "auto" follows the device of the scores.
        memory_budget: bytes of working memory. Beyond it the batch is split, and then frames are
            recomputed instead of stored. By default 24 MiB for each utterance, but at least 768 MiB
            and at most 3 GiB.
    """

    def __init__(
        self,
        graph: Graph,
        *,
        leaky_hmm_coefficient: float = 0.1,
        boundary: Literal["stationary", "graph", "given"] = "stationary",
        clamp: float | None = 30.0,
        backend: str = "auto",
        memory_budget: int | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(graph, Graph):
            raise InputError(
                f"A denominator needs a Graph, not {type(graph).__name__}. See Graph.read."
            )
        if not graph.num_arcs or not (graph.initial > -float("inf")).any():
            raise InputError("The denominator graph is empty: it has no arc, or no start state.")
        if boundary not in ("stationary", "graph", "given"):
            raise InputError(
                f"Unknown boundary {boundary!r}. Use 'stationary', 'graph' or 'given'."
            )
        if clamp is not None and not 0 < clamp < float("inf"):
            raise InputError(f"clamp is {clamp}. Give a positive number, or None for no clipping.")
        if memory_budget is not None and not 1 <= memory_budget < float("inf"):
            raise InputError(f"memory_budget is {memory_budget}. Give a number of bytes.")
        check_backend_name(backend)
        leak = check_coefficient("leaky_hmm_coefficient", leaky_hmm_coefficient)
        if boundary == "given":  # The kernels leak into a distribution that adds up to 1.
            log_mass = float(np.logaddexp.reduce(graph.initial.astype(np.float64)))
            if abs(log_mass) > 30:
                raise InputError(
                    f"The graph's initial probabilities add up to exp({log_mass:.4g}). "
                    "With boundary='given', scale them to add up to about 1."
                )
            leak *= math.exp(log_mass)
        budget = memory_budget and int(memory_budget)
        self.hmm = LeakyHmm(graph, leak, boundary, clamp and float(clamp), budget)
        self.backend = backend

    @property
    def graph(self) -> Graph:
        return self.hmm.graph

    @entry_point
    def forward(self, scores: Tensor, lengths: Lengths) -> Tensor:
        """Return (batch,) log sums, given (batch, frames, classes) scores and (batch,) lengths."""
        lengths = check_scores(scores, lengths)
        return differentiable(scores, self._sums(scores, lengths, needs_gradient(scores)))

    def working_memory(self, batch: int, frames: int) -> int:
        """Estimate the bytes that a training step needs, beyond the scores and their gradient."""
        floats_per_frame = 2 * self.graph.num_states + self.graph.num_classes
        return min(4 * batch * frames * floats_per_frame, self.hmm.budget(batch))

    def _sums(self, scores: Tensor, lengths: Tensor, occupancy: bool) -> Sums:
        check_labels(self.graph, scores.shape[2], "The denominator graph")
        return backend_for(self.backend, scores).denominator_sums(
            scores.detach(), lengths, self.hmm, occupancy=occupancy
        )

    def extra_repr(self) -> str:
        hmm = self.hmm
        return f"{hmm.graph}, leak={hmm.leak}, boundary={hmm.boundary!r}, clamp={hmm.clamp}"

    def __getstate__(self) -> dict[str, Any]:
        # A copy starts without the backends' layouts, which may live on a device.
        return {**super().__getstate__(), "hmm": replace(self.hmm)}
