"""A disk cache of the units, graphs and word LMs that a run would otherwise rebuild at each start.

An entry is named by a digest of all that it was made from. One process makes it while the others
wait, and all of them then read it, so that every rank and every restart has the same bits.
"""

from __future__ import annotations

import hashlib
import logging
import os
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

import torch

from lfmmi.errors import check_format
from lfmmi.files.cache import locked
from lfmmi.models.checkpoint import to_arrays, to_tensors, write_checkpoint
from lfmmi.version import RELEASE

logger = logging.getLogger(__name__)

VERSION = 1


def cached_state(
    cache_dir: str | Path, name: str, sources: Iterable[str], make: Callable[[], dict[str, Any]]
) -> dict[str, Any]:
    """Return `make()`, a dict of plain values and arrays, or what it gave for these sources."""
    path = Path(cache_dir, "lang", f"{name}-{text_digest([RELEASE, *sources])}.pt")
    if (entry := read_entry(path)) is None:
        with locked(path):
            if (entry := read_entry(path)) is None:
                if path.exists():
                    logger.warning("%s is damaged, and is being made again.", path)
                with _collected_warnings() as warnings:
                    state = make()
                entry = {"version": VERSION, "state": to_tensors(state), "warnings": warnings}
                write_checkpoint(entry, path)
                return state
    for warning in entry["warnings"]:  # Such as the words that the lexicon lacks.
        logger.warning("%s", warning)
    return to_arrays(entry["state"])


def read_entry(path: Path) -> dict[str, Any] | None:
    """None if the file is missing or damaged."""
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():
                return None
        entry = torch.load(path, map_location="cpu", weights_only=True)
        found = int(entry["version"])
    except Exception:  # A damaged archive or pickle can fail in any way.
        return None
    check_format(path, found, VERSION, "Upgrade lfmmi, or delete the file.")
    return entry


def text_digest(texts: Iterable[str]) -> str:
    digest = hashlib.sha256()
    for text in texts:
        digest.update(text.encode(errors="surrogatepass") + b"\0")
    return digest.hexdigest()[:32]


def file_digest(path: str | None) -> str:
    """Of a file, or a folder's files. What cannot be read is left for its reader to report."""
    if path and os.path.isdir(path):
        files = sorted(each for each in Path(path).glob("*") if each.is_file())
        return text_digest(f"{each.name} {file_digest(str(each))}" for each in files)
    try:
        with open(path or "", "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except (OSError, ValueError):
        return ""


@contextmanager
def _collected_warnings() -> Iterator[list[str]]:
    """Yield a list that is filled at the end of the block."""
    handler, messages = BufferingHandler(1000), list[str]()
    handler.setLevel(logging.WARNING)
    logging.getLogger("lfmmi").addHandler(handler)
    try:
        yield messages
    finally:
        logging.getLogger("lfmmi").removeHandler(handler)
    messages += [record.getMessage() for record in handler.buffer]
