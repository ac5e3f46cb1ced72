"""A batch's real frames as the rows of one matrix.

Layers that work on these rows spend nothing on padding, and batch statistics never see it.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from lfmmi.models.encoders.history import active_history, pad_start


class Packing:
    """The rows of a (batch, frames) grid that lie within `lengths` (batch,), a host tensor.

    An exported network takes one utterance with no padding, so there every frame is a row.
    """

    def __init__(self, lengths: Tensor, frames: int, device: torch.device) -> None:
        self._grid = (len(lengths), frames)
        self._is_one_utterance = torch.compiler.is_exporting() or active_history() is not None
        if self._is_one_utterance:
            return
        utterance, time = (torch.arange(frames) < lengths[:, None]).nonzero(as_tuple=True)
        table = torch.stack([utterance * frames + time, time, lengths[utterance] - 1 - time])
        self._rows, self._before, self._after = table.to(device, non_blocking=True)
        self._lengths = lengths.to(device, non_blocking=True)
        self._edges: dict[int, Tensor] = {}

    def pack(self, padded: Tensor) -> Tensor:
        """(batch, frames, dims) to (rows, dims)."""
        rows = padded.flatten(0, 1)
        return rows if self._is_full() else rows.index_select(0, self._rows)

    def unpack(self, rows: Tensor) -> Tensor:
        """(rows, dims) to (batch, frames, dims), with zeros as padding."""
        if self._is_full():
            return rows.unflatten(0, self._grid)
        padded = rows.new_zeros(self._grid[0] * self._grid[1], rows.shape[1])
        return padded.index_copy_(0, self._rows, rows).unflatten(0, self._grid)

    def shift(self, rows: Tensor, offset: int) -> Tensor:
        """Give each of (rows, dims) the frame `offset` later in its utterance, or zeros."""
        if self._is_one_utterance and offset > 0:
            return functional.pad(rows, (0, 0, 0, offset))[offset:]
        if self._is_one_utterance:
            return pad_start(rows, -offset)[:offset]
        if rows.is_cpu and not torch.compiler.is_compiling():
            return _Shift.apply(rows, offset, self._edge(offset), self._edge(-offset))
        return torch.where(self._has_frame(offset)[:, None], rows.roll(-offset, 0), 0)

    def mean(self, rows: Tensor) -> Tensor:
        """(rows, dims) to each utterance's mean, (batch, dims). Zeros if it has no frames."""
        if self._is_one_utterance:
            return rows.mean(0, keepdim=True)
        return self.unpack(rows).sum(1) / self._lengths.clamp(min=1)[:, None].to(rows.dtype)

    def repeat(self, values: Tensor) -> Tensor:
        """Give each row its utterance's (batch, dims) values: (rows, dims)."""
        return self.pack(values[:, None].expand(-1, self._grid[1], -1))

    def _is_full(self) -> bool:
        return self._is_one_utterance or len(self._rows) == self._grid[0] * self._grid[1]

    def _has_frame(self, offset: int) -> Tensor:
        """(rows,) whether the utterance has a frame `offset` later."""
        return (self._after if offset > 0 else self._before) >= abs(offset)

    def _edge(self, offset: int) -> Tensor:
        """(few,) the rows that have none. On a GPU, finding them would be a wait."""
        if offset not in self._edges:
            self._edges[offset] = (~self._has_frame(offset)).nonzero()[:, 0]
        return self._edges[offset]


class _Shift(torch.autograd.Function):
    """A roll that zeroes a few rows. On CPU, a mask over all of them costs several times more."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, offset: int, edge: Tensor, other_edge: Tensor) -> Tensor:
        ctx.inverse = -offset, other_edge, edge
        return rows.roll(-offset, 0).index_fill_(0, edge, 0)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        return _Shift.apply(gradient, *ctx.inverse), None, None, None


class FrameNorm(nn.BatchNorm1d):
    """Batch normalisation of (rows, dims), which a batch of a single frame does not break."""

    def forward(self, rows: Tensor) -> Tensor:
        if torch.compiler.is_exporting():
            return self._scale_and_shift(rows)
        if len(rows) > 1:
            return super().forward(rows)
        return functional.batch_norm(
            rows, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps
        )

    def _scale_and_shift(self, rows: Tensor) -> Tensor:
        """ONNX Runtime's own batch normalisation is made for images, and is slow on rows."""
        assert self.running_mean is not None and self.running_var is not None
        scale = (self.running_var + self.eps).rsqrt()
        if self.affine:
            scale = scale * self.weight
        shift = -self.running_mean * scale
        return rows * scale + (shift + self.bias if self.affine else shift)
