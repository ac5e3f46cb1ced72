"""Writing a file so that a reader, or a crash, sees the old one or the whole new one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lfmmi.errors import InputError
from lfmmi.files.text import StrPath


@contextmanager
def atomic_path(path: StrPath) -> Iterator[Path]:
    """Yield a temporary path to write, which replaces `path` if the block succeeds."""
    target = Path(path)
    # The end of the name chooses a compression, and the whole may be as long as a name can be.
    name = os.fsencode(target.name)[-200:].decode(errors="ignore")
    partial = target.parent / f".partial-{os.getpid()}-{name}"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"{target}: cannot be written ({error.strerror or error}). "
            "Check the path, its permissions and the free space."
        ) from None


def write_text(path: StrPath, text: str) -> None:
    with atomic_path(path) as partial:
        partial.write_text(text, encoding="utf-8")
