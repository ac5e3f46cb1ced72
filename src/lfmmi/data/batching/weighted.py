"""Which utterances an epoch holds, when some are to be seen more or less often than once.

The N utterances of one weight w are sorted by length, and share n = round(w N) slots. In epoch e,
slot j holds utterance (j N + (start + e n) mod N) // n. This is systematic sampling, and it has
two properties that a free draw lacks. A slot's utterances are neighbours in length, so the sampler
can cut batches of slots once for all epochs. And the epochs take turns: after any number of them,
no utterance has been seen more than once more than another of its weight.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from lfmmi.data.batching.limits import Integers


class WeightedSlots:
    """An epoch's slots, which the sampler batches in place of the utterances.

    Args:
        lengths: (utterances, speeds)
        weights: (utterances,) how often each is seen in an epoch, on average. None for once.

    Attributes:
        lengths: (slots, speeds) the greatest of any utterance that each slot can hold.
        longest: (slots,) the longest utterance that each can hold.
    """

    def __init__(self, lengths: Integers, weights: NDArray[np.float64] | None, seed: int) -> None:
        self._seed = seed
        self._groups: list[tuple[Integers, int]] = []  # Sorted utterances, and their slots' number.
        self.lengths, self.longest = lengths, np.arange(len(lengths))
        if weights is None:
            return
        bounds, longest = [], []
        by_length = np.argsort(lengths.max(1), kind="stable")
        for weight in np.unique(weights[weights > 0]):
            members = by_length[weights[by_length] == weight]
            size, slots = len(members), max(1, round(weight * len(members)))
            self._groups.append((members, slots))
            first, last = _positions(size, slots, 0), _positions(size, slots, size - 1)
            # Each range stops short of the next one's first utterance, which may be its own last.
            greatest = np.maximum.reduceat(lengths[members], first)
            bounds.append(np.maximum(greatest, lengths[members[last]]))
            longest.append(members[last])
        self.lengths, self.longest = np.concatenate(bounds), np.concatenate(longest)

    def draw(self, epoch: int) -> tuple[Integers, Integers]:
        """Each slot's utterance, and how many earlier slots hold it too. Both are (slots,)."""
        if not self._groups:
            return self.longest, np.zeros_like(self.longest)
        random = np.random.default_rng(self._seed)
        utterances, repeats = [], []
        for members, slots in self._groups:
            start = int(random.integers(len(members)))
            positions = _positions(len(members), slots, (start + epoch * slots) % len(members))
            utterances.append(members[positions])
            repeats.append(np.arange(slots) - positions.searchsorted(positions))
        return np.concatenate(utterances), np.concatenate(repeats)


def _positions(size: int, slots: int, offset: int) -> Integers:
    return (np.arange(slots) * size + offset) // slots
