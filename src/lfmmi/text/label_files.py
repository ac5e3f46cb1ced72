"""The text of Praat's TextGrids and of NIST's CTM and STM files, as `timed_text` gives it."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from lfmmi.errors import InputError

# Praat's long and short forms have the same values. The long one adds names and [indices].
_PRAAT_VALUE = re.compile(r'"((?:[^"]|"")*)"|(?<!\S)(-?\d[\d.eE+-]*)(?!\S)')
_SECONDS = r"(\d+(?:\.\d+)?)\s+\d+\.\d+"
_CTM = re.compile(rf"(\S+)\s+(?:\d|[A-Z])\s+{_SECONDS}\s+(\S+)(?:\s+[\d.]+)?")
_STM = re.compile(rf"(\S+)\s+(?:\d|[A-Z])\s+\S+\s+{_SECONDS}(?:\s+<\S*,\S*>)?\s*(.*)")
_NO_SPEECH = {"", "sil", "sp", "<sil>", "<eps>", "ignore_time_segment_in_scoring"}


class _Interval(NamedTuple):
    start: float
    line: int
    text: str


def textgrid_lines(lines: list[str], name: str) -> list[tuple[int, str]] | None:
    """Read the tiers of words, or without any, all but those of phones: one for each speaker."""
    if not next(filter(None, lines), "").startswith('File type = "ooTextFile'):
        return None
    try:
        tiers = list(_interval_tiers(lines))
    except (IndexError, ValueError):
        raise InputError(f"{name}: a damaged TextGrid. Save it again from Praat.") from None
    chosen = [tier for title, tier in tiers if re.search(r"\bwords?$", title, re.IGNORECASE)]
    chosen = chosen or [tier for title, tier in tiers if "phon" not in title.lower()]
    intervals = [interval for tier in chosen for interval in _spoken(tier)]
    if len({interval.start for interval in intervals}) < len(intervals):
        raise InputError(
            f"{name}: several tiers label the same speech. Call the one with the transcript "
            "'words', or remove the others."
        )
    return _in_order(intervals)


def nist_lines(lines: list[str], name: str) -> list[tuple[int, str]] | None:
    """Read a CTM or an STM file of one recording."""
    rows = {index: line for index, line in enumerate(lines) if line and not line.startswith(";;")}
    for pattern in (_CTM, _STM):
        if rows and all(map(pattern.fullmatch, rows.values())):
            recordings, intervals = set(), []
            for index, line in rows.items():
                recording, start, text = pattern.findall(line)[0]
                recordings.add(recording)
                intervals.append(_Interval(float(start), index, text))
            if len(recordings) > 1:
                raise InputError(
                    f"{name}: has the words of {len(recordings)} recordings. Keep one's lines."
                )
            return _in_order(_spoken(intervals))
    return None


def _interval_tiers(lines: list[str]) -> Iterator[tuple[str, list[_Interval]]]:
    text, values, line, position = "\n".join(lines), [], 0, 0
    for match in _PRAAT_VALUE.finditer(text):
        line += text.count("\n", position, match.start())
        position = match.start()
        values.append((line, match[2] or " ".join(match[1].replace('""', '"').split())))
    at = 5  # After the file's type, class, start, end and number of tiers.
    for _ in range(int(values[4][1])):
        kind, title, _start, _end, size = (value for _, value in values[at : at + 5])
        at += 5
        if kind != "IntervalTier":  # Each of its points is a time and a mark.
            at += 2 * int(size)
            continue
        intervals = []
        for _ in range(int(size)):
            intervals.append(_Interval(float(values[at][1]), *values[at + 2]))
            at += 3
        yield title, intervals


def _spoken(intervals: list[_Interval]) -> list[_Interval]:
    return [interval for interval in intervals if interval.text.lower() not in _NO_SPEECH]


def _in_order(intervals: list[_Interval]) -> list[tuple[int, str]]:
    return [(interval.line, interval.text) for interval in sorted(intervals)]
