"""From text as it is written to the ways in which a model can say each word."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice, product

from lfmmi.decoding.alignment.text_graph import TextWord
from lfmmi.errors import InputError
from lfmmi.lang.lang import Lang
from lfmmi.lang.units.base import Spelling
from lfmmi.text.annotations import doubtful_spans
from lfmmi.text.normalize import normalize_text
from lfmmi.text.numerals import NUMERAL, check_language, expansions, in_words, numeral_readings
from lfmmi.text.tokenize import SYMBOL, Token, tokenize
from lfmmi.text.transcripts import spoken_text
from lfmmi.text.unspaced import has_unspaced, join_listed, needs_space, opens, split_unspaced
from lfmmi.text.words import Vocabulary, composed, in_case, is_tag

_MAX_READINGS = 24
_LETTERS_PER_DIGIT = 8

_Reading = tuple[str, ...]


@dataclass(frozen=True, slots=True)
class WrittenWord:
    """A word as the user wrote it, on a `line` counted from 1.

    Attributes:
        spoken: the words of each of `model.readings`.
        is_unknown: whether an unknown word, such as `<unk>`, gives its only reading.
        with_marks: the label, with any punctuation that stands apart from it.
        space_before: whether the text has a space or a new line before it.
        joined: whether the model, too, writes it with no space before it.
    """

    label: str
    model: TextWord
    spoken: tuple[str, ...]
    is_unknown: bool
    with_marks: str = ""
    line: int = 0
    space_before: bool = True
    joined: bool = False


class TextReader:
    """Spells written text in a model's units.

    Args:
        language: that of the numerals and the capitals, as num2words names it.
        unknown_word: stands for each word that has no spelling, in place of a filler.
    """

    def __init__(self, lang: Lang, language: str = "en", unknown_word: str | None = None) -> None:
        check_language(language)
        self.lang, self._language, self._unknown = lang, language, unknown_word
        self._words = set(lang.units.words)
        self._listed = Vocabulary(self._words) if self._words else None
        self._cache: dict[tuple[str, int, bool], WrittenWord | None] = {}
        self._spellings: dict[str, str] = {}
        if unknown_word is not None and not lang.units.own_spellings(unknown_word):
            raise InputError(
                f"The model has no lang.unknown_word {unknown_word!r}. Add it with lang.lexicon, "
                "or drop the setting, so that a filler stands for OOV words."
            )

    def words(self, text: str, forced: bool = False) -> list[WrittenWord]:
        """The words of a transcript, without lone punctuation and the tags that the model lacks.

        Args:
            forced: as in training, use the model's own marks, and its unknown word for OOV words.
        """
        found: list[WrittenWord] = []
        for number, line in enumerate(spoken_text(text).split("\n"), 1):
            after_break, opening = True, ""
            doubtful = {place for span in doubtful_spans(line) for place in range(*span)}
            for token in tokenize(line, self._split):
                key = token.text, token.scale, forced
                if key not in self._cache:
                    self._cache[key] = self._word(token, forced)
                if word := self._cache[key]:
                    unspaced = bool(found) and not needs_space(found[-1].label, word.label)
                    model = TextWord(
                        word.model.readings,
                        word.model.filler,
                        after_break=after_break,
                        needs_separator=not unspaced,
                        doubtful=token.start in doubtful,
                    )
                    placed = WrittenWord(
                        word.label,
                        model,
                        word.spoken,
                        word.is_unknown,
                        with_marks=opening + token.text,
                        line=number,
                        space_before=token.space_before and (token.start > 0 or not unspaced),
                        joined=unspaced
                        and not token.space_before
                        and self.lang.kind == "characters",
                    )
                    found.append(placed)
                    opening = ""
                elif (
                    found and found[-1].line == number and not opening and not opens(token.text[-1])
                ):
                    mark = f" {token.text}" if token.space_before else token.text
                    found[-1] = replace(found[-1], with_marks=found[-1].with_marks + mark)
                else:
                    opening += f"{token.text} "
                after_break = not word or _is_punctuation(token.text[-1])
        return found

    def _split(self, text: str) -> list[str]:
        """Divide a script that has no spaces into the model's words, or else into characters."""
        # Subwords are spelt differently alone than in a phrase, so the phrase stays whole.
        if not has_unspaced(text) or self.lang.kind == "subwords":
            return [text]
        parts = split_unspaced(text)
        if self._listed is None:
            return parts
        listed = self._listed
        return join_listed(parts, lambda word: _bare(word) in listed, self._longest_word)

    @cached_property
    def _longest_word(self) -> int:
        return max(map(len, filter(has_unspaced, self._words)), default=1)

    def _word(self, token: Token, forced: bool) -> WrittenWord | None:
        label, units = token.text, self.lang.units
        tag = label.rstrip(".,;:!?")
        bare = tag if is_tag(tag) else _bare(label)
        forms = dict.fromkeys(map(self._with_its_capitals, [label, bare]))
        readings: list[_Reading] = [(form,) for form in forms if self._is_listed(form)]
        is_mark = not any(map(str.isalnum, label)) and not SYMBOL.search(label)
        if is_mark and not self._listed and not forced:  # A lexicon may list a mark to be said.
            readings = []
        parts = [] if is_tag(bare) else list(self._parts(token))
        oov = units.spellings(label) if forced and (parts or is_tag(bare)) else ()
        if not parts and not readings and not oov:
            return None
        if parts and (not readings or len(parts) > 1 or len(parts[0]) > 1):
            options = [[way for text in part for way in self._said(text)] for part in parts]
            readings += (tuple(chain(*ways)) for ways in islice(product(*options), _MAX_READINGS))
        by_sound: dict[tuple[tuple[Spelling, ...], ...], _Reading] = {}
        for reading in readings:
            by_sound.setdefault(tuple(map(units.own_spellings, reading)), reading)
        spoken = tuple(self._cased(" ".join(reading)) for reading in by_sound.values())
        ways = list(by_sound)
        if not ways and self._unknown:
            ways, spoken = [(units.own_spellings(self._unknown),)], (self._unknown,)
        elif not ways and oov:
            ways, spoken = [(oov,)], (label,)
        # Nobody can list all the readings of a numeral or a symbol, so a filler stands by.
        digits = sum(map(str.isdigit, label)) or int(bool(SYMBOL.search(label)))
        needs_filler = not ways or (digits and bare not in spoken)
        letters = max(len(bare) + _LETTERS_PER_DIGIT * digits, 1)
        model = TextWord(ways, letters if needs_filler else 0)
        return WrittenWord(label, model, spoken, is_unknown=bool(ways) and not by_sound)

    def _parts(self, token: Token) -> Iterator[list[str]]:
        """The texts that each numeral, symbol and run of letters in a word may be read as."""
        label, position = token.text, 0
        for numeral in [*NUMERAL.finditer(label), None]:
            for text in SYMBOL.split(label[position : numeral.start() if numeral else None]):
                bare = text if SYMBOL.match(text) else _bare(text)
                if any(map(str.isalnum, bare)) or SYMBOL.match(bare):
                    yield [bare, *expansions(bare, self._language)]
            if numeral:
                readings, position = numeral_readings(numeral, self._language), numeral.end()
                if token.scale > 1 and position == len(label):
                    readings += in_words(int(numeral[2]) * token.scale, self._language)
                yield readings

    def _said(self, text: str) -> list[_Reading]:
        """The text as words that the model can say, if it can say them all."""
        if self._is_listed(form := self._with_its_capitals(text)):
            return [(form,)]
        words = normalize_text(text, self._language).split()
        if self._listed:  # A numeral's reading may be in a script without spaces.
            words = [part for word in words for part in self._split(word)]
        spellings = tuple(map(self._spelling, words))
        return [spellings] if spellings and all(spellings) else []

    def _spelling(self, word: str) -> str:
        """A form of a lower-case word that the model has, without its accents if need be."""
        if word not in self._spellings:  # The readings of numerals have few words between them.
            self._spellings[word] = self._find_spelling(self._with_its_capitals(word))
        return self._spellings[word]

    def _find_spelling(self, word: str) -> str:
        letters = unicodedata.normalize("NFD", word)
        plain = "".join(letter for letter in letters if not unicodedata.combining(letter))
        forms = [form for base in (word, plain) for form in (base, base.title(), base.upper())]
        guessed = filter(self.lang.units.own_spellings, (word, plain))
        return next(filter(self._is_listed, forms), None) or next(guessed, "")

    def _is_listed(self, word: str) -> bool:
        """Whether the model has it without G2P, which would pronounce a full stop too."""
        listed = self._listed is None or word in self._listed
        return bool(word and listed and " " not in word and self.lang.units.own_spellings(word))

    def _with_its_capitals(self, word: str) -> str:
        """The units recase words themselves, but know no language: Turkish is recased here."""
        recased = in_case(word, self.lang.case, self._language)
        return word if recased == in_case(word, self.lang.case) else recased

    def _cased(self, text: str) -> str:
        known = self._words or self.lang.units.ids
        return in_case(composed(text), self.lang.case, self._language, known)


def _bare(text: str) -> str:
    return text.strip("".join(filter(_is_punctuation, text)))


def _is_punctuation(character: str) -> bool:
    return unicodedata.category(character)[0] in "PS" or unicodedata.category(character) == "Cf"
