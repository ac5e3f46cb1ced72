"""Counting edits, as Kaldi's `compute-wer` does. Scoring text files needs no torch."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import TYPE_CHECKING

# rapidfuzz and kaldialign are imported on use, so that benchmarks/gpu.py needs neither.
if TYPE_CHECKING:
    from rapidfuzz.distance import Editops

# Kaldi's search needs time and memory in proportion to the product of the lengths. Above this,
# rapidfuzz is used. Its total is the same, but its split into the three kinds may differ.
_MAX_CELLS = 1_000_000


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
        import kaldialign

        if reference == hypothesis:
            return cls(length=len(reference), utterances=1)
        if len(reference) * len(hypothesis) > _MAX_CELLS:
            kinds = Counter(edit.tag for edit in _edits(reference, hypothesis))
            return cls(kinds["replace"], kinds["delete"], kinds["insert"], len(reference), 1)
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


def align(reference: Sequence[str], hypothesis: Sequence[str]) -> list[tuple[str, str]]:
    """Pair the symbols, with "" opposite an insertion or a deletion."""
    import kaldialign

    if len(reference) * len(hypothesis) <= _MAX_CELLS:
        return kaldialign.align(reference, hypothesis, "")
    pairs: list[tuple[str, str]] = []
    for _, first, last, start, end in _edits(reference, hypothesis).as_opcodes().as_list():
        pairs += zip_longest(reference[first:last], hypothesis[start:end], fillvalue="")
    return pairs


def _edits(reference: Sequence[str], hypothesis: Sequence[str]) -> Editops:
    from rapidfuzz.distance import Levenshtein

    ids: dict[str, int] = {}  # rapidfuzz would compare the words' hashes.
    first = [ids.setdefault(symbol, len(ids)) for symbol in reference]
    second = [ids.setdefault(symbol, len(ids)) for symbol in hypothesis]
    # With a hint it searches a band around the diagonal, and widens that as needed.
    return Levenshtein.editops(first, second, score_hint=len(first) // 16)
