"""What the device that a Trainer will use can do."""

from typing import Any

import torch

from lfmmi.support.jit import cpu_has


def usable_accelerator(accelerator: Any) -> Any:
    """Lightning's `auto` would also choose Apple's MPS, which has no float64."""
    if accelerator == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    return accelerator


def uses_cuda(accelerator: Any) -> bool:
    return accelerator != "cpu" and torch.cuda.is_available()


def has_fast_bf16(accelerator: Any) -> bool:
    """Whether the hardware multiplies bfloat16 itself. Emulating it is slower than float32."""
    if uses_cuda(accelerator):
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return cpu_has("avx512bf16") or cpu_has("amx-bf16")
