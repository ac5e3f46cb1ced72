"""Reading text files line by line."""

import bz2
import gzip
import lzma
import os
import re
import unicodedata
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, Any, cast

from lfmmi.errors import InputError
from lfmmi.files.expansion import check_expansion
from lfmmi.files.missing import unreadable

MAX_LINE_LENGTH = 1 << 20
_BLOCK = 1 << 16
_BOM = "\ufeff"
_ODD_SEPARATOR = re.compile(rf"[^\S \t\n]|{_BOM}")
_BINARY_KINDS = {
    b"mmap lm ": "a KenLM binary, which is not read. Give the ARPA file that it was built from.",
    b"\x1f\x8b": "compressed with gzip. End its name in .gz, or decompress it.",
    b"\xfd7zXZ": "compressed with xz. End its name in .xz, or decompress it.",
    b"BZh": "compressed with bzip2. End its name in .bz2, or decompress it.",
    b"\x28\xb5\x2f\xfd": "compressed with zstd, which is not read. Decompress it.",
}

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
    return _COMPRESSIONS.get(os.path.splitext(path)[1].lower(), ("text", open))


def read_lines(path: StrPath) -> Iterator[tuple[int, str]]:
    """Yield the number and stripped text of each non-blank line. The file may be compressed."""
    for first, lines in read_line_blocks(path):
        for number, line in enumerate(lines, first):
            if line:
                yield number, line


def read_line_blocks(path: StrPath) -> Iterator[tuple[int, list[str]]]:
    """Yield stripped lines, blank ones too, many at a time, with the number of the first."""
    first = 1
    for block in _blocks(path):
        lines = block.removesuffix("\n").split("\n")
        if len(block) > MAX_LINE_LENGTH or not _is_text(block):
            _check_lines(path, first, lines)
        yield first, list(map(str.strip if block.isascii() else _strip, lines))
        first += len(lines)


def read_whole(path: StrPath) -> str:
    """All of a file whose lines may have any length. It may be compressed."""
    text = "".join(_blocks(path))
    if not _is_text(text):
        raise _not_text(path, os.fspath(path))
    return text


def split_fields(line: str, where: str) -> list[str]:
    """The fields of a line of Kaldi's or a lexicon, separated only by spaces and tabs."""
    if problem := separator_problem(line):
        raise InputError(f"{where}: {problem}")
    return line.split()


def separator_problem(text: str) -> str | None:
    """A message if the text has a character that only some tools take for a separator."""
    if not (odd := _ODD_SEPARATOR.search(text)):
        return None
    around = text[max(odd.start() - 20, 0) : odd.end() + 20]
    if odd[0] == _BOM:
        return f"{around!r} has a byte-order mark. If two files were joined, start a line there."
    return (
        f"{around!r} has {unicodedata.name(odd[0], 'a control character').lower()} "
        f"(U+{ord(odd[0]):04X}), which may or may not separate two fields. "
        "Put a plain space, or remove it."
    )


def _strip(line: str) -> str:
    """Files joined with cat have a BOM on later lines too. A wide space may belong to a word."""
    line = line.strip(f" \t{_BOM}")
    return "" if line.isspace() else line


def _blocks(path: StrPath) -> Iterator[str]:
    """Yield the text in pieces that end with a line, unless that is too long."""
    kind, size = _compression(path)[0], 0
    try:
        # Bad bytes are let through the decoder so that the error can name their line.
        with open_text(path, "rt", encoding="utf-8-sig", errors="surrogateescape") as file:
            while block := file.read(_BLOCK):
                block += file.readline(MAX_LINE_LENGTH + 1)
                if kind != "text":
                    check_expansion(file, size := size + len(block), path)
                yield block
    except (EOFError, zlib.error, lzma.LZMAError, OSError) as error:
        # gzip and bz2 report bad data as an OSError too, but with no number.
        if isinstance(error, OSError) and error.errno is not None:
            raise unreadable(path, error) from None
        raise InputError(f"{path}: damaged {kind} file ({error}). Make it again.") from None


def _check_lines(path: StrPath, first: int, lines: list[str]) -> None:
    for number, line in enumerate(lines, first):
        if not _is_text(line):
            raise _not_text(path, f"{path}:{number}")
        if len(line) > MAX_LINE_LENGTH:
            raise InputError(
                f"{path}:{number}: the line is longer than {MAX_LINE_LENGTH} characters. "
                "Check that this is the text file you meant."
            )


def _not_text(path: StrPath, where: str) -> InputError:
    head = b""
    if os.path.isfile(path):  # A pipe cannot be read again.
        with open_text(path, "rb") as file:
            head = cast(bytes, file.read(16))
    for magic, advice in _BINARY_KINDS.items():
        if head.startswith(magic):
            return InputError(f"{path}: {advice}")
    return InputError(f"{where}: not UTF-8 text. Save the file as UTF-8.")


def _is_text(text: str) -> bool:
    try:
        return b"\0" not in text.encode()
    except UnicodeEncodeError:
        return False
