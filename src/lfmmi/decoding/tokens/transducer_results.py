"""What a transducer search has found: finished hypotheses, and a partial one to fall back on."""

import numpy as np
from numpy.typing import DTypeLike

from lfmmi.decoding.tokens.histories import Histories
from lfmmi.decoding.tokens.hypothesis import Hypothesis
from lfmmi.support.arrays import Floats, Ints


class Results:
    """Copies hypotheses out of `histories` as the search goes.

    Attributes:
        best: (batch,) each utterance's best finished score, or `-inf`.
    """

    def __init__(self, histories: Histories, batch: int, dtype: DTypeLike) -> None:
        self._histories = histories
        self.best = np.full(batch, -np.inf, dtype)
        self._finished: list[list[Hypothesis]] = [[] for _ in range(batch)]
        self._partial = histories.copy_rows(histories.beam * np.arange(batch))
        self._partial_scores = np.zeros(batch, dtype)
        self._partial_frames = np.zeros(batch, np.int64)

    def add_finished(self, rows: Ints, scores: Floats) -> None:
        """Finish those of `rows` (rows,) whose `scores` (rows,) are not `-inf`."""
        ends = scores > -np.inf
        for row, score in zip(rows[ends].tolist(), scores[ends].tolist(), strict=True):
            utterance = row // self._histories.beam
            self._finished[utterance].append(self._histories.hypothesis(row, score))
            self.best[utterance] = max(self.best[utterance], score)

    def note_live(self, scores: Floats, frames: Ints) -> None:
        """Remember the best hypothesis at the furthest frame so far. Both are (batch, beam)."""
        furthest = np.where(scores > -np.inf, frames, -1).max(1)
        scores = np.where(frames == furthest[:, None], scores, -np.inf)
        best = scores.max(1)
        is_better = np.where(
            furthest == self._partial_frames,
            best > self._partial_scores,
            furthest > self._partial_frames,
        )
        (utterances,) = is_better.nonzero()
        rows = utterances * self._histories.beam + scores.argmax(1)[utterances]
        for utterance, copy in zip(utterances, self._histories.copy_rows(rows), strict=True):
            self._partial[utterance] = copy
        self._partial_scores[utterances] = best[utterances]
        self._partial_frames[utterances] = furthest[utterances]

    def ranked(self, n_best: int, alpha: float) -> list[list[Hypothesis]]:
        """Each utterance's best `n_best`, ranked with length normalisation `alpha`."""
        results = []
        for utterance, finished in enumerate(self._finished):
            if finished:
                results.append(_ranked(finished, alpha)[:n_best])
            else:
                tokens, frames = self._partial[utterance]
                score = float(self._partial_scores[utterance])
                results.append([Hypothesis(tokens.tolist(), score, frames.tolist(), False)])
        return results


def _ranked(finished: list[Hypothesis], alpha: float) -> list[Hypothesis]:
    # The same labels can finish twice: without merging, or by an end symbol at two frames.
    distinct: dict[tuple[int, ...], Hypothesis] = {}
    for hypothesis in sorted(finished, key=lambda hypothesis: -hypothesis.score):
        distinct.setdefault(tuple(hypothesis.tokens), hypothesis)

    def normalized_cost(hypothesis: Hypothesis) -> float:
        return float(-hypothesis.score / np.power((len(hypothesis.tokens) + 5) / 5, alpha))

    return sorted(distinct.values(), key=normalized_cost)
