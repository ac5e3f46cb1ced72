"""Running torch's attention, dropout and LSTM with the kernels that suit speech."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel


def without_cudnn_attention() -> AbstractContextManager[object]:
    """cuDNN's attention plans anew for every shape, and nearly every batch has another."""
    return sdpa_kernel(
        [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
    )


def fast_dropout(rows: Tensor, rate: float) -> Tensor:
    """Dropout of (rows, dim). On CPU, one random draw serves four values: draws are the cost."""
    if rows.device.type != "cpu" or torch.compiler.is_compiling():
        return functional.dropout(rows, rate)
    noise, threshold = dropout_noise(rows.numel(), rate)
    keep = noise.view_as(rows).float().ge_(threshold).div_(1 - rate)
    return rows * keep.to(rows.dtype)


def dropout_noise(size: int, rate: float) -> tuple[Tensor, float]:
    """(size,) int16 noise, and the threshold that a share `rate` of it is below."""
    draws = torch.zeros(-(-size // 4), dtype=torch.int64)
    if rate:
        draws.random_(-(1 << 63), None)
    return draws.view(torch.int16)[:size], 65536 * rate - 32768


def run_lstm(
    lstm: nn.LSTM, inputs: Tensor, state: tuple[Tensor, ...] | None
) -> tuple[Tensor, tuple[Tensor, ...]]:
    """Run an LSTM in the precision of its weights, whatever autocast says.

    Under bfloat16, autocast may run cuDNN's LSTM in float16, with no loss scaling. Most CPUs have
    no LSTM kernel in half precision at all.

    Args:
        inputs: (rows, steps, dim).
        state: two of (rows, layers, dim), the order that the searches need. None is zeros.
    """
    dtype = lstm.all_weights[0][0].dtype
    if state is not None:
        state = tuple(part.transpose(0, 1).contiguous().to(dtype) for part in state)
    device = inputs.device.type
    has_autocast = torch.amp.is_autocast_available(device)
    with torch.autocast(device, enabled=False) if has_autocast else nullcontext():
        outputs, state_by_layer = lstm(inputs.to(dtype), state)
    return outputs, tuple(part.transpose(0, 1) for part in state_by_layer)
