"""A denominator over words: any sequence of a small vocabulary, each word as likely as the next.

An n-gram over phones stands in for the decoding graph because that graph is too large to sum
over. Where it is small, the loop can be the graph itself. Training then weighs each transcript
against the very word sequences that it will be confused with, and since the loop prefers no word,
the network learns from the audio which are likely.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lfmmi.errors import InputError
from lfmmi.graphs.fst import Fst
from lfmmi.graphs.fst_operations import from_arcs
from lfmmi.lang.grammar.sentence import SentenceAcceptor, Spellings
from lfmmi.lang.units.base import Units

MAX_WORDS = 2000  # Every word's end has an arc to every word's start.
_START, _WORD_END, _GAP = range(3)


@dataclass(frozen=True, eq=False)
class WordLoop:
    """A path for each choice of words, spellings and silences. Homophones have a path each.

    Entries that are only silence are left out unless the transcripts use them. A word outside the
    loop gets a low score in an alignment.
    """

    units: Units
    words: tuple[str, ...]

    @classmethod
    def build(cls, units: Units, seen: Collection[str]) -> WordLoop:
        """The loop of the units' own list of words, or if they have none, of those `seen`."""
        spoken = set(map(units.spellings, seen))

        def belongs(word: str) -> bool:
            spellings = units.own_spellings(word)
            # An entry such as Kaldi's !SIL would be a rival to every pause.
            audible = any(set(tokens) != {units.silence} for tokens, _ in spellings)
            return bool(spellings) and (audible or spellings in spoken)

        kept = tuple(sorted(filter(belongs, units.words or seen)))
        if len(kept) > MAX_WORDS:
            raise InputError(
                f"lang.denominator=word_loop takes at most {MAX_WORDS} words, and there are "
                f"{len(kept)}. Cut the lexicon down, or set lang.denominator=phone_lm."
            )
        return cls(units, kept)

    @cached_property
    def fst(self) -> Fst:
        """The acceptor of tokens. Its gaps between words are those of a `SentenceAcceptor`."""
        units = self.units
        arcs = []
        if units.silence:
            arcs.append((_START, _GAP, units.silence, 0, 0.0))
        entries = [_START] if units.separator else [_START, _WORD_END]
        if gap := units.separator or units.silence:
            arcs.append((_WORD_END, _GAP, gap, 0, 0.0))
            entries.append(_GAP)
        states = _GAP + 1
        for word in self.words:
            for tokens, probability in units.own_spellings(word):
                state = _WORD_END
                for token in tokens[:0:-1]:
                    arcs.append((states, state, token, 0, 0.0))
                    state, states = states, states + 1
                weight = self._word_weight + math.log(probability)
                arcs += [(entry, state, tokens[0], 0, weight) for entry in entries]
        final = np.full(states, -np.inf)
        final[[_START, _WORD_END]] = 0
        if units.silence:
            final[_GAP] = 0
        return from_arcs(arcs, final.tolist())

    def has(self, word: str) -> bool:
        return self.units.spellings(word) in self._spellings

    def paths(self, words: Spellings) -> Fst:
        """The loop's paths that spell these words. None is final if the loop lacks a word."""
        sentence = SentenceAcceptor.build(words, self.units).fst()
        weight = len(words) * self._word_weight if self._spellings.issuperset(words) else -np.inf
        return replace(sentence, final_cost=sentence.final_cost - weight)

    @cached_property
    def _spellings(self) -> frozenset[object]:
        """Words are compared by their spellings, which covers other cases and the unknown word."""
        return frozenset(map(self.units.own_spellings, self.words))

    @property
    def _word_weight(self) -> float:
        return -math.log(len(self.words))
