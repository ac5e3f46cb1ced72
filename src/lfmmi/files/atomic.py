"""Writing a file so that a reader, or a crash, sees the old one or the whole new one."""

import os
import shutil
import stat
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lfmmi.errors import InputError
from lfmmi.files.text import StrPath

_MAX_LINKS = 40


@contextmanager
def atomic_path(path: StrPath) -> Iterator[Path]:
    """Yield a temporary path to write, whose content goes to `path` if the block succeeds.

    A symbolic link is followed, a pipe or a device is written into, and a file keeps its mode.
    Whether the file may be replaced is for `files.outputs` to say.
    """
    # The end of the name chooses a compression, and the whole may be as long as a name can be.
    name = os.fsencode(Path(path).name)[-200:].decode(errors="ignore")
    name = f".partial-{os.getpid()}-{threading.get_native_id()}-{name}"
    try:
        with (_copying if is_stream(path) else _replacing)(path, name) as partial:
            yield partial
    except BrokenPipeError:  # Its reader has seen enough, as `head` does.
        raise
    except OSError as error:
        raise unwritable(path, error.strerror or str(error)) from None


def write_text(path: StrPath, text: str) -> None:
    with atomic_path(path) as partial:
        partial.write_text(text, encoding="utf-8")


def is_stream(path: StrPath) -> bool:
    """Whether this is a pipe, a device, or an open descriptor such as /dev/stdout."""
    try:
        mode = os.stat(path).st_mode
    except OSError:
        return False
    return not stat.S_ISDIR(mode) and (not stat.S_ISREG(mode) or _descriptor(path) is not None)


def unwritable(path: StrPath, reason: str) -> InputError:
    return InputError(
        f"{path}: cannot be written ({reason}). Check the path, its permissions and the free space."
    )


@contextmanager
def _replacing(path: StrPath, name: str) -> Iterator[Path]:
    target = Path(os.path.realpath(path))
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.parent / name
    try:
        try:
            old = target.stat()
            partial.touch(mode=0o600)  # The old file may be private.
        except FileNotFoundError:
            old = None
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        if old is not None:
            # Only root may give a file away, and some file systems have no owners or modes.
            for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
                with suppress(OSError):
                    os.chown(partial, owner, group)
            with suppress(OSError):
                partial.chmod(stat.S_IMODE(old.st_mode))
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def _copying(path: StrPath, name: str) -> Iterator[Path]:
    """The writer still gets a real file, since it may seek, or fail halfway."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder, name)
        sys.stdout.flush()
        # Opening /dev/stdout anew would empty a file that the shell is appending to.
        descriptor = _descriptor(path)
        with (
            open(Path(folder, name), "rb") as source,
            open(path if descriptor is None else os.dup(descriptor), "wb") as stream,
        ):
            shutil.copyfileobj(source, stream)


def _descriptor(path: StrPath) -> int | None:
    """The descriptor of this process that the path leads to, such as 1 for /dev/stdout."""
    for _ in range(_MAX_LINKS):
        folder, name = os.path.split(path)
        if name.isdecimal() and os.path.realpath(folder) == os.path.realpath("/dev/fd"):
            return int(name)
        if not os.path.islink(path):
            break
        path = os.path.join(folder, os.readlink(path))
    return None
