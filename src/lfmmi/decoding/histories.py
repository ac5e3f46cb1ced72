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
_GROWTH = 32


class Histories:
    """Attributes:
    tokens: (batch * beam, room) each hypothesis's labels from position 1, blanks elsewhere.
    frames: (batch * beam, room) the frame at which each was emitted.
    counts: (batch, beam) the number of labels.
    last: (batch, beam) the latest label, or the blank if there is none.
    """

    def __init__(self, batch: int, beam: int, blank: int, device: torch.device) -> None:
        self.blank = blank
        self.tokens = torch.full((batch * beam, 1), blank, dtype=torch.int32, device=device)
        self.frames = torch.zeros_like(self.tokens)
        self.counts = torch.zeros(batch, beam, dtype=torch.int64, device=device)
        self.last = torch.full_like(self.counts, blank)
        # _begins[b, j, i]: whether the labels of i are a prefix of the labels of j.
        self._begins = torch.ones(batch, beam, beam, dtype=torch.bool, device=device)
        self._first_rows = beam * torch.arange(batch, device=device)[:, None]
        self._spare = 0

    def parents(self, live: Tensor) -> tuple[Tensor, Tensor]:
        """Return whether each hypothesis's parent is in its beam, and where: both (batch, beam).

        Only hypotheses that are `live` (batch, beam) have a parent, or are one.
        """
        counts = torch.where(live, self.counts, -2)
        found, place = (self._begins & (counts.unsqueeze(2) == counts.unsqueeze(1) + 1)).max(2)
        return found, place

    def advance(self, sources: Tensor, symbols: Tensor, frames: Tensor) -> Tensor:
        """Replace each beam by extensions of its hypotheses.

        Args:
            sources: (batch, beam) the place in the old beam that each comes from.
            symbols: (batch, beam) the label that it adds, or the blank for none.
            frames: (batch, beam) int32, the frame at which it does so.

        Returns:
            (batch * beam,) the sources as rows, with which to reorder a model's state.
        """
        if not self._spare:
            self._grow()
        self._spare -= 1
        batch, beam = sources.shape
        rows = (sources + self._first_rows).view(-1)
        counts = self.counts.gather(1, sources)
        end = counts.view(-1, 1) + 1
        self.tokens = self.tokens.index_select(0, rows).scatter_(1, end, symbols.view(-1, 1).int())
        self.frames = self.frames.index_select(0, rows).scatter_(1, end, frames.reshape(-1, 1))
        self.counts = counts + (symbols != self.blank)

        square = (batch, beam, beam)
        # seen[b, j, i]: what j holds in the position of i's last label.
        seen = self.tokens.view(batch, beam, -1).gather(2, self.counts.unsqueeze(1).expand(square))
        last = seen.diagonal(dim1=1, dim2=2).contiguous()
        begins = self._begins.view(-1, beam).index_select(0, rows).view(square)
        self._begins = begins.gather(2, sources.unsqueeze(1).expand(square))
        self._begins &= seen == last.unsqueeze(1)
        self.last = last.long()
        return rows

    def select(self, rows: Tensor, scores: Tensor) -> Selection:
        """Copy out the hypotheses in `rows` (rows,), giving them `scores` (rows,)."""
        utterances = rows // self.counts.shape[1]
        counts = self.counts.view(-1)[rows]
        return Selection(utterances, self.tokens[rows, 1:], self.frames[rows, 1:], counts, scores)

    def _grow(self) -> None:
        extra = (0, int(self.counts.max()) + 1 + _GROWTH - self.tokens.shape[1])
        self.tokens = functional.pad(self.tokens, extra, value=self.blank)
        self.frames = functional.pad(self.frames, extra)
        self._spare = _GROWTH
