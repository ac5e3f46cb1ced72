"""Checks on what callers hand to the searches."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from lfmmi.errors import InputError

Lengths = Tensor | Sequence[int]

# Leaves room for rounding, and is still below the likeliest of a million probabilities.
_LARGEST_LOG_PROB = 5e-7


def checked_lengths(name: str, frames: Tensor, lengths: Lengths) -> Tensor:
    """Return (batch,) int64 lengths on the device of `frames` (batch, frames, width)."""
    if not isinstance(frames, Tensor):
        raise InputError(f"{name} must be a torch tensor, not {type(frames).__name__}.")
    if frames.dim() != 3 or not frames.is_floating_point():
        raise InputError(
            f"{name} must be floats of shape (batch, frames, width), not {frames.dtype} of shape "
            f"{tuple(frames.shape)}."
        )
    batch, longest, _ = frames.shape
    sizes = torch.as_tensor(lengths, device=frames.device)
    whole = not (batch and (sizes.is_floating_point() or sizes.dtype == torch.bool))
    if sizes.shape != (batch,) or not whole or ((sizes < 0) | (sizes > longest)).any():
        raise InputError(
            f"lengths must be {batch} integers from 0 to {longest}, to go with {name} of shape "
            f"(batch, frames, width) = {tuple(frames.shape)}."
        )
    return sizes.long()


def check_count(name: str, value: int | None, least: int, *, optional: bool = False) -> None:
    if optional and value is None:
        return
    if not (isinstance(value, int | np.integer) and value >= least):
        raise InputError(f"{name} is {value!r}. Give an integer of at least {least}.")


def check_column(name: str, column: int, classes: int) -> None:
    if not (isinstance(column, int | np.integer) and 0 <= column < classes):
        raise InputError(f"{name} is {column!r}, but the scores have columns 0 to {classes - 1}.")


def check_maxima(name: str, largest: Tensor, utterances: Tensor, *, normalised: bool) -> None:
    """Refuse NaN and `+inf` and, if the scores must be `normalised`, anything above zero.

    Args:
        largest: (rows, ...) maxima of the scores, NaN if any is, with the padding masked.
        utterances: (rows,) the utterance that each row belongs to.
    """
    good = largest <= _LARGEST_LOG_PROB if normalised else largest < torch.inf
    if good.all():
        return
    place = (~good).nonzero()[0].tolist()
    value = largest[tuple(place)]
    remedy = (
        "Give log-probabilities: the log of probabilities, or the log_softmax of logits."
        if value.isfinite()
        else "Check the model's weights and its input."
    )
    raise InputError(
        f"{name} hold {float(value):.4g} for utterance {int(utterances[place[0]])} of the batch. "
        + remedy
    )
