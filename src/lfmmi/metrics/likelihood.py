"""Log-probability per frame, and perplexity per word."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from lfmmi.errors import InputError
from lfmmi.metrics.sums import SummedMetric, ratio


class _Likelihood(SummedMetric):
    """Sums of the utterances' log-probabilities and sizes, without the impossible ones."""

    log_prob: Tensor
    size: Tensor
    utterances: Tensor
    skipped: Tensor

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.add_sum("log_prob", torch.float64)
        for name in ("size", "utterances", "skipped"):
            self.add_sum(name, torch.int64)

    def _add(
        self,
        log_prob: Tensor | Sequence[float],
        sizes: Tensor | Sequence[int],
        valid: Tensor | None,
    ) -> None:
        values = torch.as_tensor(log_prob, dtype=torch.float64, device=self.device).detach()
        counts = torch.as_tensor(sizes, device=self.device).long()
        if counts.shape != values.shape or (valid is not None and valid.shape != values.shape):
            raise InputError(
                f"{type(self).__name__} takes one log-probability and one count for each "
                f"utterance, not shapes {tuple(values.shape)} and {tuple(counts.shape)}."
            )
        kept = values.isfinite()
        if valid is not None:
            kept &= valid.to(self.device, torch.bool)
        self.log_prob += torch.where(kept, values, 0).sum()
        self.size += (counts * kept).sum()
        self.utterances += kept.sum()
        self.skipped += (~kept).sum()


class LogProb(_Likelihood):
    """The log-probability per frame, in nats; NaN if no frame was scored.

    An utterance that is not valid, or not finite, is left out and counted in `skipped`.
    """

    higher_is_better = True

    def update(
        self,
        log_prob: Tensor | Sequence[float],
        num_frames: Tensor | Sequence[int],
        valid: Tensor | None = None,
    ) -> None:
        """Add utterances. Each argument is (batch,), as in an `Objective`."""
        self._add(log_prob, num_frames, valid)

    def compute(self) -> Tensor:
        return ratio(self.log_prob, self.size)


class WordPerplexity(_Likelihood):
    """exp(-L / (W + S)), for S utterances of W words and log-probability L; NaN if there are none.

    It is the same metric whatever units the model scored the words in. Given counts of tokens
    instead of words, it is the token perplexity. An utterance that is not valid, or not finite, is
    left out and counted in `skipped`.

    Args:
        count_end: count each utterance's end as a word. Without it, this is SRILM's `ppl1`.
    """

    higher_is_better = False

    def __init__(self, *, count_end: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.count_end = count_end

    def update(
        self,
        log_prob: Tensor | Sequence[float],
        num_words: Tensor | Sequence[int],
        valid: Tensor | None = None,
    ) -> None:
        """Add utterances. Each argument is (batch,); `num_words` does not count the end."""
        self._add(log_prob, num_words, valid)

    def compute(self) -> Tensor:
        words = self.size + self.utterances if self.count_end else self.size
        return ratio(-self.log_prob, words).exp()
