"""Parsing ARPA's text: a count for each order, then that order's n-grams, one a line."""

import re
from collections.abc import Iterator
from itertools import compress
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from lfmmi.errors import InputError
from lfmmi.files.text import StrPath, read_line_blocks

LOG10_ZERO = -99.0  # What ARPA files write for it.

_COUNT = re.compile(r"ngram\s+(\d{1,3})\s*=\s*(\d{1,18})")
_BLANKS = re.compile(r"[ \t]+")
_OTHER_SPACE = re.compile(r"[^\S \t]")


class Section(NamedTuple):
    """The n-grams of one order, as the file has them. Weights are log10."""

    ids: np.ndarray  # (ngrams, n)
    log_probs: np.ndarray  # (ngrams,)
    backoffs: np.ndarray  # (ngrams,)
    lines: np.ndarray  # (ngrams,) line numbers, for messages


class _Lines:
    """A file's stripped lines, to be taken one at a time or a block at a time."""

    def __init__(self, path: StrPath) -> None:
        self._path = path
        self._blocks = read_line_blocks(path)
        self._first = 0  # The number of the next line.
        self._block: list[str] = []

    def skip_past(self, line: str) -> bool:
        while self._fill():
            if line in self._block:
                self._advance(self._block.index(line) + 1)
                return True
            self._advance(len(self._block))
        return False

    def take(self) -> tuple[int, str]:
        """Return the next line that is not blank, with its number."""
        while self._fill():
            for index, line in enumerate(self._block):
                if line:
                    return self._advance(index + 1)[0] + index, line
            self._advance(len(self._block))
        raise InputError(f"{self._path}: the file stops before \\end\\. Copy or make it again.")

    def until_heading(self) -> Iterator[tuple[int, list[str]]]:
        """Yield blocks, each with its first line's number, up to a line that starts with \\."""
        while self._fill():
            text = "\n" + "\n".join(self._block)
            if (heading := text.find("\n\\")) >= 0:
                yield self._advance(text.count("\n", 0, heading))
                return
            yield self._advance(len(self._block))

    def _fill(self) -> bool:
        if not self._block:
            self._first, self._block = next(self._blocks, (0, []))
        return bool(self._block)

    def _advance(self, count: int) -> tuple[int, list[str]]:
        taken = self._first, self._block[:count]
        self._first, self._block = self._first + count, self._block[count:]
        return taken


def parse_arpa(path: StrPath) -> tuple[list[str], list[Section]]:
    """Return the symbols by their ids, and a section for each order."""
    lines = _Lines(path)
    if not lines.skip_past("\\data\\"):
        raise InputError(
            f"{path}: no \\data\\ line, so this is not an ARPA file. "
            "Give the model in ARPA's text form, plain or named .gz, .xz or .bz2."
        )
    counts: list[int] = []
    number, line = lines.take()
    while (match := _COUNT.fullmatch(line)) and int(match[1]) == len(counts) + 1:
        counts.append(int(match[2]))
        number, line = lines.take()
    if not counts:
        raise InputError(f"{path}:{number}: expected 'ngram 1=COUNT', not {line[:80]!r}.")

    ids: dict[str, int] = {}
    sections = []
    for n, count in enumerate(counts, 1):
        if count == 0 and line == "\\end\\":
            continue
        if line != f"\\{n}-grams:":
            raise InputError(f"{path}:{number}: expected \\{n}-grams:, not {line[:80]!r}.")
        section = _parse_section(path, lines, n, ids)
        number, line = lines.take()
        if len(section.ids) != count:
            raise InputError(
                f"{path}:{number}: the header promises {count} {n}-grams, and there are "
                f"{len(section.ids)}. If you edited the file, correct its 'ngram {n}=' line."
            )
        sections.append(section)
    if line != "\\end\\":
        raise InputError(f"{path}:{number}: expected \\end\\, not {line[:80]!r}.")
    return list(ids), sections


def _parse_section(path: StrPath, lines: _Lines, n: int, ids: dict[str, int]) -> Section:
    """Read n-grams up to the next heading, adding 1-grams to `ids`."""
    parts = [_parse_block([], np.empty(0, np.int64), n, ids)]
    for first, block in lines.until_heading():
        numbers = np.flatnonzero(np.fromiter(map(bool, block), bool, len(block))) + first
        block = list(filter(None, block))
        try:
            parts.append(_parse_block(block, numbers, n, ids))
        except (ValueError, KeyError):
            for number, line in zip(numbers, block, strict=True):
                _check_line(path, number, line, n, ids)
            raise
    return Section(*map(np.concatenate, zip(*parts, strict=True)))


def _check_line(path: StrPath, number: int, line: str, n: int, ids: dict[str, int]) -> None:
    try:
        _parse_block([line], np.array([number]), n, ids)
    except ValueError:
        raise InputError(
            f"{path}:{number}: expected a log10 probability of at most 0, {n} word(s) and "
            f"perhaps a back-off weight, not {line[:80]!r}."
        ) from None
    except KeyError as error:
        raise InputError(f"{path}:{number}: {error} is not among the 1-grams. Add it.") from None


def _parse_block(lines: list[str], numbers: np.ndarray, n: int, ids: dict[str, int]) -> Section:
    """Convert lines a column at a time, so that no Python code runs for each of them."""
    text = "".join(lines)
    if text.isascii() or not _OTHER_SPACE.search(text):
        rows = list(map(str.split, lines))
    else:  # Other toolkits keep a no-break space inside a word.
        rows = [line.split() if line.isascii() else _BLANKS.split(line) for line in lines]
    widths = np.fromiter(map(len, rows), np.int64, len(rows))
    has_backoff = widths == n + 2
    if not (has_backoff | (widths == n + 1)).all():
        raise ValueError
    log_probs = np.fromiter(map(float, map(itemgetter(0), rows)), float, len(rows))
    backoffs = np.zeros(len(rows))
    backoffs[has_backoff] = list(
        map(float, map(itemgetter(-1), compress(rows, has_backoff.tolist())))
    )
    # SRILM's rounding can leave a certain word's log-probability just above zero.
    if not ((log_probs < 1e-3) & (backoffs < -LOG10_ZERO + 1)).all():
        raise ValueError
    if n == 1:
        for row in rows:
            ids.setdefault(row[1], len(ids))
    words = np.empty((len(rows), n), np.int32)
    for column in range(n):
        found = map(ids.__getitem__, map(itemgetter(column + 1), rows))
        words[:, column] = np.fromiter(found, np.int32, len(rows))
    return Section(words, log_probs, backoffs, numbers)
