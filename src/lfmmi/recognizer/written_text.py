"""From text as it is written to the ways in which a model can say each word."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice, product

from lfmmi.decoding.alignment.text_graph import TextWord
from lfmmi.errors import InputError
from lfmmi.lang.lang import Lang
from lfmmi.lang.units.base import Spelling
from lfmmi.text.normalize import normalize_text
from lfmmi.text.numerals import NUMERAL, check_language, expansions, numeral_readings
from lfmmi.text.words import Vocabulary, composed, in_case, is_tag, split_words

# After a dash or an ellipsis that has no space around it.
_INNER_BREAK = re.compile(
    r"(?<=[\u2014\u2015\u2026\u3002\uff0c])(?=\w)|(?<=--)(?=\w)|(?<=\.\.\.)(?=\w)"
)
_SYMBOL = re.compile(r"([&%+=@°])")
_MOST_READINGS = 24
_LETTERS_PER_DIGIT = 8

_Reading = tuple[str, ...]


@dataclass(frozen=True)
class WrittenWord:
    """A word as the user wrote it, on a `line` counted from 1.

    Attributes:
        with_marks: the label, with any punctuation that stands apart from it.
        spoken: the words of each of `model.readings`.
        plain: what a transcript for training would hold for it, or "" if that is not known.
    """

    label: str
    with_marks: str
    line: int
    model: TextWord
    spoken: tuple[str, ...]
    plain: str


class TextReader:
    """Spells written text in a model's units.

    Args:
        language: that of the numerals, as num2words names it.
        unknown_word: stands for each word that has no spelling, in place of a filler.
    """

    def __init__(self, lang: Lang, language: str = "en", unknown_word: str | None = None) -> None:
        check_language(language)
        self.lang, self._language, self._unknown = lang, language, unknown_word
        self._listed = Vocabulary(set(words)) if (words := lang.units.words) else None
        self._cache: dict[tuple[str, bool], WrittenWord | None] = {}
        if unknown_word is not None and not lang.units.own_spellings(unknown_word):
            raise InputError(
                f"The model has no lang.unknown_word {unknown_word!r}. Add it with lang.lexicon, "
                "or drop the setting, so that a filler stands for OOV words."
            )

    def words(self, text: str, forced: bool = False) -> list[WrittenWord]:
        """Punctuation that stands alone, and tags that the model lacks, are no words.

        Args:
            forced: as in training, use the model's own marks, and its unknown word for OOV words.
        """
        found: list[WrittenWord] = []
        for number, line in enumerate(re.split(r"\r\n|\r|\n", text.lstrip("\ufeff")), 1):
            after_break, opening = True, ""
            for label in (part for each in split_words(line) for part in _INNER_BREAK.split(each)):
                if (label, forced) not in self._cache:
                    self._cache[label, forced] = self._word(label, forced)
                if word := self._cache[label, forced]:
                    model = replace(word.model, after_break=after_break)
                    found.append(
                        replace(word, with_marks=opening + label, line=number, model=model)
                    )
                    opening = ""
                elif found and found[-1].line == number and not opening and not _opens(label):
                    found[-1] = replace(found[-1], with_marks=f"{found[-1].with_marks} {label}")
                else:
                    opening += f"{label} "
                after_break = not word or _is_punctuation(label[-1])
        return found

    def _word(self, label: str, forced: bool) -> WrittenWord | None:
        bare = tag if is_tag(tag := label.rstrip(".,;:!?")) else _bare(label)
        forms = dict.fromkeys([label, bare])
        readings: list[_Reading] = [(each,) for each in forms if self._is_listed(each)]
        if not any(map(str.isalnum, label)) and not _SYMBOL.search(label):
            # A lexicon may list a mark to be said.
            readings = readings if self._listed or forced else []
        parts = [] if is_tag(bare) else list(self._parts(label))
        units = self.lang.units
        oov = units.spellings(label) if forced and (parts or is_tag(bare)) else ()
        if not parts and not readings and not oov:
            return None
        options = [[way for text in part for way in self._said(text)] for part in parts]
        if parts and (not readings or len(parts) > 1 or len(parts[0]) > 1):
            readings += (sum(ways, ()) for ways in islice(product(*options), _MOST_READINGS))
        by_sound: dict[tuple[tuple[Spelling, ...], ...], _Reading] = {}
        for each in readings:
            by_sound.setdefault(tuple(map(units.own_spellings, each)), each)
        spoken = tuple(self._cased(" ".join(each)) for each in by_sound.values())
        ways = list(by_sound)
        digits = sum(map(str.isdigit, label))
        is_open = bool(digits or _SYMBOL.search(label))  # There is no listing all their readings.
        if not ways and self._unknown:
            ways, spoken = [(units.own_spellings(self._unknown),)], (self._unknown,)
        elif not ways and oov:
            ways, spoken = [(oov,)], (label,)
        letters = max(len(bare) + _LETTERS_PER_DIGIT * (digits or is_open), 1)
        model = TextWord(ways, letters if not ways or (is_open and bare not in spoken) else 0)
        plain = "" if is_open else self._cased(normalize_text(label))
        return WrittenWord(label, label, 0, model, spoken, plain)

    def _parts(self, label: str) -> Iterator[list[str]]:
        """The texts that each numeral, symbol and run of letters in a word may be read as."""
        position = 0
        for numeral in [*NUMERAL.finditer(label), None]:
            for text in _SYMBOL.split(label[position : numeral.start() if numeral else None]):
                bare = text if _SYMBOL.match(text) else _bare(text)
                if any(map(str.isalnum, bare)) or _SYMBOL.match(bare):
                    yield [bare, *expansions(bare, self._language)]
            if numeral:
                yield numeral_readings(numeral, self._language)
                position = numeral.end()

    def _said(self, text: str) -> list[_Reading]:
        """The text as words that the model can say, if it can say them all."""
        if self._is_listed(text):
            return [(text,)]
        words = [self._spelling(word) for word in normalize_text(text).split()]
        return [tuple(words)] if words and all(words) else []

    def _spelling(self, word: str) -> str:
        plain = "".join(
            c for c in unicodedata.normalize("NFD", word) if not unicodedata.combining(c)
        )
        forms = [form for each in (word, plain) for form in (each, each.title(), each.upper())]
        guessed = (each for each in (word, plain) if self.lang.units.own_spellings(each))
        return next(filter(self._is_listed, forms), None) or next(guessed, "")

    def _is_listed(self, word: str) -> bool:
        """Whether the model has it without G2P, which would pronounce a full stop too."""
        listed = self._listed is None or word in self._listed
        return bool(word and listed and self.lang.units.own_spellings(word))

    def _cased(self, text: str) -> str:
        return text if is_tag(text) else in_case(composed(text), self.lang.case)


def _bare(text: str) -> str:
    return text.strip("".join(filter(_is_punctuation, text)))


def _opens(mark: str) -> bool:
    return unicodedata.category(mark[-1]) in ("Ps", "Pi")


def _is_punctuation(character: str) -> bool:
    return unicodedata.category(character)[0] in "PS" or unicodedata.category(character) == "Cf"
