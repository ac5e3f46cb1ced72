"""What every search returns."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Hypothesis:
    """One reading of an utterance.

    Attributes:
        tokens: its labels, without blanks or an end symbol.
        score: the natural log of the probability of the alignments that the search kept, plus
            any LM score and insertion bonus. It is never length-normalised.
        frames: the frame at which each token was emitted.
        finished: False if a transducer search had to give up, or to cut the hypothesis short.
    """

    tokens: list[int]
    score: float
    frames: list[int]
    finished: bool = True
