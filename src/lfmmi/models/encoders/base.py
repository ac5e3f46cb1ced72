"""What an encoder is."""

from collections.abc import Iterator
from functools import cache
from typing import Any, ClassVar, cast

import torch
from torch import Tensor, nn

from lfmmi.errors import InputError


class Encoder(nn.Module):
    """The network that reads the features. Subclass it, and call `register_encoder`, to add one.

    It is built as `cls(input_dim, **options)`, where the options are the `model.encoder.*`
    settings. It sets the attributes `output_dim` and `subsampling`.

    `forward(features, lengths)` takes features (batch, frames, input_dim) and their lengths
    (batch,), which are on the CPU. It returns (batch, ceil(frames / subsampling), output_dim). In
    evaluation mode, an utterance's output must not depend on its padding or on the rest of the
    batch.

    Attributes:
        context: set it to `(left, right)` to let the model stream. With `s` for `subsampling`,
            output frame `t` then depends only on input frames `t * s - left` to
            `(t + 1) * s - 1 + right`, and not on `t` itself. A stream waits for `right` frames.
            If it is unset or None, the encoder needs whole utterances.
        is_pretrained: whether fine-tuning should give it a gentle learning rate.
        training_options: the options that leave the meaning of its weights as it is.
    """

    is_pretrained: ClassVar[bool] = False
    training_options: ClassVar[tuple[str, ...]] = ("dropout",)

    subsampling: int
    output_dim: int
    context: tuple[int, int] | None  # A default here would hide a subclass's layer of this name.

    def output_lengths(self, lengths: Tensor) -> Tensor:
        """(batch,) frames in, (batch,) frames out. Override it if `forward` gives fewer."""
        return output_lengths(lengths, self.subsampling)

    def after_step(self, step: int) -> None:
        """Called after each update, with the number made so far.

        By default it only passes the call to the layers that have such a method.
        """
        call_after_step(self, step)

    def stored_options(self) -> dict[str, Any]:
        """Options that it worked out for itself, which a checkpoint needs to build it again."""
        return {}

    def pretrained_parameters(self) -> Iterator[nn.Parameter]:
        """The parameters that `optim.freeze_encoder` and `optim.encoder_lr_scale` apply to."""
        return self.parameters()

    def frozen_hash(self) -> str | None:
        """A hash of its first layers if they never change, so that their outputs can be cached."""
        return None

    def frozen_outputs(self, features: Tensor) -> Tensor:
        """(frames, input_dim) to those layers' (frames, dims), which `forward` must take too."""
        raise InputError(
            f"{type(self).__name__} has a frozen_hash but no frozen_outputs. Write that method."
        )


def as_encoder(module: nn.Module) -> Encoder:
    """Give `Encoder`'s defaults to any module that has `subsampling` and `output_dim`, in place."""
    if not isinstance(module, Encoder):
        module.__class__ = _encoder_subclass(cast(type, type(module)))
    assert isinstance(module, Encoder)
    return module


@cache
def _encoder_subclass(cls: type) -> type[Encoder]:
    def reduce(self: Encoder) -> tuple[Any, ...]:  # Pickle cannot find this class by its name.
        return _new_encoder, (cls,), self.__getstate__()

    bases = (Encoder,) if cls is nn.Module else (cls, Encoder)
    return type(cls.__name__, bases, {"__reduce__": reduce})


def _new_encoder(cls: type) -> Encoder:
    return object.__new__(_encoder_subclass(cls))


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
