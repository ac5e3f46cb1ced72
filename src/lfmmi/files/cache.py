"""Making a cached file once, however many processes want it.

`get_or_make` keeps an entry at a path of the caller's choice, such as in a run's `cache_dir`.
`user_cached` keeps one in the user's cache, which is private, bounded and never needed.
"""

import errno
import hashlib
import logging
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from lfmmi.errors import InputError
from lfmmi.files.atomic import atomic_path
from lfmmi.version import RELEASE

logger = logging.getLogger(__name__)

T = TypeVar("T")

DEFAULT_LIMIT_GB = 10
_ENTRY_NAME = re.compile(r"(?P<partial>\.partial-[\d-]+-)?[\w-]+-[0-9a-f]{32}\.lfmmi")
_ABANDONED_AFTER_SECONDS = 24 * 3600
# Every entry of the user's cache gets this modification time. A later write changes it, which
# reveals damage without a checksum of gigabytes at each start. The access time says when the
# entry was last used.
_INTACT_MTIME = 1_000_000_000


def cache_key(sources: Iterable[object]) -> str:
    """A digest of the release and of all that an entry is made from.

    Args:
        sources: bytes, contiguous arrays, and plain values whose `repr` says all about them.
    """
    digest = hashlib.sha256(RELEASE.encode())
    for source in sources:
        try:
            data = memoryview(source)  # type: ignore[arg-type]
        except TypeError:
            data = memoryview(ascii(source).encode())
        digest.update(b"%d:" % data.nbytes)
        digest.update(data)
    return digest.hexdigest()[:32]


def get_or_make(
    path: Path,
    *,
    make: Callable[[], T],
    save: Callable[[T, Path], object],
    load: Callable[[Path], T | None],
) -> T:
    """Return the entry at `path`. If there is none, one process makes it while the others wait.

    Args:
        save: writes the value to the temporary path that it is given.
        load: raises any exception if the file is damaged, and returns None if it is out of date.
            Either way the entry is made again.
    """
    with ExitStack() as stack:
        value = _load_or_lock(path, load, stack)
        if value is None:
            value = make()
            with atomic_path(path) as partial:
                save(value, partial)
        return value


def user_cached(
    kind: str,
    sources: Iterable[object],
    *,
    make: Callable[[], T],
    save: Callable[[T, Path], object],
    load: Callable[[Path], T | None],
) -> T:
    """`get_or_make` in the user's cache. If that cannot be written, this returns `make()`.

    A new entry is loaded from its file too, so that its maker shares a memory map with the other
    processes. Files are replaced and unlinked, never rewritten, so a map stays valid.

    Args:
        kind: starts the file's name, such as "lm".
        sources: see `cache_key`. Include the version of the entry's format.
    """
    limit = _limit_in_bytes()
    name = f"{kind}-{cache_key(sources)}.lfmmi"

    def load_intact(path: Path) -> T | None:
        if path.stat().st_mtime != _INTACT_MTIME:
            raise InputError(f"{path} has changed since it was made.")
        loaded = load(path)
        with suppress(OSError):  # A read-only cache is still read.
            _mark_used(path)
        return loaded

    def save_intact(value: T, path: Path) -> None:
        with atomic_path(path) as partial:
            save(value, partial)
            partial.chmod(0o600)
            _mark_used(partial)

    if limit == 0:
        return make()
    with ExitStack() as stack:
        try:
            path = private_cache_dir() / name
            value = _load_or_lock(path, load_intact, stack)
        except (OSError, InputError) as error:
            _warn_not_cached(kind, error)
        else:
            if value is not None:
                return value
            value = made = make()
            try:
                save_intact(made, path)
                value = _load(path, load_intact)
                _evict(path, limit)
            except (OSError, InputError) as error:
                _warn_not_cached(kind, error)
            return made if value is None else value
    return make()


def user_cache_dir() -> Path:
    """The folder of the user's entries, which may not exist yet."""
    root = os.environ.get("LFMMI_CACHE_DIR")
    if not root:
        from platformdirs import user_cache_dir as platform_cache_dir

        root = platform_cache_dir("lfmmi")
    # A folder of our own, since the root may hold other files, or serve several users.
    return Path(os.path.expanduser(root), f"lfmmi-{os.getuid()}")


def private_cache_dir() -> Path:
    """`user_cache_dir`, made if need be, and closed to other users. Raises OSError."""
    folder = user_cache_dir()
    if not folder.exists():
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.stat()
    if status.st_uid != os.getuid():
        raise PermissionError(errno.EACCES, "it belongs to another user")
    if status.st_mode & 0o077:
        folder.chmod(0o700)
    return folder


@contextmanager
def locked(path: Path, *, wait: bool = True) -> Iterator[bool]:
    """Keep other processes from making `path` too. Yields whether this one has the lock."""
    from filelock import FileLock, Timeout  # Slow to import, and a cache hit does not need it.

    lock = FileLock(_lock_file(path))
    try:
        _lock_file(path).parent.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=wait)
    except Timeout:
        yield False
        return
    except OSError as error:
        raise InputError(
            f"{path.parent}: cannot be written ({error.strerror}). Choose another cache_dir."
        ) from error
    try:
        yield True
    finally:
        lock.release()


def _lock_file(path: Path) -> Path:
    return path.parent / ".locks" / path.name


def _load_or_lock(path: Path, load: Callable[[Path], T | None], stack: ExitStack) -> T | None:
    """The entry, or None once `stack` holds the lock under which to make it."""
    if (value := _load(path, load)) is not None:
        return value
    stack.enter_context(locked(path))
    return _load(path, load, warn=True)  # Another process may have made it meanwhile.


def _load(path: Path, load: Callable[[Path], T | None], *, warn: bool = False) -> T | None:
    if not os.path.exists(path):
        return None
    try:
        return load(path)
    except MemoryError:
        raise
    except Exception as error:  # A damaged file can fail in any way.
        if isinstance(error, OSError) and error.errno == errno.ENOMEM:
            raise MemoryError(f"{path} cannot be mapped") from error
        if warn:
            logger.warning("%s is damaged, and is being made again.", path)
        return None


def _limit_in_bytes() -> int:
    text = os.environ.get("LFMMI_CACHE_GB") or DEFAULT_LIMIT_GB
    with suppress(ValueError, OverflowError):
        if (limit := int(float(text) * 1e9)) >= 0:
            return limit
    raise InputError(f"LFMMI_CACHE_GB is {text!r}. Give a number of gigabytes, or 0 for no cache.")


def _mark_used(path: Path) -> None:
    os.utime(path, (time.time(), _INTACT_MTIME))


def _evict(newest: Path, limit: int) -> None:
    """Delete the least recently used entries beside `newest`, until the rest fit in `limit`."""
    entries = []
    for path in newest.parent.iterdir():
        if name := _ENTRY_NAME.fullmatch(path.name):
            with suppress(FileNotFoundError):  # Another process is evicting too.
                status = path.lstat()
                if name["partial"]:
                    if time.time() - status.st_ctime > _ABANDONED_AFTER_SECONDS:
                        path.unlink()
                elif status.st_size > limit:
                    logger.warning("%s is too large to keep. Raise LFMMI_CACHE_GB.", path)
                    path.unlink()
                else:
                    entries.append((path == newest, status.st_atime, status.st_size, path))
    total = 0
    for _, _, size, path in sorted(entries, reverse=True):
        total += size
        if total > limit:
            path.unlink(missing_ok=True)
            _lock_file(path).unlink(missing_ok=True)


def _warn_not_cached(kind: str, error: BaseException) -> None:
    cause = error.__cause__ or error.__context__ or error
    logger.warning(
        "The cache in %s cannot be written (%s), so the %s is made again at each start. "
        "Set LFMMI_CACHE_DIR to another folder.",
        user_cache_dir(),
        getattr(cause, "strerror", None) or cause,
        kind,
    )
