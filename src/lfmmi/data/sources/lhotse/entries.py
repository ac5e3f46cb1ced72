"""A manifest's entries, as dictionaries: making them safe, and handing them to Lhotse.

Left to itself, Lhotse runs commands without checking their exit status, opens `pipe:` paths as
commands, downloads URLs and unpickles features. So every place that an entry names is vetted
first. Custom fields are never handed over.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lfmmi.data.corpus import Problems
from lfmmi.errors import InputError
from lfmmi.files.scp import resolve_path

if TYPE_CHECKING:
    from lhotse.cut import Cut

Entry = dict[str, Any]

# Limits on what a manifest can make us allocate.
MAX_UTTERANCE_SECONDS = 3600
_MAX_SECONDS = 1e7

_CONTAINERS = (dict, list, tuple)
_SCALARS = {str, int, float}
_UNREAD = ("custom", "alignment")
_STORAGE_TYPES = (
    "lilcom_chunky",
    "lilcom_files",
    "numpy_files",
    "lilcom_hdf5",
    "chunked_lilcom_hdf5",
    "numpy_hdf5",
)
_TAR_FILES_MISSING = "is in a Shar archive. Put its tar files beside it, under their own names."


def nested(entry: Entry, skip: tuple[str, ...] = _UNREAD) -> list[Entry]:
    """Every dictionary within, however deep: tracks and transforms hold recordings too."""
    found: list[Entry] = []
    _collect(entry, skip, found)
    return found


def _collect(value: Any, skip: tuple[str, ...], found: list[Entry]) -> None:
    if isinstance(value, dict):
        found.append(value)
        for key, child in value.items():
            if type(child) not in _SCALARS and key not in skip:
                _collect(child, skip, found)
    elif isinstance(value, _CONTAINERS):
        for child in value:
            if type(child) not in _SCALARS:
                _collect(child, skip, found)


def vet(
    entry: Entry,
    manifest: Path,
    pipe_refusal: str | None,
    resolve: Callable[[str, Path], str] = resolve_path,
) -> None:
    """Make the entry's paths absolute, in place, and refuse what would run or fetch anything.

    Features beside a recording may never be used, so they are refused only when they are loaded.
    """
    for inner in nested(entry):
        if "source" in inner:
            kind = inner["type"]
            if kind == "file":
                inner["source"] = resolve(os.fspath(inner["source"]), manifest)
            elif kind == "command":
                if pipe_refusal is not None:
                    raise InputError(pipe_refusal)
            elif kind != "shar":
                raise InputError(f"audio of type {kind!r} is not read. Save it as files.")
            elif not inner["source"]:
                raise InputError(f"its audio {_TAR_FILES_MISSING}")
        if inner.get("storage_type") in _STORAGE_TYPES:
            inner["storage_path"] = resolve(os.fspath(inner["storage_path"]), manifest)
        if inner.get("features") and not inner.get("recording"):
            check_storage(inner["features"])


def check_storage(features: Entry) -> None:
    kind = features["storage_type"]
    if kind not in (*_STORAGE_TYPES, "shar"):
        raise InputError(
            f"features stored as {kind!r} are not read. Use data=kaldi for Kaldi's archives, "
            f"or one of {', '.join(_STORAGE_TYPES)}."
        )
    if kind == "shar" and not features["storage_path"]:
        raise InputError(f"its feature matrix {_TAR_FILES_MISSING}")


def to_cut(entry: Entry) -> Cut:
    from lhotse.cut.set import deserialize_cut

    return deserialize_cut(for_lhotse(entry))


def for_lhotse(value: Any) -> Any:
    """A copy, since Lhotse takes an entry apart as it reads it."""
    if isinstance(value, dict):
        return {
            key: for_lhotse(child) if isinstance(child, _CONTAINERS) else child
            for key, child in value.items()
            if child is not None and key not in _UNREAD
        }
    return [for_lhotse(child) if isinstance(child, _CONTAINERS) else child for child in value]


def whole_cut(recording: Entry, key: str, channel: int | list[int]) -> Entry:
    """Those channels of a recording, from end to end."""
    return {
        "id": key,
        "type": "MultiCut" if isinstance(channel, list) else "MonoCut",
        "start": 0,
        "duration": recording["duration"],
        "channel": channel,
        "supervisions": [],
        "recording": recording,
    }


def audible_tracks(cut: Any, offset: float = 0.0) -> Iterator[tuple[Any, float]]:
    """The cuts that are heard in a mix, with their offsets. Any other cut is its only track."""
    if type(cut).__name__ != "MixedCut":
        yield cut, offset
        return
    unmuted = [track for track in cut.tracks if not track.mute]
    for track in unmuted or cut.tracks:
        yield from audible_tracks(track.cut, offset + seconds(track.offset))


def seconds(value: Any) -> float:
    if not isinstance(value, int | float) or not abs(value) < _MAX_SECONDS:
        raise ValueError(f"{value!r} is not a time in seconds")
    return value


@contextmanager
def checked(where: str, problems: Problems) -> Iterator[None]:
    """Report any error as a problem at `where`: Lhotse raises every kind on a bad entry."""
    try:
        yield
    except InputError as error:
        problems.error(f"{where}: {error}")
    except Exception as error:
        said = f"it has no {error}" if isinstance(error, KeyError) else str(error)[:300]
        problems.error(
            f"{where}: not a Lhotse cut, recording or supervision ({said}). "
            "Write the manifest again with Lhotse."
        )
