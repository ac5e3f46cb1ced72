"""Numpy arrays: type names for those of any width, and making one of a caller's tensor."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.integer[Any]]
Floats = NDArray[np.floating[Any]]


def as_array(values: Any) -> NDArray[Any]:
    """`np.asarray`, also for a tensor on any device, in bfloat16, or with a gradient."""
    torch = sys.modules.get("torch")  # If it has not been imported, there are no tensors.
    if torch is not None and isinstance(values, torch.Tensor):
        values = values.float() if values.dtype == torch.bfloat16 else values
        return values.numpy(force=True)
    return np.asarray(values)
