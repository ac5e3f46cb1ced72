"""The graph of a text that may not be quite what was said.

Beside the words' own states, each gap between words has two that read any sound, from the
garbage column. One returns to the same gap, which covers speech that the text lacks. The other
may move on to any later gap, which skips text. Only leaving the text and returning to it cost, so
a missing chapter is no dearer than a missing sentence.
"""

from __future__ import annotations

import math
from array import array
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lfmmi.decoding.alignment.banded_viterbi import EPSILON, ArcsByTarget
from lfmmi.lang.grammar.sentence import Spellings
from lfmmi.lang.lang import Lang

# What a state reads, if not a token.
GARBAGE, FILLER = -1, -2
BETWEEN_WORDS = -1
# In nats.
_EXTRA_SPEECH = 10.0
_SKIP = 18.0
_MID_SENTENCE = 9.0  # More, to leave or to return where there is no punctuation or new line.
_NEEDLESS_FILLER = 6.0
# A filler's length: at least so many seconds a letter, and at most a start and so many more.
_QUICKEST, _START, _SLOWEST, _LONGEST = 0.02, 0.4, 0.1, 6.0


@dataclass(frozen=True)
class TextWord:
    """A written word.

    Attributes:
        readings: the ways to say it, each one or more spoken words, as for a numeral.
        filler: if above 0, it may also be any sound as long as a word of so many letters.
        after_break: whether punctuation or a new line comes before it.
    """

    readings: Sequence[Spellings]
    filler: int = 0
    after_break: bool = False


class _End(NamedTuple):
    """A state that a token may follow: its last token, the unit it cannot repeat, and a weight."""

    state: int
    left: int
    unit: int = 0
    weight: float = 0.0


class TextGraph:
    """Arcs read `columns[i]` of the model's scores as column i, then the filler, then the garbage.

    Every path first reads one dummy frame, after which epsilons can skip the start of the text.

    Attributes:
        gaps: (words + 2,) the first state of each gap with the word after it, then their number.
        token, word, reading: (states,) what each belongs to.
    """

    def __init__(self, lang: Lang, words: Sequence[TextWord], frame_seconds: float) -> None:
        self._lang, self._frame_seconds = lang, frame_seconds
        self._arcs, self._weights, self._states = array("i"), array("f"), array("i")
        self._offsets = array("i", [0])
        self._owner = (BETWEEN_WORDS, 0)
        self._filler, self._garbage = lang.num_classes, lang.num_classes + 1
        gaps = [0]
        ends = [_End(self._state(0, [(self._state(0, []), self._garbage, 0.0)]), 0)]
        ends += self._blanks(ends)
        skips: list[tuple[int, int, float]] = []
        for index, word in enumerate([*words, None]):
            self._owner = (BETWEEN_WORDS, 0)
            edge = word is None or index == 0
            cost = 0.0 if word is None or edge or word.after_break else _MID_SENTENCE
            paused = self._gap(ends, edge)
            exits = {end.state for end in ends + paused}
            leaving = [(state, self._garbage, -_EXTRA_SPEECH - cost) for state in sorted(exits)]
            hubs = [self._state(GARBAGE, each, self._garbage) for each in (leaving, skips)]
            skips = [(state, EPSILON, -_SKIP - cost) for state in sorted(exits)]
            skips.append((hubs[1], EPSILON, 0.0))
            left = lang.units.silence or 0
            ends = paused + [_End(hub, left, 0, -cost) for hub in hubs]
            if word is None:
                self._state(0, [(end.state, EPSILON, 0.0) for end in ends])
            else:
                ends = self._word(index, word, ends)
            gaps.append(len(self._offsets) - 1)
        self.gaps = np.array(gaps)
        self.token, self.word, self.reading = np.array(self._states).reshape(-1, 3).T
        src, column = np.array(self._arcs).reshape(-1, 2).T.copy()
        self.columns = np.unique(column[(column != EPSILON) & (column < self._filler)])
        read = np.searchsorted(np.r_[self.columns, self._filler, self._garbage], column)
        column = np.where(column == EPSILON, EPSILON, read).astype(np.int32)
        self.arcs = ArcsByTarget(np.array(self._offsets), src, column, np.array(self._weights))

    def _word(self, index: int, word: TextWord, starts: list[_End]) -> list[_End]:
        finals = []
        for number, reading in enumerate(word.readings):
            self._owner, ends = (index, number), starts
            for place, spellings in enumerate(reading):
                before, ends = self._gap(ends, edge=False) if place else ends, []
                for tokens, probability in spellings:
                    reached = self._token(tokens[0], before, math.log(probability))
                    for token in tokens[1:]:
                        reached = self._token(token, reached)
                    ends += reached
            finals += ends
        if word.filler:
            self._owner = (index, len(word.readings))
            finals.append(self._any_sound(word.filler, starts, bool(word.readings)))
        return finals

    def _any_sound(self, letters: int, starts: list[_End], has_readings: bool) -> _End:
        """A row of states with no loop, so that it cannot swallow the speech around it."""
        most = math.ceil(min(_START + _SLOWEST * letters, _LONGEST) / self._frame_seconds)
        least = min(int(_QUICKEST * letters / self._frame_seconds), most // 2)
        cost = _NEEDLESS_FILLER * has_readings
        row = [self._state(FILLER, [(e.state, self._filler, e.weight - cost) for e in starts])]
        while len(row) < most:
            row.append(self._state(FILLER, [(row[-1], self._filler, 0.0)]))
        end = self._state(FILLER, [(state, EPSILON, 0.0) for state in row[least:]])
        blanks = self._blanks([_End(end, 0)])
        if blanks:
            end = self._state(0, [(end, EPSILON, 0.0), (blanks[0].state, EPSILON, 0.0)])
        return _End(end, 0)

    def _gap(self, ends: list[_End], edge: bool) -> list[_End]:
        units = self._lang.units
        if units.separator and not edge:
            return self._token(units.separator, ends)
        return ends + (self._token(units.silence, ends) if units.silence else [])

    def _token(self, token: int, ends: list[_End], weight: float = 0.0) -> list[_End]:
        """A state for each unit that the token is after `ends`. See `lang.topology`."""
        hmm, by_unit = self._lang.hmm, defaultdict(list)
        for end in ends:
            if (unit := hmm.unit(end.left, token)) != end.unit:
                by_unit[unit].append(end)
        reached = []
        for unit, sources in by_unit.items():
            first, later = (unit, unit) if hmm.topology == "ctc" else (2 * unit - 2, 2 * unit - 1)
            state = self._state(
                token, [(e.state, first, e.weight + weight) for e in sources], later
            )
            reached.append(_End(state, token, unit if hmm.topology == "ctc" else 0))
        return reached + self._blanks(reached)

    def _blanks(self, ends: list[_End]) -> list[_End]:
        if self._lang.topology != "ctc":
            return []
        return [_End(self._state(0, [(end.state, 0, 0.0) for end in ends], 0), ends[0].left)]

    def _state(
        self, token: int, arcs: list[tuple[int, int, float]], loop: int | None = None
    ) -> int:
        """Add a state, with the (source, column, weight) of the arcs into it."""
        state = len(self._offsets) - 1
        for source, column, weight in arcs if loop is None else [(state, loop, 0.0), *arcs]:
            self._arcs.extend((source, column))
            self._weights.append(weight)
        self._offsets.append(len(self._weights))
        self._states.extend((token, *self._owner))
        return state
