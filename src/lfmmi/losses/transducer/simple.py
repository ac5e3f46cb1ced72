"""The transducer loss of a joiner that only adds: logits[t, u] = am[t] + lm[u].

With p = softmax(am) and q = softmax(lm), all the normalisers are one matrix product:

    Z[t, u] = sum over k of p[t, k] * q[u, k]
    log P(k | t, u) = log p[t, k] + log q[u, k] - log Z[t, u]

An arc's score mixes that, with weight w, and log q[u, k] alone, with weight 1 - w. The second term
keeps `lm` a language model, which gives better alignments (Kuang et al., 2022). With n[t, u] the
occupancy of a point, and c[t, u, k] that of its arc of class k, the gradient of the total is

    am[t, k]: w * sum over u of (c - n * p * q / Z)
    lm[u, k]: sum over t of (c - w * n * p * q / Z - (1 - w) * n * q)
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from lfmmi.kernels.interface import Backend
from lfmmi.losses.autograd import entry_point, result_dtype
from lfmmi.losses.transducer.lattice import Lattices, kernels_for, upstream_scale
from lfmmi.support.uncompiled import uncompiled

# Z is smaller only if `am` and `lm` each put the other's best class 70 nats down. Such a point is
# then scored too low, and n / Z stays within float32.
_MIN_NORMALISER = 1e-33


@entry_point
def simple_sums(
    am: Tensor, lm: Tensor, lattices: Lattices, lm_only_scale: float, backend: str
) -> tuple[Tensor, Tensor]:
    """Return the (batch,) totals, and the (2, batch, frames, tokens + 1) occupancy of the arcs.

    Args:
        am: (batch, frames, classes) logits.
        lm: (batch, tokens + 1, classes) logits.
        lm_only_scale: 1 - w.
    """
    return _SimpleSums.apply(am, lm, lattices, 1 - lm_only_scale, kernels_for(backend, am))


class _SimpleSums(torch.autograd.Function):
    """Autograd would make a dozen tensors of the size of `am`, and spread NaN from the padding."""

    @staticmethod
    def forward(
        ctx: Any, am: Tensor, lm: Tensor, lattices: Lattices, weight: float, kernels: Backend
    ) -> tuple[Tensor, Tensor]:
        labels, blank, dtype = lattices.labels, lattices.blank, result_dtype(am)
        log_p, log_q = am.log_softmax(2, dtype=dtype), lm.log_softmax(2, dtype=dtype)
        arcs = log_p.new_empty((2, *am.shape[:2], lm.shape[1]))
        arcs[0] = log_p[:, :, blank, None]
        torch.gather(log_p, 2, labels[:, None].expand_as(arcs[1]), out=arcs[1])
        lm_arcs = torch.stack([log_q[:, :, blank], log_q.gather(2, labels[:, :, None])[:, :, 0]])
        # Any NaN that matters is in the arcs by now.
        p, q = log_p.exp_().nan_to_num_(0), log_q.exp_().nan_to_num_(0)
        normalisers = _product(p, q.mT).clamp_(min=_MIN_NORMALISER)
        arcs.sub_(normalisers.log()).mul_(weight).add_(lm_arcs[:, :, None])
        total, occupancy = kernels.transducer_sums(
            arcs, lattices.lengths, lattices.target_lengths, occupancy=True
        )
        assert occupancy is not None
        ctx.save_for_backward(p, q, normalisers, labels, total, occupancy)
        ctx.blank, ctx.weight = blank, weight
        ctx.mark_non_differentiable(occupancy)
        return total.to(dtype, copy=True), occupancy

    @staticmethod
    @uncompiled
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        p, q, normalisers, labels, total, (blanks, tokens) = ctx.saved_tensors
        scale, weight = upstream_scale(upstream, total), ctx.weight
        ratios = (blanks + tokens).div_(normalisers).neg_()
        by_am, by_lm = _product(ratios, q), _product(ratios.mT, p)

        # On a GPU, scatter_add would sum a repeated token's occupancies in a changing order.
        one_hot = torch.zeros_like(q).scatter_(2, labels[:, :, None], 1)
        by_am.mul_(p).baddbmm_(tokens, one_hot)
        by_am[:, :, ctx.blank] += blanks.sum(2)

        blank_counts, token_counts = blanks.sum(1)[:, :, None], tokens.sum(1)[:, :, None]
        by_lm.mul_(weight).sub_((1 - weight) * (blank_counts + token_counts)).mul_(q)
        by_lm.addcmul_(one_hot, token_counts)
        by_lm[:, :, ctx.blank, None] += blank_counts
        return by_am.mul_(weight * scale), by_lm.mul_(scale), None, None, None


def _product(left: Tensor, right: Tensor) -> Tensor:
    """A batch of matrix products. Given `out`, autocast leaves them in full precision."""
    return torch.bmm(left, right, out=left.new_empty((*left.shape[:2], right.shape[2])))
