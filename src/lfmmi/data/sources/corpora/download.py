"""Fetching a corpus once, for all runs."""

import http.client
import logging
import os
import tarfile
import tempfile
import urllib.request
import zlib
from pathlib import Path
from typing import Any

from lfmmi.data.cache import locked
from lfmmi.data.corpus import as_path
from lfmmi.errors import InputError
from lfmmi.files.atomic import atomic_path
from lfmmi.progress import progress

logger = logging.getLogger(__name__)

BY_HAND = "Try again, or fetch the corpus yourself and pass data.root=FOLDER."

_TIMEOUT_SECONDS = 60
_BLOCK_BYTES = 1 << 20


def download_folder(option: Any) -> Path:
    if option is not None:
        return as_path(option, "data.download_dir").absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "lfmmi")


def fetch(url: str, path: Path) -> Path:
    """Download a file, unless it is there."""
    with locked(path):
        if path.exists():
            return path
        logger.info("Downloading %s to %s", url, path)
        with atomic_path(path) as partial, partial.open("wb") as file:
            try:
                with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
                    size = int(response.headers.get("Content-Length") or 0)
                    with progress(path.name, size or None, "bytes") as advance:
                        while block := response.read(_BLOCK_BYTES):
                            advance(file.write(block))
                if file.tell() < size:
                    raise ValueError(f"it stopped after {file.tell()} of {size} bytes")
            except (OSError, ValueError, http.client.HTTPException) as error:
                raise InputError(f"{url}: the download failed ({error}). {BY_HAND}") from None
    return path


def fetch_unpacked(url: str, folder: Path) -> Path:
    """Download a tar archive and unpack it as `folder`, which appears only when it is whole."""
    with locked(folder):
        if folder.exists():
            return folder
        archive = fetch(url, folder.with_name(f"{folder.name}.tar.gz"))
        try:
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                with tarfile.open(archive) as tar:
                    tar.extractall(Path(scratch, "all"), filter="data")
                Path(scratch, "all").rename(folder)
        except (tarfile.TarError, EOFError, OSError, zlib.error) as error:
            said = str(error).partition("\n")[0]
            raise InputError(f"{url}: cannot be unpacked ({said}). {BY_HAND}") from None
        finally:
            archive.unlink()
    return folder
