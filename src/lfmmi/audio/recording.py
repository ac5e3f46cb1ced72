"""A file or an array as audio, in pieces short enough to decode."""

from __future__ import annotations

import os
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from lfmmi.audio.ffmpeg import decode_blocks
from lfmmi.audio.pauses import (
    BLOCK_SECONDS,
    LONGEST_PIECE,
    band_levels,
    block_energies,
    speech_spans,
)
from lfmmi.audio.reading import check_exists, opened, read_file
from lfmmi.audio.samples import MAX_SAMPLE_RATE, MIN_SAMPLE_RATE, Samples, mono
from lfmmi.errors import InputError
from lfmmi.files.text import StrPath
from lfmmi.support.arrays import as_array

AudioLike = StrPath | ArrayLike  # A tensor is an ArrayLike too.


class Recording:
    """One channel of a file or an array, or the mean of them all. A long file is never held whole.

    Attributes:
        length: in samples.
        channels: how many the audio has.
    """

    def __init__(
        self, audio: AudioLike, sample_rate: int | None = None, channel: int | None = None
    ) -> None:
        self.name, self._channel = "The audio", channel
        self._held: Samples | None = None
        if isinstance(audio, str | os.PathLike):
            check_exists(audio)
            self.name = os.fspath(audio)
            if not os.path.isfile(audio):  # A pipe can be read only once.
                held, self.rate = read_file(audio, 0.0, None)
                self._held = held.T
        else:
            self._held, self.rate = _checked_array(audio, sample_rate)
        energies, levels, self.length = [], [], 0
        for chunk in self._chunks():
            self.length += len(chunk)
            samples = mono(chunk.T, channel, self.name)
            energies.append(block_energies(samples, self._block))
            levels.append(band_levels(samples, self._block, self.rate))
        self.channels = chunk.shape[1]
        if len(energies) == 1:
            self._held = chunk
        self._energies, self._levels = np.concatenate(energies), np.concatenate(levels)

    @property
    def duration(self) -> float:
        return self.length / self.rate

    @property
    def is_long(self) -> bool:
        return len(self._energies) > LONGEST_PIECE

    def samples(self) -> Samples:
        """(samples,) all of it."""
        return mono(np.concatenate(list(self._chunks())).T, self._channel, self.name)

    def pieces(self) -> Iterator[tuple[float, Samples]]:
        """Yield each piece's start in seconds and its samples, cutting at pauses."""
        chunks = self._chunks()
        held, offset = next(chunks), 0
        for first, end in speech_spans(self._energies, self._levels):
            first, end = round(first * self._block), round(end * self._block)
            while offset + len(held) < end and (chunk := next(chunks, None)) is not None:
                unwanted = min(first - offset, len(held))
                held, offset = np.concatenate([held[unwanted:], chunk]), offset + unwanted
            part = held[first - offset : end - offset]
            yield first / self.rate, mono(part.T, self._channel, self.name)

    @property
    def _block(self) -> int:
        return round(BLOCK_SECONDS * self.rate)

    def _chunks(self) -> Iterator[Samples]:
        """At least one (samples, channels) array. All but the last are of the longest piece."""
        parts, count = [], 0
        for block in self._decoded():
            parts.append(block)
            count += len(block)
            if count > (size := LONGEST_PIECE * self._block):
                joined, whole = np.concatenate(parts), (count - 1) // size * size
                yield from np.split(joined[:whole], whole // size)
                parts, count = [joined[whole:]], count - whole
        yield np.concatenate(parts)

    def _decoded(self) -> Iterator[Samples]:
        if self._held is not None:
            yield from np.array_split(self._held, len(self._held) // self.rate + 1)
            return
        with opened(self.name) as file:
            for block, self.rate in decode_blocks(file, self.name):  # noqa: B020
                yield block


def _checked_array(audio: AudioLike, sample_rate: int | None) -> tuple[Samples, int]:
    """(samples, channels) floats, and their rate."""
    try:
        array = as_array(audio)
    except ValueError:  # Arrays of different lengths.
        array = None
    if array is None or array.dtype.kind in "OSU":
        raise InputError("Audio is one file's path, or one array of samples. Give one per call.")
    if (
        not isinstance(sample_rate, int | float | np.number)
        or not MIN_SAMPLE_RATE <= sample_rate <= MAX_SAMPLE_RATE
    ):
        raise InputError("An array needs its rate in Hz, such as sample_rate=16000.")
    if array.ndim not in (1, 2) or not (array.dtype.kind == "f" or array.dtype in ("i2", "i4")):
        raise InputError(
            f"Audio must be one or two dimensions of float, int16 or int32, not {array.shape} of "
            f"{array.dtype}."
        )
    samples = array.astype(np.float32, copy=False)
    if array.dtype.kind == "i":
        samples /= -float(np.iinfo(array.dtype).min)
    if samples.ndim == 1 or not samples.size:
        samples = samples.reshape(-1, 1)
    elif samples.shape[0] <= samples.shape[1]:
        samples = samples.T  # Libraries disagree on the order, but channels are always fewer.
    if not np.isfinite(samples).all():
        raise InputError("The audio holds NaN or infinite samples.")
    return samples, int(sample_rate)
