"""Parsing ARPA's text: a count for each order, then that order's n-grams, one a line."""

import math
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from lfmmi.errors import InputError
from lfmmi.files.text import StrPath, read_line_blocks
from lfmmi.lm.arpa_fields import Fields, WordIndex

LOG10_ZERO = -99.0  # What ARPA files write for it.
LN_10 = math.log(10)

_COUNT = re.compile(r"ngram\s+(\d{1,3})\s*=\s*(\d{1,18})")

_Find = Callable[[Fields, np.ndarray], np.ndarray]  # From fields to word ids.


class Section(NamedTuple):
    """The n-grams of one order, as the file has them. Weights are natural logs."""

    ids: np.ndarray  # (ngrams, n)
    log_probs: np.ndarray  # (ngrams,) float32
    backoffs: np.ndarray  # (ngrams,) float32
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
    find: _Find = partial(_add_words, ids)
    sections = []
    for n, count in enumerate(counts, 1):
        if count == 0 and line == "\\end\\":
            continue
        if line != f"\\{n}-grams:":
            raise InputError(f"{path}:{number}: expected \\{n}-grams:, not {line[:80]!r}.")
        section = _parse_section(path, lines, n, find)
        if n == 1:
            find = WordIndex(ids).find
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


def _parse_section(path: StrPath, lines: _Lines, n: int, find: _Find) -> Section:
    """Read n-grams up to the next heading."""
    parts = [_parse_block(0, [], n, find)]
    for first, block in lines.until_heading():
        try:
            parts.append(_parse_block(first, block, n, find))
        except (ValueError, KeyError):
            for number, line in enumerate(block, first):
                _check_line(path, number, line, n, find)
            raise
    return Section(*map(np.concatenate, zip(*parts, strict=True)))


def _check_line(path: StrPath, number: int, line: str, n: int, find: _Find) -> None:
    try:
        _parse_block(number, [line], n, find)
    except ValueError:
        raise InputError(
            f"{path}:{number}: expected a log10 probability of at most 0, {n} word(s) and "
            f"perhaps a back-off weight, not {line[:80]!r}."
        ) from None
    except KeyError as error:
        raise InputError(f"{path}:{number}: {error} is not among the 1-grams. Add it.") from None


def _parse_block(first: int, lines: list[str], n: int, find: _Find) -> Section:
    """Raises ValueError for a malformed line, and KeyError for an unknown word."""
    fields = Fields(lines)
    rows = np.flatnonzero(fields.widths)
    firsts, widths = fields.firsts[rows], fields.widths[rows]
    has_backoff = widths == n + 2
    if not (has_backoff | (widths == n + 1)).all():
        raise ValueError
    log_probs, backoffs = fields.floats(firsts), np.zeros(len(rows))
    backoffs[has_backoff] = fields.floats(firsts[has_backoff] + n + 1)
    # SRILM's rounding can leave a certain word's log-probability just above zero.
    if not ((log_probs < 1e-3) & (backoffs < -LOG10_ZERO + 1)).all():
        raise ValueError
    ids = find(fields, (firsts[:, None] + np.arange(1, n + 1)).ravel())
    weights = (np.stack([log_probs, backoffs]) * LN_10).astype(np.float32)
    return Section(ids.reshape(-1, n), weights[0], weights[1], rows + first)


def _add_words(ids: dict[str, int], source: Fields, fields: np.ndarray) -> np.ndarray:
    return np.array([ids.setdefault(word, len(ids)) for word in source.strings(fields)], np.int32)
