"""Kaldi's normalisation of stored features by each speaker's mean and variance."""

from __future__ import annotations

from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from lfmmi.data.corpus import Split
from lfmmi.errors import InputError
from lfmmi.files.matrix import Matrix
from lfmmi.support.progress import progress

_VARIANCE_FLOOR = 1e-20  # Kaldi's.


def apply_cmvn(matrix: Matrix, stats: NDArray[np.float64], variance: bool, where: str) -> Matrix:
    """Kaldi's `apply-cmvn`.

    Args:
        matrix: (frames, dims)
        stats: (2, dims + 1) the sums and the frame count, then the sums of squares.
    """
    dims = matrix.shape[1]
    if stats.shape not in ((2, dims + 1), (1 + variance, dims + 1)):
        raise InputError(
            f"{where}: statistics of shape {stats.shape} do not fit features of {dims} dimensions. "
            "Run steps/compute_cmvn_stats.sh again, or pass data.cmvn=none."
        )
    if not (np.isfinite(stats).all() and stats[0, -1] >= 1):
        raise InputError(
            f"{where}: the statistics count no frames, or are not finite. "
            "Run steps/compute_cmvn_stats.sh again."
        )
    with np.errstate(over="ignore", invalid="ignore"):
        mean = stats[0, :-1] / stats[0, -1]
        centred = matrix - mean
        if variance:
            centred /= np.sqrt(np.maximum(stats[1, :-1] / stats[0, -1] - mean**2, _VARIANCE_FLOOR))
        return centred.astype(np.float32)


class SpeakerStatistics:
    """What `steps/compute_cmvn_stats.sh` would write, for a split that has no `cmvn.scp`."""

    def __init__(self, split: Split, dims: int) -> None:
        assert split.features is not None
        self._speakers = split.speakers
        self._stats: dict[str, NDArray[np.float64]] = {}
        with progress(f"Statistics of {split.name}", len(split), "utterances") as advance:
            for row, speaker in enumerate(split.speakers):
                # A faulty matrix is reported when it is used, and must not spoil the others.
                with suppress(InputError):
                    self._add(speaker, np.asarray(split.features[row], np.float64), dims)
                advance(1)

    def _add(self, speaker: str, matrix: NDArray[np.float64], dims: int) -> None:
        """Count a (frames, dims) matrix, if it is finite and of the right width."""
        if matrix.size and matrix.shape[1:] == (dims,) and np.isfinite(matrix).all():
            stats = self._stats.setdefault(speaker, np.zeros((2, dims + 1)))
            stats[:, :-1] += matrix.sum(0), np.square(matrix).sum(0)
            stats[0, -1] += len(matrix)

    def apply(self, matrix: Matrix, row: int, variance: bool) -> Matrix:
        """Normalise the (frames, dims) matrix of that row."""
        speaker = self._speakers[row]
        if not matrix.size or speaker not in self._stats:
            return matrix
        return apply_cmvn(matrix, self._stats[speaker], variance, f"Speaker {speaker}")
