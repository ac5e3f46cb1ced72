"""Reading an utterance's audio from a file, or from the output of a shell command."""

from __future__ import annotations

import io
import math
import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from typing import BinaryIO, Protocol

import numpy as np

from lfmmi.audio.ffmpeg import decode_blocks
from lfmmi.audio.samples import Samples, mono
from lfmmi.errors import InputError
from lfmmi.files.missing import unreadable
from lfmmi.files.text import StrPath

LONGEST_UTTERANCE = 1800  # Seconds. Its features, scores and graphs take gigabytes by then.
PIPE_REFUSAL = (
    "this entry is a shell command, which is not run by default. "
    "If you trust the file, pass data.allow_pipes=true."
)


class Audio(Protocol):
    """One utterance's audio, not yet read."""

    def load(self) -> tuple[Samples, int]:
        """The samples and their rate."""

    def fingerprint(self) -> str:
        """A cheap description that changes whenever the samples do."""


@dataclass(frozen=True)
class AudioFile:
    """A file that FFmpeg reads, or the part of it from `start` to `end` seconds."""

    path: StrPath
    start: float = 0.0
    end: float | None = None
    channel: int | None = None
    recording: str | None = field(default=None, compare=False)  # Its id in the corpus.

    def load(self, longest: float = math.inf) -> tuple[Samples, int]:
        channels, rate = read_file(self.path, self.start, self.end, longest)
        return mono(channels, self.channel, str(self.path)), rate

    def fingerprint(self) -> str:
        return f"{file_stamp(self.path)} {self.start} {self.end} {self.channel}"


@dataclass(frozen=True)
class AudioPipe:
    """A shell command that prints an audio file. Make one only if the user has allowed pipes."""

    command: str
    start: float = 0.0
    end: float | None = None
    channel: int | None = None
    recording: str | None = field(default=None, compare=False)  # Its id in the corpus.

    def load(self, longest: float = math.inf) -> tuple[Samples, int]:
        channels, rate = read_pipe(self.command, self.start, self.end, longest)
        return mono(channels, self.channel, f"the output of `{self.command}`"), rate

    def fingerprint(self) -> str:
        return f"{command_stamp(self.command)} {self.start} {self.end} {self.channel}"


def check_exists(path: StrPath) -> None:
    """For a path that the user typed: the error suggests a similar name.

    Do not use it for a corpus's paths, where a similar name is just another utterance.
    """
    try:
        os.stat(path)
    except OSError as error:
        raise unreadable(path, error) from None
    except ValueError:
        raise InputError(f"{str(path)!r} is not a path.") from None


def read_pipe(
    command: str, start: float, end: float | None, longest: float = math.inf
) -> tuple[Samples, int]:
    """Part of what a command prints: (channels, samples), and their rate."""
    whole = not start and end is None
    output = run_pipe(command) if whole else _last_output(command, command_stamp(command))
    return decode(io.BytesIO(output), f"the output of `{command}`", start, end, longest, piped=True)


def run_pipe(command: str) -> bytes:
    """The output of a shell command. A failure at any stage of a pipeline is an error."""
    done = subprocess.run(
        ["bash", "-o", "pipefail", "-c", command], stdin=subprocess.DEVNULL, capture_output=True
    )
    if done.returncode:
        stderr = " ".join(done.stderr.decode(errors="replace").split())[-300:]
        raise InputError(
            f"`{command}` exited with status {done.returncode} ({stderr or 'no message'}). "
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


def read_file(
    path: StrPath, start: float, end: float | None, longest: float = math.inf
) -> tuple[Samples, int]:
    """Part of a file: (channels, samples), and their rate."""
    with opened(path) as file:
        if not file.seekable():
            return decode(io.BytesIO(file.read()), str(path), start, end, longest, piped=True)
        return decode(file, str(path), start, end, longest)


def decode(
    file: BinaryIO,
    name: str,
    start: float,
    end: float | None,
    longest: float = math.inf,
    *,
    piped: bool = False,
) -> tuple[Samples, int]:
    """Part of an open file: (channels, samples), and their rate. It may last `longest` seconds."""
    blocks, count = [], 0
    for block, rate in decode_blocks(file, name, start, end, piped=piped):
        blocks.append(block)
        count += len(block)
        if count > longest * rate:
            raise InputError(f"{name}: {too_long(longest)}")
    return np.concatenate(blocks).T, rate


def load_utterance(audio: Audio) -> tuple[Samples, int]:
    """Audio that a network will take whole. Reading stops at the limit."""
    if isinstance(audio, AudioFile | AudioPipe):
        return audio.load(LONGEST_UTTERANCE)
    return audio.load()  # A manifest states its lengths, and has a limit of its own.


def too_long(limit: float) -> str:
    return (
        f"it lasts over {limit / 60:g} minutes, the limit for one utterance. Divide it into "
        "segments; `lfmmi align` and `lfmmi transcribe` take recordings of any length."
    )


@contextmanager
def opened(path: StrPath) -> Iterator[BinaryIO]:
    if "\0" in str(path):
        raise InputError(f"{str(path)!r} is not a path.")
    try:
        with open(path, "rb") as file:
            yield file
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path.") from None
