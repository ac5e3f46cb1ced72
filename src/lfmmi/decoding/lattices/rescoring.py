"""Rescoring a lattice with another LM.

States are first split until all paths into one end in the same few words. Each arc is then scored
after the words of the best path into its state. That is exact for an n-gram model, and for a neural
one it is the usual n-gram approximation. The result is a lattice, so it still gives n-best lists
and confidences, and can be rescaled.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from lfmmi.decoding.lattices.lattice import Lattice, within_beam
from lfmmi.lm.automaton import tree_costs
from lfmmi.lm.ngram import BOS, EOS, ArpaLm
from lfmmi.support.arrays import Floats, Ints


class RescoringLm(Protocol):
    """
    Attributes:
        context: how many of their last words the paths into a state must share.
        max_arcs_per_word: for each word of the best path. The beam shrinks until the arcs fit.
    """

    context: int
    max_arcs_per_word: int

    def knows(self, word: str) -> bool: ...

    def to(self, device: Any) -> None: ...

    def costs(self, parents: Sequence[int], words: Sequence[str]) -> Floats:
        """Score a tree of words, where each follows an earlier one, or -1, the sentence's start.

        Return (words,) -log probabilities, with NaN where there is none. The word "" is the end.
        """
        ...


class NgramRescorer:
    max_arcs_per_word = 1000

    def __init__(self, lm: ArpaLm) -> None:
        self._lm = lm
        self.context = lm.order - 1

    def knows(self, word: str) -> bool:
        return self._lm.find(word) not in (None, BOS, EOS)

    def to(self, device: Any) -> None:
        """It stays on the CPU."""

    def costs(self, parents: Sequence[int], words: Sequence[str]) -> Floats:
        automaton = self._lm.automaton
        ids = {word: self._lm.word_id(word) for word in set(words)} | {"": automaton.end_word}
        unknown = {word for word in ids if word and not self.knows(word)}
        tree = np.array([ids[word] for word in words], np.int64)
        costs = tree_costs(automaton, automaton.start, np.asarray(parents), tree)
        costs[[word in unknown for word in words]] = np.nan
        return costs


def rescore(lattice: Lattice, lm: RescoringLm) -> tuple[Lattice, Floats]:
    """Return the lattice with its states split, and the LM's (arcs,) costs, for `interpolate`."""
    best = lattice.best()
    if not np.isfinite(best.cost):
        return lattice, lattice.graph_cost
    beam, limit = lattice.beam, lm.max_arcs_per_word * (len(best.words) + 1)
    while (split := _split_states(lattice, lm.context, beam, limit)) is None:
        if beam > 0.1:
            beam *= 0.85
        else:  # Only ties with the best path are left, and all of them are kept.
            beam, limit = 0, 2 * limit
    cost = split.cost
    order = np.lexsort((split.distances(cost)[0][split.src] + cost, split.dst))
    best_into = np.append(-1, order[np.unique(split.dst[order], return_index=True)[1]])
    costs = lm.costs(best_into[split.src].tolist(), split.word.tolist())
    return split, np.where(np.isfinite(costs), costs, split.graph_cost)


def interpolate(lattice: Lattice, costs: Floats, weight: float) -> Lattice:
    """Give `costs` (arcs,) this share of the graph cost. At 1 the first pass's is taken out."""
    if not np.isfinite(costs[0]):
        return lattice
    return replace(lattice, graph_cost=(1 - weight) * lattice.graph_cost + weight * costs)


@dataclass(slots=True)
class _Copy:
    """A state of the lattice, for the paths that reach it with one history."""

    loss: float  # How much worse than the best path the best one through it is.
    number: int = -1


def _split_states(lattice: Lattice, context: int, beam: float, limit: int) -> Lattice | None:
    """Keep only arcs on paths within `beam` of the best. None if they are more than `limit`."""
    cost = lattice.cost
    after = lattice.distances(cost)[1]
    losses = (cost + after[lattice.dst] - after[lattice.src]).tolist()
    first = np.searchsorted(lattice.src, np.arange(lattice.num_states + 1)).tolist()
    words, targets = lattice.word.tolist(), lattice.dst.tolist()
    copies: list[dict[tuple[str, ...], _Copy]] = [{} for _ in range(lattice.num_states)]
    copies[0][()] = _Copy(0.0)
    rows, count = [], 0
    for state, histories in enumerate(copies):
        for history, copy in histories.items():
            copy.number = count
            for arc in range(first[state], first[state + 1]):
                if (loss := copy.loss + losses[arc]) <= beam + 1e-3:
                    longer = (*history, words[arc])[-context:] if context and words[arc] else ()
                    target = copies[targets[arc]].setdefault(longer, _Copy(loss))
                    target.loss = min(target.loss, loss)
                    rows.append((arc, count, target))
            count += 1
        if len(rows) > limit:
            return None
    table: Ints = np.array([(arc, src, target.number) for arc, src, target in rows]).T
    kept = within_beam(table[1], table[2], cost[table[0]], np.inf)
    return replace(lattice.with_arcs(*table[:, kept]), beam=beam)
