"""Parsing ARPA's text: a count for each order, then that order's n-grams, one a line."""

import re
from array import array
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lfmmi.errors import InputError
from lfmmi.files.text import StrPath, read_lines

LOG10_ZERO = -99.0  # What ARPA files write for it.

_COUNT = re.compile(r"ngram\s+(\d{1,3})\s*=\s*(\d{1,18})")
_BLANKS = re.compile(r"[ \t]+")


class Section(NamedTuple):
    """The n-grams of one order, as the file has them. Weights are log10."""

    ids: np.ndarray  # (ngrams, n)
    log_probs: np.ndarray  # (ngrams,)
    backoffs: np.ndarray  # (ngrams,)
    lines: np.ndarray  # (ngrams,) line numbers, for messages


def parse_arpa(path: StrPath) -> tuple[list[str], list[Section]]:
    """Return the symbols by their ids, and a section for each order."""
    lines = read_lines(path)
    if not any(line == "\\data\\" for _, line in lines):
        raise InputError(
            f"{path}: no \\data\\ line, so this is not an ARPA file. "
            "Give the model in ARPA's text form, plain or with a name that ends in .gz."
        )
    counts: list[int] = []
    number, line = _next_line(path, lines)
    while (match := _COUNT.fullmatch(line)) and int(match[1]) == len(counts) + 1:
        counts.append(int(match[2]))
        number, line = _next_line(path, lines)
    if not counts:
        raise InputError(f"{path}:{number}: expected 'ngram 1=COUNT', not {line[:80]!r}.")

    ids: dict[str, int] = {}
    sections = []
    for n, count in enumerate(counts, 1):
        if count == 0 and line == "\\end\\":
            continue
        if line != f"\\{n}-grams:":
            raise InputError(f"{path}:{number}: expected \\{n}-grams:, not {line[:80]!r}.")
        section, (number, line) = _parse_section(path, lines, n, ids)
        if len(section.ids) != count:
            raise InputError(
                f"{path}:{number}: the header promises {count} {n}-grams, and there are "
                f"{len(section.ids)}. If you edited the file, correct its 'ngram {n}=' line."
            )
        sections.append(section)
    if line != "\\end\\":
        raise InputError(f"{path}:{number}: expected \\end\\, not {line[:80]!r}.")
    return list(ids), sections


def _next_line(path: StrPath, lines: Iterator[tuple[int, str]]) -> tuple[int, str]:
    for numbered in lines:
        return numbered
    raise InputError(f"{path}: the file stops before \\end\\. Copy or make it again.")


def _parse_section(
    path: StrPath, lines: Iterator[tuple[int, str]], n: int, ids: dict[str, int]
) -> tuple[Section, tuple[int, str]]:
    """Read n-grams, adding 1-grams to `ids`. Also return the line that ends the section."""
    words, numbers, log_probs, backoffs = array("i"), array("q"), array("d"), array("d")
    for number, line in lines:
        if line[0] == "\\":
            break
        # Other toolkits keep a no-break space inside a word.
        fields = line.split() if line.isascii() else _BLANKS.split(line)
        try:
            if not n < len(fields) <= n + 2:
                raise ValueError
            log_prob = float(fields[0])
            backoff = float(fields[-1]) if len(fields) == n + 2 else 0.0
            # SRILM's rounding can leave a certain word's log-probability just above zero.
            if not (log_prob < 1e-3 and backoff < -LOG10_ZERO + 1):
                raise ValueError
            if n == 1:
                ids.setdefault(fields[1], len(ids))
            words.extend([ids[word] for word in fields[1 : n + 1]])
        except ValueError:
            raise InputError(
                f"{path}:{number}: expected a log10 probability of at most 0, {n} word(s) and "
                f"perhaps a back-off weight, not {line[:80]!r}."
            ) from None
        except KeyError as error:
            raise InputError(
                f"{path}:{number}: {error} is not among the 1-grams. Add it."
            ) from None
        numbers.append(number)
        log_probs.append(log_prob)
        backoffs.append(backoff)
    else:
        number, line = _next_line(path, lines)
    columns = (np.asarray(values) for values in (log_probs, backoffs, numbers))
    return Section(np.asarray(words).reshape(-1, n), *columns), (number, line)
