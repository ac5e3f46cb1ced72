"""SubRip and WebVTT subtitles from timed words."""

import html
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

from lfmmi.formats.results import Interval
from lfmmi.text.unspaced import needs_space

_MAX_LINE_COLUMNS = 42  # A Chinese or Japanese character takes two.
_MIN_CUE_SECONDS, _MAX_CUE_SECONDS = 1.0, 7.0
_PAUSE_SECONDS = 1.0  # A pause this long ends a cue.
# A full stop after an initial, or after Mr, Mrs, Dr or St, ends no sentence.
_SENTENCE_END = re.compile(
    r"((?<!\b[A-Z])(?<!\b[MDS][rt])(?<!\bMrs)\.|[!?\u2026\u3002\uff01\uff1f\u061f\u0964])\W*$"
)
_CLAUSE_END = re.compile(r"[,;:\u2014\u3001\uff0c\uff1a\uff1b\u060c]\W*$")


def cues(
    words: Sequence[Interval], prefix: str = "", space_before: Sequence[bool] | None = None
) -> list[Interval]:
    """Group words, in order, into cues of one or two lines that end at pauses and punctuation.

    Args:
        prefix: begins each cue.
        space_before: whether a space precedes each word. By default, its script decides.
    """
    if space_before is None:
        labels = ["", *(word.label for word in words)]
        space_before = [needs_space(before, after) for before, after in pairwise(labels)]
    # From here on, a word's label begins with its space.
    sentences: list[list[Interval]] = []
    for word, has_space in zip(words, space_before, strict=True):
        if not sentences or _ends_cue(sentences[-1], word):
            sentences.append([])
        sentences[-1].append(replace(word, label=f" {word.label}") if has_space else word)
    found = [cue for sentence in sentences for cue in _cues_that_fit(sentence, prefix)]
    # A short cue stays until the next one starts, so that there is time to read it.
    for index, (cue, following) in enumerate(pairwise(found)):
        end = max(cue.end, cue.start + _MIN_CUE_SECONDS)
        found[index] = replace(cue, end=min(end, following.start))
    return found


def srt(cues: Sequence[Interval]) -> str:
    return "".join(
        f"{number}\n{_span(cue).replace('.', ',')}\n{cue.label.replace('-->', '->')}\n\n"
        for number, cue in enumerate(cues, 1)
    )


def vtt(cues: Sequence[Interval], comment: str | None = None) -> str:
    blocks = (f"{_span(cue)}\n{html.escape(cue.label, quote=False)}\n\n" for cue in cues)
    note = f"NOTE {comment}\n\n" if comment else ""
    return "WEBVTT\n\n" + note + "".join(blocks)


def _ends_cue(words: list[Interval], following: Interval) -> bool:
    last = words[-1]
    if following.start - last.end >= _PAUSE_SECONDS:
        return True
    return last.end - words[0].start >= _MIN_CUE_SECONDS and bool(_SENTENCE_END.search(last.label))


def _cues_that_fit(words: list[Interval], prefix: str) -> Iterator[Interval]:
    """Take cues from the front, each up to the best break among the words that fit."""
    first = 0
    while first < len(words):
        words[first] = replace(words[first], label=prefix + words[first].label.lstrip())
        end = first + 1
        while end < len(words) and _fits(words[first : end + 1]):
            end += 1
        if end < len(words):
            second_half = range((first + end + 1) // 2, end + 1)
            end = max(reversed(second_half), key=lambda index: _break_merit(words, index))
        yield Interval("\n".join(_lines(words[first:end])), words[first].start, words[end - 1].end)
        first = end


def _break_merit(words: list[Interval], index: int) -> float:
    """How good it is to start a cue at this word, in seconds of pause."""
    before, after = words[index - 1], words[index]
    merit = round(after.start - before.end, 1)
    if _CLAUSE_END.search(before.label):
        merit += 0.5
    if not after.label.startswith(" "):  # This may be the middle of a word.
        merit -= 0.3
    if len(words) - index < 3:  # The next cue would have only a word or two.
        merit -= 1
    return merit


def _fits(words: list[Interval]) -> bool:
    if words[-1].end - words[0].start > _MAX_CUE_SECONDS:
        return False
    return max(map(_columns, _lines(words))) <= _MAX_LINE_COLUMNS


def _lines(words: list[Interval]) -> list[str]:
    """One line, or two as even as can be. They part at a space or a comma if both then fit."""
    labels = [word.label for word in words]
    widths = list(accumulate(map(_columns, labels)))
    if len(labels) == 1 or widths[-1] <= _MAX_LINE_COLUMNS:
        return ["".join(labels)]

    def badness(index: int) -> tuple[bool, bool, int]:
        has_space = labels[index].startswith(" ")
        longer = max(widths[index - 1], widths[-1] - widths[index - 1] - has_space)
        is_between_words = has_space or _CLAUSE_END.search(labels[index - 1])
        return longer > _MAX_LINE_COLUMNS, not is_between_words, longer

    middle = min(range(1, len(labels)), key=badness)
    return ["".join(labels[:middle]), "".join(labels[middle:]).lstrip()]


def _columns(text: str) -> int:
    """The width on screen. Accents and Thai's vowel marks take none."""
    if text.isascii():
        return len(text)
    return sum(
        2 if unicodedata.east_asian_width(character) in "WF" else 1
        for character in text
        if unicodedata.category(character) not in ("Mn", "Me", "Cf")
    )


def _span(cue: Interval) -> str:
    def clock(seconds: float) -> str:
        minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
        return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"

    return f"{clock(cue.start)} --> {clock(cue.end)}"
