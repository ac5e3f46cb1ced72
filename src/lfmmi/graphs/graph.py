"""One weighted acceptor, and its conversion to and from an `Fst`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from lfmmi.errors import InputError
from lfmmi.files.text import StrPath
from lfmmi.graphs.fst import Fst
from lfmmi.graphs.fst_file import read_fst, write_fst
from lfmmi.graphs.sparse import sparse_arrays
from lfmmi.support.arrays import as_array

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """The sequences of network outputs that an utterance may have, as a weighted automaton.

    A path takes one arc for each frame, and each arc reads one column of that frame's scores. The
    path's score is the sum of its first state's initial weight, its arcs' weights, the scores that
    it reads, and its last state's final weight. Weights are natural logs. In OpenFst's terms, it is
    an acceptor with no epsilon arcs. It cannot be changed.

    Args:
        src: (arcs,) the state that each arc leaves.
        dst: (arcs,) the state that it enters.
        label: (arcs,) the column of the scores that it reads.
        weight: (arcs,) its weight.
        initial: (states,) the weight of starting in each state, or `-inf` if a path may not.
        final: (states,) the weight of ending in each state, or `-inf` if a path may not.
    """

    src: NDArray[np.int32]
    dst: NDArray[np.int32]
    label: NDArray[np.int32]
    weight: NDArray[np.float32]
    initial: NDArray[np.float32]
    final: NDArray[np.float32]

    def __post_init__(self) -> None:
        # Kernels index with these arrays unchecked, so every Graph is checked here, before the
        # cast to 32 bits can hide a bad value.
        arrays = {field.name: np.asarray(getattr(self, field.name)) for field in fields(self)}
        if any(array.ndim != 1 for array in arrays.values()):
            raise InputError("A graph's arrays must be one-dimensional.")
        if len({len(arrays[name]) for name in ("src", "dst", "label", "weight")}) != 1:
            raise InputError(
                "A graph's src, dst, label and weight must each have one entry per arc."
            )
        states = len(arrays["initial"])
        if len(arrays["final"]) != states:
            raise InputError("A graph's initial and final must each have one entry per state.")
        limits = {"src": states, "dst": states, "label": np.iinfo(np.int32).max}
        for name, array in arrays.items():
            if name in limits:
                if array.size and not (
                    array.dtype.kind in "iu" and array.min() >= 0 and array.max() < limits[name]
                ):
                    raise InputError(
                        f"A graph's {name} must hold integers from 0 to {limits[name] - 1}."
                    )
                frozen = array.astype(np.int32)
            else:
                frozen = array.astype(np.float32)
                if not (frozen < np.inf).all():
                    raise InputError(f"A graph's {name} holds NaN or +inf; give log weights.")
            frozen.flags.writeable = False
            object.__setattr__(self, name, frozen)

    @property
    def num_states(self) -> int:
        return len(self.initial)

    @property
    def num_arcs(self) -> int:
        return len(self.src)

    @cached_property
    def num_classes(self) -> int:
        """How many columns the scores must have at least."""
        return int(self.label.max(initial=-1)) + 1

    @cached_property
    def min_frames(self) -> int | None:
        """The number of arcs on the shortest path, or None if there is no path."""
        usable = self.weight > -np.inf
        src, dst = self.src[usable], self.dst[usable]
        is_final = self.final > -np.inf
        frontier = self.initial > -np.inf
        seen = frontier.copy()
        frames = 0
        while frontier.any():
            if (frontier & is_final).any():
                return frames
            reached = np.zeros_like(seen)
            reached[dst[frontier[src]]] = True
            frontier = reached & ~seen
            seen |= reached
            frames += 1
        return None

    @classmethod
    def empty(cls) -> Graph:
        """The graph with no path: every utterance scores `-inf` on it."""
        index, weight = np.zeros(0, np.int32), np.zeros(0, np.float32)
        return cls(index, index, index, weight, weight, weight)

    @classmethod
    def read(cls, path: StrPath) -> Graph:
        """Read an OpenFst file, binary or text. Its input label k scores column k - 1."""
        return graph_from_fst(read_fst(path), str(path))

    def write(self, path: StrPath, *, text: bool = False) -> None:
        """Write an OpenFst file, binary or text, in which column k has the label k + 1."""
        write_fst(fst_from_graph(self), path, text=text)

    @classmethod
    def from_sparse(
        cls,
        transitions: torch.Tensor,
        initial_probs: torch.Tensor | Sequence[float],
        *,
        log: bool = False,
    ) -> Graph:
        """Build the graph in which `transitions[i, j, d]` leads from state i to j, on class d.

        Every state is final, with probability 1. `Denominator(graph, boundary="given")` starts
        from `initial_probs` and leaks into them.

        Args:
            transitions: (states, states, classes) probabilities, sparse or dense. An entry that a
                sparse tensor does not store is no arc, also with `log`.
            initial_probs: (states,)
            log: whether both hold natural logs. Initial probabilities that are non-negative and
                add up to 1 cannot be log-probabilities, and are still taken as they are.
        """
        return Graph(*sparse_arrays(transitions, initial_probs, log=log))

    def state_dict(self) -> dict[str, NDArray[Any]]:
        """Copies of the graph's arrays, by name."""
        return {field.name: getattr(self, field.name).copy() for field in fields(self)}

    @classmethod
    def from_state_dict(cls, state: dict[str, Any]) -> Graph:
        return cls(**{field.name: as_array(state[field.name]) for field in fields(cls)})

    def __repr__(self) -> str:
        return f"Graph(states={self.num_states}, arcs={self.num_arcs})"


def input_acceptor(fst: Fst) -> Graph:
    """The input side with its labels as they are, so that label 0 still means epsilon."""
    return _labelled(fst, fst.ilabel)


def graph_from_fst(fst: Fst, where: str) -> Graph:
    """The input side, where label k scores column k - 1."""
    if not fst.ilabel.all():
        raise InputError(
            f"{where}: an arc from state {fst.src[fst.ilabel.argmin()]} has the label 0, "
            "epsilon, where labels must be pdf + 1. Remove epsilons first; if this is a Kaldi "
            "training graph or normalization.fst, see data.transition_model."
        )
    return _labelled(fst, fst.ilabel - 1)


def _labelled(fst: Fst, label: NDArray[np.int32]) -> Graph:
    initial = np.where(np.arange(fst.num_states) == fst.start, 0, -np.inf)
    return Graph(fst.src, fst.dst, label, -fst.cost, initial, -fst.final_cost)


def fst_from_graph(graph: Graph) -> Fst:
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
    return Fst(start, src, dst, label + 1, label + 1, 0 - weight, 0 - final)
