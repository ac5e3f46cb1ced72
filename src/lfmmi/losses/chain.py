"""Lattice-free MMI, as Kaldi's chain code defines it.

For an utterance with weight w, scores x and cross-entropy log-probabilities y:

    log_prob = w * (log numerator(x) - log denominator(x))
    l2       = -w * l2_regularize / 2 * sum(x^2)
    xent     = w * sum(numerator occupancy * y)         the occupancy being a constant
    penalty  = out_of_range_regularize / 2 * sum((x - clip(x, -30, 30))^2)
    loss     = penalty - log_prob - l2 - xent_regularize * xent

Boosted MMI (Povey et al., 2008) gives the denominator x - boost * numerator occupancy in place of
x. A path then counts for more the less it agrees with the transcript, which asks for a margin.

A score of `-inf` switches its class off, and takes no part in `l2` or `penalty`.

With thousands of classes a pass over the scores is costly, so all the terms share one autograd
node and write into one gradient tensor.
"""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn.functional import softshrink

from lfmmi.errors import InputError
from lfmmi.graphs.graph import Graph
from lfmmi.kernels.interface import CompactOccupancy, Occupancy
from lfmmi.losses.autograd import (
    backend_for,
    entry_point,
    frames_in_use,
    holds_nan,
    needs_gradient,
    result_dtype,
    take_state,
    to_device,
)
from lfmmi.losses.checks import (
    Graphs,
    Lengths,
    check_coefficient,
    check_graphs,
    check_scores,
    check_shape,
)
from lfmmi.losses.denominator import Denominator
from lfmmi.losses.objective import Objective
from lfmmi.support.uncompiled import uncompiled

logger = logging.getLogger(__name__)

SCORE_LIMIT = 30.0


class ChainLoss(nn.Module):
    """The lattice-free MMI (LF-MMI) loss, which Kaldi calls the chain loss.

    It raises the summed score of the paths that spell the transcript (the numerator graph),
    relative to that of all likely paths (the denominator graph). `lfmmi.lang.Lang` builds both
    graphs from text.

    It equals Kaldi's, with three exceptions. An impossible utterance is dropped alone, and not with
    its whole batch. The out-of-range penalty is applied at its expected value, and not at random.
    An utterance's weight also multiplies the numerator that is reported.

    Args:
        denominator: a `Denominator`, whose backend the numerators use too, or just its graph.
        l2_regularize: the weight of a penalty on the squared scores.
        xent_regularize: the weight of a cross-entropy loss on `xent_scores`.
        out_of_range_regularize: the weight of the penalty on scores beyond +-30.
        boost: boosted MMI's factor. It applies in training mode only, so call `eval()` before you
            validate. A boosted `log_prob` can be above zero.
    """

    def __init__(
        self,
        denominator: Denominator | Graph,
        *,
        l2_regularize: float = 0.0,
        xent_regularize: float = 0.0,
        out_of_range_regularize: float = 0.01,
        boost: float = 0.0,
    ) -> None:
        super().__init__()
        self.denominator = (
            denominator if isinstance(denominator, Denominator) else Denominator(denominator)
        )
        self.l2_regularize = check_coefficient("l2_regularize", l2_regularize)
        self.xent_regularize = check_coefficient("xent_regularize", xent_regularize)
        self.out_of_range_regularize = check_coefficient(
            "out_of_range_regularize", out_of_range_regularize
        )
        self.boost = check_coefficient("boost", boost)
        self._warned = False

    @entry_point
    def forward(
        self,
        scores: Tensor,
        lengths: Lengths,
        numerators: Graphs,
        *,
        xent_scores: Tensor | None = None,
        weights: Tensor | Sequence[float] | float | None = None,
        frame_weights: Tensor | None = None,
    ) -> Objective:
        """Compute the loss. An utterance that has no path, or a NaN score, adds nothing to it.

        Args:
            scores: (batch, frames, classes) the network's outputs, with no softmax.
            lengths: (batch,) each utterance's number of frames.
            numerators: the graph of each utterance's transcript, such as `Lang.numerator` gives.
            xent_scores: (batch, frames, classes) log-softmax outputs of a second output layer,
                which is used only in training.
            weights: (batch,) or one number, which multiplies each utterance's loss.
            frame_weights: (batch, frames) multiplies each frame's gradient, and changes no value.
                These are Kaldi's `deriv_weights`.
        """
        lengths = check_scores(scores, lengths)
        graphs = check_graphs(numerators, scores)
        self._check_xent(xent_scores, scores)
        num_frames = to_device(lengths, scores.device)
        live = frames_in_use(scores, num_frames)
        weight = _utterance_weights(weights, scores)
        if frame_weights is not None:
            frame_weights = _frame_weights(frame_weights, live)

        training, x = needs_gradient(scores), scores.detach()
        boosted = self.training and self.boost > 0
        num = backend_for(self.denominator.backend, x).graph_sums(
            x, lengths, graphs, occupancy=training or boosted or xent_scores is not None
        )
        den_scores = x
        if boosted:
            assert num.occupancy is not None
            den_scores = num.occupancy.scaled(torch.full_like(weight, -self.boost)).add_(x)
        den = self.denominator._sums(den_scores, lengths, training)
        maxima = x.amax(2)
        broken = holds_nan(maxima, live)
        # Looking at a value would stall a GPU, so there the general path is always taken.
        in_range = x.is_cpu and bool(((maxima <= SCORE_LIMIT) & (x.amin(2) >= -SCORE_LIMIT)).all())
        penalties = _Penalties(
            self.l2_regularize, 0.0 if in_range else self.out_of_range_regularize, in_range, live
        )
        l2, penalty = penalties.values(x)
        xent = torch.zeros_like(l2)
        if xent_scores is not None:
            assert num.occupancy is not None
            broken |= holds_nan(xent_scores.detach().amax(2), live)
            xent = _expected(xent_scores.detach(), num.occupancy, live)

        ratio = num.total - den.total
        terms = torch.stack([weight * ratio, weight * l2, weight * xent, penalty])
        terms = terms.to(result_dtype(scores))
        has_path = ratio.isfinite()
        broken |= has_path & ~terms.isfinite().all(0)
        valid = has_path & ~broken
        if training or needs_gradient(xent_scores):
            state = _State(num.occupancy, den.occupancy, penalties, weight, frame_weights, valid)
            terms = _ChainTerms.apply(scores, xent_scores, terms, state)

        log_prob = terms[0].masked_fill(~has_path, -torch.inf).masked_fill(broken, torch.nan)
        objective, l2, xent, penalty = terms.masked_fill(~valid, 0).sum(1)
        loss = penalty - objective - l2 - self.xent_regularize * xent
        return Objective(loss, log_prob, num_frames, valid, {"l2": l2, "xent": xent})

    def _check_xent(self, xent_scores: Tensor | None, scores: Tensor) -> None:
        if xent_scores is not None:
            check_shape("xent_scores", xent_scores, scores.shape, "(batch, frames, classes)")
            if xent_scores.device != scores.device or not xent_scores.is_floating_point():
                raise InputError(f"xent_scores must be floating point, and on {scores.device}.")
        elif self.xent_regularize and needs_gradient(scores) and not self._warned:
            self._warned = True
            logger.warning(
                "xent_regularize is %g, but has no effect: pass xent_scores.", self.xent_regularize
            )


@dataclass(frozen=True)
class _Penalties:
    """The two quadratic terms, before the utterance's weight."""

    l2: float
    out_of_range: float
    all_finite: bool  # Whether every score, padding included, is known to be finite.
    live: Tensor  # (batch, frames)

    def values(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        """Return `l2` and `penalty`, each (batch,) float64."""
        l2 = penalty = torch.zeros(len(scores), dtype=torch.float64, device=scores.device)
        x = self._finite(scores)
        if self.l2:
            l2 = -self.l2 / 2 * self._sum_of_squares(x)
        if self.out_of_range:
            penalty = self.out_of_range / 2 * self._sum_of_squares(_excess(x))
        return l2, penalty

    def add_gradient(self, out: Tensor, scores: Tensor, of_l2: Tensor, of_penalty: Tensor) -> None:
        """Add the gradient of `values` to `out`, given the (batch,) upstream gradient of each."""
        x = self._finite(scores)
        if self.l2:
            out.addcmul_(x, self._per_frame(of_l2, out), value=-self.l2)
        if self.out_of_range:
            out.addcmul_(_excess(x), self._per_frame(of_penalty, out), value=self.out_of_range)

    def _finite(self, scores: Tensor) -> Tensor:
        if self.all_finite or not (self.l2 or self.out_of_range):
            return scores
        return scores.nan_to_num(0, 0, 0)

    def _sum_of_squares(self, x: Tensor) -> Tensor:
        norms = torch.linalg.vector_norm(x, dim=2, dtype=result_dtype(x))
        return norms.masked_fill(~self.live, 0).double().square().sum(1)

    def _per_frame(self, scale: Tensor, out: Tensor) -> Tensor:
        return (scale[:, None] * self.live).to(out.dtype)[:, :, None]


@dataclass(frozen=True)
class _State:
    """What the backward pass needs."""

    numerator: Occupancy | None
    denominator: Occupancy | None
    penalties: _Penalties
    weight: Tensor  # (batch,)
    frame_weights: Tensor | None  # (batch, frames, 1)
    valid: Tensor  # (batch,)


class _ChainTerms(torch.autograd.Function):
    """Give a gradient to `terms`, (4, batch): log_prob, l2, xent and penalty."""

    @staticmethod
    def forward(
        ctx: Any, scores: Tensor, xent_scores: Tensor | None, terms: Tensor, state: _State
    ) -> Tensor:
        ctx.state = state
        ctx.save_for_backward(scores)
        return terms.clone()

    @staticmethod
    @uncompiled
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, Tensor | None, None, None]:
        state = take_state(ctx)
        of_log_prob, of_l2, of_xent = (upstream[:3] * state.weight).masked_fill(~state.valid, 0)
        of_penalty = upstream[3].masked_fill(~state.valid, 0)
        gradient = xent_gradient = None
        if ctx.needs_input_grad[0]:
            gradient = state.denominator.scaled(-of_log_prob)
            state.numerator.add_to(gradient, of_log_prob)
            state.penalties.add_gradient(gradient, ctx.saved_tensors[0], of_l2, of_penalty)
        if ctx.needs_input_grad[1]:
            xent_gradient = state.numerator.scaled(of_xent)
        for tensor in (gradient, xent_gradient):
            if tensor is not None and state.frame_weights is not None:
                tensor.mul_(state.frame_weights)
        return gradient, xent_gradient, None, None


def _excess(x: Tensor) -> Tensor:
    """x - clip(x), which half precision would round."""
    return softshrink(x.to(result_dtype(x)), SCORE_LIMIT)


def _expected(log_probs: Tensor, occupancy: Occupancy, live: Tensor) -> Tensor:
    """(batch,) the sum of occupancy * log_probs, in which 0 * -inf is 0."""
    if isinstance(occupancy, CompactOccupancy):
        return occupancy.dot(log_probs)
    products = occupancy.scaled(torch.ones(len(live), device=live.device)).mul_(log_probs)
    return products.nansum(2).masked_fill(~live, 0).double().sum(1)


def _utterance_weights(weights: Tensor | Sequence[float] | float | None, scores: Tensor) -> Tensor:
    dtype = result_dtype(scores)
    if weights is None:
        return torch.ones(len(scores), dtype=dtype, device=scores.device)
    weight = torch.as_tensor(weights, dtype=dtype).detach()
    if weight.dim() == 0:
        weight = weight.expand(len(scores))
    check_shape("weights", weight, scores.shape[:1], "(batch,)")
    if weight.is_cpu:
        for utterance, value in enumerate(weight.tolist()):
            check_coefficient(f"The weight of utterance {utterance}", value)
    return to_device(weight, scores.device)


def _frame_weights(weights: Tensor, live: Tensor) -> Tensor:
    """Return them as (batch, frames, 1), with zeros on the padding."""
    weights = torch.as_tensor(weights).detach()
    check_shape("frame_weights", weights, live.shape, "(batch, frames)")
    weights = to_device(weights, live.device).masked_fill(~live, 0)
    if weights.is_cpu and not weights.isfinite().all():
        utterance = int((~weights.isfinite()).nonzero()[0, 0])
        raise InputError(f"The frame_weights of utterance {utterance} must be finite.")
    return weights[:, :, None]
