"""Reading WAV or raw PCM from a pipe, as soon as it is written.

FFmpeg is not used, since it reads seconds of audio to identify a stream before it gives any.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator
from io import BufferedIOBase

import numpy as np

from lfmmi.audio.formats import MAGIC
from lfmmi.audio.headers import UNKNOWN_WAV_SIZE
from lfmmi.audio.samples import MAX_SAMPLE_RATE, MIN_SAMPLE_RATE, Samples
from lfmmi.errors import InputError

_READ_BYTES = 1 << 16
_MAX_CHUNK_BYTES = 1 << 24  # Of any chunk before the samples.
_INTEGER, _FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE  # WAV's format tags.
_SAMPLE_BYTES = {_INTEGER: (1, 2, 3, 4), _FLOAT: (4, 8)}
_CONVERT = "Convert it on the way, with `ffmpeg -i INPUT -f wav -`."


class LiveInput:
    """A WAV stream or, given `raw_rate`, 16-bit little-endian mono PCM with no header.

    Attributes:
        rate: the sample rate, which is the header's if there is one.
    """

    def __init__(self, file: BufferedIOBase, name: str, raw_rate: int | None) -> None:
        self._file, self._name = file, name
        self._tag, self._channels, self._sample_bytes = _INTEGER, 1, 2
        self._bytes_left: float = math.inf
        self._unused = head = file.read(12)
        if head.startswith((b"RIFF", b"RF64")) and head[8:] == b"WAVE":
            self._unused = b""
            self._read_header()
        elif head.startswith(MAGIC):
            raise InputError(f"{name}: a stream must be WAV or raw PCM. {_CONVERT}")
        elif raw_rate is not None:
            self.rate = raw_rate
        elif not head:
            raise InputError(f"{name}: holds no audio. Check the command that writes to it.")
        else:
            raise InputError(
                f"{name}: has no WAV header. If it is raw 16-bit mono PCM, give its "
                "--sample-rate. Otherwise convert it on the way, with `ffmpeg -i INPUT -f wav -`."
            )

    def blocks(self) -> Iterator[Samples]:
        """Yield (samples, channels) in [-1, 1], each time with whatever has arrived."""
        frame_bytes = self._channels * self._sample_bytes
        while True:
            new = self._file.read1(int(min(self._bytes_left, _READ_BYTES)))
            self._bytes_left -= len(new)
            data = self._unused + new
            whole = len(data) // frame_bytes * frame_bytes
            self._unused = data[whole:]
            yield self._decoded(data[:whole]).reshape(-1, self._channels)
            if not new:
                return

    def _decoded(self, data: bytes) -> Samples:
        width = self._sample_bytes
        if self._tag == _FLOAT:
            return np.frombuffer(data, f"<f{width}").astype(np.float32)
        if width == 1:  # Unlike the wider ones, these are unsigned.
            return (np.frombuffer(data, np.uint8) / 128 - 1).astype(np.float32)
        padded = np.zeros((len(data) // width, 4), np.uint8)
        padded[:, 4 - width :] = np.frombuffer(data, np.uint8).reshape(-1, width)
        return (padded.view("<i4") / 2**31).astype(np.float32)

    def _read_header(self) -> None:
        fields = b""
        while True:
            tag, size = struct.unpack("<4sI", self._read_exactly(8))
            if tag == b"data":
                break
            chunk = self._read_exactly(size + size % 2)
            if tag == b"fmt ":
                fields = chunk
        if 0 < size < UNKNOWN_WAV_SIZE:  # A real size, after which may come tags.
            self._bytes_left = size
        fields = fields.ljust(26, b"\0")
        self._tag, self._channels, self.rate, _, _, bits = struct.unpack_from("<HHIIHH", fields)
        if self._tag == _EXTENSIBLE:
            (self._tag,) = struct.unpack_from("<H", fields, 24)
        self._sample_bytes = -(-bits // 8)
        if not (self._channels and MIN_SAMPLE_RATE <= self.rate <= MAX_SAMPLE_RATE):
            raise self._damaged()
        if self._sample_bytes not in _SAMPLE_BYTES.get(self._tag, ()):
            raise InputError(f"{self._name}: a stream's WAV must be uncompressed. {_CONVERT}")

    def _read_exactly(self, count: int) -> bytes:
        if count > _MAX_CHUNK_BYTES or len(data := self._file.read(count)) < count:
            raise self._damaged()
        return data

    def _damaged(self) -> InputError:
        return InputError(
            f"{self._name}: its WAV header is damaged or cut off. Check the command that writes it."
        )
