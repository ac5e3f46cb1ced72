"""Making a cached file once, however many processes want it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lfmmi.errors import InputError


@contextmanager
def locked(path: Path, *, wait: bool = True) -> Iterator[bool]:
    """Keep other processes from making `path` too. Yields whether this one has the lock."""
    from filelock import FileLock, Timeout

    lock = FileLock(path.parent / ".locks" / path.name)
    try:
        (path.parent / ".locks").mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=wait)
    except Timeout:
        yield False
        return
    except OSError as error:
        raise InputError(
            f"{path.parent}: cannot be written ({error.strerror}). Choose another cache_dir."
        ) from None
    try:
        yield True
    finally:
        lock.release()
