"""Several encoders on one input, side by side."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from lfmmi.errors import InputError
from lfmmi.models.encoders.base import Encoder, pretrained_parameters


class Ensemble(Encoder):
    """Concatenates its members' outputs, so that one linear head can average their scores."""

    def __init__(self, members: Sequence[Encoder]) -> None:
        super().__init__()
        if len({each.subsampling for each in members}) != 1:
            raise InputError("model.encoder.members must list encoders of the same subsampling.")
        self.members = nn.ModuleList(members)
        self.subsampling = members[0].subsampling
        self.output_dim = sum(each.output_dim for each in members)

    def forward(self, features: Tensor, lengths: Tensor) -> Tensor:
        """(batch, frames, input_dim) and (batch,) to (batch, output frames, output_dim)."""
        return torch.cat([member(features, lengths) for member in self.members], dim=2)

    def pretrained_parameters(self) -> Iterator[nn.Parameter]:
        return (each for member in self.members for each in pretrained_parameters(member))

    def output_lengths(self, lengths: Tensor) -> Tensor:
        first = self.members[0]
        if isinstance(first, Encoder):
            return first.output_lengths(lengths)
        return super().output_lengths(lengths)

    def frozen_hash(self) -> str | None:
        """Members with the same frozen layers all take one cache of their outputs."""
        hashes = {m.frozen_hash() if isinstance(m, Encoder) else None for m in self.members}
        return hashes.pop() if len(hashes) == 1 else None

    def frozen_outputs(self, features: Tensor) -> Tensor:
        first = self.members[0]
        assert isinstance(first, Encoder)
        return first.frozen_outputs(features)
