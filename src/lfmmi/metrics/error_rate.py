"""The word error rate."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from lfmmi.errors import InputError
from lfmmi.metrics.edits import Errors
from lfmmi.metrics.sums import SummedMetric, ratio
from lfmmi.support.wording import counted
from lfmmi.text.words import word_keys


class WordErrorRate(SummedMetric):
    """Errors per hundred reference words, as Kaldi's `compute-wer` counts them; NaN with no word.

    Case counts. Unicode forms and kinds of apostrophe do not, and `<s>` and `</s>` are not words.
    """

    higher_is_better = False

    substitutions: Tensor
    deletions: Tensor
    insertions: Tensor
    words: Tensor

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        for name in ("substitutions", "deletions", "insertions", "words"):
            self.add_sum(name, torch.int64)

    def update(self, hypotheses: str | Sequence[str], references: str | Sequence[str]) -> None:
        """Add utterances, each a string with spaces between its words."""
        hypotheses = [hypotheses] if isinstance(hypotheses, str) else hypotheses
        references = [references] if isinstance(references, str) else references
        if len(hypotheses) != len(references):
            raise InputError(
                f"Got {counted(len(hypotheses), 'hypothesis', 'hypotheses')} for "
                f"{counted(len(references), 'reference')}. "
                "Give an empty string where nothing was recognised."
            )
        pairs = zip(references, hypotheses, strict=True)
        errors = sum(
            (Errors.between(word_keys(ref), word_keys(hyp)) for ref, hyp in pairs), Errors()
        )
        self.substitutions += errors.substitutions
        self.deletions += errors.deletions
        self.insertions += errors.insertions
        self.words += errors.length

    def compute(self) -> Tensor:
        return ratio(100 * (self.substitutions + self.deletions + self.insertions), self.words)
