"""Every use of a private API of torch. tests/test_private_apis.py fails when one moves."""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

AnyBatchNorm = _BatchNorm  # The base of every kind, synchronised or not.
# What `pack_padded_sequence` and `pad_packed_sequence` call, as a `TorchFunctionMode` sees them.
PACK_SEQUENCES, PAD_SEQUENCES = torch._pack_padded_sequence, torch._pad_packed_sequence
# Each does its namesake's work on every tensor of a list. A GPU needs only a few launches for it.
foreach = SimpleNamespace(
    add_=torch._foreach_add_,
    addcdiv_=torch._foreach_addcdiv_,
    div=torch._foreach_div,
    lerp=torch._foreach_lerp,
    lerp_=torch._foreach_lerp_,
    mul=torch._foreach_mul,
    mul_=torch._foreach_mul_,
    sqrt=torch._foreach_sqrt,
)


def backward_retains_graph() -> bool:
    """Within a backward pass, whether it was called with `retain_graph=True`."""
    return torch._C._autograd._get_current_graph_task_keep_graph()


def tensor_version(tensor: Tensor) -> int:
    """A number that rises when `tensor` is changed in place. Inference tensors keep none: 0."""
    return 0 if tensor.is_inference() else tensor._version


def uncoalesced_entries(sparse: Tensor) -> tuple[Tensor, Tensor]:
    """A COO tensor's (sparse axes, entries) indices and its values, with repeats kept apart."""
    return sparse._indices(), sparse._values()


class KeepsDtypes(torch.nn.Module):
    """A module that moves with its model, and is not cast with it. List it first among bases."""

    def _apply(self, fn: Callable[[Tensor], Tensor], *args: Any, **kwargs: Any) -> Any:
        return super()._apply(lambda tensor: tensor.to(fn(tensor).device), *args, **kwargs)


def assume_at_least(size: float, least: int) -> None:
    """Tell `torch.export` of a bound on a size that it read from a tensor."""
    torch._check(size >= least)
