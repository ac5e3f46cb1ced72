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

    def output_lengths(self, lengths: Tensor) -> Tensor:
        """(batch,) frames in, (batch,) frames out. Override it if `forward` gives fewer."""
        return output_lengths(lengths, self.subsampling)

    def after_step(self, step: int) -> None:
        """Called after each update, with the number made so far.

        By default it only passes the call to the layers that have such a method.
        """
        call_after_step(self, step)


def call_after_step(module: nn.Module, step: int) -> None:
    """Call `after_step` on the outermost of the modules within `module` that have one."""
    for child in module.children():
        if hasattr(child, "after_step"):
            child.after_step(step)  # type: ignore[operator]
        else:
            call_after_step(child, step)


def output_lengths(lengths: Tensor, subsampling: int) -> Tensor:
    """(batch,) frames in, (batch,) frames out."""
    return (lengths + subsampling - 1) // subsampling


def frame_mask(lengths: Tensor, frames: int, device: torch.device) -> Tensor:
    """(batch, frames), true within each of `lengths` (batch,)."""
    return torch.arange(frames, device=device) < lengths.to(device, non_blocking=True)[:, None]
