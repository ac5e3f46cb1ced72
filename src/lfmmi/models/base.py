"""What a model is."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar, Literal

from torch import Tensor, nn

from lfmmi.batch import Batch
from lfmmi.losses.objective import Objective
from lfmmi.models.encoders.base import Encoder, output_lengths


@dataclass
class Outputs:
    """One pass of the network, from which every objective and every search starts."""

    scores: Tensor  # (batch, frames, classes)
    lengths: Tensor  # (batch,) on the host
    others: dict[str, Tensor] = field(default_factory=dict)  # Further named outputs, like `scores`.


class Model(nn.Module, ABC):
    """A network and its training criterion."""

    # The field of a `Batch` that it learns from.
    supervision: ClassVar[Literal["numerators", "targets"]] = "targets"

    @property
    def output_names(self) -> list[str]:
        return ["output"]

    @abstractmethod
    def infer(self, batch: Batch) -> Outputs:
        """Run the network."""

    @abstractmethod
    def objectives(self, outputs: Outputs, batch: Batch) -> dict[str, Objective]:
        """The objective of each named output. The first is the one that is decoded."""

    def forward(self, batch: Batch) -> Objective:
        """The first output's objective, with the losses of any others added."""
        first, *others = self.objectives(self.infer(batch), batch).values()
        for other in others:
            first.loss = first.loss + other.loss
        return first

    def log_posterior(self, outputs: Outputs, batch: Batch, objective: Objective) -> Tensor:
        """(batch,) the term behind the perplexity, given the first output's objective."""
        return objective.log_prob

    def why_no_perplexity(self) -> str | None:
        """Why `log_posterior` is not the log of a probability, if it is not."""
        return None


class AcousticModel(Model):
    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder = encoder

    def encode(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return (batch, output frames, dims) and their lengths (batch,)."""
        encoded = self.encoder(batch.features, batch.lengths)
        return encoded, output_lengths(batch.lengths, self.encoder.subsampling)


def scorable_targets(batch: Batch, lengths: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return frame lengths (batch,), targets (batch, tokens) and target lengths (batch,).

    A transcript that cannot be spelt becomes one token in no frames, which has no path. Left
    empty, it would be scored as silence.
    """
    assert batch.targets is not None and batch.target_lengths is not None
    targets = nn.functional.pad(batch.targets, (0, 1)).masked_fill(~batch.scorable[:, None], 1)
    return lengths * batch.scorable, targets, batch.target_lengths.masked_fill(~batch.scorable, 1)
