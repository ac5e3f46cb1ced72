"""A disk cache of one record an utterance, in shards named by what they were made from.

A shard appears whole or not at all, so interrupted work resumes, and processes that want the same
records divide the shards between them. A shard file is a header, an index of four int64 a record
(its size in bytes, its CRC-32 and two notes), and the records.
"""

from __future__ import annotations

import hashlib
import logging
import os
import struct
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lfmmi.data.batching.workers import TaskLoader, one_thread, worker_count
from lfmmi.errors import InputError, check_format
from lfmmi.files.atomic import atomic_path
from lfmmi.files.cache import locked
from lfmmi.support.progress import progress

logger = logging.getLogger(__name__)

VERSION = 1
_MAGIC = b"lfmmi-sh"
_HEADER = struct.Struct("<8sIII")  # magic, version, records, CRC-32 of the index
_LOST = "{}: this cache file was removed while in use. Run again to remake it."


class Record(NamedTuple):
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
        make: Callable[[int], Record],
        *,
        jobs: int | None = None,
        description: str = "",
    ) -> None:
        tasks = [
            _Task(path, range(*ends)) for path, ends in zip(paths, pairwise(bounds), strict=True)
        ]
        _make_shards([task for task in tasks if task.index() is None], make, jobs, description)
        table = np.zeros((bounds[-1], 6), np.int64)
        for number, task in enumerate(tasks):
            index = task.index()
            if index is None:
                raise InputError(_LOST.format(task.path))
            rows = table[task.rows.start : task.rows.stop]
            rows[:, 0] = number
            rows[:, 1] = _HEADER.size + index.nbytes + index[:, 0].cumsum() - index[:, 0]
            rows[:, 2:] = index
        self._paths = list(map(str, paths))
        self._places = table[:, :4]
        self.lengths, self.flags = table[:, 4], table[:, 5]

    def __len__(self) -> int:
        return len(self._places)

    def read(self, row: int) -> bytes:
        shard, offset, size, checksum = self._places[row].tolist()
        try:
            with open(self._paths[shard], "rb", buffering=0) as file:
                payload = os.pread(file.fileno(), size, offset)
        except OSError:
            raise InputError(_LOST.format(self._paths[shard])) from None
        if len(payload) != size or zlib.crc32(payload) != checksum:
            raise InputError(f"{self._paths[shard]}: this cache file is damaged. Delete it.")
        return payload


def write_shard(path: Path, records: Sequence[Record]) -> None:
    rows = [(len(payload), zlib.crc32(payload), length, flag) for payload, length, flag in records]
    index = np.array(rows, "<i8").tobytes()
    with atomic_path(path) as partial, partial.open("wb") as file:
        file.write(_HEADER.pack(_MAGIC, VERSION, len(records), zlib.crc32(index)) + index)
        file.writelines(each.payload for each in records)


@dataclass(frozen=True)
class _Task:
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
        magic, version, count, checksum = _HEADER.unpack_from(head.ljust(_HEADER.size))
        if magic == _MAGIC:
            check_format(self.path, version, VERSION, "Upgrade lfmmi, or delete the file.")
        expected = (_MAGIC, VERSION, len(self.rows), zlib.crc32(head[_HEADER.size :]))
        if (magic, version, count, checksum) != expected or len(head) < _HEADER.size + index_size:
            return None
        index = np.frombuffer(head, "<i8", offset=_HEADER.size).reshape(-1, 4)
        whole = index[:, 0].min() >= 0 and len(head) + sum(index[:, 0].tolist()) == size
        return index if whole else None


@dataclass(frozen=True)
class _Maker:
    make: Callable[[int], Record]
    wait: bool

    def __call__(self, task: _Task) -> tuple[_Task, bool]:
        with locked(task.path, wait=self.wait) as ours:
            if ours and task.index() is None:
                if task.path.exists():
                    logger.warning("%s is damaged, and is being made again.", task.path)
                write_shard(task.path, [self.make(row) for row in task.rows])
        return task, ours


def _make_shards(
    tasks: list[_Task], make: Callable[[int], Record], jobs: int | None, description: str
) -> None:
    if not tasks:
        return
    workers = worker_count(len(tasks), jobs)
    total = sum(len(task.rows) for task in tasks)
    with one_thread(), progress(description, total, "utterances") as advance:
        # Pass over the shards that another process is making, and wait for them at the end.
        for wait, processes in ((False, workers), (True, 0)):
            pending, tasks = tasks, []
            for task, done in TaskLoader(_Maker(make, wait), pending, workers=processes):
                if done:
                    advance(len(task.rows))
                else:
                    tasks.append(task)
