"""Connectionist temporal classification, as a module and as a replacement for torch's function."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lfmmi.errors import InputError
from lfmmi.graphs.ctc import CtcGraphs, Targets, check_ctc_options, ctc_graphs
from lfmmi.kernels import check_backend_name
from lfmmi.losses.autograd import entry_point, frames_in_use, holds_nan, to_device
from lfmmi.losses.checks import Lengths, check_scores
from lfmmi.losses.likelihood import log_likelihood
from lfmmi.losses.objective import Objective


class CtcLoss(nn.Module):
    """The CTC loss, summed over the utterances that have a path.

    Args:
        topology: "standard" needs a blank between equal labels; "simplified" does not.
        blank: the blank's score column.
        backend: "auto", "cpu", "triton" or "reference".
    """

    def __init__(
        self, *, topology: str = "standard", blank: int = 0, backend: str = "auto"
    ) -> None:
        super().__init__()
        check_ctc_options(topology, blank)
        check_backend_name(backend)
        self.topology = topology
        self.blank = blank
        self.backend = backend

    @entry_point
    def forward(
        self,
        scores: Tensor,
        lengths: Lengths,
        targets: Targets | CtcGraphs,
        target_lengths: Lengths | None = None,
    ) -> Objective:
        """Compute the loss. An utterance with no path, or with a NaN, is invalid: it adds nothing.

        Args:
            scores: (batch, frames, classes) log-probabilities.
            lengths: (batch,) frames.
            targets: lists of labels, a padded (batch, labels) tensor, or the result of
                `ctc_graphs`, which keeps its own topology and blank.
            target_lengths: (batch,) for a padded tensor.
        """
        lengths = check_scores(scores, lengths)
        if not isinstance(targets, CtcGraphs):
            targets = ctc_graphs(
                targets, target_lengths=target_lengths, topology=self.topology, blank=self.blank
            )
        log_prob = log_likelihood(scores, lengths, targets, backend=self.backend)
        num_frames = to_device(lengths, scores.device)
        broken = holds_nan(scores.detach().amax(2), frames_in_use(scores, num_frames))
        log_prob = log_prob.masked_fill(broken, torch.nan)
        valid = log_prob.isfinite()
        return Objective(-log_prob.masked_fill(~valid, 0).sum(), log_prob, num_frames, valid)

    def extra_repr(self) -> str:
        return f"topology={self.topology!r}, blank={self.blank}"


@entry_point
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor | Sequence[int] | int,
    target_lengths: Tensor | Sequence[int] | int,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """`torch.nn.functional.ctc_loss`, argument for argument.

    The gradient is the true derivative with respect to `log_probs`. torch adds `exp(log_probs)` to
    it, which a log-softmax cancels: behind one, the two agree. An utterance with no path has zero
    gradient, where torch's is NaN without `zero_infinity`.

    Args:
        log_probs: (frames, batch, classes), or (frames, classes) for one utterance.
        targets: (batch, labels) padded, or (labels,) concatenated.
        input_lengths: (batch,) frames.
        target_lengths: (batch,) labels.
        blank: the blank's column.
        reduction: "none"; "sum"; or "mean", over utterances, of the loss per label.
        zero_infinity: whether an utterance with no path gives 0 in place of infinity.
    """
    if reduction not in ("none", "mean", "sum"):
        raise InputError(f"Unknown reduction {reduction!r}. Use 'none', 'mean' or 'sum'.")
    if log_probs.dim() not in (2, 3):
        raise InputError(
            "log_probs must be (frames, batch, classes) or (frames, classes), "
            f"not {tuple(log_probs.shape)}."
        )
    batched = log_probs.dim() == 3
    scores = log_probs.transpose(0, 1) if batched else log_probs[None]
    lengths = torch.as_tensor(input_lengths, device="cpu").reshape(-1)
    sizes = torch.as_tensor(target_lengths, device="cpu").reshape(-1)
    graphs = ctc_graphs(_padded(targets, sizes), target_lengths=sizes, blank=blank)
    losses = -log_likelihood(scores, lengths, graphs)
    if zero_infinity:
        losses = losses.masked_fill(losses.isposinf(), 0)
    if reduction == "mean":
        return (losses / to_device(sizes.clamp(min=1), losses.device)).mean()
    return losses if reduction == "none" and batched else losses.sum()


def _padded(targets: Tensor, sizes: Tensor) -> Tensor:
    """Return torch's two forms of targets as (batch, labels) on the host."""
    targets = torch.as_tensor(targets, device="cpu")
    if targets.is_floating_point() and torch.equal(targets, targets.round()):
        targets = targets.long()
    if targets.dim() != 1:
        return targets
    if (sizes < 0).any() or sizes.sum() != len(targets):
        raise InputError(
            f"The concatenated targets hold {len(targets)} labels, but target_lengths is "
            f"{sizes.tolist()}, which must add up to that."
        )
    used = torch.arange(sizes.numpy().max(initial=0), device="cpu") < sizes[:, None]
    return targets.new_zeros(used.shape).masked_scatter(used, targets)
