"""Reading binary files without trusting the sizes in their headers."""

from __future__ import annotations

import gzip
import os
import stat
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from lfmmi.errors import InputError
from lfmmi.files.expansion import check_expansion
from lfmmi.files.missing import unreadable
from lfmmi.files.text import MAX_LINE_LENGTH, StrPath

MAX_TOKEN_LENGTH = 4096
MAX_ARRAY_BYTES = 1 << 32
_GZIP_MAGIC = b"\x1f\x8b\x08"
_BLOCK = 1 << 20


class BinaryReader:
    """A cursor in a file. It never allocates more than the file really holds.

    Attributes:
        where: what is being read, for messages.
        compressed: whether the file is gzipped, which makes seeking slow.
    """

    def __init__(self, file: Any, path: StrPath, size: int | None, where: str) -> None:
        self.path = path
        self._file = file
        self._size = size
        # What has been peeked at. Seeking back instead would start a gzipped file all over again.
        self._ahead = b""
        self._taken = self._next_check = 0
        self.where = where
        self.compressed = size is None

    def error(self, problem: str, remedy: str = "Make the file again.") -> InputError:
        return InputError(f"{self.where}: {problem}. {remedy}")

    def tell(self) -> int:
        return int(self._file.tell()) - len(self._ahead)

    def seek(self, offset: int) -> None:
        if offset and self._size is not None and offset >= self._size:
            raise self.error(
                f"the offset is past the file's {self._size} bytes",
                "The archive is truncated or the scp is stale; make both again.",
            )
        self._file.seek(offset)
        self._ahead = b""

    def peek(self, count: int) -> bytes:
        """The next bytes, or fewer at the end of the file, which stay unread."""
        if len(self._ahead) < count:
            self._ahead += self._file.read(count - len(self._ahead))
        return self._ahead[:count]

    def _take(self, count: int) -> bytes:
        """The next bytes, or fewer at the end of the file."""
        data, self._ahead = self._ahead[:count], self._ahead[count:]
        return data + self._counted(self._file.read(count - len(data)))

    def _counted(self, data: bytes) -> bytes:
        if self.compressed:
            self._taken += len(data)
            if self._taken >= self._next_check:
                check_expansion(self._file, self._taken, self.where)
                self._next_check = self._taken + _BLOCK
        return data

    def skip(self, expected: bytes) -> bool:
        """Pass over `expected` if it comes next."""
        found = self.peek(len(expected)) == expected
        if found:
            self._take(len(expected))
        return found

    def require(self, count: int) -> None:
        """Refuse a header's claim of `count` more bytes, if they cannot be there."""
        if not 0 <= count <= MAX_ARRAY_BYTES:
            raise self.error(f"a header claims {count} bytes, and the limit is {MAX_ARRAY_BYTES}")
        if self._size is not None and count > self._size - self.tell():
            raise self._truncated(count)

    def read(self, count: int) -> bytes:
        if 0 <= count <= _BLOCK:
            data = self._take(count)
        else:
            self.require(count)
            # A gzipped file's size is unknown, so memory follows the data block by block.
            blocks, left = [], count
            while left and (block := self._take(min(left, _BLOCK))):
                blocks.append(block)
                left -= len(block)
            data = b"".join(blocks)
        if len(data) < count:
            raise self._truncated(count)
        return data

    def _truncated(self, count: int) -> InputError:
        return self.error(f"truncated or damaged: the file ends within the next {count} bytes")

    def unpack(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(layout, self.read(struct.calcsize(layout)))

    def array(self, dtype: DTypeLike, count: int) -> NDArray[Any]:
        """A read-only array of the next `count` items."""
        return np.frombuffer(self.read(count * np.dtype(dtype).itemsize), dtype)

    def line(self) -> bytes:
        """The rest of the line with its end, or nothing at the end of the file."""
        line, end, self._ahead = self._ahead.partition(b"\n")
        line += end or self._counted(self._file.readline(MAX_LINE_LENGTH + 1))
        if len(line) > MAX_LINE_LENGTH:
            raise self.error(f"a line is longer than {MAX_LINE_LENGTH} characters")
        return line

    def token(self) -> bytes:
        """The next word, or nothing at the end. One space or tab after it is passed over."""
        while (byte := self._take(1)).isspace():
            pass
        token = bytearray()
        while byte and not byte.isspace():
            token += byte
            if len(token) > MAX_TOKEN_LENGTH:
                raise self.error(f"a key or word is longer than {MAX_TOKEN_LENGTH} bytes")
            byte = self._take(1)
        if byte not in (b" ", b"\t"):
            self._ahead = byte + self._ahead
        return bytes(token)

    def expect(self, token: bytes) -> None:
        if self.token() != token:
            raise self.error(f"truncated or damaged: {token.decode()} was expected")

    def int32(self) -> int:
        """An integer as Kaldi writes it, after a byte that gives its size."""
        size, value = self.unpack("<bi")
        if size != 4:
            raise self.error("damaged: a 32-bit integer was expected")
        return int(value)


@contextmanager
def open_binary(path: StrPath, offset: int = 0, entry: str | None = None) -> Iterator[BinaryReader]:
    """Open a file, gzipped or not, at `offset`. Failures to read it become `InputError`.

    Args:
        entry: the table's line and key that gave the path, for messages. No similar path is
            then suggested, since the user did not type this one.
    """
    where = entry or os.fspath(path)
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise InputError(f"{where}: not a regular file. Give the path of a file.")
        with open(path, "rb") as raw:
            compressed = raw.peek(3).startswith(_GZIP_MAGIC)
            file = gzip.GzipFile(fileobj=raw) if compressed else raw
            reader = BinaryReader(file, path, None if compressed else status.st_size, where)
            reader.seek(offset)
            yield reader
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{where}: damaged gzip file ({error}). Make it again.") from None
    except OSError as error:
        if entry is None:
            raise unreadable(path, error) from None
        raise InputError(f"{where}: cannot be read ({error.strerror}). Check the path.") from None
