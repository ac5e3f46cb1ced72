"""A `CutSet` in memory, lazy or eager, as the entries that its manifest would have."""

from __future__ import annotations

import hashlib
import io
import pickle
import random
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from lfmmi.data.sources.lhotse.entries import Entry, nested
from lfmmi.errors import InputError
from lfmmi.files.atomic import atomic_path

_ARRAY_GLOBALS = {
    ("numpy", "ndarray"),
    ("numpy", "dtype"),
    ("numpy._core.multiarray", "_reconstruct"),
    ("numpy._core.numeric", "_frombuffer"),
}


@contextmanager
def fixed_seed(name: str) -> Iterator[None]:
    """Lhotse's operations draw ids and offsets. Every rank, and a resumed run, needs the same."""
    from lhotse import utils

    state, previous, ids = random.getstate(), utils._lhotse_uuid, random.Random(f"ids {name}")
    utils._lhotse_uuid = lambda: uuid.UUID(int=ids.getrandbits(128))
    random.seed(name)
    try:
        yield
    finally:
        utils._lhotse_uuid = previous
        random.setstate(state)


def cutset_entries(cuts: Any, key: str, cache_dir: Path) -> Iterator[tuple[str, Entry]]:
    """Yield `key:number` and each entry. Audio and features held as bytes go to files."""
    if _is_endless(cuts):
        raise InputError(f"{key}: this CutSet never ends. Give one epoch of it, with no repeat().")
    number, folder = 1, cache_dir.absolute() / "cutsets"
    try:
        for entry in cuts.to_dicts():
            for inner in nested(entry):
                inner.pop("custom", None)
                _move_to_file(inner, folder)
            yield f"{key}:{number}", entry
            number += 1
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"{key}:{number}: Lhotse cannot give this cut ({type(error).__name__}: "
            f"{str(error)[:300]}). Iterate over the CutSet to see why."
        ) from error


def _is_endless(lazy: Any) -> bool:
    """Whether a lazy CutSet, or one of the iterators that it wraps, repeats for ever."""
    kind = type(lazy).__name__
    if kind == "LazyInfiniteApproximateMultiplexer":
        return True
    if kind == "LazyRepeater" and not lazy.times:
        return lazy.times is None
    fields = getattr(lazy, "__dict__", {})
    # Lhotse 1 and 2 name these fields differently.
    wrapped = [fields[name] for name in ("cuts", "iterator", "source") if name in fields]
    wrapped += [each for name in ("iterators", "sources") for each in fields.get(name, ())]
    endless = list(map(_is_endless, wrapped))
    return all(endless) if fields.get("stop_early") else any(endless)


def _move_to_file(entry: Entry, folder: Path) -> None:
    if entry.get("type") == "memory":
        entry.update(type="file", source=str(folder / _saved(entry["source"], folder)))
    elif (kind := entry.get("storage_type")) in ("memory_lilcom", "memory_npy", "memory_raw"):
        data = _as_npy(entry["storage_key"]) if kind == "memory_raw" else entry["storage_key"]
        entry.update(
            storage_type="lilcom_files" if kind == "memory_lilcom" else "numpy_files",
            storage_path=str(folder),
            storage_key=_saved(data, folder),
        )


def _saved(data: bytes, folder: Path) -> str:
    """Named by their hash, so that the same bytes keep their cached features from run to run."""
    digest = hashlib.sha256(data).hexdigest()
    name = f"{digest[:2]}/{digest[2:32]}"
    if not (folder / name).exists():
        with atomic_path(folder / name) as partial:
            partial.write_bytes(data)
    return name


class _ArrayUnpickler(pickle.Unpickler):
    """`move_to_memory` pickles features. This builds an array, and nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _ARRAY_GLOBALS:
            raise pickle.UnpicklingError(f"its pickled features name {module}.{name}")
        return super().find_class(module, name)


def _as_npy(pickled: bytes) -> bytes:
    stream = io.BytesIO()
    np.save(stream, _ArrayUnpickler(io.BytesIO(pickled)).load(), allow_pickle=False)
    return stream.getvalue()
