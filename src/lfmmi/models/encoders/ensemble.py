"""Several encoders on one input, side by side."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from lfmmi.errors import InputError
from lfmmi.models.encoders.base import Encoder
from lfmmi.models.encoders.context import declared_context


class Ensemble(Encoder):
    """Concatenates its members' outputs, so that one linear head can average their scores."""

    def __init__(self, members: Sequence[Encoder]) -> None:
        super().__init__()
        if len({member.subsampling for member in members}) != 1:
            raise InputError("model.encoder.members must list encoders of the same subsampling.")
        self.members = nn.ModuleList(members)
        self._encoders = list(members)  # The same, for the type checker.
        self.subsampling = members[0].subsampling
        self.output_dim = sum(member.output_dim for member in members)
        contexts = [context for member in members if (context := declared_context(member))]
        self.context = None
        if len(contexts) == len(members):
            self.context = max(left for left, _ in contexts), max(right for _, right in contexts)

    def forward(self, features: Tensor, lengths: Tensor) -> Tensor:
        """(batch, frames, input_dim) and (batch,) to (batch, output frames, output_dim)."""
        return torch.cat([member(features, lengths) for member in self.members], dim=2)

    def pretrained_parameters(self) -> Iterator[nn.Parameter]:
        for member in self._encoders:
            yield from member.pretrained_parameters()

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return self._encoders[0].output_lengths(lengths)

    def frozen_hash(self) -> str | None:
        """Members with the same frozen layers all take one cache of their outputs."""
        hashes = {member.frozen_hash() for member in self._encoders}
        return hashes.pop() if len(hashes) == 1 else None

    def frozen_outputs(self, features: Tensor) -> Tensor:
        return self._encoders[0].frozen_outputs(features)
