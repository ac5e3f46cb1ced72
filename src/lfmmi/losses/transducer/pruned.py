"""Pruned RNN-T (Kuang et al., 2022): a simple joiner finds the band where the real one runs."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from lfmmi.errors import InputError
from lfmmi.kernels import check_backend_name
from lfmmi.losses.autograd import to_device
from lfmmi.losses.checks import Lengths, check_coefficient, check_shape
from lfmmi.losses.objective import Objective
from lfmmi.losses.transducer.band import Joiner, band_log_prob, best_band, whole_lattice
from lfmmi.losses.transducer.lattice import Lattices, check_floats, checked_lattices
from lfmmi.losses.transducer.simple import simple_sums
from lfmmi.support.settings import check_integer
from lfmmi.support.uncompiled import uncompiled

_FIRST_PRUNED_SCALE = 0.1


class PrunedTransducerLoss(nn.Module):
    """The pruned transducer loss plus the simple one, summed over the utterances that have a path.

    The defaults are those of icefall's Zipformer recipes. The module has no parameters.

    Args:
        prune_range: the positions in the target that are kept at each frame. An utterance with
            more than `prune_range - 1` tokens a frame gets as many as it needs.
        blank: the blank's class.
        simple_loss_scale: the weight of the simple loss after the warm-up.
        lm_only_scale: the share of `lm` alone in the simple joiner's log-probabilities.
        warmup_steps: the band is poor at first. So over these steps the pruned loss's weight rises
            from 0.1 to 1, and the simple loss's goes from 1 to `simple_loss_scale`.
        backend: "auto", "cpu", "triton" or "reference".
    """

    def __init__(
        self,
        prune_range: int = 5,
        *,
        blank: int = 0,
        simple_loss_scale: float = 0.5,
        lm_only_scale: float = 0.25,
        warmup_steps: int = 2000,
        backend: str = "auto",
    ) -> None:
        super().__init__()
        check_integer("prune_range", prune_range, 2)
        check_integer("warmup_steps", warmup_steps, 0)
        if not 0 <= lm_only_scale < 1:
            raise InputError(f"lm_only_scale is {lm_only_scale}. Give a share from 0 to below 1.")
        check_backend_name(backend)
        self.prune_range = prune_range
        self.blank = blank
        self.simple_loss_scale = check_coefficient("simple_loss_scale", simple_loss_scale)
        self.lm_only_scale = lm_only_scale
        self.warmup_steps = warmup_steps
        self.backend = backend

    @uncompiled
    def forward(
        self,
        encoded: Tensor,
        predicted: Tensor,
        lengths: Lengths,
        targets: Tensor,
        target_lengths: Lengths,
        *,
        joiner: Joiner,
        am: Tensor,
        lm: Tensor,
        step: int | Tensor | None = None,
    ) -> Objective:
        """Compute the loss. An utterance with no path, or with a NaN, is invalid: it adds nothing.

        The result's `log_prob` counts only the alignments within the band, so it is a lower bound
        on the exact one. `terms["simple_loss"]` is the simple loss, before its weight.

        Args:
            encoded: (batch, frames, dims) from the encoder. All padding may hold anything.
            predicted: (batch, tokens + 1, dims) from the predictor, before each token and after
                the last.
            lengths: (batch,) frames.
            targets: (batch, tokens), padded.
            target_lengths: (batch,) tokens.
            joiner: takes (points, dims) rows of `encoded` and of `predicted`, and returns their
                (points, classes) logits. It may be called several times.
            am: (batch, frames, classes), the simple joiner's logits from the encoder.
            lm: (batch, tokens + 1, classes), those from the predictor.
            step: the training steps taken so far. None means that the warm-up is over.
        """
        check_floats("am", am, "batch", "frames", "classes")
        check_floats("lm", lm, "batch", "tokens + 1", "classes")
        classes = am.shape[2]
        lattices = _lattices(
            encoded, predicted, classes, lengths, targets, target_lengths, self.blank
        )
        check_shape("am", am, (*encoded.shape[:2], classes), "(batch, frames, classes)")
        check_shape("lm", lm, (*predicted.shape[:2], classes), "(batch, tokens + 1, classes)")

        simple, occupancy = simple_sums(am, lm, lattices, self.lm_only_scale, self.backend)
        band = best_band(occupancy, lattices, self.prune_range)
        pruned = band_log_prob(joiner, encoded, predicted, lattices, band, classes, self.backend)
        # Without the simple joiner's alignments the band means nothing.
        objective = _objective(torch.where(simple.isfinite(), pruned, simple), lattices)
        simple_loss = -simple.masked_fill(~objective.valid, 0).sum()

        warm = self._warmth(step)
        pruned_scale = _FIRST_PRUNED_SCALE + warm * (1 - _FIRST_PRUNED_SCALE)
        simple_scale = 1 + warm * (self.simple_loss_scale - 1)
        objective.loss = pruned_scale * objective.loss + simple_scale * simple_loss
        objective.terms["simple_loss"] = simple_loss.detach()
        return objective

    def extra_repr(self) -> str:
        return f"prune_range={self.prune_range}, blank={self.blank}"

    def _warmth(self, step: int | Tensor | None) -> float | Tensor:
        """The fraction of the warm-up that is done. A tensor stays on its device."""
        if step is None or not self.warmup_steps:
            return 1.0
        return torch.as_tensor(step / self.warmup_steps).clamp(0, 1)


@uncompiled
def unpruned_objective(
    encoded: Tensor,
    predicted: Tensor,
    lengths: Lengths,
    targets: Tensor,
    target_lengths: Lengths,
    *,
    joiner: Joiner,
    classes: int,
    blank: int = 0,
    backend: str = "auto",
) -> Objective:
    """The exact loss, over all alignments. The arguments are those of `PrunedTransducerLoss`."""
    lattices = _lattices(encoded, predicted, classes, lengths, targets, target_lengths, blank)
    band = whole_lattice(lattices, encoded.shape[1])
    log_prob = band_log_prob(joiner, encoded, predicted, lattices, band, classes, backend)
    return _objective(log_prob, lattices)


def _lattices(
    encoded: Tensor,
    predicted: Tensor,
    classes: int,
    lengths: Lengths,
    targets: Tensor,
    target_lengths: Lengths,
    blank: int,
) -> Lattices:
    check_floats("encoded", encoded, "batch", "frames", "dims")
    check_floats("predicted", predicted, "batch", "tokens + 1", "dims")
    if len(predicted) != len(encoded):
        raise InputError(
            f"encoded holds {len(encoded)} utterances, and predicted {len(predicted)}. "
            "The batch must be the first axis of both."
        )
    shape = (*encoded.shape[:2], predicted.shape[1], classes)
    return checked_lattices(shape, encoded.device, lengths, targets, target_lengths, blank)


def _objective(log_prob: Tensor, lattices: Lattices) -> Objective:
    valid = log_prob.isfinite()
    frames = to_device(lattices.lengths, log_prob.device)
    return Objective(-log_prob.masked_fill(~valid, 0).sum(), log_prob, frames, valid)
