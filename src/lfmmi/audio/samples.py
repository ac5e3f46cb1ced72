"""Audio in memory: float32 samples in [-1, 1], and how several channels become one."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lfmmi.errors import InputError
from lfmmi.support.arrays import as_array
from lfmmi.support.wording import counted

Samples = NDArray[np.float32]

MIN_SAMPLE_RATE, MAX_SAMPLE_RATE = 1_000, 768_000
# The mean of N unrelated channels has 1 / N of their power. Channels whose mean has less than
# this share of that amount are cancelling each other, as when one is wired in reverse.
_MIN_POWER_SHARE = 0.2


def as_floats(audio: ArrayLike) -> Samples:
    """A user's samples, of one or two dimensions, checked and in [-1, 1]."""
    try:
        array = as_array(audio)
    except ValueError:  # Arrays of different lengths.
        array = None
    if array is None or array.dtype.kind in "OSU":
        raise InputError("Audio is one file's path, or one array of samples. Give one per call.")
    if array.ndim not in (1, 2) or not (array.dtype.kind == "f" or array.dtype in ("i2", "i4")):
        raise InputError(
            f"Audio must be one or two dimensions of float, int16 or int32, not {array.shape} of "
            f"{array.dtype}."
        )
    samples = array.astype(np.float32, copy=False)
    if array.dtype.kind == "i":
        samples /= -float(np.iinfo(array.dtype).min)
    elif not np.isfinite(samples).all():
        raise InputError("The audio holds NaN or infinite samples.")
    return samples


def mono(channels: Samples, channel: int | None = None, name: str = "The audio") -> Samples:
    """(samples,) from (channels, samples): one, or their mean, or the loudest if they cancel."""
    if channel is not None:
        if not 0 <= channel < len(channels):
            raise InputError(
                f"{name}: has {counted(len(channels), 'channel')}, so no channel {channel}."
            )
        return np.ascontiguousarray(channels[channel])
    if len(channels) == 1:
        return channels[0]
    mean = channels.mean(0, dtype=np.float32)
    if mean.size:
        powers = np.array([samples.var() for samples in channels])
        if mean.var() * len(channels) < _MIN_POWER_SHARE * powers.mean():
            return np.ascontiguousarray(channels[powers.argmax()], np.float32)
    return mean
