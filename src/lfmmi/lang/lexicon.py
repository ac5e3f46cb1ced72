"""Pronunciation dictionaries: Kaldi's, CMUdict's and the Montreal Forced Aligner's."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from lfmmi.errors import InputError
from lfmmi.files.text import StrPath, read_lines, split_fields
from lfmmi.lang.lexicon_styles import Lines, from_spreadsheet, without_delimiters
from lfmmi.text.words import Vocabulary, in_case, is_tag

logger = logging.getLogger(__name__)

Entries = dict[str, dict[tuple[str, ...], float]]  # Word, then phones, to probability.

_VARIANT = re.compile(r"(.+)\(\d+\)")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_FRACTION = re.compile(r"[-+]?(\d*[.,]\d+([eE][-+]?\d+)?|\d+\.|\d+[eE]-\d+)")
_ANY_NUMBER = re.compile(f"{_NUMBER.pattern}|{_FRACTION.pattern}")
_TRAILING_COMMENT = re.compile(r"[ \t]+#.*")
_COMMENT = re.compile(r";;;|#+(\s|$)")
_TITLES = re.compile(
    r"((head)?words?|orthography|graphemes?|spelling)"
    r"(\s+(pronunciations?|phones|phonemes|phonetic|transcriptions?|ipa|prob|probability))+",
    re.IGNORECASE,
)
_MAX_NUMBERS = 4  # A probability, then the three silence terms of lexiconp_silprob.txt.


@dataclass(frozen=True)
class Lexicon:
    """Each word's pronunciations with their probabilities, in the file's order."""

    entries: Entries
    silence_phone: str | None = None  # From a Kaldi directory's optional_silence.txt.

    @classmethod
    def read(cls, path: StrPath) -> Lexicon:
        """Read a lexicon file, or a Kaldi dict directory."""
        path = Path(path)
        if not path.is_dir():
            return cls(_read_entries(path))
        files = [path / name for name in ("lexiconp.txt", "lexicon.txt") if (path / name).exists()]
        if not files:
            raise InputError(
                f"{path}: holds neither lexiconp.txt nor lexicon.txt. "
                "Give a lexicon file or a Kaldi dict directory, such as data/local/dict."
            )
        silence_file = path / "optional_silence.txt"
        if not silence_file.exists():
            return cls(_read_entries(files[0]))
        silence = [phone for _, line in read_lines(silence_file) for phone in line.split()]
        if len(silence) != 1:
            raise InputError(f"{silence_file}: holds {len(silence)} phones. List exactly one.")
        return cls(_read_entries(files[0]), silence[0])

    def normalized(
        self, normalize: Callable[[str], str], has: Callable[[str], bool] = lambda _: False
    ) -> tuple[Entries, dict[str, str]]:
        """Return the entries and the compounds, for transcripts that went through `normalize`.

        A word that it changes, such as `'em` or `Mr.`, gets a second entry in its new spelling. A
        compound is a word such as `hip-hop` that it splits into parts of which one is OOV. Each is
        returned under its parts, so that the transcripts can have it whole again.

        Args:
            has: whether a lexicon that this one extends has a word.
        """
        listed = Vocabulary(self.entries)
        added: Entries = {}
        split: dict[str, str] = {}  # Each word that normalising takes apart, by its parts.
        for word, options in self.entries.items():
            if not ((word.isalpha() and listed.case) or is_tag(word)):
                plain = normalize(word)
                if " " in plain:
                    split[plain] = word
                elif plain and plain not in listed and not has(plain):
                    added.setdefault(in_case(plain, listed.case), {}).update(options)
        known, compounds = Vocabulary(self.entries | added), {}
        for plain, word in split.items():
            if not all(part in known or has(part) for part in plain.split()):
                compounds[plain] = lowered = in_case(word, "lower")
                if lowered not in listed:
                    added[lowered] = self.entries[word]
        return self.entries | added, compounds

    @property
    def phones(self) -> set[str]:
        return phones_of(self.entries)


def lexicon_files(path: StrPath | None) -> list[Path]:
    """All that a lexicon may be read from, since it may be one of Kaldi's folders."""
    return [] if path is None else [Path(path), *filter(Path.is_file, Path(path).glob("*"))]


def phones_of(entries: Entries) -> set[str]:
    return {phone for options in entries.values() for phones in options for phone in phones}


def read_word_list(path: StrPath) -> list[str]:
    """The words of a file that has one word per line."""
    return _parse_word_list(path, list(read_lines(path)))


def read_words(path: StrPath) -> list[str]:
    """The words of a lexicon or, if the first line has only a word, of a word list."""
    if Path(path).is_dir():
        return list(Lexicon.read(path).entries)
    lines = _uncommented_lines(path)  # Once, since it may be a pipe.
    if lines and len(lines[0][1].split()) > 1:
        return list(_parse_entries(Path(path), lines))
    return _parse_word_list(path, lines)


def _parse_word_list(path: StrPath, lines: Lines) -> list[str]:
    if not lines:
        raise InputError(f"{path}: lists no words. Give one per line.")
    for number, line in lines:
        if len(line.split()) > 1:
            raise InputError(f"{path}:{number}: expected one word a line, not {line[:80]!r}.")
    return [line for _, line in lines]


def _uncommented_lines(path: StrPath) -> Lines:
    return from_spreadsheet(
        [(number, line) for number, line in read_lines(path) if not _COMMENT.match(line)]
    )


def _read_entries(path: Path) -> Entries:
    return _parse_entries(path, _uncommented_lines(path))


def _parse_entries(path: Path, lines: Lines) -> Entries:
    if lines and _TITLES.fullmatch(lines[0][1]):
        logger.warning("%s:%d: skipping %r, as the columns' titles.", path, *lines.pop(0))
    if not lines:
        raise InputError(f"{path}: the lexicon is empty. Give lines such as 'ONE W AH N'.")
    lines = without_delimiters(path, lines)
    name = str(path)
    rows = [_row(f"{name}:{number}", line) for number, line in lines]
    # Phones may be numbered, so whole numbers alone do not show a column of probabilities.
    second = {row.rest[0] for row in rows if row.rest}
    weighted = (
        path.name.startswith("lexiconp")
        or second == {"1"}
        or any(map(_is_fraction, second))
        or any(row.numbers and len(row.rest) > row.numbers + 1 for row in rows)
    )
    silence_terms = weighted and any(map(_has_silence_terms, rows))
    entries: Entries = {}
    for (number, _), row in zip(lines, rows, strict=True):
        where, word = f"{name}:{number}", row.word
        numbers = _count_numbers(row, silence_terms) if weighted else 0
        probability, phones = float(row.rest[0]) if numbers else 1.0, tuple(row.rest[numbers:])
        if not 0 < probability <= 1:
            raise InputError(
                f"{where}: the probability of {word!r} is {row.rest[0]}. "
                "Give one above 0 and at most 1."
            )
        if not phones:
            raise InputError(f"{where}: {word!r} has no phones. Add them, or remove the line.")
        if stray := next(filter(_is_fraction, phones), None):
            raise InputError(
                f"{where}: {stray!r} would be a phone of {word!r}. Before the phones, give one "
                "probability or four numbers, with decimal points."
            )
        options = entries.setdefault(word, {})
        options[phones] = max(probability, options.get(phones, 0.0))
    return entries


class _Row(NamedTuple):
    word: str
    rest: list[str]
    numbers: int  # How many fields tabs set apart from both the word and the phones.


def _row(where: str, line: str) -> _Row:
    if "#" in line:  # CMUdict's trailing comments and Kaldi's disambiguation symbols start with it.
        line = _TRAILING_COMMENT.sub("", line)
    word, *rest = split_fields(line, where)
    if word.endswith(")") and (variant := _VARIANT.fullmatch(word)):
        word = variant[1]
    if "\t" not in line:
        return _Row(word, rest, 0)
    columns = list(filter(None, map(str.split, line.split("\t"))))
    between = [field for column in columns[:-1] for field in column][1:]
    if not all(map(_ANY_NUMBER.fullmatch, between)):
        if any(len(column) > 1 for column in columns):
            raise InputError(
                f"{where}: {line[:80]!r} can be read in two ways. Give a word with no space in it "
                "(join its parts with _), a tab, and one pronunciation."
            )
        between = []  # Every phone has a tab before it.
    return _Row(word, rest, len(between))


def _count_numbers(row: _Row, silence_terms: bool) -> int:
    """How many leading fields are numbers. Phones such as SAMPA's 9 only look like one."""
    leading = len(list(takewhile(_NUMBER.fullmatch, row.rest)))
    if row.numbers == 1 or leading < _MAX_NUMBERS or len(row.rest) == _MAX_NUMBERS:
        return min(leading, 1)
    return _MAX_NUMBERS if silence_terms or _MAX_NUMBERS in (leading, row.numbers) else 1


def _has_silence_terms(row: _Row) -> bool:
    return any(map(_is_fraction, row.rest[1:_MAX_NUMBERS]))


@lru_cache(maxsize=4096)
def _is_fraction(field: str) -> bool:
    return bool(_FRACTION.fullmatch(field))
