"""A file or an array as audio, in pieces short enough to decode."""

import os
from collections.abc import Callable, Iterator

import numpy as np
import soundfile
import torch
from numpy.typing import ArrayLike

from lfmmi.data.audio import (
    MAX_SAMPLE_RATE,
    MIN_SAMPLE_RATE,
    UNKNOWN_FRAMES,
    AudioFile,
    Samples,
    read_audio,
)
from lfmmi.errors import InputError
from lfmmi.files.text import StrPath
from lfmmi.recognizer.pauses import BLOCK_SECONDS, LONGEST_PIECE, block_energies, speech_spans

AudioLike = StrPath | ArrayLike | torch.Tensor


def load_samples(audio: AudioLike, sample_rate: int | None) -> tuple[Samples, int]:
    """The whole recording, mono, and its rate."""
    if isinstance(audio, str | os.PathLike):
        return read_audio(audio)
    if not isinstance(audio, torch.Tensor):
        try:
            audio = np.asarray(audio)
        except ValueError:
            audio = np.asarray(None)
        if audio.dtype.kind in "OSU":
            raise InputError("Audio is one file's path, or one array of samples. Give one a call.")
    if (
        not isinstance(sample_rate, int | float | np.number)
        or not MIN_SAMPLE_RATE <= sample_rate <= MAX_SAMPLE_RATE
    ):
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
    size = round(BLOCK_SECONDS * rate)
    step = LONGEST_PIECE * size
    parts = (read(start, min(start + step, total)) for start in range(0, max(total, 1), step))
    for first, end in speech_spans(np.concatenate([block_energies(part, size) for part in parts])):
        yield first * size / rate, read(first * size, min(end * size, total)), rate


def _reader(
    audio: AudioLike, sample_rate: int | None
) -> tuple[Callable[[int, int], Samples], int, int]:
    """A function from a range to its samples, their total and their rate."""
    if isinstance(audio, str | os.PathLike) and os.path.isfile(audio):
        path = audio
        rate = AudioFile(path, end=0.0).load()[1]  # Refuses a bad file in our own words.
        # By descriptor, or soundfile would take a name that ends in .raw for the format.
        with open(path, "rb") as file, soundfile.SoundFile(file.fileno(), closefd=False) as sound:
            kind, total = sound.format, sound.frames
        # An MP3's length is an estimate, and a stream's may be unset: those are read whole.
        if kind != "MP3" and total < UNKNOWN_FRAMES:
            return lambda a, b: AudioFile(path, a / rate, b / rate).load()[0], total, rate
    samples, rate = load_samples(audio, sample_rate)
    return lambda a, b: samples[a:b], len(samples), rate
