"""The labels of every hypothesis in a batch of beams, and which of them spell the same thing.

Two extensions can only be equal if one adds nothing to a hypothesis j, and the other adds j's last
label to j's *parent*: the hypothesis whose labels are all of j's but the last. So merging needs to
know, for all pairs, whether the whole of one history begins the other.

That comparison is exact, with no hashing, and it is carried from step to step instead of being
redone. The live hypotheses of a beam are distinct, so one begins another exactly when

- the same held for the two hypotheses that they came from, and
- its last label is what the other has in that position.
"""

from types import ModuleType

import torch
from torch import Tensor

from lfmmi.decoding.tokens.arrays import Array, as_array
from lfmmi.decoding.tokens.hypothesis import HypothesisBatch

# Steps between two looks at the longest history, each of which waits for the device.
_GROWTH = 16


class Histories:
    """What each hypothesis has emitted, and when.

    Place i in the beam of utterance b is row b * beam + i. All arrays are those of `xp`.

    Attributes:
        counts: (rows,) the number of labels.
        last: (rows,) the latest label, or the blank if there is none.
    """

    def __init__(
        self, batch: int, beam: int, blank: int, device: torch.device, xp: ModuleType = torch
    ) -> None:
        self.beam, self.blank, self._xp = beam, blank, xp
        rows = torch.arange(batch * beam, device=device)
        places = rows % beam
        self._rows = as_array(xp, rows)
        self.counts, self.last = xp.zeros_like(self._rows), xp.full_like(self._rows, blank)
        # (rows, room): label n, counted from 1, is in position n, and the blank is elsewhere.
        self._tokens = xp.full_like(self._rows[:, None], blank, dtype=xp.int32)
        self._frames = xp.zeros_like(self._tokens)
        self._starts = self._rows  # Of each row, in the flattened tokens.
        self._spare = 0

        # _peers[i, row]: the row of place i in the same beam.
        self._peers = as_array(xp, places[:beam, None] + (rows - places))
        # _begins[i, row]: whether that peer's labels are a prefix of the row's own.
        self._begins = xp.ones_like(self._peers, dtype=xp.bool)
        self._place_offsets = as_array(xp, places * len(rows))

    def parents(self, live: Array) -> tuple[Array, Array]:
        """Return whether each hypothesis's parent is in its beam, and its row: both (rows,).

        Only hypotheses that are `live` (rows,) have a parent, or are one.
        """
        counts = self._xp.where(live, self.counts, -2)
        is_parent = self._begins & (counts[self._peers] == counts - 1)
        return is_parent.any(0), (is_parent * self._peers).sum(0)

    def advance(self, sources: Array, symbols: Array, frames: Array | int) -> None:
        """Replace each beam by extensions of its hypotheses.

        Args:
            sources: (rows,) the old row that each comes from.
            symbols: (rows,) the label that it adds, or the blank for none.
            frames: one frame, or (rows,) int32, at which it does so.
        """
        if not self._spare:
            self._grow()
        self._spare -= 1
        xp, peers = self._xp, self._peers
        self._tokens, self._frames = self._tokens[sources], self._frames[sources]
        tokens, counts = self._tokens.reshape(-1), self.counts[sources]
        ends = self._starts + counts + 1
        tokens[ends] = xp.asarray(symbols, dtype=xp.int32, device=symbols.device)
        self._frames.reshape(-1)[ends] = frames
        is_label = symbols != self.blank
        self.counts = counts + is_label
        self.last = xp.where(is_label, symbols, self.last[sources])

        began = self._begins.reshape(-1)[self._place_offsets[sources][peers] + sources]
        self._begins = began & (tokens[self._starts + self.counts[peers]] == self.last[peers])

    def select(self, rows: Tensor, scores: Tensor) -> HypothesisBatch:
        """Copy out the hypotheses in `rows` (rows,), giving them `scores` (rows,)."""
        parts = self._tokens[:, 1:], self._frames[:, 1:], self.counts
        tokens, frames, counts = (torch.as_tensor(part, device=rows.device)[rows] for part in parts)
        return HypothesisBatch(rows // self.beam, tokens, frames, counts, scores)

    def _grow(self) -> None:
        xp, room = self._xp, self._tokens.shape[1]
        extra = max(0, int(self.counts.max()) + 1 + _GROWTH - room)
        blanks = xp.full(
            (len(self._rows), extra), self.blank, dtype=xp.int32, device=self._rows.device
        )
        self._tokens = xp.concatenate([self._tokens, blanks], axis=1)
        self._frames = xp.concatenate([self._frames, blanks], axis=1)
        self._starts = self._rows * (room + extra)
        self._spare = _GROWTH
