"""Reading audio. Samples are mono float32 in [-1, 1]: channels are averaged unless one is named."""

from __future__ import annotations

import io
import os
import re
import struct
import subprocess
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from typing import Any, BinaryIO, Protocol

import numpy as np
from numpy.typing import NDArray

from lfmmi.errors import InputError
from lfmmi.files.missing import unreadable
from lfmmi.files.text import StrPath

Samples = NDArray[np.float32]

MIN_SAMPLE_RATE, MAX_SAMPLE_RATE = 1_000, 768_000
# Kaldi's allowance for a segment that ends after its recording.
MAX_OVERSHOOT_SECONDS = 0.5
# libsndfile gives at least this for a stream that does not state its length.
UNKNOWN_FRAMES = 1 << 62
PIPE_REFUSAL = (
    "this entry is a shell command, which is not run by default. "
    "If you trust the file, pass data.allow_pipes=true."
)
_BLOCK_SAMPLES = 1 << 20
# Programs that write WAV to a pipe cannot know its size, and put 0 or about 2^31 or 2^32.
_UNKNOWN_WAV_SIZE = 0x7FFF0000


class Audio(Protocol):
    """One utterance's audio, not yet read."""

    def load(self) -> tuple[Samples, int]:
        """The samples and their rate."""

    def fingerprint(self) -> str:
        """A cheap description that changes whenever the samples do."""


@dataclass(frozen=True)
class AudioFile:
    """A file that libsndfile reads, or the part of it from `start` to `end` seconds."""

    path: StrPath
    start: float = 0.0
    end: float | None = None
    channel: int | None = None

    def load(self) -> tuple[Samples, int]:
        channels, rate = read_file(self.path, self.start, self.end)
        return _mono(channels, self.channel, str(self.path)), rate

    def fingerprint(self) -> str:
        return f"{file_stamp(self.path)} {self.start} {self.end} {self.channel}"


@dataclass(frozen=True)
class AudioPipe:
    """A shell command that prints an audio file. Make one only if the user has allowed pipes."""

    command: str
    start: float = 0.0
    end: float | None = None
    channel: int | None = None

    def load(self) -> tuple[Samples, int]:
        channels, rate = read_pipe(self.command, self.start, self.end)
        return _mono(channels, self.channel, f"the output of `{self.command}`"), rate

    def fingerprint(self) -> str:
        return f"{command_stamp(self.command)} {self.start} {self.end} {self.channel}"


def read_audio(path: StrPath) -> tuple[Samples, int]:
    """Read a whole file that a user has named: its samples and their rate."""
    check_exists(path)
    return AudioFile(path).load()


def check_exists(path: StrPath) -> None:
    """Offer a near name. Not for a table's paths, whose near names are other utterances'."""
    try:
        os.stat(path)
    except OSError as error:
        raise unreadable(path, error) from None
    except ValueError:
        raise InputError(f"{str(path)!r} is not a path.") from None


def read_pipe(command: str, start: float, end: float | None) -> tuple[Samples, int]:
    """Part of what a command prints: (channels, samples), and their rate."""
    whole = not start and end is None
    output = run_pipe(command) if whole else _last_output(command, command_stamp(command))
    return decode(io.BytesIO(output), f"the output of `{command}`", start, end)


def run_pipe(command: str) -> bytes:
    """The output of a shell command. A failure at any stage of a pipeline is an error."""
    done = subprocess.run(
        ["bash", "-o", "pipefail", "-c", command], stdin=subprocess.DEVNULL, capture_output=True
    )
    if done.returncode:
        said = " ".join(done.stderr.decode(errors="replace").split())[-300:]
        raise InputError(
            f"`{command}` exited with status {done.returncode} ({said or 'no message'}). "
            "Run it in a shell to see why."
        )
    return done.stdout


@lru_cache(maxsize=1)
def _last_output(command: str, stamp: str) -> bytes:
    """A recording's segments come in a row, and should not each run its command."""
    return run_pipe(command)


def file_stamp(path: StrPath) -> str:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return f"{path} missing"
    # Unlike the modification time, the change time cannot be carried over by a copy.
    return f"{os.path.abspath(path)} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def command_stamp(command: str) -> str:
    """The command, and the state of every file that it names."""
    words = re.findall(r"""'([^']*)'|"([^"]*)"|([^\s|<>;&='"]+)""", command)
    paths = filter(os.path.isfile, map("".join, words))
    return " ".join([command, *map(file_stamp, paths)])


def resample(samples: Samples, rate: int, new_rate: int) -> Samples:
    """Lhotse's windowed-sinc filter. Its `Resample` transform would need SciPy."""
    if rate == new_rate or not len(samples):
        return samples
    import torch
    from lhotse.augmentation.torchaudio import get_or_create_resampler

    resampler = get_or_create_resampler(*_ratio(rate, new_rate))
    return resampler(torch.tensor(samples)[None])[0].numpy()


def resampled_lengths(
    lengths: NDArray[np.int64], rates: NDArray[np.integer], new_rate: int
) -> NDArray[np.int64]:
    """The lengths that `resample` gives for (utterances,) lengths at (utterances,) rates."""
    result = lengths.copy()
    for rate in set(np.unique(rates).tolist()) - {new_rate}:
        old, new = _ratio(rate, new_rate)
        # Lhotse rounds up in single precision.
        result[rates == rate] = np.ceil((new * lengths[rates == rate] / old).astype(np.float32))
    return result


def _ratio(rate: int, new_rate: int) -> tuple[int, int]:
    """The filter's size is the product of the ratio's terms. The usual rates stay exact."""
    ratio = Fraction(min(rate, new_rate), max(rate, new_rate)).limit_denominator(1000)
    low, high = ratio.as_integer_ratio()
    return (low, high) if rate < new_rate else (high, low)


def _mono(channels: Samples, channel: int | None, name: str) -> Samples:
    if channel is None:
        return channels[0] if len(channels) == 1 else channels.mean(0)
    if not 0 <= channel < len(channels):
        raise InputError(f"{name}: has {len(channels)} channels, so no channel {channel}.")
    return np.ascontiguousarray(channels[channel])


def read_file(path: StrPath, start: float, end: float | None) -> tuple[Samples, int]:
    """Part of a file: (channels, samples), and their rate."""
    if "\0" in str(path):
        raise InputError(f"{str(path)!r} is not a path.")
    try:
        with open(path, "rb") as file:
            if not file.seekable():
                return decode(io.BytesIO(file.read()), str(path), start, end)
            _check_wav_size(file, str(path))
            return decode(file, str(path), start, end)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path.") from None


def decode(file: BinaryIO, name: str, start: float, end: float | None) -> tuple[Samples, int]:
    """Part of an open file: (channels, samples), and their rate."""
    import soundfile

    try:
        with soundfile.SoundFile(_Unnamed(file)) as sound:
            rate, total = sound.samplerate, sound.frames
            if not MIN_SAMPLE_RATE <= rate <= MAX_SAMPLE_RATE:
                raise InputError(f"{name}: a sample rate of {rate} Hz. The header is damaged.")
            first = round(start * rate)
            last = total if end is None else round(end * rate)
            if not 0 <= first <= min(last, total) or last > total + MAX_OVERSHOOT_SECONDS * rate:
                raise InputError(
                    f"{name}: lasts {total / rate:.2f} s, so it has no segment from {start} "
                    f"to {end} s. Correct the times, or replace the file if it is truncated."
                )
            # Block by block, so that memory follows the data and not the header's claim.
            blocks, left = [np.zeros((0, sound.channels), np.float32)], min(last, total) - first
            size = max(1, _BLOCK_SAMPLES // sound.channels)
            while left and len(block := _read_block(sound, first, min(left, size))):
                blocks.append(block)
                first, left = first + len(block), left - len(block)
            # The length of a compressed stream with no index is only an estimate.
            if left and total < UNKNOWN_FRAMES and sound.format != "MP3":
                raise InputError(f"{name}: ends before its header says. Replace the file.")
    except soundfile.SoundFileError as error:
        reason = getattr(error, "error_string", str(error)).rstrip(".")
        raise InputError(
            f"{name}: not readable as audio ({reason}). Replace it, or convert it to WAV or FLAC."
        ) from None
    samples = np.concatenate(blocks)
    if not np.isfinite(samples).all():
        raise InputError(f"{name}: holds NaN or infinite samples. Replace the file.")
    return samples.T, rate


def _read_block(sound: Any, first: int, count: int) -> Samples:
    """(samples, channels) from `first` on.

    An MP3 frame borrows bits from earlier ones, so a seek gives silence unless it lands early.
    """
    lead = min(first, sound.samplerate) if sound.format == "MP3" else 0
    if first:
        sound.seek(first - lead)
    return sound.read(lead + count, "float32", always_2d=True)[lead:]


class _Unnamed:
    """Hides a file's name, from which soundfile would take `.raw` for a format, and bad seeks."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.read, self.tell = file.read, file.tell

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        try:
            return self._file.seek(offset, whence)
        except (OSError, ValueError):
            return self._file.tell()


def _check_wav_size(file: BinaryIO, name: str) -> None:
    """libsndfile reads a truncated WAV file as a shorter one, and says nothing."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    head = file.read(12)
    if head[:4] == b"RIFF" and head[8:] == b"WAVE":
        for _ in range(100):
            if len(header := file.read(8)) < 8:
                break
            tag, claimed = struct.unpack("<4sI", header)
            if tag == b"data":
                present = size - file.tell()
                # Some writers count the header among the data.
                if claimed < _UNKNOWN_WAV_SIZE and claimed > size:
                    raise InputError(
                        f"{name}: truncated, with {present} of the {claimed} bytes that its "
                        "header claims. Replace the file."
                    )
                break
            file.seek(claimed + claimed % 2, os.SEEK_CUR)
    file.seek(0)
