"""SubRip and WebVTT subtitles from timed words."""

import html
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

from lfmmi.formats.results import Interval

_LINE_WIDTH = 42
# In seconds.
_SHORTEST, _LONGEST = 1.0, 7.0
_PAUSE = 1.0
_SENTENCE_END = re.compile(
    r"(?<!\b[A-Z])(?<!\b[MDS][rt])(?<!\bMrs)[.!?\u2026\u3002\u061f\u0964]\W*$"
)
_CLAUSE_END = re.compile(r"[,;:\u2014\uff0c\u060c]\W*$")


def cues(words: Sequence[Interval], prefix: str = "") -> list[Interval]:
    """Words in order as cues of one or two lines, which end at pauses and punctuation."""
    groups: list[list[Interval]] = []
    for word in words:
        if not groups or _ends_cue(groups[-1], word):
            groups.append([])
        groups[-1].append(word)
    found = [cue for group in groups for cue in _fitted(group, prefix)]
    # A short cue lingers, to be read.
    limits = [*(cue.start for cue in found[1:]), *(cue.end for cue in found[-1:])]
    return [
        replace(cue, end=min(max(cue.end, cue.start + _SHORTEST), limit))
        for cue, limit in zip(found, limits, strict=True)
    ]


def srt(cues: Sequence[Interval]) -> str:
    return "".join(
        f"{number}\n{_span(cue).replace('.', ',')}\n{cue.label.replace('-->', '->')}\n\n"
        for number, cue in enumerate(cues, 1)
    )


def vtt(cues: Sequence[Interval]) -> str:
    blocks = (f"{_span(cue)}\n{html.escape(cue.label, quote=False)}\n\n" for cue in cues)
    return "WEBVTT\n\n" + "".join(blocks)


def _ends_cue(group: list[Interval], following: Interval) -> bool:
    last = group[-1]
    is_sentence = last.end - group[0].start >= _SHORTEST and _SENTENCE_END.search(last.label)
    return bool(is_sentence) or following.start - last.end >= _PAUSE


def _fitted(words: list[Interval], prefix: str) -> Iterator[Interval]:
    """Take cues from the front, each up to the best break among the words that fit."""
    first = 0
    while first < len(words):
        words[first] = replace(words[first], label=prefix + words[first].label)
        last = first + 1
        while last < len(words) and _fits(words[first : last + 1]):
            last += 1
        if last < len(words):
            # Not so as to leave a word or two alone, on either side.
            options = range((first + last + 1) // 2, last + 1)
            last = max(reversed(options), key=lambda i: _break(words, i) - (len(words) - i < 3))
        yield Interval(
            "\n".join(_lines(words[first:last])), words[first].start, words[last - 1].end
        )
        first = last


def _break(words: list[Interval], index: int) -> float:
    before = words[index - 1]
    return round(words[index].start - before.end, 1) + 0.5 * bool(_CLAUSE_END.search(before.label))


def _fits(words: list[Interval]) -> bool:
    in_time = words[-1].end - words[0].start <= _LONGEST
    return in_time and max(map(_width, _lines(words))) <= _LINE_WIDTH


def _lines(words: list[Interval]) -> list[str]:
    """One line, or two as even as can be."""
    labels = [word.label for word in words]
    widths = list(accumulate(_width(label) + 1 for label in labels))
    if len(labels) == 1 or widths[-1] - 1 <= _LINE_WIDTH:
        return [" ".join(labels)]
    middle = min(range(1, len(labels)), key=lambda i: abs(2 * widths[i - 1] - widths[-1]))
    return [" ".join(labels[a:b]) for a, b in pairwise([0, middle, len(labels)])]


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    visible = (each for each in text if not unicodedata.combining(each))
    return sum(1 + (unicodedata.east_asian_width(each) in "WF") for each in visible)


def _span(cue: Interval) -> str:
    def clock(seconds: float) -> str:
        minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
        return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"

    return f"{clock(cue.start)} --> {clock(cue.end)}"
