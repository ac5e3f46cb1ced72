"""The transducer's lattice, and the two differentiable steps from logits to a log-probability.

Point (t, u) is frame t, after u tokens. Two arcs leave it: the blank leads to (t + 1, u), and the
next token to (t, u + 1). An alignment is a path from (0, 0) to (T, U) that ends with a blank.
`arcs` always holds log-probabilities, with the blanks' in `arcs[0]` and the tokens' in `arcs[1]`.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from lfmmi.errors import InputError
from lfmmi.kernels import check_backend_name, get_backend
from lfmmi.kernels.interface import Backend
from lfmmi.losses.autograd import entry_point, needs_gradient, to_device
from lfmmi.losses.checks import Lengths
from lfmmi.support.uncompiled import uncompiled
from lfmmi.support.wording import counted


class Lattices(NamedTuple):
    """A batch's lattices, checked."""

    lengths: Tensor  # (batch,) frames, on the host
    target_lengths: Tensor  # (batch,) tokens, on the host
    labels: Tensor  # (batch, tokens + 1) on the device: the next token, or the blank if none is
    blank: int


def checked_lattices(
    shape: tuple[int, ...],
    device: torch.device,
    lengths: Lengths,
    targets: Tensor,
    target_lengths: Lengths,
    blank: int,
) -> Lattices:
    """Check a caller's arguments against the logits' `shape`, (batch, frames, tokens + 1, classes).

    `targets` is (batch, tokens), and its padding may hold anything. A negative `blank` counts from
    the last class.
    """
    batch, frames, positions, classes = shape
    if not (batch and positions):
        raise InputError(
            f"(batch, frames, tokens + 1, classes) is {tuple(shape)}. There must be at least one "
            "utterance, and one prediction, which comes before the first token."
        )
    if not -classes <= blank < classes:
        raise InputError(f"blank is {blank}, but the logits have {classes} classes.")
    blank %= classes
    targets = _integers("targets", targets)
    if targets.dim() != 2 or len(targets) != batch:
        raise InputError(
            f"targets must be padded to (batch, tokens), with {counted(batch, 'utterance')}, not "
            f"{tuple(targets.shape)}."
        )
    lengths = _checked_lengths(
        "frame", lengths, batch, frames, "Lengths count frames after any subsampling."
    )
    tokens = min(positions - 1, targets.shape[1])
    target_lengths = _checked_lengths(
        "token",
        target_lengths,
        batch,
        tokens,
        f"The targets have {targets.shape[1]} columns, and there are {positions} predictions: "
        "one must come before the first token, and one after each.",
    )
    targets = targets[:, :tokens]
    in_use = torch.arange(tokens, device="cpu") < target_lengths[:, None]
    wrong = in_use & ((targets < 0) | (targets >= classes) | (targets == blank))
    if wrong.any():
        utterance, position = wrong.nonzero()[0].tolist()
        raise InputError(
            f"The target of utterance {utterance} holds {int(targets[utterance, position])} at "
            f"position {position}. A token is a class from 0 to {classes - 1}, other than the "
            f"blank, which is {blank}. Check `blank` and the target lengths."
        )
    labels = targets.new_full((batch, positions), blank)
    labels[:, :tokens] = targets.masked_fill(~in_use, blank)
    return Lattices(lengths, target_lengths, to_device(labels, device), blank)


def check_floats(name: str, tensor: Tensor, *axes: str) -> None:
    if not isinstance(tensor, Tensor) or not tensor.is_floating_point():
        kind = tensor.dtype if isinstance(tensor, Tensor) else type(tensor).__name__
        raise InputError(f"{name} must be a floating-point tensor, not {kind}.")
    if tensor.dim() != len(axes):
        raise InputError(f"{name} must be ({', '.join(axes)}), not {tuple(tensor.shape)}.")


def _integers(name: str, values: Lengths) -> Tensor:
    try:
        tensor = torch.as_tensor(values, device="cpu")
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{name} must be a tensor of integers: {error}") from error
    if tensor.numel() and (tensor.is_floating_point() or tensor.dtype == torch.bool):
        raise InputError(f"{name} must be integers, not {tensor.dtype}.")
    return tensor.long()


def _checked_lengths(unit: str, values: Lengths, batch: int, most: int, advice: str) -> Tensor:
    lengths = _integers(f"The numbers of {unit}s", values)
    if lengths.shape != (batch,):
        raise InputError(
            f"For {counted(batch, 'utterance')}, the numbers of {unit}s have shape "
            f"{tuple(lengths.shape)}. Give one for each, and check the order of the arguments."
        )
    for utterance, length in enumerate(lengths.tolist()):
        if not 0 <= length <= most:
            raise InputError(
                f"Utterance {utterance} has {length} {unit}s, but there is room for 0 to {most}. "
                f"{advice}"
            )
    return lengths


def kernels_for(backend: str, tensor: Tensor) -> Backend:
    """The fast backends are spared an empty tensor."""
    check_backend_name(backend)
    return get_backend(backend if tensor.numel() else "reference", tensor.device)


def upstream_scale(upstream: Tensor, total: Tensor) -> Tensor:
    """(batch, 1, 1) from two (batch,). The upstream gradient of an infinite total is often NaN."""
    return upstream.masked_fill(~total.isfinite(), 0)[:, None, None]


@entry_point
def arc_log_probs(logits: Tensor, labels: Tensor, blank: int, backend: str) -> Tensor:
    """The (2, points) arcs of (points, classes) logits, with the (points,) next tokens."""
    return _Arcs.apply(logits, labels, blank, kernels_for(backend, logits))


@entry_point
def sum_alignments(arcs: Tensor, lattices: Lattices, backend: str) -> Tensor:
    """The (batch,) log-probabilities of the targets, from (2, batch, frames, tokens + 1) arcs."""
    return _Total.apply(arcs, lattices, kernels_for(backend, arcs), needs_gradient(arcs))


class _Arcs(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, labels: Tensor, blank: int, kernels: Backend) -> Tensor:
        arcs, normalisers = kernels.transducer_arcs(logits, labels, blank)
        ctx.save_for_backward(logits, labels, normalisers)
        ctx.blank, ctx.kernels = blank, kernels
        return arcs

    @staticmethod
    @uncompiled
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None, None]:
        logits, labels, normalisers = ctx.saved_tensors
        gradient = ctx.kernels.transducer_gradient(logits, labels, ctx.blank, normalisers, upstream)
        return gradient, None, None, None


class _Total(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, arcs: Tensor, lattices: Lattices, kernels: Backend, wants_gradient: bool
    ) -> Tensor:
        total, occupancy = kernels.transducer_sums(
            arcs, lattices.lengths, lattices.target_lengths, occupancy=wants_gradient
        )
        ctx.save_for_backward(total, occupancy)
        return total.to(arcs.dtype, copy=True)

    @staticmethod
    @uncompiled
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None, None]:
        total, occupancy = ctx.saved_tensors
        return occupancy * upstream_scale(upstream, total), None, None, None
