"""Reading text files line by line."""

import gzip
import os
import zlib
from collections.abc import Iterator

from lfmmi.errors import InputError

MAX_LINE_LENGTH = 1 << 20

StrPath = str | os.PathLike[str]


def read_lines(path: StrPath) -> Iterator[tuple[int, str]]:
    """Yield the number and stripped text of each non-blank line of a UTF-8 file, or of a `.gz`."""
    opener = gzip.open if os.fspath(path).endswith(".gz") else open
    try:
        # Bad bytes are let through the decoder so that the error can name their line.
        with opener(path, "rt", encoding="utf-8-sig", errors="surrogateescape") as file:
            for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_LENGTH + 1), ""), 1):
                if len(line) > MAX_LINE_LENGTH:
                    raise InputError(
                        f"{path}:{number}: the line is longer than {MAX_LINE_LENGTH} characters. "
                        "Check that this is the text file you meant."
                    )
                if "\0" in line or not (line.isascii() or _is_utf8(line)):
                    raise InputError(f"{path}:{number}: not UTF-8 text. Save the file as UTF-8.")
                if stripped := line.strip():
                    yield number, stripped
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path}: damaged gzip file ({error}). Make it again.") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path.") from None


def _is_utf8(line: str) -> bool:
    try:
        line.encode()
    except UnicodeEncodeError:
        return False
    return True
