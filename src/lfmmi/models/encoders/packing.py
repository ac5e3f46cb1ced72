"""A batch's real frames as the rows of one matrix.

Layers that work on these rows spend nothing on padding, and batch statistics never see it.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional


class Packing:
    """The rows of a (batch, frames) grid that lie within `lengths` (batch,), a host tensor."""

    def __init__(self, lengths: Tensor, frames: int, device: torch.device) -> None:
        utterance, time = (torch.arange(frames) < lengths[:, None]).nonzero(as_tuple=True)
        table = torch.stack([utterance * frames + time, time, lengths[utterance] - 1 - time])
        self._rows, self._before, self._after = table.to(device, non_blocking=True)
        self._grid = (len(lengths), frames)

    def pack(self, padded: Tensor) -> Tensor:
        """(batch, frames, dims) to (rows, dims)."""
        return padded.flatten(0, 1).index_select(0, self._rows)

    def unpack(self, rows: Tensor) -> Tensor:
        """(rows, dims) to (batch, frames, dims), with zeros as padding."""
        padded = rows.new_zeros(self._grid[0] * self._grid[1], rows.shape[1])
        return padded.index_copy_(0, self._rows, rows).unflatten(0, self._grid)

    def shift(self, rows: Tensor, offset: int) -> Tensor:
        """Give each of (rows, dims) the frame `offset` later in its utterance, or zeros."""
        room = self._after if offset > 0 else self._before
        return torch.where((room >= abs(offset))[:, None], rows.roll(-offset, 0), 0)


class FrameNorm(nn.BatchNorm1d):
    """Batch normalisation of (rows, dims), which a batch of a single frame does not break."""

    def forward(self, rows: Tensor) -> Tensor:
        if len(rows) > 1:
            return super().forward(rows)
        return functional.batch_norm(
            rows, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps
        )
