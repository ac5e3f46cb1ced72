"""Operations on acceptors in the log semiring, where parallel paths add up."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lfmmi.errors import InputError
from lfmmi.graphs.graph import Graph

MAX_ARCS = 1 << 24

Indices = NDArray[np.int64]


class ArcIndex:
    """Finds the arcs of a graph by state and label."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        keys = self._keys(graph.src, graph.label)
        self._order = keys.argsort(kind="stable")
        self._sorted = keys[self._order]
        self._lists: dict[tuple[int, int], list[tuple[int, float]]] = {}

    def _keys(self, states: NDArray[np.integer], labels: Any) -> Indices:
        return states.astype(np.int64) << 32 | labels

    def find(self, states: NDArray[np.integer], label: int) -> tuple[Indices, Indices]:
        """The arcs with `label` from `states`: their places in `states`, and their indices."""
        places, found = _join(self._keys(states, label), self._sorted)
        return places, self._order[found]

    def follow(self, state: int, label: int) -> list[tuple[int, float]]:
        """The destination and weight of each arc with `label` that leaves `state`."""
        if (state, label) in self._lists:
            return self._lists[state, label]
        _, found = self.find(np.array([state]), label)
        ends = self.graph.dst[found].tolist(), self.graph.weight[found].tolist()
        # Only hits are kept, so that the graph's size bounds the memory.
        if arcs := list(zip(*ends, strict=True)):
            self._lists[state, label] = arcs
        return arcs


def intersect(first: Graph, second: ArcIndex) -> Graph:
    """The label sequences that both graphs accept, with their weights added."""
    leaving: list[list[tuple[int, int, float]]] = [[] for _ in range(first.num_states)]
    columns = first.src.tolist(), first.dst.tolist(), first.label.tolist(), first.weight.tolist()
    for src, dst, label, weight in zip(*columns, strict=True):
        leaving[src].append((dst, label, weight))
    other = second.graph
    pairs = [(a, b) for a in _used(first.initial) for b in _used(other.initial)]
    numbers = {pair: number for number, pair in enumerate(pairs)}
    arcs = []
    for src, (a, b) in enumerate(pairs):  # The list grows as states are found.
        for next_a, label, weight in leaving[a]:
            for next_b, other_weight in second.follow(b, label):
                dst = numbers.setdefault((next_a, next_b), len(pairs))
                if dst == len(pairs):
                    pairs.append((next_a, next_b))
                arcs.append((src, dst, label, weight + other_weight))
        _check_size(len(arcs))
    ours, theirs = np.array(pairs, np.int64).reshape(-1, 2).T
    initial, final = first.initial[ours], first.final[ours]
    return trim(from_arcs(arcs, initial + other.initial[theirs], final + other.final[theirs]))


def from_arcs(
    arcs: list[tuple[int, int, int, float]], initial: NDArray[Any], final: NDArray[Any]
) -> Graph:
    """A graph from (src, dst, label, weight) tuples."""
    table = np.array(arcs, np.float64).reshape(-1, 4).T
    src, dst, label = table[:3].astype(np.int64)
    return Graph(src, dst, label, table[3], initial, final)


def remove_epsilons(graph: Graph) -> Graph:
    """An equivalent graph with no arc labelled 0. Epsilon arcs may not form a cycle."""
    if graph.label.all():
        return graph
    states = graph.num_states
    by_src = graph.src.argsort(kind="stable")
    epsilons, real = by_src[graph.label[by_src] == 0], by_src[graph.label[by_src] != 0]
    # Every path of epsilons, one length at a time from the empty ones: its ends and its weight.
    begin = end = np.arange(states)
    weight: NDArray[Any] = np.zeros(states)
    final = np.full(states, -np.inf)
    found, size = [], 0
    for _ in range(states + 1):
        np.logaddexp.at(final, begin, weight + graph.final[end])
        path, arc = _join(end, graph.src[real])
        arc = real[arc]
        found.append(
            (begin[path], graph.dst[arc], graph.label[arc], weight[path] + graph.weight[arc])
        )
        path, arc = _join(end, graph.src[epsilons])
        arc = epsilons[arc]
        (begin, end), weight = merge(
            [begin[path], graph.dst[arc]], weight[path] + graph.weight[arc]
        )
        size += len(found[-1][0]) + len(begin)
        _check_size(size)
        if not len(begin) or (begin == end).any():
            break
    if len(begin):
        raise InputError("its epsilon arcs form a cycle. Remove them with fstrmepsilon.")
    *keys, weight = map(np.concatenate, zip(*found, strict=True))
    (src, dst, label), weight = merge(keys, weight)
    return trim(Graph(src, dst, label, weight, graph.initial, final))


def trim(graph: Graph) -> Graph:
    """Drop the states that lie on no path."""
    keep = _reachable(graph.initial, graph.src, graph.dst)
    keep &= _reachable(graph.final, graph.dst, graph.src)
    number = keep.cumsum() - 1
    arcs = keep[graph.src] & keep[graph.dst]
    src, dst = number[graph.src[arcs]], number[graph.dst[arcs]]
    weights = graph.weight[arcs], graph.initial[keep], graph.final[keep]
    return Graph(src, dst, graph.label[arcs], *weights)


def merge(
    keys: list[NDArray[Any]], weight: NDArray[Any]
) -> tuple[list[NDArray[Any]], NDArray[Any]]:
    """Sort rows by their keys, and add up the probabilities of rows whose keys are all equal."""
    if not len(weight):
        return keys, weight
    order = np.lexsort(keys[::-1])
    keys = [key[order] for key in keys]
    differs = np.any([key[1:] != key[:-1] for key in keys], axis=0)
    firsts = np.flatnonzero(np.append(True, differs))
    return [key[firsts] for key in keys], np.logaddexp.reduceat(weight[order], firsts)


def _join(wanted: NDArray[np.integer], ordered: NDArray[np.integer]) -> tuple[Indices, Indices]:
    """Every (i, j) with wanted[i] == ordered[j]."""
    first = ordered.searchsorted(wanted)
    counts = ordered.searchsorted(wanted, "right") - first
    _check_size(int(counts.sum()))
    places = np.repeat(np.arange(len(wanted)), counts)
    return places, np.arange(len(places)) + (first + counts - counts.cumsum())[places]


def _reachable(
    start: NDArray[np.float32], src: NDArray[np.int32], dst: NDArray[np.int32]
) -> NDArray[np.bool_]:
    order = src.argsort()
    bounds = src[order].searchsorted(np.arange(len(start) + 1)).tolist()
    targets = dst[order].tolist()
    seen, stack = (start > -np.inf).tolist(), _used(start)
    while stack:
        state = stack.pop()
        for target in targets[bounds[state] : bounds[state + 1]]:
            if not seen[target]:
                seen[target] = True
                stack.append(target)
    return np.array(seen, bool)


def _used(weights: NDArray[np.float32]) -> list[int]:
    return list(np.flatnonzero(weights > -np.inf).tolist())


def _check_size(arcs: int) -> None:
    if arcs > MAX_ARCS:
        raise InputError(f"it grows past {MAX_ARCS} arcs. Check that it is one utterance's graph.")
