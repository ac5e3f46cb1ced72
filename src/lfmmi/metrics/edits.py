"""Counting edits, as Kaldi's `compute-wer` does. Scoring text files needs no torch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import kaldialign


@dataclass(frozen=True)
class Errors:
    """Edits against `length` reference symbols in some utterances."""

    substitutions: int = 0
    deletions: int = 0
    insertions: int = 0
    length: int = 0
    utterances: int = 0

    @classmethod
    def between(cls, reference: Sequence[str], hypothesis: Sequence[str]) -> Errors:
        if reference == hypothesis:
            return cls(length=len(reference), utterances=1)
        edits = kaldialign.edit_distance(reference, hypothesis)
        return cls(edits["sub"], edits["del"], edits["ins"], len(reference), 1)

    def __add__(self, other: Errors) -> Errors:
        return Errors(*(count + getattr(other, name) for name, count in vars(self).items()))

    @property
    def total(self) -> int:
        return self.substitutions + self.deletions + self.insertions

    @property
    def rate(self) -> float | None:
        """Per cent."""
        return 100 * self.total / self.length if self.length else None
