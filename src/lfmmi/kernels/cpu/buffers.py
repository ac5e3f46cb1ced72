"""Scores and sizes, in the form that the kernels read."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lfmmi.support.jit import CACHE_LINE

Array = NDArray[Any]

FLOATS_PER_LINE = CACHE_LINE // 4


class Scores(NamedTuple):
    """Score (b, t, k) is `flat[b * batch_stride + t * frame_stride + k]`."""

    flat: Array
    batch_stride: int
    frame_stride: int

    @classmethod
    def of(cls, scores: Tensor) -> Scores:
        """View (batch, frames, classes). Only half floats and strided classes are copied."""
        scores = scores.detach()
        if scores.dtype not in (torch.float32, torch.float64):
            scores = scores.to(torch.float32, memory_format=torch.contiguous_format)
        if scores.stride(2) != 1:
            scores = scores.contiguous()
        last = sum((n - 1) * step for n, step in zip(scores.shape, scores.stride(), strict=True))
        flat = scores.as_strided((last + 1 if scores.numel() else 0,), (1,))
        return cls(flat.numpy(force=True), scores.stride(0), scores.stride(1))


def host_lengths(lengths: Tensor) -> Array:
    return np.array(lengths.numpy(force=True), np.int64)


def lanes_of(dtype: type, width: int) -> tuple[Any, ...]:
    """The tuple that tells a kernel its vector type."""
    return (dtype(0),) * width


def round_up(size: Any, multiple: int) -> Any:
    return -(-size // multiple) * multiple
