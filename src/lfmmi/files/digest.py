"""A hash of a file's content, which is remembered so that a large file is read only once."""

import hashlib
import os
import time
from collections.abc import Callable

from lfmmi.files.array_file import FORMAT, map_arrays, save_arrays
from lfmmi.files.cache import user_cached
from lfmmi.files.missing import unreadable
from lfmmi.files.text import StrPath

_MIN_BYTES_TO_REMEMBER = 1 << 24  # Less is hashed in a few milliseconds.
# Two changes within one tick of a file system's clock leave the same times.
_FINE_TICK_SECONDS, _COARSE_TICK_SECONDS = 0.05, 2


def content_digest(path: StrPath) -> str:
    """The SHA-256 of a regular file."""

    def compute() -> str:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    try:
        return remembered("digest", path, compute)
    except OSError as error:
        raise unreadable(path, error) from None


def remembered(kind: str, path: StrPath, compute: Callable[[], str]) -> str:
    """Return `compute()`, which reads a regular file, or what it gave since the file last changed.

    It is remembered under the file's inode and times. A program can restore the size and the
    modification time of a file that it changes, but not the inode's change time.
    """
    status = os.stat(path)
    if status.st_size < _MIN_BYTES_TO_REMEMBER:
        return compute()

    def compute_after_tick() -> str:
        # Once the tick has passed, any change that `compute` misses also changes the key.
        has_fractions = status.st_ctime_ns % 10**9 != 0
        time.sleep(_FINE_TICK_SECONDS if has_fractions else _COARSE_TICK_SECONDS)
        return compute()

    # A device's number differs between the nodes that share a cache, so the path stands for it.
    identity = [os.path.realpath(path), status.st_ino, status.st_size]
    return user_cached(
        kind,
        [FORMAT, *identity, status.st_mtime_ns, status.st_ctime_ns],
        make=compute_after_tick,
        # With a checksum, since a damaged answer would be believed.
        save=lambda answer, entry: save_arrays({"answer": answer}, entry),
        load=lambda entry: str(map_arrays(entry)["answer"]),
    )
