"""Loading a file of `torch.save` safely: checked for damage, and with large arrays left on disk."""

import os
import warnings
import zipfile
from collections.abc import Iterable
from typing import IO, Any

import torch

from lfmmi.files.digest import remembered
from lfmmi.files.text import StrPath

# A larger array, as of a large LM, stays memory-mapped, and is checked once for each change of the
# file. Any other is checked and copied at each load.
_MAX_COPIED_BYTES = 1 << 23
_BLOCK_BYTES = 1 << 20


def load_archive(path: StrPath) -> Any:
    """Return the file's tensors and plain values, on the CPU. Nothing in it can run code.

    A damaged file may raise any exception, and raises `zipfile.BadZipFile` if a checksum fails.
    """
    with open(path, "rb") as file, zipfile.ZipFile(file) as archive:
        # torch does not verify the checksums, so it would load flipped bits as weights.
        entries = archive.infolist()
        _verify(archive, (entry for entry in entries if entry.file_size <= _MAX_COPIED_BYTES))
        if large := [entry for entry in entries if entry.file_size > _MAX_COPIED_BYTES]:
            remembered("checked", path, lambda: _verify(archive, large))
        can_map = all(entry.compress_type == zipfile.ZIP_STORED for entry in entries)
        file.seek(0)
        with warnings.catch_warnings(action="ignore"):
            return torch.load(
                _own_path(file, path), map_location=_copy_if_small, weights_only=True, mmap=can_map
            )


def _verify(archive: zipfile.ZipFile, entries: Iterable[zipfile.ZipInfo]) -> str:
    for entry in entries:
        with archive.open(entry) as stream:
            while stream.read(_BLOCK_BYTES):  # The last read compares the checksum.
                pass
    return "intact"


def _own_path(file: IO[bytes], path: StrPath) -> str:
    """A path to the open file itself, even if a run replaces its last.ckpt meanwhile."""
    own = f"/proc/self/fd/{file.fileno()}"
    return own if os.path.exists(own) else os.fspath(path)


def _copy_if_small(storage: Any, _device: str) -> Any:
    return storage.clone() if storage.nbytes() <= _MAX_COPIED_BYTES else storage
