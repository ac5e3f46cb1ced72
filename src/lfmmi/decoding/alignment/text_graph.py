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
from itertools import chain
from typing import NamedTuple

import numpy as np

from lfmmi.decoding.alignment.banded_viterbi import EPSILON, ArcsByTarget
from lfmmi.lang.grammar.sentence import Spellings
from lfmmi.lang.lang import Lang
from lfmmi.support.arrays import Ints

# What a state reads, if not a token.
GARBAGE, FILLER = -1, -2
BETWEEN_WORDS = -1
# Costs, in nats.
_EXTRA_SPEECH_COST = 10.0
_SKIP_COST = 18.0
_DOUBTFUL_SKIP_COST = 3.0
_MID_SENTENCE_COST = (
    9.0  # Added to leave or rejoin the text where it has no punctuation or new line.
)
_NEEDLESS_FILLER_COST = (
    6.0  # For a filler in the place of a word that has a reading, or is doubtful.
)
# A filler lasts about as long as its word could.
_MIN_SECONDS_PER_LETTER, _MAX_SECONDS_PER_LETTER = 0.02, 0.1
_FILLER_SLACK_SECONDS = 0.4
_MAX_FILLER_SECONDS = 6.0


@dataclass(frozen=True, slots=True)
class TextWord:
    """A written word.

    Attributes:
        readings: the ways to say it, each one or more spoken words, as for a numeral.
        filler: if above 0, it may also be any sound as long as a word of so many letters.
        after_break: whether punctuation or a new line comes before it.
        needs_separator: False in a script without spaces, where the model may or may not put one.
        doubtful: whether it may be a speaker's name or a note, and so costs little to skip.
    """

    readings: Sequence[Spellings]
    filler: int = 0
    after_break: bool = False
    needs_separator: bool = True
    doubtful: bool = False


class _End(NamedTuple):
    """A state that a token may follow: its last token, the unit it cannot repeat, and a weight."""

    state: int
    left: int
    unit: int = 0
    weight: float = 0.0


def text_columns(lang: Lang, words: Sequence[TextWord]) -> Ints:
    """The model's columns that a graph of these words may read, in order."""
    tokens = {0, lang.units.silence or 0, lang.units.separator or 0}
    # The occurrences of a word share their readings.
    for readings in {id(word.readings): word.readings for word in words}.values():
        for spellings in chain.from_iterable(readings):
            for spelling in spellings:
                tokens.update(spelling.tokens)
    return np.flatnonzero(np.isin(lang.hmm.column_tokens, list(tokens)))


class TextGraph:
    """Arcs read `columns[i]` of the model's scores as column i, then the filler, then the garbage.

    Every path first reads one dummy frame, after which epsilons can skip the start of the text.

    Args:
        columns: from `text_columns`, for these words or for more.

    Attributes:
        gaps: (words + 2,) the first state of each gap with the word after it, then their number.
        token, word, reading: (states,) what each belongs to.
    """

    def __init__(
        self, lang: Lang, words: Sequence[TextWord], columns: Ints, frame_seconds: float
    ) -> None:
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
            is_edge = word is None or index == 0
            cost, skip_cost = _gap_costs(words, index)
            paused = self._gap(ends, not is_edge and words[index].needs_separator)
            exits = {end.state for end in ends + paused}
            leaving = [
                (state, self._garbage, -_EXTRA_SPEECH_COST - cost) for state in sorted(exits)
            ]
            extra_speech = self._state(GARBAGE, leaving, self._garbage)
            skipping = self._state(GARBAGE, skips, self._garbage)
            skips = [(state, EPSILON, -skip_cost - cost) for state in sorted(exits)]
            skips.append((skipping, EPSILON, 0.0))
            left = lang.units.silence or 0
            ends = paused + [_End(state, left, 0, -cost) for state in (extra_speech, skipping)]
            if word is None:
                self._state(0, [(end.state, EPSILON, 0.0) for end in ends])
            else:
                ends = self._word(index, word, ends)
            gaps.append(len(self._offsets) - 1)
        self.gaps = np.array(gaps)
        self.token, self.word, self.reading = np.array(self._states).reshape(-1, 3).T
        src, column = np.array(self._arcs).reshape(-1, 2).T.copy()
        read = np.searchsorted(np.r_[columns, self._filler, self._garbage], column)
        column = np.where(column == EPSILON, EPSILON, read).astype(np.int32)
        self.arcs = ArcsByTarget(np.array(self._offsets), src, column, np.array(self._weights))

    def _word(self, index: int, word: TextWord, starts: list[_End]) -> list[_End]:
        finals = []
        for number, reading in enumerate(word.readings):
            self._owner, ends = (index, number), starts
            for place, spellings in enumerate(reading):
                before = self._gap(ends, word.needs_separator) if place else ends
                ends = []
                for tokens, probability in spellings:
                    reached = self._token(tokens[0], before, math.log(probability))
                    for token in tokens[1:]:
                        reached = self._token(token, reached)
                    ends += reached
            finals += ends
        if word.filler:
            self._owner = (index, len(word.readings))
            finals.append(
                self._filler_states(word.filler, starts, bool(word.readings) or word.doubtful)
            )
        return finals

    def _filler_states(self, letters: int, starts: list[_End], has_other_ways: bool) -> _End:
        """A row of states with no loop, so that it cannot swallow the speech around it."""
        seconds = min(
            _FILLER_SLACK_SECONDS + _MAX_SECONDS_PER_LETTER * letters, _MAX_FILLER_SECONDS
        )
        most = math.ceil(seconds / self._frame_seconds)
        least = min(int(_MIN_SECONDS_PER_LETTER * letters / self._frame_seconds), most // 2)
        cost = _NEEDLESS_FILLER_COST if has_other_ways else 0.0
        entering = [(start.state, self._filler, start.weight - cost) for start in starts]
        row = [self._state(FILLER, entering)]
        while len(row) < most:
            row.append(self._state(FILLER, [(row[-1], self._filler, 0.0)]))
        end = self._state(FILLER, [(state, EPSILON, 0.0) for state in row[least:]])
        blanks = self._blanks([_End(end, 0)])
        if blanks:
            end = self._state(0, [(end, EPSILON, 0.0), (blanks[0].state, EPSILON, 0.0)])
        return _End(end, 0)

    def _gap(self, ends: list[_End], needs_separator: bool) -> list[_End]:
        """Add what may stand between two words."""
        units = self._lang.units
        if units.separator and needs_separator:
            return self._token(units.separator, ends)
        pause = units.silence or units.separator
        return ends + self._token(pause, ends) if pause else ends

    def _token(self, token: int, ends: list[_End], weight: float = 0.0) -> list[_End]:
        """A state for each unit that the token is after `ends`. See `lang.topology`."""
        hmm, by_unit = self._lang.hmm, defaultdict(list)
        for end in ends:
            if (unit := hmm.unit(end.left, token)) != end.unit:
                by_unit[unit].append(end)
        reached = []
        for unit, sources in by_unit.items():
            if hmm.topology == "ctc":
                first, later, unrepeatable = unit, unit, unit
            else:
                first, later, unrepeatable = 2 * unit - 2, 2 * unit - 1, 0
            entering = [(end.state, first, end.weight + weight) for end in sources]
            reached.append(_End(self._state(token, entering, later), token, unrepeatable))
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
        if loop is not None:
            arcs = [(state, loop, 0.0), *arcs]
        for source, column, weight in arcs:
            self._arcs.extend((source, column))
            self._weights.append(weight)
        self._offsets.append(len(self._weights))
        self._states.extend((token, *self._owner))
        return state


def _gap_costs(words: Sequence[TextWord], index: int) -> tuple[float, float]:
    """The costs of leaving or rejoining the text before this word, and of a skip from there."""
    if index == len(words):
        return 0.0, _SKIP_COST
    word = words[index]
    is_break = index == 0 or word.after_break or word.doubtful != words[index - 1].doubtful
    return (
        0.0 if is_break else _MID_SENTENCE_COST,
        _DOUBTFUL_SKIP_COST if word.doubtful else _SKIP_COST,
    )
