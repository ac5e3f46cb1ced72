"""Computing with what sliced_matrix.py stores. hmm_block.py explains `zero` and `empty`."""

from __future__ import annotations

from typing import Any

import numpy as np

from lfmmi.kernels.cpu.buffers import Array
from lfmmi.kernels.cpu.sliced_matrix import TILE, SlicedMatrix
from lfmmi.support.jit import helper
from lfmmi.support.jit.tiles import read_rows, repeat, split, spread_columns, take_rows
from lfmmi.support.jit.vector_math import fma, maximum, prefetch
from lfmmi.support.jit.vectors import opaque, scalars, width_of

_WEIGHTS_AHEAD = 512  # How far ahead they are prefetched.


@helper
def rows_in(empty: Any, zero: Any) -> Any:
    return width_of(empty) // width_of(zero)


@helper
def sum_rows(vector: Any, zero: Any) -> Any:
    rows = split(vector, zero)
    total = rows[0]
    for k in range(1, len(rows)):
        total += rows[k]
    return total


@helper
def max_rows(vector: Any, zero: Any) -> Any:
    rows = split(vector, zero)
    largest = rows[0]
    for k in range(1, len(rows)):
        largest = maximum(rows[k], largest)
    return largest


@helper
def read_factors(table: Array, k: int, zero: Any, like: Any) -> Any:
    """Four vectors with a factor for each row, from the k-th slice that `by_slice` stored."""
    return spread_columns(scalars(scalars(table, 0), 4 * k * rows_in(like, zero)), zero, like)


@helper
def gather_rows(values: Any, eighths: Any, vector: int, like: Any) -> Any:
    """The rows of `values` that `eighths` lists for the given one of its vectors."""
    first = vector * rows_in(like, values[0])
    return read_rows(take_rows(values, scalars(eighths, first), like))


@helper
def multiply(matrix: SlicedMatrix, k: int, values: Any, sums: Any, zero: Any) -> Any:
    """Add slice k of the matrix, times the rows at `values`, to four vectors of sums."""
    a, b, c, d = sums
    rows, header = rows_in(a, zero), scalars(scalars(matrix.slices, 0), 4 * k)
    steps, shared = np.int64(header[0]), header[1]
    columns = scalars(matrix.columns, header[2])
    weights = scalars(scalars(matrix.weights, 0), header[3])
    # The loops are short. Unrolled, they would lose more on their odd steps than they gain.
    if shared:
        while steps:
            weight = _read_weights(weights, zero, a)
            # Vectors of one row all belong to the same tile, and so read the same column.
            tiles = take_rows(values, columns, a)
            a = fma(weight[0], repeat(tiles[0][0], a), a)
            b = fma(weight[1], repeat(tiles[1 % len(tiles)][0], a), b)
            c = fma(weight[2], repeat(tiles[2 % len(tiles)][0], a), c)
            d = fma(weight[3], repeat(tiles[3 % len(tiles)][0], a), d)
            columns, weights = scalars(columns, rows), scalars(weights, 4 * rows)
            steps = opaque(steps - 1)
    else:
        while steps:
            weight = _read_weights(weights, zero, a)
            a = fma(weight[0], gather_rows(values, columns, 0, a), a)
            b = fma(weight[1], gather_rows(values, columns, 1, a), b)
            c = fma(weight[2], gather_rows(values, columns, 2, a), c)
            d = fma(weight[3], gather_rows(values, columns, 3, a), d)
            columns, weights = scalars(columns, 4 * rows), scalars(weights, 4 * rows)
            steps = opaque(steps - 1)
    return a, b, c, d


@helper
def _read_weights(weights: Any, zero: Any, like: Any) -> Any:
    if rows_in(like, zero) == TILE:  # Then each step reads a whole cache line of them.
        prefetch(scalars(weights, _WEIGHTS_AHEAD))
    return spread_columns(weights, zero, like)
