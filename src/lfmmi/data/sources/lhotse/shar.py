"""Lhotse's Shar folders, read in place and in any order.

Lhotse streams a shard's tar files from start to end. Here each cut is given the place of its
member instead, so that batches can be drawn from all the shards at once.
"""

import json
import os
import re
import tarfile
from collections.abc import Iterator
from pathlib import Path

from lfmmi.data.sources.lhotse.entries import Entry
from lfmmi.errors import InputError

_STORAGE_TYPES = {".llc": "memory_lilcom", ".npy": "memory_npy"}


def is_shard(path: Path) -> bool:
    return re.fullmatch(r"cuts\.\d+\.jsonl(\.gz)?", path.name) is not None


def shards(folder: Path) -> list[Path]:
    """The manifests of a Shar folder; none for any other."""
    return sorted(filter(is_shard, folder.iterdir()))


class Shard:
    """The tar files beside one `cuts.NUMBER.jsonl.gz`."""

    def __init__(self, manifest: Path) -> None:
        number = manifest.name.split(".")[1]
        paths = {
            key: manifest.with_name(f"{key}.{number}.tar") for key in ("recording", "features")
        }
        self._fields = {
            key: (path, dict(_members(path.absolute(), key)))
            for key, path in paths.items()
            if path.exists()
        }

    def fill(self, cut: Entry) -> None:
        for key, (path, members) in self._fields.items():
            if cut["id"] not in members:
                raise InputError(f"{cut['id']} is not in {path}. Write the Shar archive again.")
            if members[cut["id"]] is not None:
                cut[key] = members[cut["id"]]


def read_member(location: str) -> bytes:
    """The bytes at `offset:size:path`."""
    offset, size, path = location.split(":", 2)
    try:
        with open(path, "rb") as file:
            if not 0 <= int(size) <= os.fstat(file.fileno()).st_size - int(offset):
                raise InputError(f"{path}: truncated. Write the Shar archive again.")
            file.seek(int(offset))
            return file.read(int(size))
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path.") from None


def fill_features(features: Entry) -> None:
    suffix, span = features["storage_key"].split(":", 1)
    data = read_member(f"{span}:{features['storage_path']}")
    features.update(storage_type=_STORAGE_TYPES[suffix], storage_key=data)


def _members(path: Path, key: str) -> Iterator[tuple[str, Entry | None]]:
    """Each cut's id, and its recording or features. Members come in pairs: data, then JSON."""
    try:
        with tarfile.open(path, "r:") as tar:
            members = tar.getmembers()
            for data, meta in zip(members[::2], members[1::2], strict=True):
                name, suffix = os.path.splitext(data.name)
                if suffix == ".nodata":
                    yield name, None
                    continue
                entry = json.load(tar.extractfile(meta))  # type: ignore[arg-type]
                span = f"{data.offset_data}:{data.size}"
                if key == "recording":
                    entry["sources"][0].update(type="shar", source=f"{span}:{path}")
                else:
                    entry.update(storage_type="shar", storage_path=str(path))
                    entry.update(storage_key=f"{suffix}:{span}")
                yield name, entry
    except (OSError, tarfile.TarError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path}: not a whole, uncompressed Shar archive ({error}). Write it again."
        ) from None
