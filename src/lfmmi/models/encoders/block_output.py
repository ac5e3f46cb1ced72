"""The end of a TDNN-F block: ReLU, batch normalisation, dropout and the bypass."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from lfmmi.models.layers import dropout_noise, fast_dropout

BYPASS_SCALE = 0.66


def block_output(wide: Tensor, bypass: Tensor, norm: nn.BatchNorm1d, dropout: float) -> Tensor:
    """`dropout(norm(relu(wide))) + BYPASS_SCALE * bypass`, all (rows, dim)."""
    if _can_fuse(wide, bypass, norm):
        return _Fused.apply(wide, bypass, norm.weight, norm.bias, norm, dropout)
    result = norm(wide.relu_())
    if dropout:
        result = fast_dropout(result, dropout)
    return result.add_(bypass, alpha=BYPASS_SCALE)


def _can_fuse(wide: Tensor, bypass: Tensor, norm: nn.BatchNorm1d) -> bool:
    """Only training on CPU is fused, so that recognition and export need no further kernel."""
    return (
        not torch.compiler.is_compiling()
        and wide.requires_grad
        and wide.is_cpu
        and len(wide) > 1
        and wide.dtype == bypass.dtype
        and wide.dtype in (torch.float32, torch.bfloat16)
        and norm.weight.dtype == torch.float32
        and norm.momentum is not None
    )


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        wide: Tensor,
        bypass: Tensor,
        weight: Tensor,
        bias: Tensor,
        norm: nn.BatchNorm1d,
        rate: float,
    ) -> Tensor:
        from lfmmi.kernels.cpu import block_output as kernels

        mean, variance = _statistics(wide, norm)
        inverse_std = 1 / np.sqrt(variance + np.float32(norm.eps))
        scale = _array(weight) * inverse_std
        shift = _array(bias) - mean * scale
        noise, threshold = dropout_noise(wide.numel(), rate)
        dropout = kernels.Dropout(noise.numpy(), np.float32(threshold), np.float32(1 / (1 - rate)))
        out = wide.new_empty(wide.shape)
        kernels.forward(
            _array(wide),
            _array(bypass),
            np.float32(BYPASS_SCALE),
            scale,
            shift,
            dropout,
            _array(out),
        )
        ctx.save_for_backward(wide)
        ctx.state = mean, inverse_std, scale, dropout, norm.training
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        from lfmmi.kernels.cpu import block_output as kernels

        (wide,) = ctx.saved_tensors
        mean, inverse_std, scale, dropout, used_batch_statistics = ctx.state
        values, gradients = _array(wide), _array(upstream)
        totals = np.zeros((2, len(mean)))
        kernels.add_gradient_sums(values, gradients, mean, dropout, *totals)
        sums, products = totals.astype(np.float32)
        slope = offset = np.zeros_like(mean)
        if used_batch_statistics:  # Then each row also acts through the mean and the variance.
            slope = -scale * products * inverse_std**2 / len(wide)
            offset = -scale * sums / len(wide) - slope * mean
        of_wide = wide.new_empty(wide.shape)
        kernels.backward(values, gradients, scale, slope, offset, dropout, _array(of_wide))
        of_weight, of_bias = torch.from_numpy(products * inverse_std), torch.from_numpy(sums)
        return of_wide, upstream * BYPASS_SCALE, of_weight, of_bias, None, None


def _statistics(wide: Tensor, norm: nn.BatchNorm1d) -> tuple[NDArray, NDArray]:
    """The (dim,) mean and variance that `norm` would use on `relu(wide)`. It updates `norm`."""
    from lfmmi.kernels.cpu import block_output as kernels

    assert norm.running_mean is not None and norm.running_var is not None
    if not norm.training:
        return _array(norm.running_mean).copy(), _array(norm.running_var)
    rows = len(wide)
    centre = _array(wide[0].relu().float())  # Sums about a typical value lose fewer digits.
    sums, squares = np.zeros((2, len(centre)))
    kernels.add_moments(_array(wide), centre, sums, squares)
    mean = (centre + sums / rows).astype(np.float32)
    variance = np.maximum(squares / rows - (sums / rows) ** 2, 0).astype(np.float32)
    assert norm.momentum is not None and norm.num_batches_tracked is not None
    norm.running_mean.lerp_(torch.from_numpy(mean), norm.momentum)
    norm.running_var.lerp_(torch.from_numpy(variance * (rows / (rows - 1))), norm.momentum)
    norm.num_batches_tracked.add_(1)
    return mean, variance


def _array(tensor: Tensor) -> NDArray:
    """numpy has no bfloat16, so the kernels take its bits."""
    tensor = tensor.detach().contiguous()
    return (tensor.view(torch.uint16) if tensor.dtype == torch.bfloat16 else tensor).numpy()
