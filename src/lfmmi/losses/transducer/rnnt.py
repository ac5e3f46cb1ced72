"""The full transducer loss on given logits, as a replacement for torchaudio's function."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from lfmmi.errors import InputError
from lfmmi.kernels.interface import Backend
from lfmmi.losses.autograd import entry_point, needs_gradient, result_dtype, to_device
from lfmmi.losses.checks import Lengths
from lfmmi.losses.transducer.lattice import (
    Lattices,
    check_floats,
    checked_lattices,
    kernels_for,
    upstream_scale,
)
from lfmmi.support.uncompiled import uncompiled


@entry_point
def rnnt_loss(
    logits: Tensor,
    targets: Tensor,
    logit_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = -1,
    clamp: float = -1,
    reduction: str = "mean",
    fused_log_softmax: bool = True,
    *,
    backend: str = "auto",
) -> Tensor:
    """`torchaudio.functional.rnnt_loss`, argument for argument.

    Padding may hold anything, and has zero gradient. An utterance with no alignment has an infinite
    loss, and one whose logits hold NaN has a loss of NaN. Either has zero gradient. The loss of
    half-precision logits is float32.

    Args:
        logits: (batch, frames, tokens + 1, classes) from the joiner. They are copied only if
            their first three axes cannot be viewed as one.
        targets: (batch, tokens), padded.
        logit_lengths: (batch,) frames.
        target_lengths: (batch,) tokens.
        blank: the blank's class. The default is the last, as in torchaudio.
        clamp: if positive, the gradient of each utterance's loss is clipped to plus or minus this.
        reduction: "none", "sum", or "mean" over the utterances.
        fused_log_softmax: False if `logits` are already log-probabilities.
        backend: "auto", "cpu", "triton" or "reference".
    """
    if reduction not in ("none", "mean", "sum"):
        raise InputError(f"Unknown reduction {reduction!r}. Use 'none', 'mean' or 'sum'.")
    check_floats("logits", logits, "batch", "frames", "tokens + 1", "classes")
    lattices = checked_lattices(
        logits.shape, logits.device, logit_lengths, targets, target_lengths, blank
    )
    kernels = kernels_for(backend, logits)
    losses = -_LogProb.apply(
        logits, lattices, kernels, fused_log_softmax, clamp, needs_gradient(logits)
    )
    if reduction == "none":
        return losses
    return losses.mean() if reduction == "mean" else losses.sum()


class _LogProb(torch.autograd.Function):
    """One function from the logits to the totals, since `clamp` precedes the upstream gradient."""

    @staticmethod
    def forward(
        ctx: Any,
        logits: Tensor,
        lattices: Lattices,
        kernels: Backend,
        fused: bool,
        clamp: float,
        wants_gradient: bool,
    ) -> Tensor:
        labels, normalisers = _point_labels(lattices, logits.shape[1]), None
        if fused:
            arcs, normalisers = kernels.transducer_arcs(
                logits.flatten(0, 2), labels.flatten(), lattices.blank
            )
            arcs = arcs.view(2, *labels.shape)
        else:
            tokens = logits.gather(3, labels.clamp(min=0)[..., None])[..., 0]
            arcs = torch.stack([logits[..., lattices.blank], tokens]).to(result_dtype(logits))
        total, occupancy = kernels.transducer_sums(
            arcs, lattices.lengths, lattices.target_lengths, occupancy=wants_gradient
        )
        ctx.save_for_backward(logits, labels, normalisers, total, occupancy)
        ctx.blank, ctx.kernels, ctx.clamp = lattices.blank, kernels, clamp
        return total.to(arcs.dtype, copy=True)

    @staticmethod
    @uncompiled
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        logits, labels, normalisers, total, occupancy = ctx.saved_tensors
        scale = upstream_scale(upstream, total)
        by_arc = occupancy * scale
        if normalisers is None:
            by_arc = by_arc.to(logits.dtype)
            gradient = torch.zeros_like(logits)
            gradient.scatter_(3, labels.clamp(min=0)[..., None], by_arc[1, ..., None])
            gradient[..., ctx.blank] = by_arc[0]
        else:
            gradient = ctx.kernels.transducer_gradient(
                logits.flatten(0, 2), labels.flatten(), ctx.blank, normalisers, by_arc.flatten(1)
            ).view(logits.shape)
        if ctx.clamp > 0:
            limit = (ctx.clamp * scale.abs()).to(gradient.dtype)[..., None]
            gradient.clamp_(-limit, limit)
        return gradient, None, None, None, None, None


def _point_labels(lattices: Lattices, frames: int) -> Tensor:
    """(batch, frames, tokens + 1): each point's next token, or -1 on padding."""
    labels = lattices.labels
    sizes = torch.stack([lattices.lengths, lattices.target_lengths])
    lengths, target_lengths = to_device(sizes, labels.device)[:, :, None, None]
    frame = torch.arange(frames, device=labels.device)[:, None]
    position = torch.arange(labels.shape[1], device=labels.device)
    return torch.where((frame < lengths) & (position <= target_lengths), labels[:, None], -1)
