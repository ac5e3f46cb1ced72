"""A transducer as OpenFst stores it, and its conversion to and from `Graph`."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lfmmi.errors import InputError
from lfmmi.graphs.graph import Graph


@dataclass(frozen=True, eq=False)
class Fst:
    """Label 0 is epsilon, and costs are negated natural logs.

    Attributes:
        start: the start state, or -1 if there is none.
        src, dst, ilabel, olabel, cost: (arcs,)
        final_cost: (states,) `inf` where a state is not final.
    """

    start: int
    src: NDArray[np.int32]
    dst: NDArray[np.int32]
    ilabel: NDArray[np.int32]
    olabel: NDArray[np.int32]
    cost: NDArray[np.float32]
    final_cost: NDArray[np.float32]
    input_symbols: dict[int, str] | None = None
    output_symbols: dict[int, str] | None = None

    def __post_init__(self) -> None:
        for name in ("src", "dst", "ilabel", "olabel", "cost", "final_cost"):
            dtype = np.float32 if name.endswith("cost") else np.int32
            object.__setattr__(self, name, np.asarray(getattr(self, name), dtype))

    @property
    def num_states(self) -> int:
        return len(self.final_cost)

    @property
    def num_arcs(self) -> int:
        return len(self.src)

    def acceptor(self) -> Graph:
        """The input side with its labels as they are, so that label 0 still means epsilon."""
        return self._labelled(self.ilabel)

    def to_graph(self, where: str) -> Graph:
        """The input side, where label k scores column k - 1."""
        if not self.ilabel.all():
            raise InputError(
                f"{where}: an arc from state {self.src[self.ilabel.argmin()]} has the label 0, "
                "epsilon, where labels must be pdf + 1. Remove epsilons first; if this is a Kaldi "
                "training graph or normalization.fst, see data.transition_model."
            )
        return self._labelled(self.ilabel - 1)

    def _labelled(self, label: NDArray[np.int32]) -> Graph:
        initial = np.where(np.arange(self.num_states) == self.start, 0, -np.inf)
        return Graph(self.src, self.dst, label, -self.cost, initial, -self.final_cost)

    @classmethod
    def from_graph(cls, graph: Graph) -> Fst:
        """An acceptor with the same scores and no epsilons."""
        src, dst, label = graph.src, graph.dst, graph.label
        weight, final = graph.weight, graph.final
        starts = np.flatnonzero(graph.initial > -np.inf)
        if len(starts) == 0:
            start = -1
        elif len(starts) == 1 and graph.initial[starts[0]] == 0:
            start = int(starts[0])
        else:
            # OpenFst has no initial weights, so a new state takes every possible first arc.
            start = graph.num_states
            first = graph.initial[src] > -np.inf
            weight = np.append(weight, (graph.initial[src] + weight)[first])
            dst, label = np.append(dst, dst[first]), np.append(label, label[first])
            src = np.append(src, np.full(first.sum(), start, np.int32))
            final = np.append(final, np.logaddexp.reduce(graph.initial + final))
        # Negating would write a weight of 0 as the cost -0.
        return cls(start, src, dst, label + 1, label + 1, 0 - weight, 0 - final)
