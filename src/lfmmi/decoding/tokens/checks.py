"""Checks on what callers hand to the searches."""

from collections.abc import Sequence

import numpy as np

from lfmmi.decoding.tokens.arrays import Array, is_tensor
from lfmmi.errors import InputError
from lfmmi.support.arrays import Floats, Ints, as_array

Lengths = Array | Sequence[int]

# Leaves room for rounding, and is still below the likeliest of a million probabilities.
_LARGEST_LOG_PROB = 5e-7


def checked_lengths(name: str, frames: Array, lengths: Lengths) -> Ints:
    """Return the (batch,) int64 lengths of `frames` (batch, frames, width)."""
    if not (is_tensor(frames) or isinstance(frames, np.ndarray)):
        raise InputError(
            f"{name} must be a torch tensor or a numpy array, not {type(frames).__name__}."
        )
    is_float = frames.is_floating_point() if is_tensor(frames) else frames.dtype.kind == "f"
    if frames.ndim != 3 or not is_float:
        raise InputError(
            f"{name} must be floats of shape (batch, frames, width), not {frames.dtype} of shape "
            f"{tuple(frames.shape)}."
        )
    batch, longest, _ = frames.shape
    if isinstance(lengths, list | tuple):  # Its items may be tensors, on any device.
        lengths = [as_array(length) for length in lengths]
    sizes = as_array(lengths)
    are_integers = not batch or sizes.dtype.kind in "iu"
    if sizes.shape != (batch,) or not are_integers or ((sizes < 0) | (sizes > longest)).any():
        raise InputError(
            f"lengths must be {batch} integers from 0 to {longest}, to go with {name} of shape "
            f"(batch, frames, width) = {tuple(frames.shape)}."
        )
    return sizes.astype(np.int64)


def check_count(name: str, value: int | None, least: int, *, optional: bool = False) -> None:
    if optional and value is None:
        return
    if not (isinstance(value, int | np.integer) and value >= least):
        raise InputError(f"{name} is {value!r}. Give an integer of at least {least}.")


def check_column(name: str, column: int, classes: int) -> None:
    if not (isinstance(column, int | np.integer) and 0 <= column < classes):
        raise InputError(f"{name} is {column!r}, but the scores have columns 0 to {classes - 1}.")


def check_fusion(lm_weight: float, insertion_bonus: float) -> None:
    if not 0 <= lm_weight < np.inf:
        raise InputError(f"lm_weight is {lm_weight}. Give a finite weight of at least 0.")
    if not np.isfinite(insertion_bonus):
        raise InputError(f"insertion_bonus is {insertion_bonus}. Give a finite number.")


def check_maxima(name: str, largest: Floats, utterances: Ints, *, normalised: bool) -> None:
    """Refuse NaN and `+inf` and, if the scores must be `normalised`, anything above zero.

    Args:
        largest: (rows, ...) maxima of the scores, NaN if any is, with the padding masked.
        utterances: (rows,) the utterance that each row belongs to.
    """
    good = largest <= _LARGEST_LOG_PROB if normalised else largest < np.inf
    if good.all():
        return
    place = np.argwhere(~good)[0]
    value = largest[tuple(place)]
    remedy = (
        "Give log-probabilities: the log of probabilities, or the log_softmax of logits."
        if np.isfinite(value)
        else "Check the model's weights and its input."
    )
    raise InputError(
        f"{name} hold {float(value):.4g} for utterance {int(utterances[place[0]])} of the batch. "
        + remedy
    )
