"""The one rule on which files a command may replace or delete.

A command never touches one of its inputs. It replaces a file that is its own, and any other only
when told to overwrite. A file is its own if either of these holds:

- It is in the versioned format that the command writes, or belongs to a run or an evaluation.
- lfmmi wrote it as the same kind of output, and it is unchanged since (see `files.written`).

    outputs = Outputs("lm", inputs=texts, overwrite=args.overwrite)
    outputs.check(args.out)  # Before the work starts.
    lm = estimate(texts)
    with outputs.writing(args.out):
        lm.write(args.out)
"""

import errno
import os
import stat
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from lfmmi.errors import InputError
from lfmmi.files.atomic import is_stream, unwritable, write_text
from lfmmi.files.text import StrPath
from lfmmi.files.written import mark_written, was_written

_MAX_PICKLE_BYTES = 1 << 28


class Outputs:
    """The files that one command writes.

    Args:
        kind: what they are, such as "lm" or "transcript". It is part of each file's mark, so that
            one command's output is not another's to replace. Keep it the same in every release.
        inputs: see `add_inputs`.
        option: how the user says to overwrite, for the refusal: "overwrite=true" under Hydra.
        is_own: tells a file of this kind by its versioned format, or by the run or evaluation
            that it belongs to.
    """

    def __init__(
        self,
        kind: str,
        *,
        inputs: Iterable[StrPath | None] = (),
        overwrite: bool = False,
        option: str = "--overwrite",
        is_own: Callable[[Path], bool] | None = None,
    ) -> None:
        if not isinstance(overwrite, bool):
            raise InputError(f"overwrite must be true or false, not {overwrite!r}.")
        self._kind, self._overwrite, self._option = kind, overwrite, option
        self._is_own = is_own
        self._unread_inputs: list[Iterable[StrPath | None]] = [["/dev/stdin"], inputs]
        self._inputs: dict[tuple[int, int], StrPath] = {}

    def add_inputs(self, paths: Iterable[StrPath | None]) -> None:
        """Protect files that the command reads. What is no file, such as None, is passed over.

        The paths are looked at only if an output exists already, so they may be a whole corpus.
        """
        self._unread_inputs.append(paths)

    def check(self, *paths: StrPath) -> None:
        """Refuse unless all these paths may be written."""
        foreign = []
        for path in paths:
            if (source := self.input_at(path)) is not None:
                alias = "" if os.fspath(source) == os.fspath(path) else f" ({source})"
                raise InputError(f"{path}: is also an input{alias}. Write the output elsewhere.")
            if not is_stream(path):
                _check_writable(path)
                if _real(path).exists() and not self._overwrite and not self.owns(path):
                    foreign.append(path)
        if foreign:
            others = f" The same goes for {len(foreign) - 1} more." if len(foreign) > 1 else ""
            raise InputError(
                f"{foreign[0]}: exists, and would be replaced, but it is not known as this "
                f"command's own unchanged output.{others} Write the output elsewhere, or give "
                f"{self._option}."
            )

    @contextmanager
    def writing(self, *paths: StrPath) -> Iterator[None]:
        """Check the paths again, and mark as our own those that the block writes."""
        self.check(*paths)
        files = {_real(path): _version(path) for path in paths if not is_stream(path)}
        try:
            yield
        finally:
            for file, before in files.items():
                if _version(file) != before:
                    mark_written(file, self._kind)

    def write_text(self, path: StrPath, text: str) -> None:
        with self.writing(path):
            write_text(path, text)

    def remove(self, path: StrPath) -> None:
        """Delete an earlier output that would pass for a new one. Any other file stays."""
        if self.owns(path) and self.input_at(path) is None:
            try:
                _real(path).unlink(missing_ok=True)
            except OSError as error:
                raise unwritable(path, error.strerror or str(error)) from None

    def owns(self, path: StrPath) -> bool:
        file = _real(path)
        if is_stream(path) or not os.path.isfile(file):
            return False
        # The file that a link leads to is judged, not the link: it may lie outside the run.
        return bool(self._is_own and self._is_own(file)) or was_written(file, self._kind)

    def input_at(self, path: StrPath) -> StrPath | None:
        """The input that is the same file as `path`, under whatever name or link."""
        if (identity := _identity(_real(path))) is None:
            return None
        while self._unread_inputs:
            for source in self._unread_inputs.pop():
                if source is not None and (found := _identity(source)) is not None:
                    self._inputs.setdefault(found, source)
        return self._inputs.get(identity)


def named_paths(settings: object) -> Iterator[StrPath]:
    """Every string in nested settings. Those that name files are a command's inputs."""
    if isinstance(settings, str | os.PathLike):
        yield settings
    elif isinstance(settings, Mapping | list | tuple):
        for value in settings.values() if isinstance(settings, Mapping) else settings:
            yield from named_paths(value)


def is_checkpoint(path: Path) -> bool:
    """Whether this is a checkpoint of any release of lfmmi. It loads neither torch nor weights."""
    try:
        with zipfile.ZipFile(path) as archive:
            name = next(name for name in archive.namelist() if name.endswith("/data.pkl"))
            with archive.open(name) as file:
                pickled = file.read(_MAX_PICKLE_BYTES)
    except Exception:  # A damaged archive can fail in any way.
        return False
    # Pickle stores a string as X, its length in four bytes, and its letters.
    keys = (b"lfmmi", b"format", b"state_dict")
    return all(b"X" + len(key).to_bytes(4, "little") + key in pickled for key in keys)


def _check_writable(path: StrPath) -> None:
    file = _real(path)
    if os.path.isdir(file):
        raise InputError(f"{path}: is a folder. Give a file name.")
    folder = next(parent for parent in file.parents if os.path.exists(parent))
    if not folder.is_dir():
        raise unwritable(path, f"{folder} is not a folder")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise unwritable(path, os.strerror(errno.EACCES))
    try:
        file.stat()
    except FileNotFoundError:
        pass
    except OSError as error:  # Such as a name that is too long, or a loop of links.
        raise unwritable(path, error.strerror or str(error)) from None


def _real(path: StrPath) -> Path:
    return Path(os.path.realpath(path))


def _identity(path: StrPath) -> tuple[int, int] | None:
    """What a regular file shares with all its links. One terminal may be input and output."""
    with suppress(OSError, ValueError):
        status = os.stat(path)
        if stat.S_ISREG(status.st_mode):
            return status.st_dev, status.st_ino
    return None


def _version(path: StrPath) -> tuple[int, int] | None:
    """What changes when a file is written or replaced."""
    with suppress(OSError):
        status = _real(path).stat()
        return status.st_ino, status.st_mtime_ns
    return None
