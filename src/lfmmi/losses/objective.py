"""What every loss and model returns."""

from dataclasses import dataclass, field

from torch import Tensor


@dataclass
class Objective:
    """A batch's loss, and the metrics that go with it.

    Attributes:
        loss: () the sum over the valid utterances, regularisers included, to minimise.
        log_prob: (batch,) each utterance's weighted log-probability, without regularisers;
            `-inf` where it has no path, and NaN where its scores hold NaN.
        num_frames: (batch,) its output frames, or tokens for a language model.
        valid: (batch,) whether it is part of `loss`.
        terms: a chain loss's summed "l2" and "xent" terms, with Kaldi's sign and scale.
    """

    loss: Tensor
    log_prob: Tensor
    num_frames: Tensor
    valid: Tensor
    terms: dict[str, Tensor] = field(default_factory=dict)
