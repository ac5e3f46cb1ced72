"""The graphs of a batch, packed end to end."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from lfmmi.errors import InputError
from lfmmi.graphs.graph import Graph
from lfmmi.support.uncompiled import uncompiled

Layout = TypeVar("Layout")


@dataclass(frozen=True, eq=False)
class PackedArcs:
    """The arrays of G graphs, concatenated. `src` and `dst` count from each graph's own state 0."""

    state_offsets: NDArray[np.int64]  # (G + 1,)
    arc_offsets: NDArray[np.int64]  # (G + 1,)
    src: NDArray[np.int32]  # (arcs,)
    dst: NDArray[np.int32]  # (arcs,)
    label: NDArray[np.int32]  # (arcs,)
    weight: NDArray[np.float32]  # (arcs,)
    initial: NDArray[np.float32]  # (states,)
    final: NDArray[np.float32]  # (states,)

    def graph(self, index: int) -> Graph:
        arcs = slice(*self.arc_offsets[index : index + 2])
        states = slice(*self.state_offsets[index : index + 2])
        return Graph(
            self.src[arcs],
            self.dst[arcs],
            self.label[arcs],
            self.weight[arcs],
            self.initial[states],
            self.final[states],
        )


class GraphBatch:
    """The graphs of a batch: one for each utterance, or a single one that all share.

    It stays on the CPU and pickles cheaply, so a data loader's workers can build it.
    """

    def __init__(self, graphs: Graph | Sequence[Graph]) -> None:
        self.shared = isinstance(graphs, Graph)
        self._packed = _pack([graphs] if isinstance(graphs, Graph) else list(graphs))
        self._layouts: dict[tuple[Any, ...], Any] = {}

    @property
    def packed(self) -> PackedArcs:
        return self._packed

    @property
    def num_classes(self) -> int:
        """How many columns the scores must have at least."""
        return int(self.packed.label.max(initial=-1)) + 1

    def __len__(self) -> int:
        return len(self.packed.state_offsets) - 1

    def __getitem__(self, index: int) -> Graph:
        return self.packed.graph(range(len(self))[index])

    def layout(self, build: Callable[..., Layout], *args: Any) -> Layout:
        """Return `build(self, *args)`, computed once: a backend's own arrangement of the arcs."""
        key = (build, *args)
        if key not in self._layouts:
            self._layouts[key] = build(self, *args)
        return self._layouts[key]


@uncompiled
def _pack(graphs: Sequence[Graph]) -> PackedArcs:
    for index, graph in enumerate(graphs):
        if not isinstance(graph, Graph):
            raise InputError(
                f"The graph of utterance {index} is of type {type(graph).__name__}, not Graph. "
                "Give a Graph, a list of them, or the result of ctc_graphs."
            )

    def joined(name: str) -> NDArray[Any]:
        return np.concatenate([getattr(graph, name) for graph in graphs or [Graph.empty()]])

    return PackedArcs(
        np.cumsum([0, *(graph.num_states for graph in graphs)], dtype=np.int64),
        np.cumsum([0, *(graph.num_arcs for graph in graphs)], dtype=np.int64),
        *map(joined, ("src", "dst", "label", "weight", "initial", "final")),
    )
