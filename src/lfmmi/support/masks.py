"""Finding the true stretches of a boolean array."""

import numpy as np
from numpy.typing import NDArray


def runs(mask: NDArray[np.bool_], least: int = 1) -> list[tuple[int, int]]:
    """The start and end of each run of `least` or more true values in a (length,) mask."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)
    return [(start, end) for start, end in edges.tolist() if end - start >= least]
