"""What a transducer search has found: finished hypotheses, and a partial one to fall back on."""

import torch
from torch import Tensor
from torch.nn import functional

from lfmmi.decoding.tokens.histories import Histories
from lfmmi.decoding.tokens.hypothesis import Hypothesis, HypothesisBatch


class Results:
    """Copies hypotheses out of `histories` as the search goes.

    Attributes:
        best: (batch,) each utterance's best finished score, or `-inf`.
    """

    def __init__(self, histories: Histories, dtype: torch.dtype) -> None:
        self._histories = histories
        beam = histories.beam
        batch = len(histories.counts) // beam
        device = histories.counts.device
        self._first_rows = beam * torch.arange(batch, device=device)
        self.best = torch.full((batch,), -torch.inf, dtype=dtype, device=device)
        self._finished = [histories.select(self._first_rows[:0], self.best[:0])]
        self._partial = histories.select(self._first_rows, torch.zeros_like(self.best))
        self._partial_frames = torch.zeros_like(self._first_rows)

    def add_finished(self, scores: Tensor) -> None:
        """Finish the hypotheses whose `scores` (batch, beam) are not `-inf`."""
        rows = (scores > -torch.inf).view(-1).nonzero()[:, 0]
        if len(rows):
            self._finished.append(self._histories.select(rows, scores.view(-1)[rows]))
            self.best = torch.maximum(self.best, scores.amax(1))

    def note_live(self, scores: Tensor, frames: Tensor) -> None:
        """Remember the best hypothesis at the furthest frame so far. Both are (batch, beam)."""
        furthest = frames.where(scores > -torch.inf, -1).amax(1)
        score, place = scores.where(frames == furthest[:, None], -torch.inf).max(1)
        better = torch.where(
            furthest == self._partial_frames,
            score > self._partial.scores,
            furthest > self._partial_frames,
        )
        both = self._joined(
            [self._partial, self._histories.select(self._first_rows + place, score)]
        )
        self._partial = both.take(self._partial.utterances + len(better) * better)
        self._partial_frames = torch.maximum(self._partial_frames, furthest)

    def ranked(self, n_best: int, alpha: float) -> list[list[Hypothesis]]:
        """Each utterance's best `n_best`, ranked with length normalisation `alpha`."""
        found = self._joined(self._finished)
        found = found.take(found.scores.argsort(descending=True, stable=True))
        found = found.take(_first_of_each(torch.cat([found.utterances[:, None], found.tokens], 1)))
        penalty = ((found.counts.to(found.scores.dtype) + 5) / 5) ** alpha
        found = found.take((found.scores / penalty).argsort(descending=True, stable=True))
        found = found.take(found.utterances.argsort(stable=True))
        first_of_utterance = torch.searchsorted(found.utterances, found.utterances)
        ranks = torch.arange(len(found.scores), device=self.best.device) - first_of_utterance
        batch = len(self.best)
        finished = found.take(ranks < n_best).to_lists(batch)
        partial = self._partial.take(self.best == -torch.inf).to_lists(batch, finished=False)
        return [whole or part for whole, part in zip(finished, partial, strict=True)]

    def _joined(self, parts: list[HypothesisBatch]) -> HypothesisBatch:
        """Concatenate selections, which were made while histories had different room."""
        room = max(part.tokens.shape[1] for part in parts)

        def widened(part: HypothesisBatch) -> HypothesisBatch:
            extra = (0, room - part.tokens.shape[1])
            tokens = functional.pad(part.tokens, extra, value=self._histories.blank)
            return part._replace(tokens=tokens, frames=functional.pad(part.frames, extra))

        return HypothesisBatch(*map(torch.cat, zip(*map(widened, parts), strict=True)))


def _first_of_each(rows: Tensor) -> Tensor:
    """(rows,) whether each of (rows, width) differs from all before it.

    The same labels can finish twice: without merging, or by an end symbol at two frames.
    """
    index = torch.arange(len(rows), device=rows.device)
    if not len(rows):
        return index
    kinds = rows.unique(dim=0, return_inverse=True)[1]
    return index == torch.full_like(index, len(rows)).scatter_reduce(0, kinds, index, "amin")[kinds]
