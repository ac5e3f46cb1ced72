"""What recognition and alignment return."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Interval:
    """A word or phone, in seconds. An aligned one has a `score`: near 0 if it fits, else below."""

    label: str
    start: float
    end: float
    score: float | None = None


@dataclass(frozen=True)
class Transcription:
    """`alternatives` are a token search's (text, log score) pairs, best first. Graph decoding
    gives none, nor does a recording that is decoded in pieces. `finished` is False if the search
    found no complete path, and gave its best part.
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
