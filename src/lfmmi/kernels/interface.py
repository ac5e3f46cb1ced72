"""What every backend provides.

Callers have checked shapes, lengths and labels. In every function over graphs:

- `scores` is (batch, frames, classes), in any float dtype and with any strides. Frames past an
  utterance's length may hold anything and must not matter. `-inf` is a valid score.
- `lengths` is (batch,) int64, unsorted, from 0 to `frames`, on the host or the scores' device.
- An utterance with no path has a total of `-inf`. One with NaN or `+inf` in a score that its graph
  can read has a total of NaN. Either has zero occupancy, and leaves the others as they would be.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, Protocol, TypeVar, runtime_checkable

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from lfmmi.graphs.batch import GraphBatch
from lfmmi.graphs.graph import Graph
from lfmmi.graphs.stationary import initial_distribution, stationary_distribution

Layout = TypeVar("Layout")

BASE_BUDGET = 768 << 20  # Bytes of working memory for a batch of up to 32.


@dataclass(frozen=True, eq=False)
class LeakyHmm:
    """A denominator. With x the scores clipped to +-clamp, and pi the stationary distribution:

        leak(a)  = a + leak * pi * sum(a)
        alpha_0  = leak(start)
        alpha_t+1[j] = leak(sum over arcs i -> j of alpha_t[i] * exp(weight + x[t, label]))
        total    = log sum(alpha_T * end)

    Occupancy is the derivative with respect to the clipped x, also where it was clipped.
    """

    graph: Graph
    leak: float
    boundary: Literal["stationary", "graph", "given"]
    clamp: float | None
    memory_budget: int | None = None  # See `budget`.
    _layouts: dict[tuple[Any, ...], Any] = field(default_factory=dict, init=False, repr=False)

    def budget(self, batch: int) -> int:
        """Bytes of working memory, beyond the input and the gradient.

        The default grows with the batch, up to 128 utterances, since a GPU takes as many launches
        for each part of a split batch as for the whole.
        """
        return self.memory_budget or BASE_BUDGET * min(max(batch, 32), 128) // 32

    @property
    def score_limit(self) -> float:
        """`clamp` as the kernels take it: infinite for none."""
        return math.inf if self.clamp is None else float(self.clamp)

    @cached_property
    def stationary(self) -> NDArray[np.float64]:
        """(states,) Kaldi's `initial_probs`: the state distribution averaged over 100 steps.

        With the boundary "given" they are the graph's own. Either way they add up to 1.
        """
        if self.boundary == "given":
            return initial_distribution(self.graph)
        return stationary_distribution(self.graph)

    @property
    def start(self) -> NDArray[np.float64]:
        """(states,) probabilities."""
        if self.boundary == "stationary":
            return self.stationary
        return np.exp(self.graph.initial.astype(np.float64))

    @property
    def end(self) -> NDArray[np.float64]:
        """(states,) probabilities."""
        if self.boundary != "graph":
            return np.ones(self.graph.num_states)
        return np.exp(self.graph.final.astype(np.float64))

    def layout(self, build: Callable[..., Layout], *args: Any) -> Layout:
        """Return `build(self, *args)`, computed once: a backend's own arrangement of the arcs."""
        key = (build, *args)
        if key not in self._layouts:
            self._layouts[key] = build(self, *args)
        return self._layouts[key]


class Occupancy(Protocol):
    """The derivative of each total with respect to the scores, in whatever form a backend keeps.

    It is applied later, so that the gradient is written once, already scaled.
    """

    def scaled(self, scale: Tensor) -> Tensor:
        """Return a new contiguous (batch, frames, classes) tensor, times `scale` (batch,).

        It is float32, or float64 from the reference. A `CompactOccupancy` of time-major scores
        returns a time-major tensor instead.
        """

    def add_to(self, out: Tensor, scale: Tensor) -> None:
        """Add it, times `scale` (batch,), to `out`, a tensor like those that `scaled` returns."""


@runtime_checkable
class CompactOccupancy(Occupancy, Protocol):
    """An occupancy that holds only the columns that each graph reads."""

    def dot(self, log_probs: Tensor) -> Tensor:
        """(batch,) float64 sums of occupancy * `log_probs`, in which 0 * -inf is 0."""


@dataclass(frozen=True)
class DenseOccupancy:
    values: Tensor  # (batch, frames, classes)

    def scaled(self, scale: Tensor) -> Tensor:
        return self.values * scale.to(self.values.dtype)[:, None, None]

    def add_to(self, out: Tensor, scale: Tensor) -> None:
        out.addcmul_(self.values, scale.to(self.values.dtype)[:, None, None])


class Sums(NamedTuple):
    total: Tensor  # (batch,) float64, on the scores' device
    occupancy: Occupancy | None  # None unless asked for


class Paths(NamedTuple):
    score: Tensor  # (batch,) float64
    arcs: Tensor  # (batch, frames) int64, counted within each graph; -1 on padding or no path


class Backend(Protocol):
    """A module with these functions."""

    def graph_sums(
        self, scores: Tensor, lengths: Tensor, graphs: GraphBatch, *, occupancy: bool
    ) -> Sums:
        """Sum exactly over the paths of each utterance's graph. `CtcGraphs` have a fast path."""

    def denominator_sums(
        self, scores: Tensor, lengths: Tensor, hmm: LeakyHmm, *, occupancy: bool
    ) -> Sums:
        """Sum over the paths of one leaky HMM that the whole batch shares."""

    def viterbi(self, scores: Tensor, lengths: Tensor, graphs: GraphBatch) -> Paths:
        """Find each utterance's best path."""

    def transducer_arcs(self, logits: Tensor, labels: Tensor, blank: int) -> tuple[Tensor, Tensor]:
        """Return the log-softmax of each row at the blank and at its label, and its logsumexp.

        They are (2, points), in float32 or the logits' float64, and (points,) float64. A row with
        NaN or `+inf` gives NaN arcs.

        Args:
            logits: (points, classes), in any float dtype and with any strides.
            labels: (points,) int64. A row whose label is -1 does not matter: its arcs are `-inf`.
        """

    def transducer_gradient(
        self, logits: Tensor, labels: Tensor, blank: int, normalisers: Tensor, upstream: Tensor
    ) -> Tensor:
        """The backward pass of `transducer_arcs`, as a new contiguous tensor of the logits' dtype.

        `upstream` is (2, points). Where both of a point's are 0, so is its row, whatever it holds.
        """

    def transducer_sums(
        self, arcs: Tensor, lengths: Tensor, target_lengths: Tensor, *, occupancy: bool
    ) -> tuple[Tensor, Tensor | None]:
        """Sum over alignments. Return the (batch,) float64 totals, and an occupancy like `arcs`.

        Padding, utterances with no path, and NaN are treated as in `graph_sums`.

        Args:
            arcs: (2, batch, frames, tokens + 1) float32 or float64: the log-probabilities of the
                blank, and of the next token. After the last token, that one is padding.
            lengths: (batch,) int64 frames, on the host.
            target_lengths: (batch,) int64 tokens, on the host.
        """
