"""Reading text files line by line."""

import gzip
import os
import zlib
from collections.abc import Iterator

from lfmmi.errors import InputError
from lfmmi.files.missing import unreadable

MAX_LINE_LENGTH = 1 << 20
_BLOCK = 1 << 16

StrPath = str | os.PathLike[str]


def read_lines(path: StrPath) -> Iterator[tuple[int, str]]:
    """Yield the number and stripped text of each non-blank line of a UTF-8 file, or of a `.gz`."""
    for first, lines in read_line_blocks(path):
        for number, line in enumerate(lines, first):
            if line:
                yield number, line


def read_line_blocks(path: StrPath) -> Iterator[tuple[int, list[str]]]:
    """Yield stripped lines, blank ones too, many at a time, with the number of the first."""
    opener = gzip.open if os.fspath(path).endswith(".gz") else open
    try:
        # Bad bytes are let through the decoder so that the error can name their line.
        with opener(path, "rt", encoding="utf-8-sig", errors="surrogateescape") as file:
            first = 1
            while block := file.read(_BLOCK):
                block += file.readline(MAX_LINE_LENGTH + 1)
                lines = block.removesuffix("\n").split("\n")
                if len(block) > MAX_LINE_LENGTH or not _is_text(block):
                    _check_lines(path, first, lines)
                yield first, list(map(str.strip, lines))
                first += len(lines)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path}: damaged gzip file ({error}). Make it again.") from None
    except OSError as error:
        raise unreadable(path, error) from None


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
