"""Running one piece of array code through numpy on the CPU, and through torch elsewhere.

A search's step is dozens of operations on a few hundred values each, so its time is the cost of
calling them, and numpy's calls are several times cheaper. Code written against `xp` keeps to what
the two libraries spell alike.
"""

from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

Array = Any  # A numpy array or a tensor, whichever `xp` makes.


def fastest_library(device: torch.device) -> ModuleType:
    return np if device.type == "cpu" else torch


def as_array(xp: ModuleType, tensor: Tensor) -> Array:
    """The same memory, for `xp`. `torch.as_tensor` goes back."""
    return tensor.detach().numpy() if xp is np else tensor
