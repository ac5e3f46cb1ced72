"""Numerators for chunks of an aligned utterance.

An alignment is a list of segments. Segment k reads its entry label for one frame and its loop
label for the rest. The numerator lets each entry move by `tolerance` frames, so it falls within

    earliest[k] = max(start[k] - tolerance, k)
    latest[k]   = min(start[k] + tolerance, frames - (segments - k))

where the second terms leave one frame for every other segment. A chunk accepts what those paths
read within it, each label sequence once, at the weight that the normalisation graph gives it.
Its sum is thus a part of the stationary denominator's, and the objective is never positive.

A chunk can begin in any of several segments, and in any state of the normalisation graph, so a
numerator's state is a set of each: the subset construction, done for both as the graph is built.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from lfmmi.errors import InputError
from lfmmi.graphs.algorithms import ArcIndex, from_arcs, intersect, merge
from lfmmi.graphs.graph import Graph
from lfmmi.lang.kaldi.transition_model import TransitionModel
from lfmmi.lang.topology import continues

# (segments, 3) int32: the entry label, the loop label or NO_LOOP, and the frame after the last.
Segments = NDArray[np.int32]
NO_LOOP = -1

# Weights within a subset are rounded to this, so that subsets equal but for rounding are one.
_QUANTUM = 2.0**-14
_MAX_REMEMBERED_STATES = 1 << 20
_SUBSET_OVERHEAD = 16  # The memory of a subset's own objects, in states.


def segments_from_transition_ids(
    ids: NDArray[np.int32], transitions: TransitionModel, where: str
) -> Segments:
    pdfs = transitions.to_pdfs(ids, where)
    is_loop, loop_ids = transitions.is_loop[ids], transitions.loop_ids[ids]
    if is_loop[:1].any() or (is_loop[1:] & (ids[1:] != loop_ids[:-1])).any():
        raise InputError(
            f"{where}: a self-loop does not follow the transition that it belongs to. Give "
            "alignments of this transition model, as convert-ali --reorder=true writes them."
        )
    starts = np.flatnonzero(~is_loop)
    # The pdf of transition id 0 is NO_LOOP.
    columns = pdfs[starts], transitions.pdfs[loop_ids[starts]], np.append(starts, len(ids))[1:]
    return np.stack(columns, 1).astype(np.int32)


def segments_from_columns(columns: NDArray[np.integer], topology: str) -> Segments:
    """Cut up a path through one of a `Lang`'s numerators, given as one score column per frame."""
    starts = np.flatnonzero(~continues(topology, columns))
    entries = columns[starts]
    loops = entries + 1 if topology == "chain" else entries
    return np.stack([entries, loops, np.append(starts, len(columns))[1:]], 1).astype(np.int32)


def untimed_numerator(segments: Segments, normalization: ArcIndex) -> Graph:
    """The segments in order, each for any time: a numerator for the whole utterance."""
    arcs = []
    for k, (entry, loop, _) in enumerate(segments.tolist()):
        arcs.append((k, k + 1, entry, 0.0))
        if loop != NO_LOOP:
            arcs.append((k + 1, k + 1, loop, 0.0))
    initial = np.append(0, np.full(len(segments), -np.inf))
    return intersect(from_arcs(arcs, initial, initial[::-1]), normalization)


@dataclass(eq=False)
class _Subset:
    """States of the normalisation graph with their weights, the largest of which is 0."""

    states: NDArray[np.integer]
    weights: NDArray[np.float64]
    final: float
    steps: dict[int, tuple[_Subset, float] | None] = field(default_factory=dict)


class ChunkCompiler:
    """Builds chunks' numerators, remembering the subsets that it has met."""

    def __init__(self, normalization: Graph, tolerance: int) -> None:
        self._index = ArcIndex(normalization)
        self._tolerance = tolerance
        self._subsets: dict[bytes, _Subset] = {}
        self._remembered = 0

    def __reduce__(self) -> tuple[type[ChunkCompiler], tuple[Graph, int]]:
        # The remembered subsets are linked too deeply for pickle.
        return ChunkCompiler, (self._index.graph, self._tolerance)

    def numerator(self, segments: Segments, first: int, last: int) -> Graph:
        """The graph of the frames from `first` up to `last`. Every path has that many arcs."""
        if self._remembered > _MAX_REMEMBERED_STATES:
            self._subsets, self._remembered = {}, 0
        initial = self._index.graph.initial
        starts = np.flatnonzero(initial > -np.inf)
        if (entered := self._subset(starts, initial[starts].astype(np.float64))) is None:
            return Graph.empty()
        moves = _Moves(segments, self._tolerance)
        layer = {(moves.before(first), entered[0]): 0}
        states, arcs = 1, []
        for frame in range(first, last):
            following: dict[tuple[tuple[int, ...], _Subset], int] = {}
            for (current, subset), src in layer.items():
                for label, reached in moves.at(frame, current):
                    if (step := self._step(subset, label)) is not None:
                        dst = following.setdefault((reached, step[0]), states + len(following))
                        arcs.append((src, dst, label, step[1]))
            layer, states = following, states + len(following)
        if not layer:
            return Graph.empty()
        initial, final = np.full((2, states), -np.inf)
        initial[0] = entered[1]
        final[list(layer.values())] = [subset.final for _, subset in layer]
        return from_arcs(arcs, initial, final)

    def _step(self, subset: _Subset, label: int) -> tuple[_Subset, float] | None:
        if label not in subset.steps:
            graph = self._index.graph
            places, arcs = self._index.find(subset.states, label)
            (states,), weights = merge(
                [graph.dst[arcs]], subset.weights[places] + graph.weight[arcs]
            )
            subset.steps[label] = self._subset(states, weights)
        return subset.steps[label]

    def _subset(
        self, states: NDArray[np.integer], weights: NDArray[np.float64]
    ) -> tuple[_Subset, float] | None:
        """The subset, and the weight that was taken out of it."""
        if (best := float(weights.max(initial=-np.inf))) == -np.inf:
            return None
        weights = np.round((weights - best) / _QUANTUM) * _QUANTUM + 0.0  # -0.0 has other bytes.
        key = states.astype(np.int32).tobytes() + weights.tobytes()
        if key not in self._subsets:
            final = np.logaddexp.reduce(weights + self._index.graph.final[states])
            self._subsets[key] = _Subset(states, weights, float(final))
            self._remembered += len(states) + _SUBSET_OVERHEAD
        return self._subsets[key], best


class _Moves:
    """What an alignment allows. A path is "in" the segment of the frame that it last read."""

    def __init__(self, segments: Segments, tolerance: int) -> None:
        count, frames = len(segments), int(segments[-1, 2])
        start, k = np.append(0, segments[:-1, 2]), np.arange(count)
        self._entries, self._loops = segments[:, :2].T.tolist()
        # A last entry at the utterance's end, which no frame can take, closes the last segment.
        self._earliest = [*np.maximum(start - tolerance, k).tolist(), frames]
        self._latest = [0, *np.minimum(start + tolerance, frames - count + k)[1:].tolist(), frames]

    def before(self, frame: int) -> tuple[int, ...]:
        """The segments that a path can be in when `frame` comes."""
        count = len(self._entries)
        inside = (k for k in range(count) if self._earliest[k] < frame <= self._latest[k + 1])
        return tuple(inside) if frame else (-1,)

    def at(self, frame: int, current: tuple[int, ...]) -> list[tuple[int, tuple[int, ...]]]:
        """Each label that `frame` can read from these segments, and those that it leads to."""
        reached = defaultdict(set)
        for k in current:
            if frame < self._latest[k + 1] and self._loops[k] != NO_LOOP:
                reached[self._loops[k]].add(k)
            if self._earliest[k + 1] <= frame <= self._latest[k + 1]:
                reached[self._entries[k + 1]].add(k + 1)
        return [(label, tuple(sorted(targets))) for label, targets in reached.items()]
