"""The end of a TDNN-F block in one pass: ReLU, batch normalisation, dropout and the bypass.

As separate torch operations these take a quarter of a training step on CPU. Every matrix is
(rows, dim) float32, or bfloat16 viewed as uint16, and every vector is (dim,): float64 if it
holds sums over the rows, and otherwise float32.
"""

from typing import Any, NamedTuple

import numpy as np

from lfmmi.support.jit import helper, kernel

_ZERO = np.float32(0)


class Dropout(NamedTuple):
    noise: Any  # (rows * dim,) int16, uniform
    threshold: np.float32  # Values whose noise is lower are dropped.
    scale: np.float32  # Of those that are kept.


@helper
def _load(row: Any, column: int) -> Any:
    value = row[column]
    if isinstance(value, np.float32):
        return np.float32(value)
    return np.uint32(np.uint32(value) << 16).view(np.float32)


@helper
def _store(row: Any, column: int, value: Any) -> None:
    if isinstance(row[column], np.float32):
        row[column] = value
    else:
        row[column] = np.uint32(np.float32(value).view(np.uint32) + 0x8000) >> 16  # Rounded.


@helper
def _relu(value: Any) -> Any:
    return _ZERO if value < 0 else value  # A NaN stays one.


@helper
def _mask(dropout: Dropout, position: int) -> Any:
    return dropout.scale if dropout.noise[np.uint64(position)] >= dropout.threshold else _ZERO


@kernel
def add_moments(wide: Any, centre: Any, sums: Any, squares: Any) -> None:
    """Add each column's sum of `relu(wide) - centre`, and of its square."""
    for row in range(len(wide)):
        values = wide[row]
        for column in range(len(centre)):
            value = _relu(_load(values, column)) - centre[column]
            sums[column] += value
            squares[column] += value * value


@kernel
def forward(
    wide: Any, bypass: Any, bypass_scale: Any, scale: Any, shift: Any, dropout: Dropout, out: Any
) -> None:
    """`out = dropout(relu(wide) * scale + shift) + bypass * bypass_scale`."""
    dim = len(scale)
    for row in range(len(wide)):
        values, inputs, outputs = wide[row], bypass[row], out[row]
        for column in range(dim):
            normalized = _relu(_load(values, column)) * scale[column] + shift[column]
            kept = normalized * _mask(dropout, row * dim + column)
            _store(outputs, column, kept + _load(inputs, column) * bypass_scale)


@kernel
def add_gradient_sums(
    wide: Any, upstream: Any, mean: Any, dropout: Dropout, sums: Any, products: Any
) -> None:
    """Add each column's sum of the masked gradient, and of that times `relu(wide) - mean`."""
    dim = len(mean)
    for row in range(len(wide)):
        values, gradients = wide[row], upstream[row]
        for column in range(dim):
            gradient = _load(gradients, column) * _mask(dropout, row * dim + column)
            sums[column] += gradient
            products[column] += gradient * (_relu(_load(values, column)) - mean[column])


@kernel
def backward(
    wide: Any, upstream: Any, scale: Any, slope: Any, offset: Any, dropout: Dropout, out: Any
) -> None:
    """Where `wide` is positive, `out = masked gradient * scale + wide * slope + offset`."""
    dim = len(scale)
    for row in range(len(wide)):
        values, gradients, outputs = wide[row], upstream[row], out[row]
        for column in range(dim):
            value = _load(values, column)
            gradient = _load(gradients, column) * _mask(dropout, row * dim + column)
            result = gradient * scale[column] + value * slope[column] + offset[column]
            _store(outputs, column, _ZERO if value <= 0 else result)
