"""How a model writes words, so that an LM made from prose can be brought to the same form."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from lfmmi.lang.units.lm_units import piece_examples
from lfmmi.text.normalize import normalize_text
from lfmmi.text.words import composed, in_case, is_tag, letter_case, words_in_case

if TYPE_CHECKING:
    from lfmmi.lang.lang import Lang

# Punctuation that stands around words and is not spoken. The apostrophe and hyphen spell words.
_MARKS = frozenset(
    '.,;:!?"()«»„“”…—¡¿'
    "\u060c\u061b\u061f\u06d4\u0964\u0965"  # Arabic and Indic
    "\u3001\u3002\u300c\u300d\uff01\uff08\uff09\uff0c\uff1a\uff1b\uff1f"  # Chinese and Japanese
)
_SPOKEN_SYMBOLS = "%&#@"  # Unicode counts them as punctuation.
_HYPHENATED = re.compile(r"[\w']+(-[\w']+)+")
# Above this share of distinct words, a trait belongs to the text, and not to a few abbreviations
# or foreign names.
_TYPICAL_SHARE = 0.02


@dataclass(frozen=True)
class WordStyle:
    """A model's case and punctuation.

    Attributes:
        case: "upper" or "lower", or None if the model has both or neither.
        marks: the punctuation that the model writes around words.
        unusual: the model's words, or its characters, that are more than plain letters.
    """

    case: str | None
    marks: frozenset[str]
    unusual: frozenset[str]

    @classmethod
    def of_lang(cls, lang: Lang, more_words: Iterable[str] = ()) -> WordStyle:
        """`more_words` are those that the model can spell only through another lexicon."""
        more_unusual = _unusual(words_in_case(more_words, lang.case))
        if words := lang.units.words:
            unusual = frozenset(words_in_case(_unusual(words), lang.case, known="ß"))
            return cls(lang.case, _marks_of(unusual, len(words)), unusual | more_unusual)
        characters = set("".join(token for token in lang.tokens if not is_tag(token)))
        return cls(lang.case, _MARKS & characters, _unusual(characters) | more_unusual)

    @classmethod
    def of_words(cls, words: Collection[str]) -> WordStyle:
        unusual = _unusual(words)
        return cls(letter_case(words), _marks_of(unusual, len(words)), unusual)

    @property
    def key(self) -> list[object]:
        return [self.case, sorted(self.marks), sorted(self.unusual)]

    def respell(self, words: Sequence[str]) -> list[list[str]]:
        """Return the model's words for each of an LM's: usually one, and none for punctuation."""
        if piece_examples(words):  # They are no words, and must stay recognisable as pieces.
            return [[word] for word in words]
        has_turkish_i = sum("\u0131" in word or "\u0130" in word for word in words)
        language = "tr" if has_turkish_i > _TYPICAL_SHARE * len(words) else None
        words = words_in_case(words, self.case, language, self.unusual)
        if self.is_punctuated(words):
            return [self._without_punctuation(word, language) for word in words]
        return [
            [] if self._has_foreign_mark(word) and _MARKS.issuperset(word) else [word]
            for word in words
        ]

    def is_punctuated(self, words: Collection[str]) -> bool:
        """Whether a text of these distinct words has punctuation that the model does not write."""
        return sum(map(self._has_foreign_mark, words)) > _TYPICAL_SHARE * len(words)

    def _has_foreign_mark(self, word: str) -> bool:
        if _MARKS.isdisjoint(word[:1] + word[-1:]):
            return False
        marks = _MARKS.intersection(word)
        return not marks <= self.marks and word not in self.unusual and not is_tag(word)

    def _without_punctuation(self, word: str, language: str | None) -> list[str]:
        if word.isalnum() or is_tag(word):
            return [word]
        word = composed(word)
        removable = "".join(set(filter(_is_punctuation, word)) - self.marks)
        core = word.strip(removable)
        # A listed "A.M." is that word, but a listed "I." is more likely the end of a sentence.
        if word in self.unusual and not core.isalnum():
            return [word]
        is_written = core in self.unusual or (core and self.marks.intersection(core))
        if is_written or ("-" in self.unusual and _HYPHENATED.fullmatch(core)):
            return [core]
        if self.case is None and core != core.lower():  # Normalising would lose its capitals.
            return [core]
        parts = normalize_text(core, language).split()
        return [in_case(part, self.case, language, self.unusual) for part in parts]


def _unusual(words: Iterable[str]) -> frozenset[str]:
    return frozenset(word for word in words if not word.isalpha() or "ß" in word)


def _marks_of(unusual: Iterable[str], num_words: int) -> frozenset[str]:
    """The marks of a list of words whose transcripts were punctuated, or else none."""
    # Any lexicon may have abbreviations, so a full stop shows nothing.
    edges = [mark for word in unusual for mark in word[:1] + word[-1:] if mark in _MARKS]
    is_punctuated = sum(mark != "." for mark in edges) > _TYPICAL_SHARE * num_words
    return frozenset(edges if is_punctuated else ())


def _is_punctuation(character: str) -> bool:
    return unicodedata.category(character)[0] == "P" and character not in _SPOKEN_SYMBOLS
