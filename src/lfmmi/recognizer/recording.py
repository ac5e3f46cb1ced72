"""A file or an array as audio, in pieces short enough to decode."""

import os
from collections.abc import Callable, Iterator

import numpy as np
import soundfile
import torch
from numpy.typing import ArrayLike

from lfmmi.data.audio import MAX_SAMPLE_RATE, MIN_SAMPLE_RATE, AudioFile, Samples, read_audio
from lfmmi.errors import InputError
from lfmmi.files.text import StrPath

AudioLike = StrPath | ArrayLike | torch.Tensor

PIECE_SECONDS = 20.0
_PAUSE_SECONDS = 0.2


def load_samples(audio: AudioLike, sample_rate: int | None) -> tuple[Samples, int]:
    """The whole recording, mono, and its rate."""
    if isinstance(audio, str | os.PathLike):
        return read_audio(audio)
    if sample_rate is None or not MIN_SAMPLE_RATE <= sample_rate <= MAX_SAMPLE_RATE:
        raise InputError("An array needs its rate in Hz, such as sample_rate=16000.")
    if isinstance(audio, torch.Tensor):
        audio = audio.detach().cpu()
        audio = audio.float() if audio.is_floating_point() else audio
    array = np.asarray(audio)
    if array.ndim not in (1, 2) or not (array.dtype.kind == "f" or array.dtype in ("i2", "i4")):
        raise InputError(
            f"Audio must be one or two dimensions of float, int16 or int32, not {array.shape} of "
            f"{array.dtype}."
        )
    samples = array.astype(np.float32)
    if array.dtype.kind == "i":
        samples /= -float(np.iinfo(array.dtype).min)
    if samples.ndim == 2:
        # Libraries disagree on the order of the axes, but there are always fewer channels.
        samples = samples.mean(int(np.argmin(samples.shape))) if samples.size else samples.ravel()
    if not np.isfinite(samples).all():
        raise InputError("The audio holds NaN or infinite samples.")
    return samples, int(sample_rate)


def pieces(audio: AudioLike, sample_rate: int | None) -> Iterator[tuple[float, Samples, int]]:
    """Yield each piece's start in seconds, its samples and their rate, cutting at pauses."""
    read, total, rate = _reader(audio, sample_rate)
    start, size = 0, round(PIECE_SECONDS * rate)
    while total - start > size:
        samples = read(start, start + size)
        cut = size // 2 + _quietest(samples[size // 2 :], rate)
        yield start / rate, samples[:cut], rate
        start += cut
    yield start / rate, read(start, total), rate


def _reader(
    audio: AudioLike, sample_rate: int | None
) -> tuple[Callable[[int, int], Samples], int, int]:
    """A function from a range to its samples, their total and their rate."""
    if isinstance(audio, str | os.PathLike) and os.path.isfile(audio):
        path = audio
        rate = AudioFile(path, end=0.0).load()[1]  # Refuses a bad file in our own words.
        info = soundfile.info(path)
        # An MP3's length is an estimate, and a stream's may be unset: those are read whole.
        if info.format != "MP3" and info.frames < 1 << 62:
            return lambda a, b: AudioFile(path, a / rate, b / rate).load()[0], info.frames, rate
    samples, rate = load_samples(audio, sample_rate)
    return lambda a, b: samples[a:b], len(samples), rate


def _quietest(samples: Samples, rate: int) -> int:
    width = round(_PAUSE_SECONDS * rate)
    energy = np.cumsum(np.square(samples, dtype=np.float64))
    return (
        int(np.argmin(energy[width:] - energy[:-width])) + width // 2 if len(energy) > width else 0
    )
