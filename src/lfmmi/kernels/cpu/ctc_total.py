"""A confident model's CTC total, to float64's precision.

In float32 each frame moves the log total by up to 1e-7 however small it is, and a trained model's
can be 1e-4 in all. The paths of such a total are not far from 1, so they need no wide numbers.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lfmmi.kernels.cpu.buffers import Array, lanes_of
from lfmmi.support.jit import helper, kernel
from lfmmi.support.jit.vector_math import (
    flush_denormals,
    power_of_two,
    restore_denormals,
    wide_exp,
)
from lfmmi.support.jit.vectors import gather, scalars, vectors, zeros

_WIDTH = 8
_LANES = lanes_of(np.float64, _WIDTH)
_ROUNDING = 1e-7  # a frame
_TOLERANCE = 1e-5  # relative


def refined(
    total: float, scores: Array, stride: int, targets: Array, length: int, size: int, skips: Array
) -> float:
    """Return `total` if it is large beside its rounding, and otherwise compute it again."""
    rounding = _ROUNDING * length
    if abs(total) * _TOLERANCE >= rounding:
        return total
    state = np.zeros((3, len(targets)))
    state[2] = skips
    probability = _probability(scores, stride, targets, length, size, state)
    # Unnormalised scores can take a path out of float64's range and back again.
    if probability > 0 and abs(math.log(probability) - total) < 10 * rounding:
        return math.log(probability)
    return total


@helper
def _exp(x: Any) -> Any:
    mantissa, exponent = wide_exp(x)
    return mantissa * power_of_two(exponent)


@kernel
def _probability(
    scores: Array, stride: int, targets: Array, length: int, size: int, state: Array
) -> float:
    """The forward recursion of `ctc`. `state` holds the blanks, the labels and the skips."""
    mode, zero = flush_denormals(), zeros(_LANES)
    columns, skip = scalars(targets, 0), vectors(state, 2, zero)
    blank, prior = vectors(state, 0, zero), vectors(state, 1, zero)
    label = vectors(scalars(state, 1), 1, zero)
    state[0, 0] = 1
    for t in range(length):
        frame = scalars(scores, t * stride)
        pause = _exp(zero + np.float64(frame[columns[size]]))
        # Downwards, so that the prior label is still the last frame's.
        for k in range(min(t, size) // _WIDTH, -1, -1):
            stayed, arrived = blank[k], prior[k]
            emission = _exp(gather(frame, columns, k * _WIDTH, zero))
            label[k] = (label[k] + stayed + skip[k] * arrived) * emission
            blank[k] = (stayed + arrived) * pause
    restore_denormals(mode)
    return state[0, size] + state[1, size]
