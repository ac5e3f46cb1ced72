"""Reading the commonest file of speech corpora directly: one channel of 16-bit WAV.

FFmpeg takes longer to open such a file than all the rest of reading it. It still gets every file
that is at all unusual, and every request that may deserve an error.
"""

import os
import struct
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from lfmmi.audio import headers
from lfmmi.audio.samples import MAX_SAMPLE_RATE, MIN_SAMPLE_RATE, Samples

_HEADER = struct.Struct("<4s4x8s4xHHIIHH")  # Up to the end of a first chunk "fmt ".
_PCM, _SAMPLE_BYTES = 1, 2
_BLOCK_SAMPLES = 1 << 15


def plain_wav_blocks(
    file: BinaryIO, start: float, end: float | None
) -> Iterator[tuple[Samples, int]] | None:
    """What `decode_blocks` yields, or None if FFmpeg has to read the file."""
    head = headers.peek(file, 0, _HEADER.size).ljust(_HEADER.size)
    riff, wave, codec, channels, rate, byte_rate, block_bytes, bits = _HEADER.unpack(head)
    if (riff, wave, codec, channels, bits) != (b"RIFF", b"WAVEfmt ", _PCM, 1, 16):
        return None
    if (block_bytes, byte_rate) != (_SAMPLE_BYTES, _SAMPLE_BYTES * rate):
        return None
    offset, claimed = headers.wav_data_chunk(file)
    here, size = file.tell(), file.seek(0, os.SEEK_END)
    file.seek(here)
    if offset + claimed != size or claimed % _SAMPLE_BYTES:
        return None
    length = claimed // _SAMPLE_BYTES
    first, last = round(start * rate), length if end is None else round(end * rate)
    if not (MIN_SAMPLE_RATE <= rate <= MAX_SAMPLE_RATE and 0 <= first < last <= length):
        return None
    return _blocks(file, offset, range(first, last), rate)


def _blocks(file: BinaryIO, offset: int, wanted: range, rate: int) -> Iterator[tuple[Samples, int]]:
    yield np.zeros((0, 1), np.float32), rate
    for first in wanted[::_BLOCK_SAMPLES]:
        count = min(_BLOCK_SAMPLES, wanted.stop - first)
        data = headers.peek(file, offset + _SAMPLE_BYTES * first, _SAMPLE_BYTES * count)
        yield np.frombuffer(data, "<i2")[:, None] * np.float32(1 / 32768), rate
