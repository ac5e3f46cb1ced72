"""What recognition and alignment return."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Interval:
    """A word or phone, in seconds. `score` is the log of a confidence, so near 0 if it is sure.

    Alignment and graph decoding give scores. The searches over tokens do not.
    """

    label: str
    start: float
    end: float
    score: float | None = None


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
class Alignment:
    """`phones` are the model's units, whether phones, characters or pieces."""

    words: list[Interval]
    phones: list[Interval]
    duration: float
