"""Occupancies that wait for their scale, so that the gradient is written once."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from lfmmi.kernels.cpu.buffers import Array, Scores
from lfmmi.kernels.cpu.memory import aligned
from lfmmi.kernels.cpu.schedule import in_threads, thread_count
from lfmmi.support.jit import kernel
from lfmmi.support.jit.vectors import at_address, scalars


class SparseOccupancy:
    """Each utterance's occupancy of just the columns that its graph reads."""

    def __init__(self, shape: tuple[int, ...], time_major: bool = False) -> None:
        self.shape, self.time_major = shape, time_major
        # For each utterance with a path, two contiguous arrays: its distinct columns, uint32, and
        # their values, (length, columns or more) float32.
        self.parts: dict[int, tuple[Array, Array]] = {}

    def scaled(self, scale: Tensor) -> Tensor:
        batch, frames, classes = self.shape
        if self.time_major:
            out = torch.from_numpy(aligned((frames, batch, classes), np.float32).swapaxes(0, 1))
        else:
            out = torch.from_numpy(aligned(self.shape, np.float32))
        self._write(out, scale, clear=True)
        return out

    def add_to(self, out: Tensor, scale: Tensor) -> None:
        if out.dtype == torch.float32 and out.stride(2) == 1 and out.shape == self.shape:
            self._write(out, scale, clear=False)
        else:
            out += self.scaled(scale)

    def dot(self, log_probs: Tensor) -> Tensor:
        sums = torch.zeros(self.shape[0], dtype=torch.float64)
        for index, (columns, values) in self.parts.items():
            picks = torch.from_numpy(columns.astype(np.int64)).expand(len(values), -1)
            read = log_probs[index].detach().gather(1, picks)
            products = read * torch.from_numpy(values[:, : len(columns)])
            sums[index] = products.nansum(1).double().sum()
        return sums

    def _write(self, out: Tensor, scale: Tensor, *, clear: bool) -> None:
        batch, frames, classes = self.shape
        table = np.zeros((batch, 5), np.int64)
        for index, (columns, values) in self.parts.items():
            table[index] = columns.ctypes.data, len(columns), values.ctypes.data, *values.shape
        factors = np.array(scale.detach().float().numpy())
        target, rows = Scores.of(out), batch * frames
        threads = thread_count(out.numel() / 16)

        def work(share: int) -> None:
            first, stop = rows * share // threads, rows * (share + 1) // threads
            _scatter(*target, first, stop, frames, classes * clear, table, factors)

        in_threads(work, range(threads))


@kernel
def _scatter(
    out: Array,
    batch_stride: int,
    frame_stride: int,
    first: int,
    stop: int,
    frames: int,
    clear: int,
    table: Array,
    scale: Array,
) -> None:
    """Go through rows of `out` in memory order. Zero `clear` entries, then add the values."""
    for position in range(first, stop):
        if batch_stride < frame_stride:
            frame, index = divmod(position, len(table))
        else:
            index, frame = divmod(position, frames)
        row = scalars(out, index * batch_stride + frame * frame_stride)
        for column in range(clear):
            row[column] = 0
        part, factor = scalars(table, index), scale[index]
        if frame < part[3]:
            columns = at_address(part[0], np.uint32(0))
            values = scalars(at_address(part[2], factor), frame * part[4])
            for slot in range(part[1]):
                row[columns[slot]] += factor * values[slot]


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
