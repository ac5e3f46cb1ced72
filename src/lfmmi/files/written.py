"""Remembering that lfmmi wrote a file, when the file's format has no room to say so.

The mark is a digest of the file's name and content, and of the kind of output that it is. So a
file that the user edits or renames becomes the user's. The mark is kept in an extended attribute,
which moves with the file and adds nothing to the user's folder. Where the system has no such
attributes, it goes in the user's cache, in one list for each folder. A mark that is lost, or that
could not be stored, only means that replacing the file needs `--overwrite`.
"""

import hashlib
import os
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from lfmmi.files.cache import private_cache_dir, user_cache_dir

_ATTRIBUTE = "user.lfmmi.written"


def mark_written(path: Path, kind: str) -> None:
    """Mark a regular file, whose path has no links left in it."""
    with suppress(OSError):
        mark = _mark(path, kind)
        try:
            os.setxattr(path, _ATTRIBUTE, mark)
        except (AttributeError, OSError):  # Python has `setxattr` only on Linux.
            with open(private_cache_dir() / _list_name(path), "ab") as file:
                file.write(mark + b"\n")


def was_written(path: Path, kind: str) -> bool:
    """Whether `mark_written` was called for this file as it is now."""
    attribute, listed = None, frozenset[bytes]()
    with suppress(AttributeError, OSError):
        attribute = os.getxattr(path, _ATTRIBUTE)
    with suppress(OSError):
        marks = user_cache_dir() / _list_name(path)
        if (status := marks.stat()).st_uid == os.getuid():
            listed = _read_marks(marks, status.st_size, status.st_mtime_ns)
    if attribute is None and not listed:
        return False  # Without reading what may be gigabytes.
    try:
        mark = _mark(path, kind)
    except OSError:
        return False
    return mark == attribute or mark in listed


def _mark(path: Path, kind: str) -> bytes:
    digest = hashlib.sha256(os.fsencode(f"{kind}/{path.name}/"))
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: digest).hexdigest()[:32].encode()


def _list_name(path: Path) -> str:
    return f"written-{hashlib.sha256(os.fsencode(path.parent)).hexdigest()[:32]}.txt"


@lru_cache(maxsize=8)
def _read_marks(path: Path, size: int, modified: int) -> frozenset[bytes]:
    """The size and time are only there to make a changed list be read again."""
    return frozenset(path.read_bytes().split())
