"""How many utterances of a given length go in a batch."""

from __future__ import annotations

import re
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from lfmmi.errors import InputError
from lfmmi.support.settings import check_integer

Integers = NDArray[np.int64]

_SIZES = r"[0-9]{1,9}(?::[0-9]{1,9})?(?:,[0-9]{1,9}(?::[0-9]{1,9})?)*"
_RULE = re.compile(rf"(?:([0-9]{{1,9}})=)?({_SIZES})")


class BatchLimits:
    """A cap on padded frames, Kaldi's rules for batch sizes, or both.

    Args:
        max_frames: the most that utterances x longest length may reach.
        batch_size: a number, or rules such as `150=128,64/300=64,32/600=1:32`. An utterance takes
            the rule whose length is nearest its own. Batches have that rule's largest size, and
            what is left at the end takes its smaller sizes. Kaldi drops a remainder that fits none
            of them; here it makes one last batch.
    """

    def __init__(self, max_frames: int | None = None, batch_size: int | str | None = None) -> None:
        if max_frames is None and batch_size is None:
            raise InputError("Give max_frames, batch_size or both.")
        if max_frames is not None:
            check_integer("max_frames", max_frames, 1)
        self.max_frames, self.batch_size = max_frames, batch_size
        self._rules = {} if batch_size is None else _parse_rules(str(batch_size))

    def rule_of(self, lengths: Integers) -> Integers:
        """For each length, that of its rule. Utterances of two rules never share a batch."""
        if len(self._rules) < 2:
            return np.full_like(lengths, next(iter(self._rules), 0))
        named = np.array(list(self._rules))
        distinct, inverse = np.unique(lengths, return_inverse=True)
        return named[np.abs(distinct[:, None] - named).argmin(1)][inverse].reshape(lengths.shape)

    def cut(self, groups: Integers, lengths: Integers) -> Integers:
        """Where batches begin and end, (batches + 1,), in utterances sorted longest first.

        Batches do not cross `groups`. An utterance over the cap gets a batch to itself.
        """
        bounds = [0]
        if not len(groups):
            return np.array(bounds, np.int64)
        edges = [0, *(np.flatnonzero(np.diff(groups)) + 1).tolist(), len(groups)]
        for start, end in pairwise(edges):
            sizes = self._rules.get(self.rule_of(lengths[start : start + 1]).item())
            while (position := bounds[-1]) < end:
                most = end - position
                if self.max_frames is not None:
                    most = min(most, max(1, self.max_frames // max(1, lengths.item(position))))
                allowed = (min(high, most) for low, high in sizes or () if low <= most)
                bounds.append(position + max(allowed, default=most))
            if sizes is None and bounds[-2] > start:
                # A tiny last batch would make a noisy step, so the last two are made even.
                bounds[-2] = min(bounds[-2], (bounds[-3] + end + 1) // 2)
        return np.array(bounds, np.int64)


def _parse_rules(text: str) -> dict[int, list[tuple[int, int]]]:
    """Each rule's length (0 if it is the only one and has none) and its ranges of sizes."""
    rules: dict[int, list[tuple[int, int]]] = {}
    parts = text.replace(" ", "").split("/")
    for part in parts:
        match = _RULE.fullmatch(part)
        if match is None or (match[1] is None and len(parts) > 1):
            raise InputError(
                f"batch_size: cannot read {part!r} in {text!r}. Give a number, or rules of "
                "length=sizes such as 150=128,64/300=64,32/600=1:32."
            )
        sizes = [size.split(":") for size in match[2].split(",")]
        ranges = [(int(ends[0]), int(ends[-1])) for ends in sizes]
        if not all(1 <= low <= high for low, high in ranges):
            raise InputError(f"batch_size: in {part!r}, sizes must be 1 or more, and ranges rise.")
        length = int(match[1] or 0)
        if length in rules:
            raise InputError(f"batch_size: {text!r} has two rules for length {length}. Keep one.")
        rules[length] = ranges
    return rules
