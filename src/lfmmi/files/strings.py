"""A list of strings that stays small, and shared between forked workers.

A million Python strings cost 100 MB, and every loader worker ends up with its own copy, since
counting a reference writes to the page. Bytes in one buffer cost their length, once.
"""

from __future__ import annotations

import operator
import os
import tempfile
import weakref
import zlib
from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain, islice, pairwise, starmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

# File names that are not UTF-8 reach Python as lone surrogates.
_ERRORS = "surrogatepass"
_BLOCK = 4096
_MIN_BYTES_ON_DISK = 32 << 20


class Strings(Sequence[str]):
    """Strings packed end to end."""

    def __init__(self, strings: Iterable[str] = ()) -> None:
        self._data: Any = bytearray()
        self._offsets = array("q", [0])
        self.extend(strings)

    def append(self, string: str) -> None:
        self._data += string.encode("utf-8", _ERRORS)
        self._offsets.append(len(self._data))

    def extend(self, strings: Iterable[str]) -> None:
        remaining = iter(strings)
        while block := list(islice(remaining, _BLOCK)):
            sizes: Iterable[int] = map(len, block)
            if not (joined := "".join(block)).isascii():
                sizes = (len(string.encode("utf-8", _ERRORS)) for string in block)
            ends = np.fromiter(sizes, np.int64, len(block)).cumsum() + len(self._data)
            self._offsets.frombytes(ends.tobytes())
            self._data += joined.encode("utf-8", _ERRORS)

    def to_arrays(self) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
        """Views of the bytes and of where each string begins. It cannot grow while they live."""
        return np.frombuffer(self._data, np.uint8), np.frombuffer(self._offsets, np.int64)

    @classmethod
    def from_arrays(cls, data: NDArray[np.uint8], offsets: NDArray[np.int64]) -> Strings:
        strings = cls()
        strings._data, strings._offsets = bytearray(data.data), array("q", offsets.tobytes())
        return strings

    def move_to_disk(self) -> None:
        """Keep a long list in a temporary file from now on, if one can be written.

        It can still be indexed, searched and pickled, but not extended or compared.
        """
        if isinstance(self._data, bytearray) and len(self._data) >= _MIN_BYTES_ON_DISK:
            with suppress(OSError):
                self._data = _BytesOnDisk(self._data)

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, index: Any) -> Any:
        row = range(len(self))[index]
        if isinstance(row, range):
            return [self[number] for number in row]
        return self._data[self._offsets[row] : self._offsets[row + 1]].decode("utf-8", _ERRORS)

    def __iter__(self) -> Iterator[str]:
        return chain.from_iterable(map(self._block, range(0, len(self), _BLOCK)))

    def _block(self, first: int) -> list[str]:
        offsets = np.array(self._offsets[first : first + _BLOCK + 1])
        data = self._data[offsets[0] : offsets[-1]]
        spans = pairwise((offsets - offsets[0]).tolist())
        if data.isascii():
            text = data.decode()
            return [text[start:end] for start, end in spans]
        return [data[start:end].decode("utf-8", _ERRORS) for start, end in spans]

    def same_as(self, other: Strings) -> bool:
        return self._data == other._data and self._offsets == other._offsets

    def find(self, string: str) -> int:
        """The first row that holds `string`, or -1. Nothing may be added afterwards."""
        hashes, rows = self._by_hash
        wanted = np.uint32(zlib.crc32(string.encode("utf-8", _ERRORS)))
        candidates = rows[hashes.searchsorted(wanted) : hashes.searchsorted(wanted, "right")]
        return next((row for row in candidates.tolist() if self[row] == string), -1)

    def find_all(self, strings: Sequence[str]) -> NDArray[np.int64]:
        """The row of each of `strings`, or -1. The strings held here must be distinct."""
        if isinstance(strings, Strings) and self.same_as(strings):
            return np.arange(len(self))
        rows = dict(zip(self, range(len(self)), strict=True))
        return np.fromiter((rows.get(string, -1) for string in strings), np.int64, len(strings))

    def argsort(self) -> NDArray[np.int64]:
        if all(starmap(operator.le, pairwise(self))):
            return np.arange(len(self))
        return np.array(sorted(range(len(self)), key=list(self).__getitem__), np.int64)

    def repeats(self) -> list[tuple[int, int]]:
        """(row, first row) for each string that has occurred before."""
        hashes = np.fromiter(map(hash, self), np.int64, len(self))
        ordered = np.sort(hashes)
        suspects = np.flatnonzero(np.isin(hashes, ordered[1:][ordered[1:] == ordered[:-1]]))
        firsts: dict[str, int] = {}
        pairs = ((row, firsts.setdefault(self[row], row)) for row in suspects.tolist())
        return [(row, first) for row, first in pairs if row != first]

    @cached_property
    def _by_hash(self) -> tuple[NDArray[np.uint32], NDArray[np.int64]]:
        # Python's own hash differs between processes, and this index travels to workers.
        pieces = (self._data[start:end] for start, end in pairwise(self._offsets))
        hashes = np.fromiter(map(zlib.crc32, pieces), np.uint32, len(self))
        rows = hashes.argsort(kind="stable")
        return hashes[rows], rows


class _BytesOnDisk:
    """Read by slices, not mapped: mapped pages would count as every worker's memory."""

    def __init__(self, data: bytearray) -> None:
        with tempfile.TemporaryFile() as file:
            file.write(data)
            file.flush()
            self._descriptor, self._size = os.dup(file.fileno()), len(data)
        weakref.finalize(self, os.close, self._descriptor)

    def __getitem__(self, span: slice) -> bytes:
        return os.pread(self._descriptor, span.stop - span.start, span.start)

    def __reduce__(self) -> tuple[type, tuple[bytes]]:
        # One read returns at most 2 GB.
        starts = range(0, self._size, _MIN_BYTES_ON_DISK)
        pieces = (self[start : start + _MIN_BYTES_ON_DISK] for start in starts)
        return bytearray, (b"".join(pieces),)
