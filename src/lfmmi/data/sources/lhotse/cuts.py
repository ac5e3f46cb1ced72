"""Loading part of a vetted cut. Lhotse mixes and transforms; `lfmmi.audio.reading` decodes."""

from __future__ import annotations

import io
import json
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from lfmmi.audio import reading as audio
from lfmmi.audio.features import Matrix
from lfmmi.audio.resampling import resample
from lfmmi.audio.samples import MAX_SAMPLE_RATE, MIN_SAMPLE_RATE, Samples, mono
from lfmmi.data.sources.lhotse import shar
from lfmmi.data.sources.lhotse.entries import Entry, audible_tracks, check_storage, nested, to_cut
from lfmmi.errors import InputError
from lfmmi.support.wording import counted

Channels = int | list[int] | None


def describe(cut: Entry, start: float, duration: float, channels: Channels) -> str:
    """Part of a cut, as JSON."""
    return _ENCODER.encode([cut, start, duration, channels])


@dataclass(frozen=True)
class CutPart:
    """The audio of part of a cut, from the text that `describe` gives."""

    description: str

    def load(self) -> tuple[Samples, int]:
        return load_audio(*json.loads(self.description))

    def part(self, start: float, end: float) -> CutPart:
        """From `start` to `end`, in seconds after its own start."""
        cut, offset, _, channels = json.loads(self.description)
        return CutPart(describe(cut, offset + start, end - start, channels))

    def sources(self) -> list[tuple[str, str]]:
        """The type and the location of each file or command that it reads."""
        entries = nested(json.loads(self.description)[0])
        return [(entry["type"], entry["source"]) for entry in entries if _is_source(entry)]

    def span_in_sources(self) -> tuple[float, float]:
        """Its start and end in seconds. A mix, or a change of speed, is taken to use all."""
        cut, start, duration, _ = json.loads(self.description)
        changes = [step["name"] for entry in nested(cut) for step in entry.get("transforms") or ()]
        if "tracks" in cut or not {"Speed", "Tempo"}.isdisjoint(changes):
            return 0.0, math.inf
        start += cut.get("start", 0)
        return start, start + duration

    def fingerprint(self) -> str:
        cut = json.loads(self.description)[0]
        stamps = [_stamp(entry) for entry in nested(cut, skip=()) if _is_source(entry)]
        return " ".join([self.description, *stamps])


def load_audio(
    entry: Entry, start: float, duration: float, channels: Channels
) -> tuple[Samples, int]:
    """The samples of part of a cut, and their rate. It changes `entry`, so pass a copy."""
    from lfmmi.data.sources.lhotse.transforms import REPLACEMENTS

    with _explained():
        files = [inner["source"] for inner in nested(entry) if "source" in inner]
        for inner in nested(entry):
            if "sources" in inner:
                _use_our_sources(inner)
            if "kwargs" in inner:
                inner["name"] = REPLACEMENTS.get(inner["name"], inner["name"])
        whole = to_cut(entry)
        rate = _checked_rate(whole.sampling_rate)
        with _our_backend(files):
            if entry.get("transforms"):
                # Truncating a mix would drop its transforms.
                first = round(start * rate)
                samples = whole.load_audio()[:, first : first + round(duration * rate)]
            else:
                samples = _truncated(whole, start, duration).load_audio()
        return _downmix(samples, whole, channels), rate


def load_stored(description: str) -> Matrix:
    """The (frames, dims) stored features of that part of a cut."""
    entry, start, duration, channels = json.loads(description)
    stores = [inner for inner in nested(entry) if "storage_type" in inner]
    for store in stores:
        check_storage(store)
    paths = ", ".join(store["storage_path"] for store in stores)
    with _explained(f"{paths}: "):
        for store in stores:
            os.stat(store["storage_path"])  # For a plain message if it is missing.
            if store["storage_type"] == "shar":
                shar.fill_features(store)
        whole = to_cut(entry)
        matrix = np.asarray(_truncated(whole, start, duration).load_features(), np.float32)
        return _downmix(matrix, whole, channels) if matrix.ndim == 3 else matrix


def stored_stamp(description: str) -> str:
    """A cheap text that changes whenever the stored features of that part of a cut do."""
    stamps = [description]
    for entry in nested(json.loads(description)[0]):
        if "storage_type" in entry:
            path = entry["storage_path"]
            if entry["storage_type"].endswith("_files"):
                path = os.path.join(path, entry["storage_key"])
            stamps.append(audio.file_stamp(path))
    return " ".join(stamps)


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    raise TypeError(f"it holds a value of type {type(value).__name__}")


_ENCODER = json.JSONEncoder(default=_plain)


def _is_source(entry: Entry) -> bool:
    return isinstance(entry.get("source"), str) and entry.get("type") in ("file", "command", "shar")


def _stamp(source: Entry) -> str:
    if source["type"] == "command":
        return audio.command_stamp(source["source"])
    # A member of a tar file is `offset:size:path`.
    path = source["source"].split(":", 2)[-1] if source["type"] == "shar" else source["source"]
    return audio.file_stamp(path)


def _truncated(cut: Any, start: float, duration: float) -> Any:
    if start == 0 and duration >= cut.duration:
        return cut
    return cut.truncate(offset=start, duration=duration, preserve_id=True)


def _downmix(values: np.ndarray, cut: Any, channels: Channels) -> np.ndarray:
    """The mean, over the supervision's channels, of (channels, ...)."""
    if channels is not None and len(values) > 1:
        of_tracks = [getattr(track, "channel", 0) for track, _ in audible_tracks(cut)]
        present = sorted(next((listed for listed in of_tracks if isinstance(listed, list)), ()))
        wanted = channels if isinstance(channels, list) else [channels]
        if rows := [row for row, channel in enumerate(present) if channel in wanted]:
            values = values[rows]
        elif type(cut).__name__ == "MultiCut":
            raise InputError(f"its cut has no channel {channels}. Correct the manifest.")
    if values.ndim == 2 and len(values) > 1:
        return mono(values)
    return values.mean(0, dtype=np.float32)


def _checked_rate(rate: int) -> int:
    if not MIN_SAMPLE_RATE <= rate <= MAX_SAMPLE_RATE:
        raise InputError(f"the manifest gives a sample rate of {rate} Hz. Make it again.")
    return rate


@dataclass(frozen=True)
class _Source:
    """Stands in for a file's name, which Lhotse passes to its audio backend untouched."""

    kind: str
    location: str
    channels: int
    rate: int

    def read(self, start: float, duration: float | None) -> tuple[Samples, int]:
        # From a whole sample, so that rounding cannot change the length.
        start = round(start * self.rate) / self.rate
        end = None if duration is None else start + duration
        if self.kind == "file":
            samples, rate = audio.read_file(self.location, start, end)
        elif self.kind == "command":
            samples, rate = audio.read_pipe(self.location, start, end)
        else:
            data = io.BytesIO(shar.read_member(self.location))
            samples, rate = audio.decode(data, self.location.split(":", 2)[-1], start, end)
        if len(samples) < self.channels:
            raise InputError(
                f"{self.location}: has {counted(len(samples), 'channel')}, where the manifest says "
                f"{self.channels}. Make the manifest again."
            )
        resampled = [resample(wave, rate, self.rate) for wave in samples[: self.channels]]
        return np.stack(resampled), self.rate


def _use_our_sources(recording: Entry) -> None:
    """Change the recording's sources, in place, to ones that `_Backend` reads."""
    # The files' own rate is the one before any resampling.
    rates = [
        transform["kwargs"]["source_sampling_rate"]
        for transform in recording.get("transforms") or ()
        if "source_sampling_rate" in transform["kwargs"]
    ]
    rate = _checked_rate(rates[0] if rates else recording["sampling_rate"])
    for source in recording["sources"]:
        ours = _Source(source["type"], source["source"], len(source["channels"]), rate)
        source.update(type="file", source=ours)


class _Backend:
    def read_audio(
        self, path_or_fd: _Source, offset: float = 0.0, duration: float | None = None, **_: Any
    ) -> tuple[Samples, int]:
        return path_or_fd.read(offset, duration)


@contextmanager
def _our_backend(files: list[str]) -> Iterator[None]:
    from lhotse.audio import backend
    from lhotse.audio.utils import AudioLoadingError, DurationMismatchError

    # Lhotse's own context manager does not restore its backend after an error.
    previous, backend.CURRENT_AUDIO_BACKEND = backend.CURRENT_AUDIO_BACKEND, _Backend()
    try:
        yield
    except (AudioLoadingError, DurationMismatchError):
        raise InputError(
            f"{', '.join(files)}: its length is not what the manifest says. Remake the manifest."
        ) from None
    finally:
        backend.CURRENT_AUDIO_BACKEND = previous


@contextmanager
def _explained(prefix: str = "") -> Iterator[None]:
    """Turn any error into an `InputError`: Lhotse and its storage libraries raise every kind."""
    try:
        yield
    except Exception as error:
        said = str(error).split("\n[extra info]")[0].strip()
        if isinstance(error, InputError):
            raise InputError(said) from None
        remedy = "Install it." if isinstance(error, ImportError) else "Make it again."
        raise InputError(
            f"{prefix}the cut cannot be loaded ({type(error).__name__}: {said[:300]}). {remedy}"
        ) from None
