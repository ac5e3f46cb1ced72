"""The labels of every hypothesis in a batch of beams, and which of them spell the same thing.

Two extensions can only be equal if one adds nothing to a hypothesis j, and the other adds j's last
label to j's *parent*: the hypothesis whose labels are all of j's but the last. So merging needs to
know, for all pairs, whether the whole of one history begins the other.

That comparison is exact, with no hashing, and it is carried from step to step instead of being
redone. The live hypotheses of a beam are distinct, so one begins another exactly when

- the same held for the two hypotheses that they came from, and
- its last label is what the other has in that position.
"""

import numpy as np
from numpy.typing import NDArray

from lfmmi.decoding.tokens.hypothesis import Hypothesis
from lfmmi.support.arrays import Ints

_GROWTH = 16  # Steps between two checks that the longest history has room.


class Histories:
    """What each hypothesis has emitted, and when.

    Place i in the beam of utterance b is row b * beam + i.

    Attributes:
        counts: (rows,) the number of labels.
        last: (rows,) the latest label, or the blank if there is none.
    """

    def __init__(self, batch: int, beam: int, blank: int) -> None:
        self.beam, self.blank = beam, blank
        self._rows = rows = np.arange(batch * beam)
        places = rows % beam
        self.counts: Ints = np.zeros_like(rows)
        self.last: Ints = np.full_like(rows, blank)
        # (rows, room): label n, counted from 1, is in position n, and the blank is elsewhere.
        self._tokens = np.full((len(rows), 1), blank, np.int32)
        self._frames = np.zeros_like(self._tokens)
        self._starts = rows  # Of each row, in the flattened tokens.
        self._spare = 0

        # _peers[i, row]: the row of place i in the same beam.
        self._peers = places[:beam, None] + (rows - places)
        # _begins[i, row]: whether that peer's labels are a prefix of the row's own.
        self._begins = np.ones(self._peers.shape, np.bool_)
        self._place_offsets = places * len(rows)

    def parents(self, live: NDArray[np.bool_]) -> tuple[NDArray[np.bool_], Ints]:
        """Return whether each hypothesis's parent is in its beam, and its row: both (rows,).

        Only hypotheses that are `live` (rows,) have a parent, or are one.
        """
        counts = np.where(live, self.counts, -2)
        is_parent = self._begins & (counts[self._peers] == counts - 1)
        return is_parent.any(0), (is_parent * self._peers).sum(0)

    def advance(self, sources: Ints, symbols: Ints, frames: Ints | int) -> None:
        """Replace each beam by extensions of its hypotheses.

        Args:
            sources: (rows,) the old row that each comes from.
            symbols: (rows,) the label that it adds, or the blank for none.
            frames: one frame, or (rows,), at which it does so.
        """
        if not self._spare:
            self._grow()
        self._spare -= 1
        peers = self._peers
        self._tokens, self._frames = self._tokens[sources], self._frames[sources]
        tokens, counts = self._tokens.reshape(-1), self.counts[sources]
        ends = self._starts + counts + 1
        tokens[ends] = symbols
        self._frames.reshape(-1)[ends] = frames
        is_label = symbols != self.blank
        self.counts = counts + is_label
        self.last = np.where(is_label, symbols, self.last[sources])

        began = self._begins.reshape(-1)[self._place_offsets[sources][peers] + sources]
        self._begins = began & (tokens[self._starts + self.counts[peers]] == self.last[peers])

    def copy_rows(self, rows: Ints) -> list[tuple[Ints, Ints]]:
        """The labels of each of `rows` (rows,), and their frames."""
        copies = zip(self._tokens[rows], self._frames[rows], self.counts[rows] + 1, strict=True)
        return [(tokens[1:end], frames[1:end]) for tokens, frames, end in copies]

    def hypothesis(self, row: int, score: float) -> Hypothesis:
        labels = slice(1, self.counts[row] + 1)
        return Hypothesis(
            self._tokens[row, labels].tolist(), score, self._frames[row, labels].tolist()
        )

    def _grow(self) -> None:
        room = self._tokens.shape[1]
        extra = max(0, int(self.counts.max()) + 1 + _GROWTH - room)
        blanks = np.full((len(self._rows), extra), self.blank, np.int32)
        self._tokens = np.concatenate([self._tokens, blanks], axis=1)
        self._frames = np.concatenate([self._frames, blanks], axis=1)
        self._starts = self._rows * (room + extra)
        self._spare = _GROWTH
