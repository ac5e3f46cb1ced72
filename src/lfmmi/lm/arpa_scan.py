"""The quick way through an ARPA file: a kernel that parses the ordinary lines of a block.

It stops at any line that it does not fully understand. `arpa.py` then parses that one in Python,
or says what is wrong with it, so the format's rules and messages are all there.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lfmmi.support.jit import helper, kernel

LN_10 = math.log(10)
MAX_LOG10_BACKOFF = 100.0

_TAB, _NEWLINE, _SPACE, _MINUS, _POINT, _ZERO, _NINE, _EXPONENT = b"\t\n -.09e"
_POWERS_OF_TEN = 10.0 ** np.arange(23)  # Those that a float64 holds exactly.
_MAX_DIGITS = 18  # What an int64 holds.


class Section(NamedTuple):
    """The n-grams of one order, as the file has them. Weights are natural logs."""

    ids: np.ndarray  # (ngrams, n) int32
    log_probs: np.ndarray  # (ngrams,) float32
    backoffs: np.ndarray  # (ngrams,) float32
    lines: np.ndarray  # (ngrams,) int64 line numbers, for messages


class WordTable(NamedTuple):
    """A hash table from a word's bytes to its id."""

    text: np.ndarray  # (bytes,) each word, and a newline
    starts: np.ndarray  # (words + 1,)
    slots: np.ndarray  # (a power of two,) ids, or -1


def word_table(words: Sequence[str]) -> WordTable:
    text = np.frombuffer("\n".join([*words, ""]).encode(), np.uint8)
    starts = np.append(0, np.flatnonzero(text == _NEWLINE) + 1)
    table = WordTable(text, starts, np.full(1 << (2 * len(words)).bit_length(), -1, np.int32))
    _fill_slots(table)
    return table


@kernel
def _fill_slots(table: WordTable) -> None:
    for word in range(len(table.starts) - 1):
        start, end = table.starts[word], table.starts[word + 1] - 1
        table.slots[_find_slot(table, table.text, start, end)] = word


@kernel
def scan_lines(
    data: np.ndarray, position: int, line: int, row: int, table: WordTable, section: Section
) -> tuple[int, int, int]:
    """Parse lines from `position` of `data` (bytes,), which ends in a newline, into `section`.

    Returns:
        The position, line number and row at which it stopped.
    """
    while position < len(data) and row < len(section.lines):
        log_prob, cursor = _number(data, position)
        if not log_prob <= 0:
            break
        known = True
        for column in range(section.ids.shape[1]):
            cursor = start = _skip_spaces(data, cursor)
            while not _ends_field(data[cursor]):
                cursor += 1
            # Files are sorted, so most words repeat the one above, which is quicker to test.
            word = section.ids[row - 1, column] if row else np.int32(0)
            if not _is_word(table, word, data, start, cursor):
                word = table.slots[_find_slot(table, data, start, cursor)]
            section.ids[row, column] = word
            known &= bool(word >= 0)
        backoff, cursor = 0.0, _skip_spaces(data, cursor)
        if data[cursor] != _NEWLINE:
            backoff, cursor = _number(data, cursor)
        if not (known and backoff < MAX_LOG10_BACKOFF and data[cursor] == _NEWLINE):
            break
        section.log_probs[row], section.backoffs[row] = log_prob * LN_10, backoff * LN_10
        section.lines[row] = line
        position, line, row = cursor + 1, line + 1, row + 1
    return position, line, row


@helper
def _find_slot(table: WordTable, data: np.ndarray, start: int, end: int) -> int:
    """Return the slot of the word `data[start:end]`, or the free one where it would go."""
    code, mask = np.uint64(0), len(table.slots) - 1
    for position in range(start, end):
        code = (code + np.uint64(data[position])) * np.uint64(0x9E3779B97F4A7C15)
    slot = np.int64(code >> np.uint64(32)) & mask
    while table.slots[slot] >= 0 and not _is_word(table, table.slots[slot], data, start, end):
        slot = (slot + 1) & mask
    return int(slot)


@helper
def _is_word(table: WordTable, word: int, data: np.ndarray, start: int, end: int) -> bool:
    offset = table.starts[word] - start
    while start < end and table.text[offset + start] == data[start]:
        start += 1
    return start == end and table.text[offset + end] == _NEWLINE


@helper
def _number(data: np.ndarray, position: int) -> tuple[float, int]:
    """Return the value of a field such as -1.25 or 3e-05, or else NaN, and where it stopped."""
    sign = 1.0
    if data[position] == _MINUS:
        sign, position = -1.0, position + 1
    mantissa, end = _digits(data, position, 0)
    num_digits, decimals = end - position, 0
    if data[end] == _POINT:
        position = end + 1
        mantissa, end = _digits(data, position, mantissa)
        decimals = end - position
        num_digits += decimals
    if data[end] == _EXPONENT and data[end + 1] == _MINUS:
        position = end + 2
        exponent, end = _digits(data, position, 0)
        if not 0 < end - position < 4:
            return np.nan, end
        decimals += exponent
    if 0 < num_digits <= _MAX_DIGITS and decimals < len(_POWERS_OF_TEN) and _ends_field(data[end]):
        return sign * mantissa / _POWERS_OF_TEN[decimals], end
    return np.nan, end


@helper
def _digits(data: np.ndarray, position: int, value: int) -> tuple[int, int]:
    while _ZERO <= data[position] <= _NINE:
        value = 10 * value + int(data[position] - _ZERO)
        position += 1
    return value, position


@helper
def _skip_spaces(data: np.ndarray, position: int) -> int:
    while data[position] == _SPACE or data[position] == _TAB:
        position += 1
    return position


@helper
def _ends_field(byte: int) -> bool:
    return (byte == _SPACE) | (byte == _TAB) | (byte == _NEWLINE)
