"""A disk cache of the units, graphs and word LMs that a run would otherwise rebuild at each start.

An entry is named by a digest of all that it was made from. It also keeps the warnings of its
making, such as the words that the lexicon lacks, so that every start gives them.
"""

import hashlib
import logging
import os
from collections.abc import Callable, Iterable
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

from lfmmi.errors import InputError
from lfmmi.files.cache import cache_key, get_or_make
from lfmmi.files.digest import content_digest
from lfmmi.files.text import StrPath
from lfmmi.models.archive import load_archive
from lfmmi.models.checkpoint import to_arrays, to_tensors, write_checkpoint

logger = logging.getLogger(__name__)

_MAX_WARNINGS = 1000


def cached_state(
    cache_dir: StrPath, name: str, sources: Iterable[object], make: Callable[[], dict[str, Any]]
) -> dict[str, Any]:
    """Return `make()`, a dict of plain values and arrays, or what it gave for these sources."""

    def make_entry() -> dict[str, Any]:
        handler = BufferingHandler(_MAX_WARNINGS)
        handler.setLevel(logging.WARNING)
        logging.getLogger("lfmmi").addHandler(handler)
        try:
            state = make()
        finally:
            logging.getLogger("lfmmi").removeHandler(handler)
        return {"state": state, "warnings": [record.getMessage() for record in handler.buffer]}

    def load_entry(path: Path) -> dict[str, Any]:
        entry = read_entry(path)
        for warning in entry["warnings"]:
            logger.warning("%s", warning)
        return entry

    entry = get_or_make(
        Path(cache_dir, "lang", f"{name}-{cache_key(sources)}.pt"),
        make=make_entry,
        save=lambda entry, path: write_checkpoint(to_tensors(entry), path),
        load=load_entry,
    )
    state: dict[str, Any] = entry["state"]
    return state


def read_entry(path: Path) -> dict[str, Any]:
    """Raises if the file is damaged."""
    entry: dict[str, Any] = to_arrays(load_archive(path))
    return entry


def text_digest(texts: Iterable[str]) -> str:
    digest = hashlib.sha256()
    for text in texts:
        digest.update(text.encode(errors="surrogatepass") + b"\0")
    return digest.hexdigest()[:32]


def file_digest(path: StrPath | None) -> str:
    """Of a file, or a folder's files. Empty for a pipe, and for what cannot be read."""
    if path and os.path.isdir(path):
        files = sorted(file for file in Path(path).glob("*") if file.is_file())
        return text_digest(f"{file.name} {file_digest(file)}" for file in files)
    try:
        return content_digest(path) if path and os.path.isfile(path) else ""
    except InputError:  # Its reader will report it.
        return ""
