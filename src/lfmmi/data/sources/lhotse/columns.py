"""What is kept of manifests. It is cached, so other ranks and later starts need not parse them."""

from __future__ import annotations

import json
import os
from array import array
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from lfmmi.audio.reading import file_stamp
from lfmmi.data.corpus import Skip
from lfmmi.data.sources.request import Request
from lfmmi.files.cache import cache_key, get_or_make
from lfmmi.files.scp import resolve_path
from lfmmi.files.strings import Strings

_WORTH_CACHING = 1 << 20  # Bytes of manifests: a few thousand cuts.


@dataclass
class Columns:
    """A row for each utterance, before repeated ids are settled.

    Attributes:
        parts: what `describe` gives.
        cut_ids: the id of each utterance's cut.
        speech: a hash of its supervision, which is the same in every cut that shares it.
        windows: a hash of where it lies in its cut.
        outside: each supervision that reaches beyond its cut, with its `speech`.
        renamed: how many ids held spaces.
        no_audio, no_features: the `file:line` of the first utterance that lacks each.
        found: for each folder that relative paths were found in, one such path and its manifest.
    """

    ids: Strings = field(default_factory=Strings)
    texts: Strings = field(default_factory=Strings)
    speakers: Strings = field(default_factory=Strings)
    origins: Strings = field(default_factory=Strings)
    parts: Strings = field(default_factory=Strings)
    cut_ids: Strings = field(default_factory=Strings)
    speech: array[int] = field(default_factory=partial(array, "q"))
    windows: array[int] = field(default_factory=partial(array, "q"))
    num_frames: array[int] = field(default_factory=partial(array, "q"))
    skipped: list[Skip] = field(default_factory=list)
    outside: list[tuple[int, Skip]] = field(default_factory=list)
    renamed: int = 0
    no_audio: str | None = None
    no_features: str | None = None
    found: dict[str, tuple[str, str]] = field(default_factory=dict)

    def resolve(self, name: str, manifest: Path) -> str:
        path = resolve_path(name, manifest)
        if path != name:
            name = name.removeprefix("./")  # As the resolved path may have.
            folder = path.removesuffix(name).removesuffix("./")
            self.found.setdefault(folder, (name, str(manifest)))
        return path


def cached_columns(
    files: list[Path] | None, settings: str, request: Request, read: Callable[[], Columns]
) -> Columns:
    """Return `read()`, or what it gave while `files` were as they are now."""
    size = sum(path.stat().st_size for path in files or () if path.is_file())
    if files is None or size < _WORTH_CACHING or request.problems.collect:
        return read()
    stamps = [(str(path), file_stamp(path)) for path in files]
    key = cache_key([version("lhotse"), os.getcwd(), settings, *stamps])
    path = request.cache_dir / "manifests" / f"{key}.npz"
    return get_or_make(path, make=read, save=_save, load=_load)


def _save(columns: Columns, path: Path) -> None:
    arrays: dict[str, Any] = {}
    header = {}
    for name, value in vars(columns).items():
        if isinstance(value, Strings):
            arrays[name], arrays[f"{name}_offsets"] = value.to_arrays()
        elif isinstance(value, array):
            arrays[name] = np.array(value)
        else:
            header[name] = value
    with path.open("wb") as file:
        np.savez(file, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)


def _load(path: Path) -> Columns | None:
    """None if the files that the manifests name by relative paths have moved."""
    with path.open("rb") as file, np.lib.npyio.NpzFile(file) as stored:
        columns = Columns(**json.loads(stored["header"].tobytes()))
        for name, value in vars(columns).items():
            if isinstance(value, Strings):
                setattr(columns, name, Strings.from_arrays(stored[name], stored[f"{name}_offsets"]))
            elif isinstance(value, array):
                value.frombytes(stored[name].tobytes())
    columns.skipped = [Skip(*skip) for skip in columns.skipped]
    columns.outside = [(speech, Skip(*skip)) for speech, skip in columns.outside]
    for folder, (name, manifest) in columns.found.items():
        if resolve_path(name, manifest) != folder + name:
            return None
    return columns
