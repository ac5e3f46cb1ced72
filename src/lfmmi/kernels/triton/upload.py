"""Host arrays to the device, without waiting for it."""

from __future__ import annotations

from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

_ALIGNMENT = 16  # Triton compiles a kernel again for a pointer that is less aligned.


def upload(device: torch.device, *arrays: NDArray[Any]) -> list[Tensor]:
    """Copy the arrays in one transfer, which goes through pinned memory so as not to block."""
    starts, size = [], 0
    for array in arrays:
        starts.append(size)
        size += -(-array.nbytes // _ALIGNMENT) * _ALIGNMENT
    staged = torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=device.type == "cuda")
    raw = staged.numpy()
    for array, start in zip(arrays, starts, strict=True):
        raw[start : start + array.nbytes].view(array.dtype).reshape(array.shape)[...] = array
    copied = staged.to(device, non_blocking=True)
    return [
        copied[start : start + array.nbytes]
        .view(getattr(torch, array.dtype.name))
        .view(array.shape)
        for array, start in zip(arrays, starts, strict=True)
    ]
