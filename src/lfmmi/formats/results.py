"""What recognition and alignment return."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from lfmmi.text.unspaced import needs_space


@dataclass(frozen=True)
class Interval:
    """A word or a phone, and when it was said.

    Attributes:
        label: the word or phone.
        start, end: seconds from the start of the audio.
        score: the natural log of a confidence, so near 0 if the model is sure. Alignment and graph
            decoding give one. Greedy and beam search give None.
    """

    label: str
    start: float
    end: float
    score: float | None = None


@dataclass(frozen=True)
class Transcription:
    """The words that were recognised.

    Attributes:
        text: the words, with spaces between them.
        words: each word with its times and confidence.
        alternatives: (text, log score) pairs, best first. Graph decoding gives them only with
            `decode.nbest`.
        finished: False if the search found no complete sentence, and gave its best part.
    """

    text: str
    words: list[Interval]
    alternatives: list[tuple[str, float]]
    finished: bool = True

    def __str__(self) -> str:
        return self.text


class AdaptedTranscription(Transcription):
    """One that was made by a model adapted to the speaker."""


@dataclass(frozen=True)
class Mismatch:
    """A place where a text and its audio differ.

    Attributes:
        kind: "not_in_text" for speech that the text lacks, or "not_in_audio" for text that was not
            said.
        start, end: in seconds. For text that was not said, the gap between the words around it.
        first_line, last_line: lines of the text, from 1. For speech that the text lacks, those of
            the words around it.
        text: the words that were not said.
    """

    kind: Literal["not_in_text", "not_in_audio"]
    start: float
    end: float
    first_line: int
    last_line: int
    text: str


@dataclass(frozen=True)
class Alignment:
    """When each word of a text was said.

    Attributes:
        words: the words that were found in the audio.
        phones: the model's units, which may also be characters or subwords.
        duration: the audio's length, in seconds.
        mismatches: where the text and the audio differ.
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


def placed(result: Transcription, start: float, end: float) -> Transcription:
    """The result for the audio from `start` to `end` seconds, with the whole recording's times.

    They are rounded to milliseconds. A search's lattice is left behind.
    """

    def moved(time: float) -> float:
        return round(min(start + time, end), 3)

    words = [replace(word, start=moved(word.start), end=moved(word.end)) for word in result.words]
    return Transcription(result.text, words, result.alternatives, result.finished)


def joined(results: Sequence[Transcription], nbest: int | None) -> Transcription:
    """Consecutive results as one. If there are several, it has alternatives only with `nbest`."""
    alternatives = results[0].alternatives if len(results) == 1 else []
    if len(results) > 1 and nbest:
        alternatives = _best_combinations([result.alternatives for result in results], nbest)
    return Transcription(
        _joined_text(result.text for result in results),
        [word for result in results for word in result.words],
        alternatives,
        all(result.finished for result in results),
    )


def _joined_text(texts: Iterable[str]) -> str:
    """The texts of consecutive results, with spaces between them if the script has spaces."""
    parts: list[str] = []
    for text in filter(None, texts):
        if parts and needs_space(parts[-1][-1], text[0]):
            parts.append(" ")
        parts.append(text)
    return "".join(parts)


def _best_combinations(
    pieces: list[list[tuple[str, float]]], count: int
) -> list[tuple[str, float]]:
    """The best texts, with their scores, that take one alternative from each piece."""
    best = [("", 0.0)]
    for alternatives in filter(None, pieces):
        scores: dict[str, float] = {}
        for start, start_score in best:
            for end, end_score in alternatives:
                text = _joined_text([start, end])
                scores[text] = max(scores.get(text, -math.inf), start_score + end_score)
        best = sorted(scores.items(), key=lambda item: -item[1])[:count]
    return best
