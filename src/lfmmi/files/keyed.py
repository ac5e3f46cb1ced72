"""Kaldi's `key value` text files, held in a few arrays.

A million Python strings cost 100 MB, and every loader worker ends up with its own copy, since
counting a reference writes to the page. Bytes in one buffer cost their length, once.
"""

from __future__ import annotations

import zlib
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lfmmi.errors import InputError
from lfmmi.files.text import StrPath, read_lines

# Takes the message of a problem after which reading can go on.
Report = Callable[[str], None]


def refuse(problem: str) -> None:
    """The `Report` that stops at the first problem."""
    raise InputError(problem)


class Strings(Sequence[str]):
    """A list of strings in one buffer."""

    def __init__(self, strings: Iterable[str] = ()) -> None:
        self._data = bytearray()
        self._offsets = array("q", [0])
        for string in strings:
            self.append(string)

    def append(self, string: str) -> None:
        self._data += string.encode()
        self._offsets.append(len(self._data))

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, index: Any) -> Any:
        row = range(len(self))[index]
        if isinstance(row, range):
            return [self[i] for i in row]
        return self._data[self._offsets[row] : self._offsets[row + 1]].decode()

    def __iter__(self) -> Iterator[str]:
        data = self._data
        return (data[start:end].decode() for start, end in pairwise(self._offsets))

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Strings):
            return self._data == other._data and self._offsets == other._offsets
        return isinstance(other, list | tuple) and list(self) == list(other)

    def take(self, rows: NDArray[np.integer]) -> Strings:
        if len(rows) == len(self) and (rows == np.arange(len(self))).all():
            return self
        data, offsets = self._data, self._offsets
        return Strings(data[offsets[row] : offsets[row + 1]].decode() for row in rows.tolist())

    def find(self, string: str) -> int:
        """The first row that holds `string`, or -1. Nothing may be appended afterwards."""
        hashes, rows = self._by_hash
        wanted = np.uint32(zlib.crc32(string.encode(errors="replace")))
        candidates = rows[hashes.searchsorted(wanted) : hashes.searchsorted(wanted, "right")]
        return next((row for row in candidates.tolist() if self[row] == string), -1)

    def find_all(self, strings: Sequence[str]) -> NDArray[np.int64]:
        """The row of each string, or -1."""
        if isinstance(strings, Strings) and strings == self:
            return np.arange(len(self))
        rows = {string: row for row, string in enumerate(self)}
        return np.fromiter((rows.get(string, -1) for string in strings), np.int64, len(strings))

    @cached_property
    def _by_hash(self) -> tuple[NDArray[np.uint32], NDArray[np.int64]]:
        # Python's own hash differs between processes, and this index travels to workers.
        hashes = np.fromiter((zlib.crc32(text.encode()) for text in self), np.uint32, len(self))
        rows = hashes.argsort(kind="stable")
        return hashes[rows], rows


class KeyedFile(Mapping[str, str]):
    """The lines of a file such as `text` or `feats.scp`: a key, then the rest of the line.

    Attributes:
        ids: the keys, in the file's order.
        rests: what follows each key, which may be nothing.
    """

    def __init__(self, path: StrPath, report: Report = refuse) -> None:
        self.path = Path(path)
        self.ids, self.rests = Strings(), Strings()
        self._lines = array("q")
        seen: dict[str, int] = {}
        for number, line in read_lines(path):
            key, *rest = line.split(None, 1)
            if (first := seen.setdefault(key, number)) != number:
                report(f"{path}:{number}: {key} is already on line {first}. Remove one of them.")
                continue
            self.ids.append(key)
            self.rests.append(rest[0] if rest else "")
            self._lines.append(number)

    def where(self, row: int) -> str:
        return f"{self.path}:{self._lines[row]}"

    def __len__(self) -> int:
        return len(self.ids)

    def __iter__(self) -> Iterator[str]:
        return iter(self.ids)

    def __getitem__(self, key: str) -> str:
        if (row := self.ids.find(key)) < 0:
            raise KeyError(key)
        return str(self.rests[row])
