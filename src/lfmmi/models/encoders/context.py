"""How much of its input an encoder reads for one output frame."""

from torch import nn

from lfmmi.errors import InputError


def declared_context(encoder: nn.Module) -> tuple[int, int] | None:
    """The encoder's `context`, or None if it has none or uses that name for something else."""
    match getattr(encoder, "context", None):
        case (int(left), int(right)):
            if min(left, right) < 0:
                raise InputError(
                    f"{type(encoder).__name__} declares context={(left, right)}. "
                    "Give the frames that it reads to the left and to the right, each 0 or more."
                )
            return left, right
    return None
