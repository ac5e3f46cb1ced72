"""Between the caller's scores, of any dtype and strides, and the few columns that a graph reads."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
import triton
import triton.language as tl
from torch import Tensor

from lfmmi.kernels.triton.launch import kernel

INF = tl.constexpr(float("inf"))
_BLOCK = tl.constexpr(256)


@kernel(warps=4)
def read_columns(
    scores_ptr: tl.tensor,  # (batch, frames, classes)
    utterance_stride: tl.int64,
    frame_stride: tl.int64,
    class_stride: tl.int64,
    labels_ptr: tl.tensor,  # (graphs, columns)
    lengths_ptr: tl.tensor,  # (batch,)
    emissions_ptr: tl.tensor,  # (group, window, columns), written
    faults_ptr: tl.tensor,  # (batch, frames), written: whether the frame holds NaN or +inf
    first: tl.int32,  # the group's first utterance
    start: tl.int32,  # the window's first frame
    window: tl.int32,
    frames: tl.int32,
    columns: tl.int32,
    graph_step: tl.int32,  # 0 if all utterances share one graph, else 1
    clamp: tl.float32,
) -> None:
    """One program for each utterance and frame."""
    program = tl.program_id(0).to(tl.int64)
    utterance = first + program // window
    frame = start + program % window
    if frame < tl.load(lengths_ptr + utterance):
        scores_ptr += utterance * utterance_stride + frame * frame_stride
        labels_ptr += utterance * graph_step * columns
        faults = tl.full([_BLOCK], 0, tl.int32)
        done = 0
        while done < columns:
            column = done + tl.arange(0, _BLOCK)
            label = tl.load(labels_ptr + column, column < columns, -1).to(tl.int64)
            x = tl.load(scores_ptr + label * class_stride, label >= 0, 0).to(tl.float32)
            faults = tl.where(x < INF, faults, 1)
            x = tl.where(x < INF, tl.minimum(tl.maximum(x, -clamp), clamp), -INF)
            tl.store(emissions_ptr + program * columns + column, x, column < columns)
            done += _BLOCK
        tl.store(faults_ptr + utterance * frames + frame, tl.max(faults, 0))


@triton.jit
def unless_faulty(total: tl.tensor, faults_ptr: tl.tensor, length: tl.tensor) -> tl.tensor:
    """Return `total`, or NaN if `read_columns` marked any of the utterance's frames."""
    faults = tl.full([_BLOCK], 0, tl.int32)
    done = 0
    while done < length:
        frame = done + tl.arange(0, _BLOCK)
        faults |= tl.load(faults_ptr + frame, frame < length, 0)
        done += _BLOCK
    return tl.where(tl.max(faults, 0) > 0, float("nan"), total)


@kernel(warps=4)
def add_columns(
    out_ptr: tl.tensor,  # (batch, frames, classes), added to
    utterance_stride: tl.int64,
    frame_stride: tl.int64,
    class_stride: tl.int64,
    scale_ptr: tl.tensor,  # (batch,)
    values_ptr: tl.tensor,  # (batch, frames, columns)
    labels_ptr: tl.tensor,  # (graphs, columns)
    frames: tl.int32,
    columns: tl.int32,
    graph_step: tl.int32,
) -> None:
    """One program for each utterance and frame. Making the frame sum to 1 cancels drift."""
    program = tl.program_id(0).to(tl.int64)
    utterance = program // frames
    values_ptr += program * columns
    sums = tl.full([_BLOCK], 0, tl.float32)
    done = 0
    while done < columns:
        column = done + tl.arange(0, _BLOCK)
        sums += tl.load(values_ptr + column, column < columns, 0)
        done += _BLOCK
    whole = tl.sum(sums, 0)
    if whole > 0:
        scale = tl.load(scale_ptr + utterance)
        out_ptr += utterance * utterance_stride + program % frames * frame_stride
        labels_ptr += utterance * graph_step * columns
        done = 0
        while done < columns:
            column = done + tl.arange(0, _BLOCK)
            label = tl.load(labels_ptr + column, column < columns, -1).to(tl.int64)
            share = tl.load(values_ptr + column, label >= 0, 0) / whole
            target = out_ptr + label * class_stride
            tl.store(target, tl.load(target, label >= 0, 0) + share * scale, label >= 0)
            done += _BLOCK


@dataclass(frozen=True)
class SparseOccupancy(ABC):
    """An occupancy that touches few classes. `add_to` takes an `out` with any strides."""

    shape: torch.Size  # the scores'

    def scaled(self, scale: Tensor) -> Tensor:
        out = torch.zeros(self.shape, dtype=torch.float32, device=scale.device)
        self.add_to(out, scale)
        return out

    def add_to(self, out: Tensor, scale: Tensor) -> None:
        if out.dtype != torch.float32:
            out.add_(self.scaled(scale))
            return
        self._launch(out, scale.detach().float().contiguous())

    @abstractmethod
    def _launch(self, out: Tensor, scale: Tensor) -> None:
        """Add to `out`. Both tensors are float32."""


@dataclass(frozen=True)
class ColumnOccupancy(SparseOccupancy):
    values: Tensor  # (batch, frames, columns)
    labels: Tensor  # (graphs, columns)

    def _launch(self, out: Tensor, scale: Tensor) -> None:
        batch, frames, columns = self.values.shape
        target = (out, *out.stride(), scale)
        sizes = (frames, columns, int(len(self.labels) > 1))
        add_columns((batch * frames,), out.device, *target, self.values, self.labels, *sizes)
