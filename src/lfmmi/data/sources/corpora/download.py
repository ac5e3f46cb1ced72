"""Fetching a corpus once, for all runs."""

import errno
import gzip
import hashlib
import http.client
import logging
import os
import re
import shutil
import tarfile
import tempfile
import urllib.request
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from lfmmi.data.sources.request import as_path
from lfmmi.errors import InputError
from lfmmi.files.atomic import atomic_path
from lfmmi.files.cache import locked
from lfmmi.support.progress import progress

logger = logging.getLogger(__name__)

BY_HAND = "Try again, or fetch the corpus yourself and pass data.root=FOLDER."

_TIMEOUT_SECONDS = 60
_BLOCK_BYTES = 1 << 20
_NETWORK_ERRORS = (OSError, ValueError, http.client.HTTPException)


def download_folder(option: Any) -> Path:
    if option is not None:
        return as_path(option, "data.download_dir").absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "lfmmi")


def fetch(url: str, path: Path, md5: str | None = None) -> Path:
    """Download a file, unless it is there. It appears only when it has passed its checks.

    A download that stopped is resumed only if bad bytes would show: by `md5`, or by gzip's CRC.
    """
    with locked(path):
        if path.exists():
            return path
        logger.info("Downloading %s to %s", url, path)
        partial = partial_path(path)
        if not (md5 or path.suffix == ".gz"):
            partial.unlink(missing_ok=True)
        while True:
            resumed = partial.exists()
            _download(url, partial)
            if not (problem := _damage(partial, md5, path.suffix == ".gz")):
                return partial.replace(path)
            partial.unlink()
            if not resumed:
                raise InputError(f"{url}: {problem}. {BY_HAND}")
            logger.warning("%s: %s. Starting again.", partial, problem)


def partial_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.partial")


def listed_checksums(url: str) -> dict[str, str]:
    """By file name, from a list that `md5sum` wrote. Empty if the server has no such list."""
    try:
        with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
            text = response.read(_BLOCK_BYTES).decode(errors="replace")
    except _NETWORK_ERRORS:
        return {}
    return {name: md5 for md5, name in re.findall(r"^([0-9a-f]{32}) [ *](\S+)", text, re.M)}


def fetch_unpacked(url: str, folder: Path) -> Path:
    """Download a tar archive and unpack it as `folder`, which appears only when it is whole."""
    with locked(folder):
        if not folder.exists():
            with fetched_contents(url, folder.with_name(f"{folder.name}.tar.gz")) as contents:
                contents.rename(folder)
    return folder


def fetched_contents(
    url: str, archive: Path, md5: str | None = None
) -> AbstractContextManager[Path]:
    """`unpacked`, for the archive at `url`.

    A file at `archive` is the user's or Lhotse's, and is never changed. It is used if it is whole,
    and otherwise the download goes on from a copy of it.
    """
    ours = archive.with_name(f"lfmmi-download-{archive.name}")
    if archive.is_file() and not ours.exists():
        if not _damage(archive, md5, gzipped=True):
            return unpacked(archive, keep=True)
        if not partial_path(ours).exists():
            with atomic_path(partial_path(ours)) as copy:
                shutil.copyfile(archive, copy)
    return unpacked(fetch(url, ours, md5))


@contextmanager
def unpacked(archive: Path, *, keep: bool = False) -> Iterator[Path]:
    """Yield a temporary folder of a downloaded archive's contents.

    Unless it is to be kept, the archive is deleted once it is used, or if it is damaged. A full
    disk leaves it in place.
    """
    try:
        with tempfile.TemporaryDirectory(dir=archive.parent) as scratch:
            _extract(archive, Path(scratch, "all"))
            yield Path(scratch, "all")
    except (tarfile.TarError, EOFError, OSError, zlib.error) as error:
        is_intact = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EACCES)
        if not keep and not is_intact:
            archive.unlink()
        said = str(error).partition("\n")[0]
        raise InputError(f"{archive}: cannot be unpacked ({said}). {BY_HAND}") from None
    if not keep:
        archive.unlink()


def _extract(archive: Path, folder: Path) -> None:
    """Only files and folders, and none outside `folder`. tarfile's filters need Python 3.11.4."""
    folder.mkdir()
    with tarfile.open(archive) as tar:
        for member in tar:
            if os.path.isabs(member.name) or ".." in Path(member.name).parts:
                raise tarfile.TarError(f"{member.name} lies outside the archive's folder")
            path = folder / member.name
            if member.isdir():
                path.mkdir(parents=True, exist_ok=True)
            elif member.isfile() and (source := tar.extractfile(member)):
                path.parent.mkdir(parents=True, exist_ok=True)
                with source, path.open("wb") as target:
                    shutil.copyfileobj(source, target, _BLOCK_BYTES)


def _download(url: str, partial: Path) -> None:
    """Add to `partial` what it lacks."""
    have = partial.stat().st_size if partial.exists() else 0
    try:
        request = urllib.request.Request(url, headers={"Range": f"bytes={have}-"} if have else {})
        with urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS) as response:
            if response.headers.get_content_type() == "text/html":
                raise ValueError("the server sent a web page")
            size = int(response.headers.get("Content-Length") or 0)
            with (
                partial.open("ab" if response.status == 206 else "wb") as file,
                progress(partial.stem, size or None, "bytes") as advance,
            ):
                end = file.tell() + size
                while block := response.read(_BLOCK_BYTES):
                    advance(file.write(block))
                if file.tell() < end:
                    raise ValueError(f"it stopped after {file.tell()} of {end} bytes")
    except _NETWORK_ERRORS as error:
        if not (have and getattr(error, "code", None) == 416):  # There is nothing more to send.
            raise InputError(f"{url}: the download failed ({error}). {BY_HAND}") from None


def _damage(path: Path, md5: str | None, gzipped: bool) -> str | None:
    if md5:
        with path.open("rb") as file:
            found = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False))
        if found.hexdigest() != md5:
            return f"its MD5 checksum is {found.hexdigest()}, and the published one is {md5}"
    elif gzipped:
        try:
            with gzip.open(path) as stream:
                while stream.read(_BLOCK_BYTES):
                    pass
        except (EOFError, OSError, zlib.error) as error:
            return f"cannot be unpacked ({error})"
    return None
