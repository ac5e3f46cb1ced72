"""A word lattice, and what is read from one: best paths, confidences and the oracle's errors."""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lfmmi.lang.topology import continues
from lfmmi.support.jit import kernel

Array = NDArray[Any]

_ARC_FIELDS = ("word", "graph_cost", "acoustic_cost", "phrase_cost", "begin", "end")
_ROUNDING = 1e-3


@dataclass(frozen=True)
class LatticePath:
    """A path through the graph.

    Attributes:
        spans: each word's first output frame, and the frame after its last.
        graph_cost: the LM's cost times its weight, with the insertion penalties and phrases' costs.
        acoustic_cost: minus the sum of the scores.
        reached_final: False if no whole sentence survived the beam, and this is the best part.
        confidences: each word's posterior probability, where it was asked for.
        columns: (frames,) the score column that each frame reads.
    """

    words: list[str]
    spans: list[tuple[int, int]]
    graph_cost: float
    acoustic_cost: float
    reached_final: bool
    confidences: list[float] = field(default_factory=list)
    columns: Array = field(default_factory=lambda: np.zeros(0, int), compare=False, repr=False)

    @property
    def text(self) -> str:
        return " ".join(self.words)

    @property
    def cost(self) -> float:
        return self.graph_cost + self.acoustic_cost


@dataclass(frozen=True, eq=False, repr=False)
class Lattice:
    """An acyclic graph of words, with one path for each word sequence.

    Arcs are sorted by `src`, and lead to higher states. State 0 is the start. The arcs into the
    last state end the sentence, and their word is "". An arc runs up to its word's label in the
    decoding graph; `LatticePath.spans` are the words' own frames.

    Attributes:
        src, dst, word: (arcs,)
        graph_cost, acoustic_cost, phrase_cost: (arcs,) with no weight applied.
        begin, end: (arcs,) an arc reads the score columns `columns[begin:end]`, one a frame.
        beam: every sequence that the search found within this of its best is here.
        topology, fillers: the decoding graph's.
    """

    src: Array
    dst: Array
    word: Array
    graph_cost: Array
    acoustic_cost: Array
    phrase_cost: Array
    begin: Array
    end: Array
    columns: Array
    beam: float
    reached_final: bool
    topology: str = "kaldi"
    fillers: Sequence[int] = ()
    lm_weight: float = 1.0
    insertion_penalty: float = 0.0

    @classmethod
    def empty(cls, cost: float) -> Lattice:
        """No words, for an utterance that cannot be decoded. `cost` is NaN or infinite."""
        zero, costs = np.zeros(1, np.int64), np.array([cost])
        word = np.array([""], object)
        return cls(zero, zero + 1, word, costs, costs, np.zeros(1), zero, zero, zero[:0], 0, False)

    @property
    def num_states(self) -> int:
        return int(self.dst[-1]) + 1

    @property
    def num_arcs(self) -> int:
        return len(self.src)

    @property
    def cost(self) -> Array:
        """(arcs,) what paths are ranked by. The empty lattice's arc counts as 0."""
        words = self.dst != self.dst[-1]
        cost = self.acoustic_cost + self.phrase_cost + self.insertion_penalty * words
        return cost + self.lm_weight * self.graph_cost if np.isfinite(cost[0]) else np.zeros(1)

    @property
    def times(self) -> Array:
        """(states,) the frames read before each state."""
        return self.distances(self.end - self.begin)[0].astype(np.int64)

    def rescaled(self, lm_weight: float, insertion_penalty: float) -> Lattice:
        if (lm_weight, insertion_penalty) == (self.lm_weight, self.insertion_penalty):
            return self
        return replace(self, lm_weight=lm_weight, insertion_penalty=insertion_penalty)

    def distances(self, cost: Array, *, log: bool = False) -> tuple[Array, Array]:
        """Two (states,) arrays: the cost from the start, and the cost to the end.

        Each is the best path's cost or, with `log`, -log of the summed probability of all paths.
        """
        return distances(self.src, self.dst, cost, log=log)

    def with_arcs(self, arcs: Array, src: Array, dst: Array) -> Lattice:
        """Copies of `arcs`, between other states, which are numbered again without gaps."""
        src, dst = without_gaps(np.array([src, dst]))
        copied = {name: getattr(self, name)[arcs] for name in _ARC_FIELDS}
        return replace(self, src=src, dst=dst, **copied)

    def best(self, confidence_scale: float | None = None) -> LatticePath:
        """The best path. With a scale, its words have confidences: see `posteriors`."""
        linear = self.num_arcs < self.num_states
        arcs = [*range(self.num_arcs)] if linear else next(self._paths())
        best = self._path_of(arcs)
        if confidence_scale is None:
            return best
        return replace(best, confidences=self._confidences(arcs[:-1], confidence_scale))

    def nbest(self, count: int) -> list[LatticePath]:
        """Up to `count` distinct word sequences, best first."""
        found: dict[tuple[str, ...], LatticePath] = {}
        for arcs in self._paths():
            # An OOV word, read from its tokens, can equal one of the LM's.
            if (words := tuple(self.word[arcs])) not in found:
                found[words] = self._path_of(arcs)
            if len(found) >= count:
                break
        return list(found.values())

    def posteriors(self, scale: float = 1.0) -> Array:
        """(arcs,) each arc's probability, if a path's is proportional to exp(-scale * cost)."""
        cost = scale * self.cost
        before, after = self.distances(cost, log=True)
        return np.exp(after[0] - before[self.src] - cost - after[self.dst])

    def oracle_errors(self, reference: Sequence[str]) -> int:
        """The fewest word errors of any path."""
        ids = {word: index for index, word in enumerate(["", *reference])}
        word = np.array([ids.get(name, -1) for name in self.word.tolist()])
        wanted = np.array([ids[name] for name in reference], np.int64)
        errors = np.full((self.num_states, len(wanted) + 1), 1 << 30, np.int32)
        errors[0] = np.arange(len(wanted) + 1)
        _edit_distances(self.src, self.dst, word, wanted, errors)
        return int(errors[-1, -1])

    def _paths(self) -> Iterator[list[int]]:
        """Every path's arcs, best first. Each leaves an earlier one by one arc, and then takes
        the best way to the end.
        """
        cost = self.cost
        after = self.distances(cost)[1]
        loss = cost + after[self.dst] - after[self.src]
        order = np.lexsort((loss, self.src))
        first = np.searchsorted(self.src, np.arange(self.num_states + 1))
        queue: list[tuple[float, int, list[int], int]] = [(0.0, 0, [], int(order[0]))]
        while queue:
            lost, shared, earlier, arc = heapq.heappop(queue)
            path = [*earlier[:shared], arc]
            while (state := self.dst[path[-1]]) != self.dst[-1]:
                path.append(int(order[first[state]]))
            yield path
            for depth in range(shared + bool(earlier), len(path)):
                state = self.src[path[depth]]
                for other in order[first[state] + 1 : first[state + 1]].tolist():
                    heapq.heappush(queue, (lost + loss[other], depth, path, other))

    def _path_of(self, arcs: list[int]) -> LatticePath:
        path = np.array(arcs)
        acoustic_cost = float(self.acoustic_cost[path].sum())
        if not math.isfinite(acoustic_cost):
            return LatticePath([], [], acoustic_cost, acoustic_cost, False)
        bounds = zip(self.begin[path].tolist(), self.end[path].tolist(), strict=True)
        pieces = [self.columns[begin:end] for begin, end in bounds]
        label_frames = [max(end - 1, 0) for end in accumulate(map(len, pieces[:-1]))]
        words = self.word[path[:-1]].tolist()
        graph_cost = self.lm_weight * self.graph_cost[path].sum() + self.phrase_cost[path].sum()
        columns = np.concatenate(pieces)
        return LatticePath(
            words,
            self._spans(columns, label_frames),
            float(graph_cost + self.insertion_penalty * len(words)),
            acoustic_cost,
            self.reached_final,
            columns=columns,
        )

    def _spans(self, columns: Array, label_frames: list[int]) -> list[tuple[int, int]]:
        if self.topology == "kaldi":
            return list(zip(label_frames, [*label_frames[1:], len(columns)], strict=False))
        prolongs = [*continues(self.topology, columns).tolist(), False]
        fillers, column = set(self.fillers), columns.tolist()
        spans, end = [], 0
        for last_token in label_frames:
            start, end = end, last_token + 1
            while start < last_token and column[start] in fillers:
                start += 1
            while prolongs[end]:
                end += 1
            spans.append((start, end))
        return spans

    def _confidences(self, arcs: list[int], scale: float) -> list[float]:
        """Paths that agree on a word may differ on its neighbours and times. So add up the arcs of
        the same word at each of its frames, and take the largest sum.
        """
        posteriors, times = self.posteriors(scale), self.times
        end = times[self.dst]
        start = np.minimum(times[self.src], end - 1)
        ids = {word: index for index, word in enumerate(self.word[arcs].tolist())}
        word = np.array([ids.get(name, -1) for name in self.word.tolist()])
        found, sums = np.empty(len(arcs)), np.empty(end.max() + 1)
        _largest_sums(np.array(arcs, np.int64), word, start + 1, end + 1, posteriors, sums, found)
        return found.tolist()

    def __repr__(self) -> str:
        return f"Lattice(states={self.num_states}, arcs={self.num_arcs})"


def distances(src: Array, dst: Array, cost: Array, *, log: bool = False) -> tuple[Array, Array]:
    """As `Lattice.distances`, for any arcs in topological order that end in the highest state."""
    before, after = np.full((2, dst.max() + 1), np.inf)
    before[0] = after[-1] = 0
    src, dst = src.astype(np.int64, copy=False), dst.astype(np.int64, copy=False)
    _distances(src, dst, cost.astype(np.float64, copy=False), before, after, log)
    return before, after


def without_gaps(states: Array) -> Array:
    """The same states in the same order, numbered from 0."""
    used = np.zeros(states.max() + 1, bool)
    used[states] = True
    return used.cumsum()[states] - 1


def within_beam(src: Array, dst: Array, cost: Array, beam: float) -> Array:
    """The indices of the arcs that lie on a path within `beam` of the best."""
    before, after = distances(src, dst, cost)
    loss = before[src] + cost + after[dst] - after[0]
    return np.flatnonzero((loss <= beam + _ROUNDING) & (loss < np.inf))


@kernel
def _distances(src: Array, dst: Array, cost: Array, before: Array, after: Array, log: bool) -> None:
    for step in range(2 * len(src)):
        forward = step < len(src)
        arc = step if forward else 2 * len(src) - 1 - step
        values, tail, head = (before, src, dst) if forward else (after, dst, src)
        old, new = values[head[arc]], values[tail[arc]] + cost[arc]
        shared = math.log1p(math.exp(-abs(old - new))) if log and new < np.inf else 0.0
        values[head[arc]] = min(old, new) - shared


@kernel
def _largest_sums(
    arcs: Array, word: Array, start: Array, end: Array, posteriors: Array, sums: Array, found: Array
) -> None:
    """Fill `found`, which is like `arcs`. `sums` is room for each frame."""
    for index in range(len(arcs)):
        arc, largest = arcs[index], 0.0
        for frame in range(start[arc], end[arc]):
            sums[frame] = 0
        for other in range(len(word)):
            if word[other] == word[arc]:
                for frame in range(max(start[arc], start[other]), min(end[arc], end[other])):
                    sums[frame] += posteriors[other]
                    largest = max(largest, sums[frame])
        found[index] = min(1.0, largest)


@kernel
def _edit_distances(src: Array, dst: Array, word: Array, wanted: Array, errors: Array) -> None:
    """`errors` (states, words + 1) is for each state and each prefix of the reference."""
    for arc in range(len(src)):
        old, new, inserted = errors[src[arc]], errors[dst[arc]], word[arc] != 0
        new[0] = min(new[0], old[0] + inserted)
        for n in range(len(wanted)):
            matched = old[n] + (word[arc] != wanted[n])
            new[n + 1] = min(new[n + 1], new[n] + 1, old[n + 1] + inserted, matched)
