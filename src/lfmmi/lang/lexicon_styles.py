"""Lexicons as spreadsheets and IPA dictionaries write them, rewritten as plain lines."""

import csv
import re
from pathlib import Path

from lfmmi.errors import InputError
from lfmmi.text.words import is_tag

Lines = list[tuple[int, str]]  # Each with its number.

_FIRST_CELL = re.compile(r'"[^"]+"([,;\t])|[^\s,;]+([,;])[^\t]+$')
_NUMBER = re.compile(r"[-+\d.,eE]*\d\.?")
# Dictionaries in IPA put each reading between slashes or brackets: tal /tal/, /ta:l/
_READING = re.compile(r"/([^/]+)/|\[([^\[\]]+)\]")
_DELIMITED = re.compile(rf"(\S+|\S[^/\[]*?)\s+((?:(?:{_READING.pattern})[,;\s]*)+)")
_IPA = re.compile("[\u00e6\u00f0\u00f8\u014b\u0153\u0250-\u02ff\u03b8]")
_SAMPLED_LINES = 1000  # So many are looked at to tell how a lexicon is written.
_MAX_WHOLE_WORD_PHONES = 500  # A small vocabulary may have one phone for each word.


def from_spreadsheet(lines: Lines) -> Lines:
    """If every line is a row of CSV, or has quoted cells, put tabs between the cells."""
    if not lines or (first := _FIRST_CELL.match(lines[0][1])) is None:
        return lines
    if not all(_FIRST_CELL.match(line) for _, line in lines):
        return lines
    delimiter = first[1] or first[2]
    try:
        return [
            (number, "\t".join(next(csv.reader([line], delimiter=delimiter))).strip() or line)
            for number, line in lines
        ]
    except csv.Error:  # A cell is longer than any word or pronunciation.
        return lines


def without_delimiters(path: Path, lines: Lines) -> Lines:
    """Give each of a line's /readings/ a line of its own, and refuse phones with no spaces."""
    sample = _sample(lines)
    delimited = 2 * sum(bool(_DELIMITED.fullmatch(line)) for _, line in sample) > len(sample)
    if delimited:
        lines = [(number, new) for number, line in lines for new in _one_per_reading(line)]
    if (found := _unspaced_line(_sample(lines), delimited)) is not None:
        word, *_, phones = found[1].split()
        raise InputError(
            f"{path}:{found[0]}: the phones need spaces between them, or {phones[:80]!r} would be "
            f"a single phone of {word[:80]!r}. Write each line as a word and its spaced phones, "
            "such as 'church t\u0283 \u025c\u02d0 t\u0283'."
        )
    return lines


def _sample(lines: Lines) -> Lines:
    return lines[:: max(len(lines) // _SAMPLED_LINES, 1)]


def _one_per_reading(line: str) -> list[str]:
    found = _DELIMITED.fullmatch(line)
    if found is None or is_tag(found[1]):
        return [line]
    return [
        f"{found[1]}\t{slashed or bracketed}" for slashed, bracketed in _READING.findall(found[2])
    ]


def _unspaced_line(lines: Lines, delimited: bool) -> tuple[int, str] | None:
    """An example, if most words of some length have their pronunciation in one piece.

    Splitting it would be a guess: two letters of IPA may be one affricate or diphthong, or two.
    """
    long_words, unspaced, has_ipa = 0, {}, False
    for number, line in lines:
        word, *rest = line.split()
        fields = [field for field in rest if not _NUMBER.fullmatch(field)]
        if len(word) >= 3 and not is_tag(word):
            long_words += 1
            # Commas may part several readings.
            if fields and len(fields[0]) > 1 and all(field.endswith(",") for field in fields[:-1]):
                unspaced[fields[0]] = number, line
                has_ipa |= fields[0] != word and bool(_IPA.search(fields[0]))
    is_phonetic = delimited or has_ipa or len(unspaced) > _MAX_WHOLE_WORD_PHONES
    if is_phonetic and 2 * len(unspaced) > long_words:
        return next(iter(unspaced.values()))
    return None
