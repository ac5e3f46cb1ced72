"""A file, its bytes or an array as audio, in pieces short enough to decode."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator
from typing import Any, BinaryIO, cast

import numpy as np
from numpy.typing import ArrayLike

from lfmmi.audio.ffmpeg import decode_blocks
from lfmmi.audio.formats import MAGIC
from lfmmi.audio.pauses import (
    BLOCK_SECONDS,
    LONGEST_PIECE,
    band_levels,
    block_energies,
    speech_spans,
)
from lfmmi.audio.reading import check_exists, opened
from lfmmi.audio.samples import MAX_SAMPLE_RATE, MIN_SAMPLE_RATE, Samples, as_floats, mono
from lfmmi.errors import InputError
from lfmmi.files.text import StrPath

AudioLike = StrPath | bytes | BinaryIO | ArrayLike  # A tensor is an ArrayLike too.


# Up to so much decoded audio is kept: 8 minutes of mono at 16 kHz.
_MAX_KEPT_BYTES = 32 << 20


class Recording:
    """One channel of a file or an array, or the mean of them all.

    Where to cut depends on the whole recording, so it is read once to measure it. A file that is
    too long to keep in memory is then decoded again, piece by piece.

    Attributes:
        length: in samples.
        channels: how many the audio has.
        channel: the one that is read, or None for their mean.
    """

    def __init__(
        self, audio: AudioLike, sample_rate: int | None = None, channel: int | None = None
    ) -> None:
        self.name, self.channel = "The audio", channel
        self._array: Samples | None = None
        self._piped: bytes | None = None
        self._kept: list[Samples] | None = None
        if isinstance(audio, str | os.PathLike):
            check_exists(audio)
            self.name = os.fspath(audio)
            if not os.path.isfile(audio):  # A pipe can be read only once.
                with opened(audio) as file:
                    self._piped = file.read()
        elif isinstance(audio, bytes | bytearray) or hasattr(audio, "read"):
            if isinstance(name := getattr(audio, "name", None), str):
                self.name = name
            self._piped = _contents(audio)
            if sample_rate is not None and not self._piped.startswith(MAGIC):
                raise InputError(
                    "Bytes are an audio file's, which states its own rate, so drop sample_rate. "
                    'For raw 16-bit samples, give numpy.frombuffer(data, "<i2").'
                )
        else:
            self._array, self.rate = _checked_array(cast(ArrayLike, audio), sample_rate)
        energies, levels, kept, self.length = [], [], [], 0
        for chunk in self._chunks():
            self.length += len(chunk)
            self.channels = chunk.shape[1]
            samples = mono(chunk.T, channel, self.name)
            energies.append(block_energies(samples, self._block))
            levels.append(band_levels(samples, self._block, self.rate))
            kept.append(chunk)
            if self.length * self.channels * chunk.itemsize > _MAX_KEPT_BYTES:
                kept.clear()
        self._kept = kept or None
        self._energies, self._levels = np.concatenate(energies), np.concatenate(levels)

    @property
    def duration(self) -> float:
        return self.length / self.rate

    @property
    def is_long(self) -> bool:
        return len(self._energies) > LONGEST_PIECE

    def samples(self) -> Samples:
        """(samples,) all of it."""
        return mono(np.concatenate(list(self._chunks())).T, self.channel, self.name)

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
            yield first / self.rate, mono(part.T, self.channel, self.name)

    @property
    def _block(self) -> int:
        return round(BLOCK_SECONDS * self.rate)

    def _chunks(self) -> Iterator[Samples]:
        """At least one (samples, channels) array. All but the last have one length."""
        if self._kept is not None:
            yield from self._kept
            return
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
        if self._array is not None:
            yield from np.array_split(self._array, len(self._array) // self.rate + 1)
            return
        piped = self._piped is not None
        with opened(self.name) if self._piped is None else io.BytesIO(self._piped) as file:
            for block, rate in decode_blocks(file, self.name, piped=piped):
                self.rate = rate
                yield block


def _contents(audio: Any) -> bytes:
    """Bytes, or the rest of an open file."""
    if isinstance(audio, io.TextIOBase):
        raise InputError('The audio file is open as text. Open it with mode "rb".')
    return bytes(audio.read() if hasattr(audio, "read") else audio)


def _checked_array(audio: ArrayLike, sample_rate: int | None) -> tuple[Samples, int]:
    """(samples, channels) floats, and their rate."""
    samples = as_floats(audio)
    if (
        not isinstance(sample_rate, int | float | np.number)
        or not MIN_SAMPLE_RATE <= sample_rate <= MAX_SAMPLE_RATE
    ):
        raise InputError("An array needs its rate in Hz, such as sample_rate=16000.")
    if samples.ndim == 1 or not samples.size:
        samples = samples.reshape(-1, 1)
    elif samples.shape[0] <= samples.shape[1]:
        samples = samples.T  # Libraries disagree on the order, but channels are always fewer.
    return samples, int(sample_rate)
