"""Reading the audio and stored features of a Lhotse cut, given as its manifest's dictionary.

Left to itself, Lhotse runs commands without checking their exit status, opens `pipe:` paths as
commands, and puts file names into shell lines. So every place that a cut names is vetted when the
manifest is read, and every audio file is decoded by `lfmmi.data.audio`.
"""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from lfmmi.data import audio
from lfmmi.data.audio import AudioFile, AudioPipe, Samples
from lfmmi.data.features import Matrix
from lfmmi.errors import InputError

Entry = dict[str, Any]

_FILE_STORES = {
    *("lilcom_chunky", "lilcom_files", "numpy_files"),
    *("lilcom_hdf5", "chunked_lilcom_hdf5", "numpy_hdf5"),
}


def vet_cut(cut: Entry, resolve: Callable[[str], str], allow_pipes: bool, where: str) -> None:
    """Make the cut's paths absolute, in place, and refuse what would run or fetch anything."""
    for entry in _entries(cut):
        if "source" in entry:
            if entry["type"] == "file":
                entry["source"] = resolve(entry["source"])
            elif entry["type"] != "command":
                raise InputError(
                    f"{where}: audio of type {entry['type']!r} is not read. Save it as files."
                )
            elif not allow_pipes:
                raise InputError(audio.pipe_refusal(where))
        if "storage_type" in entry:
            if entry["storage_type"] not in _FILE_STORES:
                raise InputError(
                    f"{where}: features stored as {entry['storage_type']!r} are not read. Use "
                    f"data=kaldi for Kaldi's archives, or one of {', '.join(sorted(_FILE_STORES))}."
                )
            entry["storage_path"] = resolve(entry["storage_path"])


@dataclass(frozen=True)
class CutPart:
    """Part of a vetted cut, as JSON: `[cut, start, duration, channel]`. It is an `Audio`."""

    description: str

    def load(self) -> tuple[Samples, int]:
        cut, start, duration, channel = json.loads(self.description)
        with _explained():
            if cut.get("type") == "MonoCut" and _is_plain(cut["recording"]):
                return _load_plain(cut, start, duration)
            return _load_with_lhotse(cut, start, duration, channel)

    def fingerprint(self) -> str:
        stamps = [
            (audio.file_stamp if entry["type"] == "file" else audio.command_stamp)(entry["source"])
            for entry in _entries(json.loads(self.description)[0])
            if "source" in entry
        ]
        return " ".join([self.description, *stamps])


def load_stored(description: str) -> Matrix:
    """The (frames, dims) stored features of a `CutPart`'s description."""
    cut, start, duration, channel = json.loads(description)
    paths = [entry["storage_path"] for entry in _entries(cut) if "storage_path" in entry]
    with _explained(f"{', '.join(paths)}: "):
        for path in paths:
            os.stat(path)
        part = _deserialize(cut, start, duration)
        matrix = np.asarray(part.load_features(), np.float32)
        return _one_channel(matrix, part, channel) if matrix.ndim == 3 else matrix


def _entries(value: Any) -> Iterator[Entry]:
    """Every dictionary within, however deep: tracks and transforms hold recordings too."""
    if isinstance(value, dict):
        yield value
    for child in value.values() if isinstance(value, dict) else value:
        if isinstance(child, dict | list):
            yield from _entries(child)


def _is_plain(recording: Entry) -> bool:
    return all(each["name"] == "Resample" for each in recording.get("transforms") or ())


def _load_plain(cut: Entry, start: float, duration: float) -> tuple[Samples, int]:
    recording, channel = cut["recording"], cut["channel"]
    source = next((each for each in recording["sources"] if channel in each["channels"]), None)
    if source is None:
        raise InputError(f"its recording has no channel {channel}.")
    start += cut["start"]
    whole = start == 0 and abs(duration - recording["duration"]) < 1e-3
    reader = AudioFile if source["type"] == "file" else AudioPipe
    end = None if whole else start + duration
    samples, rate = reader(source["source"], start, end, source["channels"].index(channel)).load()
    if abs(len(samples) / rate - duration) > audio.MAX_OVERSHOOT_SECONDS:
        raise InputError(
            f"{source['source']}: gives {len(samples) / rate:.2f} s, where the manifest says "
            f"{duration:.2f} s. Make the manifest again."
        )
    if not recording.get("transforms"):
        return samples, rate
    new_rate = _checked_rate(recording["sampling_rate"])
    return audio.resample(samples, rate, new_rate), new_rate


def _load_with_lhotse(
    cut: Entry, start: float, duration: float, channel: int | None
) -> tuple[Samples, int]:
    from lhotse.audio import backend

    class Reader:
        def read_audio(
            self, path_or_fd: Any, offset: float = 0.0, duration: float | None = None, **_: Any
        ) -> tuple[Samples, int]:
            end = None if duration is None else offset + duration
            return audio.read_channels(path_or_fd, offset, end)

    for entry in _entries(cut):
        if "source" in entry and entry["type"] == "command":
            entry.update(type="memory", source=audio.run_pipe(entry["source"]))
    part = _deserialize(cut, start, duration)
    rate = _checked_rate(part.sampling_rate)
    # Lhotse's own context manager does not restore its backend after an error.
    previous, backend.CURRENT_AUDIO_BACKEND = backend.CURRENT_AUDIO_BACKEND, Reader()
    try:
        channels = part.load_audio()
    finally:
        backend.CURRENT_AUDIO_BACKEND = previous
    return _one_channel(channels, part, channel), rate


def _one_channel(channels: np.ndarray, part: Any, channel: int | None) -> np.ndarray:
    """The supervision's own channel of (channels, ...), or else their mean."""
    if channel is not None and len(channels) > 1:
        return channels[part.channel.index(channel)].astype(np.float32)
    return channels.mean(0, dtype=np.float32)


def _deserialize(cut: Entry, start: float, duration: float) -> Any:
    from lhotse.cut.set import deserialize_cut

    whole = deserialize_cut(cut)
    if start == 0 and duration >= whole.duration:
        return whole
    return whole.truncate(offset=start, duration=duration)


def _checked_rate(rate: int) -> int:
    if not audio.MIN_SAMPLE_RATE <= rate <= audio.MAX_SAMPLE_RATE:
        raise InputError(f"the manifest gives a sample rate of {rate} Hz. Make it again.")
    return rate


@contextmanager
def _explained(prefix: str = "") -> Iterator[None]:
    """Lhotse and its storage libraries raise every kind of error on a bad entry or file."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        said = str(error).split("\n[extra info]")[0].strip()[:300]
        remedy = "Install it." if isinstance(error, ImportError) else "Make it again."
        raise InputError(
            f"{prefix}the cut cannot be loaded ({type(error).__name__}: {said}). {remedy}"
        ) from None
