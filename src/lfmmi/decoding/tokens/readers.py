"""Keeping a transducer's predictor, or a language model, in step with a batch of beams."""

import math

import torch
from torch import Tensor

from lfmmi.decoding.tokens.checks import (
    Lengths,
    check_column,
    check_count,
    check_maxima,
    checked_lengths,
)
from lfmmi.decoding.tokens.protocols import TokenLm, TokenReader, TransducerScorer
from lfmmi.errors import InputError


class Reader:
    """A model's latest output, (rows, ...), and its state, for each of `count` hypotheses."""

    def __init__(self, model: TokenReader, count: int, blank: int, device: torch.device) -> None:
        self._model = model
        self.blank = blank
        start = torch.full((1,), blank, device=device)
        self._output, self._state = model.step(start, model.initial_state(1, device))
        if not all(isinstance(part, Tensor) and part.shape[:1] == (1,) for part in self._state):
            raise InputError(
                f"The state of {type(model).__name__} must be a tuple of tensors, each with one "
                "row a hypothesis on its first axis. An LSTM's state needs transposing."
            )
        self.reorder(torch.zeros(count, dtype=torch.int64, device=device))

    def reorder(self, rows: Tensor) -> None:
        """Make each hypothesis a copy of the one that `rows` (rows,) names."""
        self._output = self._output.index_select(0, rows)
        self._state = tuple(part.index_select(0, rows) for part in self._state)

    def read(self, symbols: Tensor) -> None:
        """Run the model on those of `symbols` (rows,) that are not blanks, which are often few."""
        rows = (symbols != self.blank).nonzero()[:, 0]
        if not len(rows):
            return
        output, state = self._model.step(symbols[rows], tuple(part[rows] for part in self._state))
        for old, new in zip((self._output, *self._state), (output, *state), strict=True):
            old[rows] = new.to(old.dtype)


class Joint(Reader):
    """A transducer's scores for a batch of beams. The arguments are those of its searches.

    Attributes:
        lengths: (batch,) frames.
        max_labels: (batch,)
        dtype: that in which scores are summed.
    """

    def __init__(
        self,
        scorer: TransducerScorer,
        encoded: Tensor,
        lengths: Lengths,
        beam: int,
        blank: int,
        eos: int | None,
        max_labels: int | None,
    ) -> None:
        self.lengths = checked_lengths("encoded", encoded, lengths)
        for name, value in ("blank", blank), ("eos", eos), ("max_labels", max_labels):
            check_count(name, value, 0, optional=name != "blank")
        if eos == blank:
            raise InputError(f"eos and blank are both {blank}. With no end symbol, leave eos out.")
        super().__init__(scorer, len(encoded) * beam, blank, encoded.device)
        self._scorer, self._encoded, self._beam = scorer, encoded, beam
        self.eos = eos
        self.dtype = torch.promote_types(encoded.dtype, torch.float32)
        # The default only has to stop a model that never emits a blank.
        self.max_labels = (
            2 * self.lengths + 10
            if max_labels is None
            else torch.full_like(self.lengths, max_labels)
        )

    def log_probs(self, rows: Tensor, frames: Tensor) -> Tensor:
        """(rows, classes) for the hypotheses in `rows` (rows,), at their `frames` (rows,)."""
        utterances = rows // self._beam
        log_probs = self._scorer.join(self._encoded[utterances, frames], self._output[rows])
        if log_probs.dim() != 2 or len(log_probs) != len(rows):
            raise InputError(
                f"join was given {len(rows)} rows and returned shape {tuple(log_probs.shape)}. "
                "It must return (rows, classes)."
            )
        check_column("blank", self.blank, log_probs.shape[1])
        if self.eos is not None:
            check_column("eos", self.eos, log_probs.shape[1])
        check_maxima("The joint's scores", log_probs.amax(1), utterances, normalised=True)
        return log_probs.to(self.dtype)


class Fusion(Reader):
    """A language model's weighted scores for beams of `shape` (batch, beam)."""

    def __init__(
        self, lm: TokenLm, weight: float, shape: tuple[int, int], blank: int, device: torch.device
    ) -> None:
        super().__init__(lm, math.prod(shape), blank, device)
        self._weight = weight
        self._shape = shape
        self._utterances = torch.arange(shape[0])

    def scores(self, classes: int, dtype: torch.dtype) -> Tensor:
        """(batch, beam, classes), where the blank's column is the end of the sentence."""
        if self._output.shape[1:] != (classes,):
            raise InputError(
                f"The LM gives scores of shape {tuple(self._output.shape[1:])} for each token, and "
                f"the acoustic model has {classes} classes. Train both on the same units."
            )
        scores = self._output.view(*self._shape, classes)
        check_maxima("The LM's scores", scores.amax(2), self._utterances, normalised=True)
        return self._weight * scores.to(dtype)

    def ends(self, dtype: torch.dtype) -> Tensor:
        """(batch, beam) the score of ending the sentence now."""
        return self.scores(self._output.shape[-1], dtype)[:, :, self.blank]


def check_fusion(lm_weight: float, insertion_bonus: float) -> None:
    if not 0 <= lm_weight < math.inf:
        raise InputError(f"lm_weight is {lm_weight}. Give a finite weight of at least 0.")
    if not math.isfinite(insertion_bonus):
        raise InputError(f"insertion_bonus is {insertion_bonus}. Give a finite number.")
