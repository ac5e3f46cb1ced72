"""The labels of every hypothesis in a batch of beams, and which of them spell the same thing.

Two extensions can only be equal if one adds nothing to a hypothesis j, and the other adds j's last
label to j's *parent*: the hypothesis whose labels are all of j's but the last. So merging needs to
know, for all pairs, whether the whole of one history begins the other.

That comparison is exact, with no hashing, and it is carried from step to step instead of being
redone. The live hypotheses of a beam are distinct, so one begins another exactly when

- the same held for the two hypotheses that they came from, and
- its last label is what the other has in that position.
"""

import torch
from torch import Tensor
from torch.nn import functional

from lfmmi.decoding.hypothesis import Selection

# Steps between two looks at the longest history, each of which waits for the device.
_GROWTH = 16
_FRAME = 1 << 32


class Histories:
    """What each hypothesis has emitted, and when.

    Attributes:
        counts: (batch, beam) the number of labels.
        last: (batch, beam) the latest label, or the blank if there is none.
    """

    def __init__(self, batch: int, beam: int, blank: int, device: torch.device) -> None:
        self.blank = blank
        self.counts = torch.zeros(batch, beam, dtype=torch.int64, device=device)
        self.last = torch.full_like(self.counts, blank)
        # (batch * beam, room): position n holds label n, counted from 1, and its frame, as
        # label + frame * _FRAME. The other positions hold the blank.
        self._emitted = self.last.view(-1, 1).clone()
        # _begins[b, j, i]: whether the labels of i are a prefix of the labels of j.
        self._begins = torch.ones(batch, beam, beam, dtype=torch.bool, device=device)
        self._first_rows = beam * torch.arange(batch, device=device)[:, None]
        # As tensors: converting a Python number takes as long as an operation of this size.
        constants = self.counts.new_tensor([blank, 1, -2, _FRAME - 1])
        self._blank, self._one, self._dead, self._label_bits = constants
        self._spare = 0

    def parents(self, live: Tensor) -> tuple[Tensor, Tensor]:
        """Return whether each hypothesis's parent is in its beam, and where: both (batch, beam).

        Only hypotheses that are `live` (batch, beam) have a parent, or are one.
        """
        counts = self.counts.where(live, self._dead)
        one_longer = counts.unsqueeze(2) == (counts + self._one).unsqueeze(1)
        found, place = one_longer.bitwise_and_(self._begins).max(2)
        return found, place

    def advance(self, sources: Tensor, symbols: Tensor, frames: Tensor) -> Tensor:
        """Replace each beam by extensions of its hypotheses.

        Args:
            sources: (batch, beam) the place in the old beam that each comes from.
            symbols: (batch, beam) the label that it adds, or the blank for none.
            frames: (batch, beam) or (), the frame at which it does so.

        Returns:
            (batch * beam,) the sources as rows, with which to reorder a model's state.
        """
        if not self._spare:
            self._grow()
        self._spare -= 1
        batch, beam = sources.shape
        square = (batch, beam, beam)
        rows = (sources + self._first_rows).view(-1)
        is_label = symbols != self._blank
        self.last = symbols.where(is_label, self.last.gather(1, sources))
        counts = self.counts.gather(1, sources)
        end = counts + self._one
        self.counts = end.where(is_label, counts)
        self._emitted = self._emitted.index_select(0, rows)
        self._emitted.scatter_(1, end.view(-1, 1), symbols.add(frames, alpha=_FRAME).view(-1, 1))

        # seen[b, j, i]: the label that j holds in the position of i's last.
        positions = self.counts.unsqueeze(1).expand(square)
        seen = (
            self._emitted.view(batch, beam, -1).gather(2, positions).bitwise_and_(self._label_bits)
        )
        begins = self._begins.view(-1, beam).index_select(0, rows).view(square)
        self._begins = begins.gather(2, sources.unsqueeze(1).expand(square))
        self._begins &= seen == self.last.unsqueeze(1)
        return rows

    def select(self, rows: Tensor, scores: Tensor) -> Selection:
        """Copy out the hypotheses in `rows` (rows,), giving them `scores` (rows,)."""
        utterances = rows // self.counts.shape[1]
        emitted, counts = self._emitted[rows, 1:], self.counts.view(-1)[rows]
        return Selection(utterances, emitted & self._label_bits, emitted // _FRAME, counts, scores)

    def _grow(self) -> None:
        extra = int(self.counts.max()) + 1 + _GROWTH - self._emitted.shape[1]
        self._emitted = functional.pad(self._emitted, (0, extra), value=self.blank)
        self._spare = _GROWTH
