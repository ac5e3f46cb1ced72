"""Reading text files line by line."""

import bz2
import gzip
import lzma
import os
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, Any

from lfmmi.errors import InputError
from lfmmi.files.missing import unreadable

MAX_LINE_LENGTH = 1 << 20
_BLOCK = 1 << 16

StrPath = str | os.PathLike[str]

_COMPRESSIONS: dict[str, tuple[str, Callable[..., Any]]] = {
    ".gz": ("gzip", partial(gzip.open, compresslevel=4)),  # The default, 9, is far slower to write.
    ".xz": ("xz", lzma.open),
    ".bz2": ("bzip2", bz2.open),
}


def open_text(path: StrPath, mode: str, **options: str) -> IO[str]:
    """`open`, through gzip, xz or bzip2 if the name ends in `.gz`, `.xz` or `.bz2`."""
    return _compression(path)[1](path, mode, **options)


def _compression(path: StrPath) -> tuple[str, Callable[..., IO[str]]]:
    return _COMPRESSIONS.get(os.path.splitext(path)[1], ("text", open))


def read_lines(path: StrPath) -> Iterator[tuple[int, str]]:
    """Yield the number and stripped text of each non-blank line. The file may be compressed."""
    for first, lines in read_line_blocks(path):
        for number, line in enumerate(lines, first):
            if line:
                yield number, line


def read_line_blocks(path: StrPath) -> Iterator[tuple[int, list[str]]]:
    """Yield stripped lines, blank ones too, many at a time, with the number of the first."""
    try:
        # Bad bytes are let through the decoder so that the error can name their line.
        with open_text(path, "rt", encoding="utf-8-sig", errors="surrogateescape") as file:
            first = 1
            while block := file.read(_BLOCK):
                block += file.readline(MAX_LINE_LENGTH + 1)
                lines = block.removesuffix("\n").split("\n")
                if len(block) > MAX_LINE_LENGTH or not _is_text(block):
                    _check_lines(path, first, lines)
                yield first, list(map(str.strip, lines))
                first += len(lines)
    except (EOFError, zlib.error, lzma.LZMAError, OSError) as error:
        # gzip and bz2 report bad data as an OSError too, but with no number.
        if isinstance(error, OSError) and error.errno is not None:
            raise unreadable(path, error) from None
        kind = _compression(path)[0]
        raise InputError(f"{path}: damaged {kind} file ({error}). Make it again.") from None


def _check_lines(path: StrPath, first: int, lines: list[str]) -> None:
    for number, line in enumerate(lines, first):
        if len(line) > MAX_LINE_LENGTH:
            raise InputError(
                f"{path}:{number}: the line is longer than {MAX_LINE_LENGTH} characters. "
                "Check that this is the text file you meant."
            )
        if not _is_text(line):
            raise InputError(f"{path}:{number}: not UTF-8 text. Save the file as UTF-8.")


def _is_text(text: str) -> bool:
    try:
        return b"\0" not in text.encode()
    except UnicodeEncodeError:
        return False
