"""Taking numpy arrays and torch tensors alike, without importing torch.

A search's step is dozens of operations on a few hundred values each, so its time is the cost of
calling them. numpy's calls are several times cheaper than torch's on any device, so the searches
keep their beams in numpy. Only a model that they call stays in its own library, on its own device.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np

from lfmmi.support.arrays import Floats, Ints, as_array

Array = Any  # A numpy array, or a tensor on any device.


def is_tensor(values: object) -> bool:
    torch = sys.modules.get("torch")  # If it has not been imported, there are no tensors.
    return torch is not None and isinstance(values, torch.Tensor)


def like(example: Array, values: Ints) -> Array:
    """`values`, as a tensor on the example's device if the example is a tensor."""
    if is_tensor(example):
        return sys.modules["torch"].from_numpy(values).to(example.device)
    return values


def as_scores(values: Array) -> Floats:
    """A numpy array in at least single precision, since scores are summed."""
    array = as_array(values)
    return array.astype(np.promote_types(array.dtype, np.float32), copy=False)


def best_columns(scores: Array) -> tuple[Floats, Ints]:
    """The maxima of (..., classes), NaN if any score is, and their columns. Both are (...)."""
    if is_tensor(scores) and not scores.is_cpu:  # Copy only the result to the host.
        values, columns = scores.max(-1)
        return as_scores(values), as_array(columns)
    scores = as_scores(scores)
    columns = scores.argmax(-1)
    return np.take_along_axis(scores, columns[..., None], -1)[..., 0], columns


@contextmanager
def without_gradients() -> Iterator[None]:
    torch = sys.modules.get("torch")
    with nullcontext() if torch is None else torch.inference_mode():
        yield
