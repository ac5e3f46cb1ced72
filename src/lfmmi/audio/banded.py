"""Multiplying by a matrix that is zero outside a band, as mel and resampling filters are."""

import numpy as np
from numpy.typing import NDArray

from lfmmi.support.arrays import Floats

TILE_COLUMNS = 16
# OpenBLAS, which numpy ships, gives a product of more multiplications to a pool of threads. The
# pools of many loader workers would fight over the cores, and could change the result's bits.
_MAX_MULTIPLICATIONS = 1 << 18


class BandedMatrix:
    """A matrix as tiles of neighbouring columns, each without its leading and trailing zeros."""

    def __init__(self, matrix: Floats) -> None:
        self.columns = matrix.shape[1]
        self._tiles = []
        for first in range(0, self.columns, TILE_COLUMNS):
            columns = slice(first, first + TILE_COLUMNS)
            used = np.flatnonzero(matrix[:, columns].any(1))
            band = slice(used[0], used[-1] + 1) if len(used) else slice(0, 1)
            self._tiles.append((band, columns, matrix[band, columns].astype(np.float32)))
        largest = max(weights.size for _, _, weights in self._tiles)
        self._rows_per_step = max(_MAX_MULTIPLICATIONS // largest, 1)

    def transform(self, rows: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return `rows @ matrix`, computed on the calling thread."""
        result = np.empty((len(rows), self.columns), np.float32)
        for first in range(0, len(rows), self._rows_per_step):
            step = slice(first, first + self._rows_per_step)
            for band, columns, weights in self._tiles:
                np.matmul(rows[step, band], weights, out=result[step, columns])
        return result


def overlapping_rows(samples: NDArray[np.float32], length: int, shift: int) -> NDArray[np.float32]:
    """A (rows, length) view of contiguous (samples,), with a row every `shift` samples."""
    count = max(1 + (len(samples) - length) // shift, 0)
    strides = shift * samples.itemsize, samples.itemsize
    return np.ndarray((count, length), samples.dtype, samples, strides=strides)
