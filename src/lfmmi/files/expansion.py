"""The limit on how far a compressed file may expand, which stops one that has no end."""

import os
from typing import Any

from lfmmi.errors import InputError

# Text shrinks to a fifth, and the most repetitive manifests to a hundredth. gzip stops at 1,030.
MAX_RATIO = 200
FREE_BYTES = 16 << 20


def check_expansion(file: Any, expanded: int, where: object) -> None:
    """Refuse the open compressed `file` if the `expanded` bytes so far came from too few."""
    if expanded <= FREE_BYTES:
        return
    try:
        consumed = os.lseek(file.fileno(), 0, os.SEEK_CUR)
    except OSError:  # A pipe.
        return
    if expanded > MAX_RATIO * consumed:
        raise InputError(
            f"{where}: expands to over {MAX_RATIO} times its size, and so may have no end. "
            "If it is sound, decompress it first."
        )
