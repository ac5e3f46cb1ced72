"""What recognition and alignment return."""

from dataclasses import dataclass, field, replace
from typing import Literal


@dataclass(frozen=True)
class Interval:
    """A word or phone, in seconds. `score` is the log of a confidence, so near 0 if it is sure.

    Alignment and graph decoding give scores. The searches over tokens do not.
    """

    label: str
    start: float
    end: float
    score: float | None = None


def placed(interval: Interval, offset: float, limit: float) -> Interval:
    """Move it `offset` seconds later, to end by `limit`, and round to milliseconds."""
    start, end = (round(min(offset + time, limit), 3) for time in (interval.start, interval.end))
    return replace(interval, start=start, end=end)


@dataclass(frozen=True)
class Transcription:
    """`alternatives` are (text, log score) pairs, best first. Graph decoding gives them only with
    `decode.nbest`. `finished` is False if the search found no complete path, and gave its best
    part.
    """

    text: str
    words: list[Interval]
    alternatives: list[tuple[str, float]]
    finished: bool = True

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Mismatch:
    """Speech that is "not_in_text", or `text` that is "not_in_audio".

    Speech has its own times, and the lines of the words around it. Text has its own lines, from 1,
    and the times between the words around it.
    """

    kind: Literal["not_in_text", "not_in_audio"]
    start: float
    end: float
    first_line: int
    last_line: int
    text: str


@dataclass(frozen=True)
class Alignment:
    """`words` are those that were found. `phones` are the model's units, of whichever kind.

    Attributes:
        written: each word, with any punctuation that stood apart from it.
        spoken: each word as it was read, such as "FORTY TWO", or "" if that is not known.
        space_before: for each word, whether the text has a space before it.
        joined: for each word, whether the model writes it with no space before it, as in Chinese.
        forced: whether every word was placed, with no search for mismatches.
    """

    words: list[Interval]
    phones: list[Interval]
    duration: float
    mismatches: list[Mismatch] = field(default_factory=list)
    written: list[str] = field(default_factory=list)
    spoken: list[str] = field(default_factory=list)
    space_before: list[bool] = field(default_factory=list)
    joined: list[bool] = field(default_factory=list)
    forced: bool = False
