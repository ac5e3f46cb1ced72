"""The limit on how far a compressed file may expand, which stops a decompression bomb."""

import os
from typing import Any

from lfmmi.errors import InputError

# Text compresses about 5 times, and the most repetitive manifests 100. gzip can reach 1,030.
MAX_RATIO = 200
UNCHECKED_BYTES = 16 << 20


def check_expansion(file: Any, expanded: int, where: object) -> None:
    """Refuse the open compressed `file` if it has expanded by over `MAX_RATIO` so far."""
    if expanded <= UNCHECKED_BYTES:
        return
    try:
        consumed = os.lseek(file.fileno(), 0, os.SEEK_CUR)
    except OSError:  # A pipe.
        return
    if expanded > MAX_RATIO * consumed:
        raise InputError(
            f"{where}: expands to over {MAX_RATIO} times its size, and so may have no end. "
            "If it is really that large, decompress it first."
        )
