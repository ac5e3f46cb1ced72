"""An encoder's frozen layers, whose outputs are cached in place of the features."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor

from lfmmi.audio.features import Matrix


@dataclass(frozen=True)
class FrozenLayers:
    """Layers that never change.

    Attributes:
        hash: of their weights and settings.
        forward: one utterance's (frames, dims) features to (frames, outputs).
        bf16: whether this CPU is quicker in bfloat16.
        on_host: whether they are on the CPU now. Worker processes do not use a GPU.
    """

    hash: str
    forward: Callable[[Tensor], Tensor] = field(compare=False)
    bf16: bool = False
    on_host: Callable[[], bool] = field(compare=False, kw_only=True)

    def outputs(self, features: Matrix, compact: bool) -> Matrix:
        """(frames, outputs). Only `compact` ones are computed in half precision, for training."""
        with torch.autocast("cpu", torch.bfloat16, enabled=compact and self.bf16):
            return self.forward(torch.from_numpy(features)).float().cpu().numpy()
