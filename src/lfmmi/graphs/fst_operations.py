"""Operations on an `Fst`, on the way from text to a `Graph`.

Here state 0 is always the start, and epsilons form no cycle. Input labels are tokens or units, and
after a topology, score columns + 1.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lfmmi.graphs.fst import Fst
from lfmmi.support.arrays import Ints

_ARC_FIELDS = ("src", "dst", "ilabel", "olabel", "cost")


def from_arcs(arcs: Sequence[tuple[int, int, int, int, float]], final: Sequence[float]) -> Fst:
    """Each arc is (src, dst, ilabel, olabel, weight). Weights and `final` are log-probabilities."""
    columns: NDArray[Any] = np.array(arcs, np.float64).reshape(-1, 5).T
    src, dst, ilabel, olabel, weight = columns
    return Fst(0, src, dst, ilabel, olabel, -weight, -np.array(final))


def select_arcs(fst: Fst, arcs: NDArray[Any]) -> Fst:
    """Keep the arcs that an index or a mask picks."""
    return replace(fst, **{name: getattr(fst, name)[arcs] for name in _ARC_FIELDS})


def add_arcs(fst: Fst, src: Ints, dst: Ints, ilabel: Ints | int) -> Fst:
    """Add arcs with no output and no cost."""
    added = zip(_ARC_FIELDS, (src, dst, ilabel, 0, 0), strict=True)
    arrays: dict[str, Any] = {
        name: _append(getattr(fst, name), new, len(src)) for name, new in added
    }
    return replace(fst, **arrays)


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


def remember_labels(fst: Fst, carry: Callable[[Ints, Ints], Ints]) -> tuple[Fst, Ints]:
    """Copy each state once for every label that enters it. Return each copy's label as well.

    Args:
        carry: given the states that epsilons enter and what their sources remember, returns
            what these states are to remember: 0 for nothing, as at the start, or minus a label.
    """
    ordered = select_arcs(fst, np.argsort(fst.src, kind="stable"))
    top = int(ordered.ilabel.max(initial=0))
    width = 2 * top + 1

    def code(state: Ints, memory: Ints) -> Ints:
        return state.astype(np.int64) * width + memory % width

    def leaving(codes: Ints, src: Ints) -> tuple[Ints, Ints, Ints]:
        """For each arc out of these copies: the copy, the arc's index in `src`, and the memory."""
        degree = np.bincount(src, minlength=ordered.num_states)
        state = codes // width
        copy = np.repeat(np.arange(len(codes), dtype=np.int32), degree[state])
        arc = ranges((np.cumsum(degree) - degree)[state], degree[state])
        return copy, arc, ((codes + top) % width - top).astype(np.int32)

    real = ordered.ilabel > 0
    codes = frontier = distinct(np.append(code(ordered.dst[real], ordered.ilabel[real]), 0))
    epsilons = select_arcs(ordered, ~real)
    while len(epsilons.src) and len(frontier):
        copy, arc, memory = leaving(frontier, epsilons.src)
        frontier = distinct(code(epsilons.dst[arc], carry(epsilons.dst[arc], memory[copy])))
        codes = distinct(np.concatenate([codes, frontier]))

    copy, arc, memory = leaving(codes, ordered.src)
    copied = select_arcs(ordered, arc)
    entered = copied.ilabel.copy()
    empty = entered == 0
    entered[empty] = carry(copied.dst[empty], memory[copy[empty]])
    dst = np.searchsorted(codes, code(copied.dst, entered)).astype(np.int32)
    src, final_cost = np.asarray(copy, np.int32), ordered.final_cost[codes // width]
    return replace(copied, src=src, dst=dst, final_cost=final_cost), memory
