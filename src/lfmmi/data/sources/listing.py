"""A split from a manifest that lists audio files with their transcripts, and gives no ids."""

from __future__ import annotations

import math
import os
from array import array
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lfmmi.audio.reading import AudioFile
from lfmmi.audio.samples import Samples
from lfmmi.data.columns import Lazy
from lfmmi.data.corpus import NO_TRANSCRIPT, Problems, Split, without_spaces
from lfmmi.errors import InputError
from lfmmi.files.scp import resolve_path
from lfmmi.files.strings import Strings


class Line(NamedTuple):
    """One utterance of a manifest.

    Attributes:
        where: its `file:line`.
        path: its audio file, as an absolute path.
        offset, duration: in seconds, if the manifest gives them.
    """

    where: str
    path: str
    text: str | None
    speaker: str | None = None
    offset: float | None = None
    duration: float | None = None


def locate(name: str, manifest: Path, folder: Path) -> str:
    """The path of a file that belongs in `folder`, but may be where any manifest's could be."""
    expected = os.path.join(folder, name)
    if os.path.exists(expected):
        return expected
    elsewhere = resolve_path(name, manifest)
    return elsewhere if os.path.exists(elsewhere) else expected


def listed_split(name: str, lines: Iterable[Line], problems: Problems) -> Split:
    """An id is the audio file's name, and for a part of a file also its start in milliseconds."""
    origins, texts, speakers, audio = Strings(), Strings(), Strings(), _Recordings()
    has_text = bytearray()
    for line in lines:
        origins.append(line.where)
        texts.append(" ".join((line.text or "").split()))
        speakers.append(without_spaces((line.speaker or "").strip()))
        has_text.append(line.text is not None)
        audio.append(line)
    ids = Strings(audio.ids())
    split = Split(
        name,
        ids,
        texts,
        Strings(speaker or key for speaker, key in zip(speakers, ids, strict=True)),
        audio=Lazy(len(ids), audio.at),
        origins=origins,
        transcribed=any(has_text),
    )
    if split.transcribed:
        split = split.without(~np.frombuffer(has_text, bool), NO_TRANSCRIPT)
    elif len(split) and name in ("train", "val"):
        problems.error(f"{origins[0]}: neither this line nor any other has a transcript. Add them.")
    return split.without_duplicates(problems)


class _Recordings:
    """The audio of each line, in packed columns. NaN stands for a time that is not given."""

    def __init__(self) -> None:
        self._paths, self._names = Strings(), Strings()
        self._offsets, self._durations = array("d"), array("d")

    def append(self, line: Line) -> None:
        self._paths.append(line.path)
        self._offsets.append(math.nan if line.offset is None else line.offset)
        self._durations.append(line.duration or math.nan)

    def ids(self) -> Iterator[str]:
        """Call it once, after the last `append`."""
        names = _recording_names(set(self._paths))
        self._names = Strings(names[path] for path in self._paths)
        has_parts = {self._names[row] for row, offset in enumerate(self._offsets) if offset > 0}
        for name, offset in zip(self._names, np.nan_to_num(self._offsets).tolist(), strict=True):
            yield f"{name}-{round(offset * 1000):08d}" if name in has_parts else name

    def at(self, row: int) -> AudioFile:
        path, name = self._paths[row], self._names[row]
        offset, duration = self._offsets[row], self._durations[row]
        start = 0.0 if math.isnan(offset) else offset
        end = None if math.isnan(duration) else start + duration
        kind = AudioFile if start else _Beginning
        return kind(path, start, end, recording=name)


class _Beginning(AudioFile):
    """A file up to `end`, or all of it if it is shorter: manifests often overstate durations."""

    def load(self, longest: float = math.inf) -> tuple[Samples, int]:
        try:
            return super().load(longest)
        except InputError:
            # Any fault but the overstated end is raised again.
            return AudioFile(self.path).load(longest)


def _recording_names(paths: set[str]) -> dict[str, str]:
    """The shortest names that tell the files apart, and that stay the same if all of them move."""
    names = {path: _without_suffix(os.path.basename(path)) for path in paths}
    if len(set(names.values())) < len(paths):
        common = os.path.commonpath([os.path.dirname(path) for path in paths])
        relative = {path: os.path.relpath(path, common) for path in paths}
        names = {path: _without_suffix(name) for path, name in relative.items()}
        if len(set(names.values())) < len(paths):
            names = relative
    return {path: without_spaces(name) for path, name in names.items()}


def _without_suffix(name: str) -> str:
    return os.path.splitext(name)[0]
