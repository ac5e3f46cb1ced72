"""What every search returns."""

from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor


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


class HypothesisBatch(NamedTuple):
    """Hypotheses of any of a batch's utterances, one a row."""

    utterances: Tensor  # (rows,)
    tokens: Tensor  # (rows, room), with blanks past each count
    frames: Tensor  # (rows, room)
    counts: Tensor  # (rows,)
    scores: Tensor  # (rows,)

    def take(self, rows: Tensor) -> "HypothesisBatch":
        """Keep `rows`, which are indices or a mask."""
        return HypothesisBatch(*(part[rows] for part in self))

    def to_lists(self, batch: int, *, finished: bool = True) -> list[list[Hypothesis]]:
        """Each utterance's hypotheses, in the order of their rows."""
        lists: list[list[Hypothesis]] = [[] for _ in range(batch)]
        rows = zip(*(part.cpu().numpy() for part in self), strict=True)
        for utterance, tokens, frames, count, score in rows:
            lists[utterance].append(
                Hypothesis(tokens[:count].tolist(), float(score), frames[:count].tolist(), finished)
            )
        return lists
