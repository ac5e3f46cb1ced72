"""Working memory, kept from one call to the next.

malloc hands large blocks back to the system, and touching fresh pages again would take a fifth
or more of a step. So a large block is lent out, and comes back when nothing refers to it any more.
"""

from __future__ import annotations

import math
import weakref
from contextlib import suppress

import numpy as np
from numpy.typing import DTypeLike

from lfmmi.kernels.cpu.buffers import Array
from lfmmi.support.jit import CACHE_LINE

_MIN_POOLED_BYTES = 2 << 20
_MAX_IDLE_BYTES = 1 << 30

# No lock guards this, since a finalizer may run anywhere. Each block is claimed by one atomic pop.
_idle: list[Array] = []


def aligned(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """An uninitialised array that starts on a cache line."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    # Unlike torch, numpy asks Linux for huge pages, which makes the first touch much cheaper.
    padded = size + CACHE_LINE
    raw = np.empty(padded, np.uint8) if size < _MIN_POOLED_BYTES else _lend(padded)
    first = -raw.ctypes.data % CACHE_LINE
    return raw[first : first + size].view(dtype).reshape(shape)


def aligned_copy(values: Array, dtype: DTypeLike) -> Array:
    out = aligned(values.shape, dtype)
    out[...] = values
    return out


def release_memory() -> None:
    """Give the idle blocks back to the system."""
    _idle.clear()


def _lend(size: int) -> Array:
    blocks = []
    with suppress(IndexError):
        while True:
            blocks.append(_idle.pop(0))
    fitting = [index for index, block in enumerate(blocks) if size <= len(block) <= 4 * size]
    if fitting:
        block = blocks.pop(min(fitting, key=lambda index: len(blocks[index])))
    else:
        # Sizes have grown, so the smaller blocks go before the new one adds to the peak.
        blocks = [block for block in blocks if len(block) > size]
        block = np.empty(size, np.uint8)
    _idle.extend(blocks)
    # Going through a buffer makes views keep the loan alive, not only the block beneath it.
    loan = np.frombuffer(block.data, np.uint8)
    weakref.finalize(loan, _take_back, block)
    return loan


def _take_back(block: Array) -> None:
    if len(block) <= _MAX_IDLE_BYTES:
        _idle.append(block)
    with suppress(IndexError):
        while sum(map(len, _idle)) > _MAX_IDLE_BYTES:
            _idle.pop(0)
