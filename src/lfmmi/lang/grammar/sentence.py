"""The token sequences that one sentence can be spoken as."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from lfmmi.graphs.fst import Fst
from lfmmi.graphs.fst_operations import from_arcs
from lfmmi.lang.grammar.phone_lm import PhoneLm
from lfmmi.lang.topology import Hmm
from lfmmi.lang.units.base import Spelling, Units

Spellings = Sequence[Sequence[Spelling]]  # For each word, its alternatives.


@dataclass(frozen=True)
class SentenceAcceptor:
    """An acyclic acceptor with no epsilons, which may spell one sequence in several ways.

    Attributes:
        leaving: for each state, its arcs as (token, next state, word, weight). `word` counts
            from 0, and is -1 between words; the weights are those of the pronunciations.
    """

    leaving: list[list[tuple[int, int, int, float]]]
    finals: frozenset[int]

    @classmethod
    def build(cls, words: Spellings, units: Units) -> SentenceAcceptor:
        leaving: list[list[tuple[int, int, int, float]]] = [[]]

        def new_state() -> int:
            leaving.append([])
            return len(leaving) - 1

        def after_gap(state: int, required: int | None) -> list[int]:
            token = required or units.silence
            if token is None:
                return [state]
            paused = new_state()
            leaving[state].append((token, paused, -1, 0.0))
            return [paused] if required else [state, paused]

        end = 0
        for index, spellings in enumerate(words):
            starts = after_gap(end, units.separator if index else None)
            end = new_state()
            for tokens, probability in spellings:
                state = end
                for token in tokens[:0:-1]:
                    leaving.append([(token, state, index, 0.0)])
                    state = len(leaving) - 1
                for start in starts:
                    leaving[start].append((tokens[0], state, index, math.log(probability)))
        return cls(leaving, frozenset(after_gap(end, None)))

    def fst(self) -> Fst:
        """The acceptor as it stands, with word + 2 as the output of every arc."""
        arcs = [
            (src, dst, token, word + 2, weight)
            for src, row in enumerate(self.leaving)
            for token, dst, word, weight in row
        ]
        final = [0.0 if state in self.finals else -math.inf for state in range(len(self.leaving))]
        return from_arcs(arcs, final)

    def weighted_by(self, lm: PhoneLm) -> Fst:
        """Return each token sequence once, with the LM's weight and no other.

        That makes every path a path of the denominator, so the objective is a log posterior. A
        state is a set of this acceptor's states, which determinises it, and a state of the LM.
        """
        states: list[tuple[tuple[int, ...], int]] = [((0,), 0)]
        ids = {states[0]: 0}
        arcs, final = [], []
        for src, (members, history) in enumerate(states):
            ends = not self.finals.isdisjoint(members)
            final.append(-lm.fst.final_cost[history] if ends else -math.inf)
            targets: dict[int, tuple[int, ...]] = {}
            for member in members:
                for token, dst, _, _ in self.leaving[member]:
                    others = targets.get(token)
                    targets[token] = (dst,) if others is None else tuple(sorted({dst, *others}))
            allowed = lm.arcs(history)
            for token, reached in targets.items():
                if token in allowed:
                    following, weight = allowed[token]
                    dst = ids.setdefault((reached, following), len(states))
                    if dst == len(states):
                        states.append((reached, following))
                    arcs.append((src, dst, token, 0, weight))
        return from_arcs(arcs, final)


def fewest_frames(words: Spellings, units: Units, hmm: Hmm) -> int:
    """The length of the shortest path through a sentence, without building it."""
    if hmm.topology == "chain":
        gaps = max(len(words) - 1, 0) if units.separator else 0
        return gaps + sum(min([len(tokens) for tokens, _ in spellings]) for spellings in words)
    best = {(0, 0): 0}  # The fewest frames for each last token and last unit.
    for index, spellings in enumerate(words):
        gap = (units.separator,) if index and units.separator else ()
        reached: dict[tuple[int, int], int] = {}
        for spelling in spellings:
            for (left, last), frames in best.items():
                for token in gap + spelling.tokens:
                    unit = hmm.unit(left, token)
                    frames += 2 if unit == last else 1
                    left, last = token, unit
                reached[left, last] = min(frames, reached.get((left, last), frames))
        best = reached
    return min(best.values())
