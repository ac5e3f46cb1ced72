"""Dividing a line of written text into the words that each get a time."""

import re
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

from lfmmi.text.numerals import NUMERAL
from lfmmi.text.words import split_words

SYMBOL = re.compile(r"([&%+=@°])")  # These may be read aloud.
# After a dash, an ellipsis or a wide mark that has no space around it.
_INNER_BREAK = re.compile(
    r"(?<=[\u2014\u2015\u2026\u3001\u3002\uff01\uff0c\uff1a\uff1b\uff1f])(?=\w)"
    r"|(?<=--)(?=\w)|(?<=\.\.\.)(?=\w)"
)
_SPACED_GROUPS = re.compile(
    r"(?<![\dA-Za-z])(?<!\d[.,:])[1-9][0-9]{0,2}(?:[ \u00a0\u2002-\u200a\u202f][0-9]{3})+(?!\d)"
)
_READ_ALOUD = re.compile(f"{NUMERAL.pattern}|{SYMBOL.pattern}", re.IGNORECASE)
# A word's readings are the product of its numerals', so a longer chain becomes separate words.
_MAX_NUMERALS_PER_WORD = 8


class Token(NamedTuple):
    """A word with its punctuation, or a mark that stands alone.

    Attributes:
        start: its place in the line.
        scale: 1000 for the 12 of "12 345", which may be one numeral or two. Otherwise 1.
    """

    text: str
    start: int
    space_before: bool
    scale: int


def tokenize(line: str, split: Callable[[str], list[str]]) -> Iterator[Token]:
    """Divide at spaces and dashes, and then by `split`, for scripts that have no spaces."""
    masked, scales = _mask_thousands(line)
    end = 0
    for chunk in split_words(masked):
        start = masked.index(chunk, end)
        end, space_before = start + len(chunk), True
        for phrase in _INNER_BREAK.split(line[start:end]):
            for word in split(phrase):
                for text in _split_chain(word):
                    yield Token(text, start, space_before, scales.get(start + len(text), 1))
                    start, space_before = start + len(text), False


def _mask_thousands(line: str) -> tuple[str, dict[int, int]]:
    """Hide the spaces inside numerals. Also return each `Token.scale`, by where its token ends.

    Groups of digits are one numeral if a space between them is a typographer's, or if one of them
    begins with a zero. Others stay apart, and the audio decides how they are read.
    """
    scales = {}

    def mask(groups: re.Match[str]) -> str:
        if " " not in groups[0] or " 0" in groups[0]:
            return re.sub(r"\s", "_", groups[0])
        for thousands in range(1, min(len(groups[0].split()), 5)):
            scales[groups.end() - len(" 000") * thousands] = 1000**thousands
        return groups[0]

    return _SPACED_GROUPS.sub(mask, line), scales


def _split_chain(word: str) -> list[str]:
    if len(word) <= _MAX_NUMERALS_PER_WORD:
        return [word]
    starts = [match.start() for match in _READ_ALOUD.finditer(word)]
    if len(starts) <= _MAX_NUMERALS_PER_WORD:
        return [word]
    return [word[start:end] for start, end in pairwise([0, *starts[1:], len(word)])]
