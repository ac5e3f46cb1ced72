"""Keeping a transducer's predictor, or a language model, in step with a batch of beams."""

import numpy as np

from lfmmi.decoding.tokens.arrays import Array, as_scores, is_tensor, like
from lfmmi.decoding.tokens.checks import (
    Lengths,
    check_column,
    check_count,
    check_maxima,
    checked_lengths,
)
from lfmmi.decoding.tokens.protocols import TokenLm, TokenReader, TransducerScorer
from lfmmi.errors import InputError
from lfmmi.support.arrays import Floats, Ints


class Reader:
    """A model's latest output, (rows, ...), and its state, for each of `count` hypotheses.

    Args:
        scores: those being searched, whose device the model is asked to use.
    """

    def __init__(self, model: TokenReader, count: int, blank: int, scores: Array) -> None:
        self._model = model
        self.blank = blank
        state = model.initial_state(1, scores.device if is_tensor(scores) else "cpu")
        # The state tells the model's library: a torch LM may be fused into a search of arrays.
        start = like(next(iter(state), scores), np.array([blank], np.int64))
        self._output, self._state = model.step(start, state)
        if not all(getattr(part, "shape", ())[:1] == (1,) for part in self._state):
            raise InputError(
                f"The state of {type(model).__name__} must be a tuple of tensors, each with one "
                "row a hypothesis on its first axis. An LSTM's state needs transposing."
            )
        self.reorder(np.zeros(count, np.int64))

    def reorder(self, rows: Ints) -> None:
        """Make each hypothesis a copy of the one that `rows` (rows,) names."""
        index = like(self._output, rows)
        self._output = _take(self._output, index)
        self._state = tuple(_take(part, index) for part in self._state)

    def read(self, symbols: Ints) -> None:
        """Run the model on those of `symbols` (rows,) that are not blanks, which are often few."""
        (rows,) = (symbols != self.blank).nonzero()
        if not len(rows):
            return
        index, labels = like(self._output, rows), like(self._output, symbols[rows])
        output, state = self._model.step(labels, tuple(_take(part, index) for part in self._state))
        for old, new in zip((self._output, *self._state), (output, *state), strict=True):
            old[index] = new.to(old.dtype) if is_tensor(new) else new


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
        encoded: Array,
        lengths: Lengths,
        beam: int,
        blank: int,
        eos: int | None,
        max_labels: int | None,
    ) -> None:
        self.lengths = checked_lengths("encoded", encoded, lengths)
        check_count("blank", blank, 0)
        check_count("eos", eos, 0, optional=True)
        check_count("max_labels", max_labels, 0, optional=True)
        if eos == blank:
            raise InputError(f"eos and blank are both {blank}. With no end symbol, leave eos out.")
        super().__init__(scorer, len(encoded) * beam, blank, encoded)
        self._scorer, self._encoded, self._beam = scorer, encoded, beam
        self.eos = eos
        self.dtype = as_scores(encoded[:0]).dtype
        # The default only has to stop a model that never emits a blank.
        self.max_labels = (
            2 * self.lengths + 10 if max_labels is None else np.full_like(self.lengths, max_labels)
        )

    def log_probs(self, rows: Ints, frames: Ints) -> Floats:
        """(rows, classes) for the hypotheses in `rows` (rows,), at their `frames` (rows,)."""
        utterances = rows // self._beam
        encoded = self._encoded[like(self._encoded, utterances), like(self._encoded, frames)]
        predictions = _take(self._output, like(self._output, rows))
        log_probs = as_scores(self._scorer.join(encoded, predictions))
        if log_probs.ndim != 2 or len(log_probs) != len(rows):
            raise InputError(
                f"join was given {len(rows)} rows and returned shape {tuple(log_probs.shape)}. "
                "It must return (rows, classes)."
            )
        check_column("blank", self.blank, log_probs.shape[1])
        if self.eos is not None:
            check_column("eos", self.eos, log_probs.shape[1])
        check_maxima("The joint's scores", log_probs.max(1), utterances, normalised=True)
        return log_probs.astype(self.dtype, copy=False)


class Fusion(Reader):
    """A language model's weighted scores, for a `beam` of hypotheses of each utterance."""

    def __init__(self, lm: TokenLm, weight: float, beam: int, blank: int, scores: Array) -> None:
        super().__init__(lm, len(scores) * beam, blank, scores)
        self._weight = float(weight)
        self._utterances = np.arange(len(scores) * beam) // beam
        self._dtype = as_scores(scores[:0]).dtype

    def scores(self, classes: int) -> Floats:
        """(rows, classes), where the blank's column is the end of the sentence."""
        if self._output.shape[1:] != (classes,):
            raise InputError(
                f"The LM gives scores of shape {tuple(self._output.shape[1:])} for each token, and "
                f"the acoustic model has {classes} classes. Train both on the same units."
            )
        scores = as_scores(self._output)
        check_maxima("The LM's scores", scores.max(1), self._utterances, normalised=True)
        return self._weight * scores.astype(self._dtype, copy=False)

    def ends(self) -> Floats:
        """(rows,) the score of ending the sentence now."""
        return self.scores(self._output.shape[-1])[:, self.blank]


def _take(values: Array, rows: Array) -> Array:
    """`values[rows]`, by the quickest call of its library."""
    return values.index_select(0, rows) if is_tensor(values) else values.take(rows, 0)
