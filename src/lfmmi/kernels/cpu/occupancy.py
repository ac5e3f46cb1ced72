"""Occupancies that wait for their scale, so that the gradient is written once."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from lfmmi.kernels.cpu.buffers import Array, Scores, aligned
from lfmmi.kernels.cpu.jit import kernel
from lfmmi.kernels.cpu.schedule import balance, in_threads, thread_count
from lfmmi.kernels.cpu.vectors import scalars


class SparseOccupancy:
    """Each utterance's occupancy of just the columns that its graph reads."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = shape
        # For each utterance with a path: distinct (columns,) and (length, columns or more) float32.
        self.parts: dict[int, tuple[Array, Array]] = {}

    def scaled(self, scale: Tensor) -> Tensor:
        out = torch.from_numpy(aligned(self.shape, np.float32))
        self._write(out, scale, clear=True)
        return out

    def add_to(self, out: Tensor, scale: Tensor) -> None:
        """`out` may have any strides, such as those of a time-major tensor."""
        if out.dtype == torch.float32 and out.stride(2) == 1 and out.shape == self.shape:
            self._write(out, scale, clear=False)
        else:
            out += self.scaled(scale)

    def _write(self, out: Tensor, scale: Tensor, *, clear: bool) -> None:
        flat, batch_stride, frame_stride = Scores.of(out)
        factors, (batch, frames, classes) = scale.double().tolist(), self.shape
        extent = (frames, classes) if clear else (0, 0)
        nothing = np.empty(0, np.uint32), np.empty((0, 0), np.float32)

        def work(utterances: list[int]) -> None:
            for index in utterances:
                part = self.parts.get(index, nothing)
                _scatter(flat[index * batch_stride :], frame_stride, *extent, *part, factors[index])

        in_threads(work, balance([1] * batch, thread_count(out.numel() / 16)))


@kernel
def _scatter(
    out: Array, stride: int, frames: int, classes: int, columns: Array, values: Array, scale: float
) -> None:
    """Zero `frames` rows of `classes` entries, and add the scaled `values` while each is cached."""
    factor = np.float32(scale)
    for frame in range(max(frames, len(values))):
        row = scalars(out, frame * stride)
        for column in range(classes):
            row[column] = 0
        if frame < len(values):
            source = scalars(values, frame)
            for slot in range(len(columns)):
                row[columns[slot]] += factor * source[slot]


class HandedOverOccupancy:
    """A dense occupancy that becomes the gradient, so that the two never take memory together.

    A second backward pass, which is rare, has to compute it again.
    """

    def __init__(self, values: Array, recompute: Callable[[], Array]) -> None:
        self._values: Array | None = values
        self._recompute = recompute

    def scaled(self, scale: Tensor) -> Tensor:
        values, self._values = self._tensor(), None
        if not bool((scale == 1).all()):
            values *= scale.detach().to(torch.float32)[:, None, None]
        return values

    def add_to(self, out: Tensor, scale: Tensor) -> None:
        out.addcmul_(self._tensor(), scale.to(torch.float32)[:, None, None])

    def _tensor(self) -> Tensor:
        if self._values is None:
            self._values = self._recompute()
        return torch.from_numpy(self._values)
