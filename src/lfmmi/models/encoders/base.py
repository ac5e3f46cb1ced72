"""What an encoder is."""

import torch
from torch import Tensor, nn


class Encoder(nn.Module):
    """Built as `cls(input_dim, **options)`, with plain values as options.

    `forward(features, lengths)` takes (batch, frames, input_dim) and (batch,), the latter on the
    host, and returns (batch, ceil(frames / subsampling), output_dim). In evaluation mode an
    utterance's output depends on neither its padding nor its companions.
    """

    subsampling: int
    output_dim: int


def output_lengths(lengths: Tensor, subsampling: int) -> Tensor:
    """(batch,) frames in, (batch,) frames out."""
    return (lengths + subsampling - 1) // subsampling


def frame_mask(lengths: Tensor, frames: int, device: torch.device) -> Tensor:
    """(batch, frames), true within each of `lengths` (batch,)."""
    return torch.arange(frames, device=device) < lengths.to(device, non_blocking=True)[:, None]
