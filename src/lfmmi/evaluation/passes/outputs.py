"""A network's stored outputs, and the label priors that follow from them."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np

from lfmmi.errors import InputError
from lfmmi.files.matrix import matrix_writer, read_matrices
from lfmmi.files.text import StrPath

ARCHIVE = "outputs.ark"


def output_writer(folder: StrPath, rank: int | None = None) -> AbstractContextManager[Any]:
    """Open `outputs.ark` and `outputs.scp`, and yield `write(id, scores (frames, classes))`.

    With a `rank`, open that process's part instead, for `join_outputs`.
    """
    if rank is not None:
        return matrix_writer(_part(folder, rank))
    return matrix_writer(Path(folder, ARCHIVE), Path(folder, ARCHIVE).with_suffix(".scp"))


def join_outputs(folder: StrPath, world_size: int) -> None:
    """Replace the parts of all ranks with the files that one process would have written."""
    parts = [_part(folder, rank) for rank in range(world_size)]
    with output_writer(folder) as write:
        for part in parts:
            for key, scores in read_matrices(part).items():
                write(key, scores)
    for part in parts:
        part.unlink()


def _part(folder: StrPath, rank: int) -> Path:
    return Path(folder, f".partial-outputs.{rank}.ark")


def label_priors(folder: StrPath) -> np.ndarray:
    """Return (classes,) the mean over all stored frames of the outputs' softmax."""
    path = Path(folder, ARCHIVE)
    if not path.exists():
        raise InputError(f"{path}: not found. Evaluate with save_outputs=true to store outputs.")
    sums, frames = np.zeros(()), 0
    for key, scores in read_matrices(path).items():
        if not len(scores):
            continue
        peaks = scores.max(1, keepdims=True).astype(float)
        if not np.isfinite(peaks).all():
            raise InputError(f"{path}: the outputs of {key} are not finite. Check the model.")
        shares = np.exp(scores - peaks)
        sums = sums + (shares / shares.sum(1, keepdims=True)).sum(0)
        frames += len(scores)
    if not frames:
        raise InputError(f"{path}: holds no frames. Evaluate on a set with audio.")
    return sums / frames
