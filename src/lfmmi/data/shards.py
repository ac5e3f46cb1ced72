"""A disk cache of one record per utterance, in shards named after what they were made from.

A shard appears whole or not at all, so interrupted work resumes, and processes that want the same
records divide the shards between them. A shard file is a header, an index of four int64 per record
(its size in bytes, its CRC-32, its length and its flag), and the records.
"""

from __future__ import annotations

import hashlib
import logging
import os
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lfmmi.data.batching.workers import TaskLoader, one_thread, worker_count
from lfmmi.errors import InputError
from lfmmi.files.atomic import atomic_path
from lfmmi.files.cache import locked
from lfmmi.support.progress import progress

logger = logging.getLogger(__name__)

VERSION = 2  # It is part of each file's name, so a shard of another version is never opened.
_HEADER = struct.Struct("<II")  # The number of records, and the CRC-32 of the index.
_LOST = "{}: this cache file was removed while in use. Run again to remake it."


class ShardRecord(NamedTuple):
    """Bytes, and two numbers that can be known without reading them."""

    payload: bytes
    length: int
    flag: int = 0


@dataclass(frozen=True)
class Shards:
    """How rows are divided into shards, and a digest of each shard's sources."""

    bounds: list[int]
    digests: list[str]

    @classmethod
    def of(cls, ids: Iterable[str], sources: Iterable[str], typical_size: int) -> Shards:
        """Shards end where the ids say, so adding an utterance leaves the other shards valid."""
        bounds, digests, digest, row = [0], [], hashlib.sha256(), 0
        for row, (key, source) in enumerate(zip(ids, sources, strict=True), 1):
            digest.update(source.encode(errors="surrogatepass") + b"\0")
            key_hash = zlib.crc32(key.encode(errors="surrogatepass"))
            if key_hash % typical_size == 0 or row - bounds[-1] == 3 * typical_size:
                bounds.append(row)
                digests.append(digest.hexdigest())
                digest = hashlib.sha256()
        if row > bounds[-1]:
            bounds.append(row)
            digests.append(digest.hexdigest())
        return cls(bounds, digests)

    def paths(self, folder: Path, recipe: str, settings: NDArray | None = None) -> list[Path]:
        """Where the shards made by `recipe`, with (rows,) `settings` for each row, belong."""
        paths = []
        for (start, end), digest in zip(pairwise(self.bounds), self.digests, strict=True):
            key = hashlib.sha256(f"{VERSION} {recipe} {digest}".encode())
            if settings is not None:
                key.update(settings[start:end].tobytes())
            paths.append(folder.absolute() / f"{key.hexdigest()[:32]}.shard")
        return paths


class Records:
    """The records of a column, read from their shards on demand.

    Missing shards are made first, by `make(row)`, on up to `jobs` processes.

    Attributes:
        lengths: (rows,) each record's `length`.
        flags: (rows,) each record's `flag`.
    """

    def __init__(
        self,
        bounds: Sequence[int],
        paths: Sequence[Path],
        make: Callable[[int], ShardRecord],
        *,
        jobs: int | None = None,
        description: str = "",
    ) -> None:
        shards = [
            _ShardFile(path, range(start, end))
            for path, (start, end) in zip(paths, pairwise(bounds), strict=True)
        ]
        _make_shards([shard for shard in shards if shard.index() is None], make, jobs, description)
        self._bounds = bounds
        self._paths = list(map(str, paths))
        # For each row: its shard's number, and its record's offset, size and checksum.
        self._places = np.zeros((bounds[-1], 4), np.int64)
        self.lengths = np.zeros(bounds[-1], np.int64)
        self.flags = np.zeros(bounds[-1], np.int64)
        for number, shard in enumerate(shards):
            index = shard.index()
            if index is None:
                raise InputError(_LOST.format(shard.path))
            sizes, checksums, lengths, flags = index.T
            offsets = _HEADER.size + index.nbytes + sizes.cumsum() - sizes
            rows = slice(shard.rows.start, shard.rows.stop)
            self._places[rows, 0] = number
            self._places[rows, 1:] = np.stack([offsets, sizes, checksums], axis=1)
            self.lengths[rows] = lengths
            self.flags[rows] = flags

    def __len__(self) -> int:
        return len(self._places)

    def __iter__(self) -> Iterator[bytes]:
        """Every record in turn, opening each shard once."""
        for shard, rows in enumerate(pairwise(self._bounds)):
            with self._open(shard) as file:
                for _, offset, size, checksum in self._places[slice(*rows)].tolist():
                    yield _read_record(file, offset, size, checksum)

    def read(self, row: int) -> bytes:
        shard, offset, size, checksum = self._places[row].tolist()
        with self._open(shard) as file:
            return _read_record(file, offset, size, checksum)

    def _open(self, shard: int) -> BinaryIO:
        try:
            return open(self._paths[shard], "rb")
        except OSError:
            raise InputError(_LOST.format(self._paths[shard])) from None


def _read_record(file: BinaryIO, offset: int, size: int, checksum: int) -> bytes:
    file.seek(offset)
    payload = file.read(size)
    if len(payload) != size or zlib.crc32(payload) != checksum:
        raise InputError(f"{file.name}: this cache file is damaged. Delete it.")
    return payload


def write_shard(path: Path, records: Sequence[ShardRecord]) -> None:
    rows = [(len(payload), zlib.crc32(payload), length, flag) for payload, length, flag in records]
    index = np.array(rows, "<i8").tobytes()
    with atomic_path(path) as unfinished, unfinished.open("wb") as file:
        file.write(_HEADER.pack(len(records), zlib.crc32(index)) + index)
        file.writelines(record.payload for record in records)


@dataclass(frozen=True)
class _ShardFile:
    """Where the records of some rows belong."""

    path: Path
    rows: range

    def index(self) -> NDArray[np.int64] | None:
        """The shard's (records, 4) index, or None if the shard is missing or damaged."""
        index_size = 32 * len(self.rows)
        try:
            with self.path.open("rb") as file:
                head = file.read(_HEADER.size + index_size)
                size = file.seek(0, os.SEEK_END)
        except OSError:
            return None
        if len(head) < _HEADER.size + index_size:
            return None
        if _HEADER.unpack_from(head) != (len(self.rows), zlib.crc32(head[_HEADER.size :])):
            return None
        index = np.frombuffer(head, "<i8", offset=_HEADER.size).reshape(-1, 4)
        whole = index[:, 0].min() >= 0 and len(head) + sum(index[:, 0].tolist()) == size
        return index if whole else None


def _make_shard(
    make: Callable[[int], ShardRecord], wait: bool, shard: _ShardFile
) -> tuple[_ShardFile, bool]:
    """Also says whether it is done. Without `wait`, it is not if another process is making it."""
    with locked(shard.path, wait=wait) as has_lock:
        if has_lock and shard.index() is None:
            if shard.path.exists():
                logger.warning("%s is damaged, and is being made again.", shard.path)
            write_shard(shard.path, [make(row) for row in shard.rows])
    return shard, has_lock


def _make_shards(
    shards: list[_ShardFile], make: Callable[[int], ShardRecord], jobs: int | None, description: str
) -> None:
    if not shards:
        return
    workers = worker_count(len(shards), jobs)
    total = sum(len(shard.rows) for shard in shards)
    with one_thread(), progress(description, total, "utterances") as advance:
        # Pass over the shards that another process is making, and wait for them at the end.
        busy = []
        for shard, done in TaskLoader(partial(_make_shard, make, False), shards, workers=workers):
            if done:
                advance(len(shard.rows))
            else:
                busy.append(shard)
        for shard in busy:
            _make_shard(make, True, shard)
            advance(len(shard.rows))
