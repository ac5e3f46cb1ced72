"""How the kernels meet autograd, torch.compile and devices."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from lfmmi.kernels import check_backend_name, get_backend
from lfmmi.kernels.interface import Backend, CompactOccupancy, Sums
from lfmmi.losses.objective import Objective
from lfmmi.support.torch_compat import backward_retains_graph
from lfmmi.support.uncompiled import uncompiled

Args = ParamSpec("Args")
Result = TypeVar("Result")


def entry_point(function: Callable[Args, Result]) -> Callable[Args, Result]:
    """Mark a public function that runs kernels.

    torch.compile steps around it, and tensors on Apple's GPU, which has neither kernels nor
    float64, are taken to the CPU and back.
    """

    @wraps(function)
    def on_supported_device(*args: Any, **kwargs: Any) -> Any:
        if not any(isinstance(arg, Tensor) and arg.is_mps for arg in (*args, *kwargs.values())):
            return function(*args, **kwargs)
        return _moved(function(*_moved(args, "cpu"), **_moved(kwargs, "cpu")), "mps")

    return uncompiled(on_supported_device)


def _moved(value: Any, device: str) -> Any:
    if isinstance(value, Tensor):
        return value.to(device)
    if isinstance(value, dict):
        return {key: _moved(item, device) for key, item in value.items()}
    if type(value) is tuple:
        return tuple(_moved(item, device) for item in value)
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(_moved(tuple(value), device))
    if isinstance(value, Objective):
        return Objective(**_moved(vars(value), device))
    return value


def backend_for(name: str, scores: Tensor) -> Backend:
    """The fast backends are spared the case of no frames at all."""
    check_backend_name(name)
    return get_backend(name if scores.shape[1] else "reference", scores.device)


def needs_gradient(tensor: Tensor | None) -> bool:
    return tensor is not None and tensor.requires_grad and torch.is_grad_enabled()


def result_dtype(scores: Tensor) -> torch.dtype:
    return torch.promote_types(scores.dtype, torch.float32)


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Move a tensor without waiting for the work that is queued on a GPU."""
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.contiguous().pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def frames_in_use(scores: Tensor, lengths: Tensor) -> Tensor:
    """(batch, frames) bool, from (batch,) lengths on the device of the scores."""
    return torch.arange(scores.shape[1], device=scores.device) < lengths[:, None]


def holds_nan(frame_maxima: Tensor, live: Tensor) -> Tensor:
    """(batch,) whether NaN or +inf lies in a live frame. Both arguments are (batch, frames)."""
    return (live & ~(frame_maxima < torch.inf)).any(1)


def take_state(ctx: Any) -> Any:
    """Return `ctx.state` in a backward pass, and free it as autograd frees saved tensors.

    Otherwise a loss kept for logging would hold its occupancies through the next step.
    """
    state = ctx.state
    if state is None:
        raise RuntimeError("To call backward twice on a loss, pass retain_graph=True at first.")
    if not backward_retains_graph():
        ctx.state = None
    return state


def differentiable(scores: Tensor, sums: Sums, *, time_major: bool = False) -> Tensor:
    """Return the (batch,) totals, with their occupancy as the gradient of the scores.

    `time_major` lays the gradient out as (frames, batch, classes) in memory, which saves autograd
    a copy when the scores lie that way.
    """
    if sums.occupancy is None:
        return sums.total.to(result_dtype(scores))
    return _Total.apply(scores, sums, time_major)


class _Total(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, scores: Tensor, sums: Sums, time_major: bool) -> Tensor:
        ctx.state, ctx.shape, ctx.time_major = sums, scores.shape, time_major
        return sums.total.to(result_dtype(scores), copy=True)

    @staticmethod
    @uncompiled
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        total, occupancy = take_state(ctx)
        # The upstream gradient of an infinite total is often NaN.
        scale = upstream.where(total.to(upstream.dtype).abs() < torch.inf, 0)
        if not ctx.time_major or isinstance(occupancy, CompactOccupancy):
            return occupancy.scaled(scale), None, None
        batch, frames, classes = ctx.shape
        gradient = scale.new_zeros(frames, batch, classes).transpose(0, 1)
        occupancy.add_to(gradient, scale)
        return gradient, None, None
