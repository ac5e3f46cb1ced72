"""Weighted transducers as flat arrays, on the way from text to a `Graph`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lfmmi.graphs.graph import Graph

Ints = NDArray[Any]
Floats = NDArray[Any]
ARC_FIELDS = ("src", "dst", "label", "output", "weight")


@dataclass(frozen=True, eq=False)
class Automaton:
    """State 0 is the start. Label 0 is an epsilon, output 0 is none, and weights are logs.

    Epsilons form no cycle. Labels are tokens or units, and after a topology, score columns + 1.
    """

    src: Ints  # (arcs,)
    dst: Ints  # (arcs,)
    label: Ints  # (arcs,)
    output: Ints  # (arcs,)
    weight: Floats  # (arcs,)
    final: Floats  # (states,)

    def __post_init__(self) -> None:
        for name in (*ARC_FIELDS, "final"):
            dtype = np.float32 if name in ("weight", "final") else np.int32
            object.__setattr__(self, name, np.asarray(getattr(self, name), dtype))

    @classmethod
    def from_arcs(
        cls, arcs: Sequence[tuple[int, int, int, int, float]], final: Sequence[float]
    ) -> Automaton:
        """Each arc is (src, dst, label, output, weight)."""
        src, dst, label, output, weight = np.array(arcs, np.float64).reshape(-1, 5).T
        return cls(src, dst, label, output, weight, np.array(final))

    @property
    def num_states(self) -> int:
        return len(self.final)

    def select(self, arcs: NDArray[Any]) -> Automaton:
        """Keep the arcs that an index or a mask picks."""
        return replace(self, **{name: getattr(self, name)[arcs] for name in ARC_FIELDS})

    def with_arcs(self, src: Ints, dst: Ints, label: Ints | int) -> Automaton:
        """Add arcs with no output and no cost."""
        added = zip(ARC_FIELDS, (src, dst, label, 0, 0), strict=True)
        return replace(
            self, **{name: _append(getattr(self, name), new, len(src)) for name, new in added}
        )

    def graph(self) -> Graph:
        """The acceptor, for an automaton with no epsilons whose labels are columns + 1."""
        initial = np.full(self.num_states, -np.inf, np.float32)
        initial[0] = 0
        return Graph(self.src, self.dst, self.label - 1, self.weight, initial, self.final)


def _append(array: NDArray[Any], values: NDArray[Any] | int, count: int) -> NDArray[Any]:
    return np.concatenate([array, np.broadcast_to(np.asarray(values, array.dtype), count)])


def ranges(starts: Ints, sizes: Ints) -> Ints:
    """Concatenate `arange(start, start + size)` for each pair."""
    ends = np.cumsum(sizes)
    return np.repeat(starts - ends + sizes, sizes) + np.arange(ends[-1] if len(ends) else 0)


def distinct(values: Ints) -> Ints:
    """`np.unique`, whose own hash table is many times slower than this sort on large inputs."""
    values = np.sort(values)
    return values[np.diff(values, prepend=values[:1] - 1) != 0]


def remember_labels(
    automaton: Automaton, carry: Callable[[Ints, Ints], Ints]
) -> tuple[Automaton, Ints]:
    """Copy each state once for every label that enters it. Return each copy's label as well.

    Args:
        carry: given the states that epsilons enter and what their sources remember, returns
            what these states are to remember: 0 for nothing, as at the start, or minus a label.
    """
    a = automaton.select(np.argsort(automaton.src, kind="stable"))
    top = int(a.label.max(initial=0))
    width = 2 * top + 1

    def code(state: Ints, memory: Ints) -> Ints:
        return state.astype(np.int64) * width + memory % width

    def leaving(codes: Ints, src: Ints) -> tuple[Ints, Ints, Ints]:
        """For each arc out of these copies: the copy, the arc's index in `src`, and the memory."""
        degree = np.bincount(src, minlength=a.num_states)
        state = codes // width
        copy = np.repeat(np.arange(len(codes), dtype=np.int32), degree[state])
        arc = ranges((np.cumsum(degree) - degree)[state], degree[state])
        return copy, arc, ((codes + top) % width - top).astype(np.int32)

    real = a.label > 0
    codes = frontier = distinct(np.append(code(a.dst[real], a.label[real]), 0))
    epsilons = a.select(~real)
    while len(epsilons.src) and len(frontier):
        copy, arc, memory = leaving(frontier, epsilons.src)
        frontier = distinct(code(epsilons.dst[arc], carry(epsilons.dst[arc], memory[copy])))
        codes = distinct(np.concatenate([codes, frontier]))

    copy, arc, memory = leaving(codes, a.src)
    copied = a.select(arc)
    entered = copied.label.copy()
    empty = entered == 0
    entered[empty] = carry(copied.dst[empty], memory[copy[empty]])
    dst = np.searchsorted(codes, code(copied.dst, entered))
    return replace(copied, src=copy, dst=dst, final=a.final[codes // width]), memory
