"""A sparse matrix, stored so that its product with a few utterances fills the vector registers.

A vector holds one row of the result, with a lane for each utterance, or a *tile* of four rows if
the utterances are few. A *slice* is the rows of four vectors, which are computed together. Each
step of its product reads one weight for each row.

In a phone LM's graph, states with similar histories have nearly the same neighbours. So in a
*shared* slice a step reads one column for each tile, with a weight of zero for the rows that lack
it (4 x 1 block-sparse rows). In any other slice it reads one column for each row (sliced ELL).
Either way, each row's terms are added in the order of their columns.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from lfmmi.kernels.cpu.buffers import Array
from lfmmi.kernels.cpu.memory import aligned
from lfmmi.support.jit import kernel

TILE = 4
ROW_MULTIPLE = 16  # The rows fill whole slices of either size.
RUN = 256  # Rows that a sweep always visits in order.
_HUB = 256  # A column with more rows says little about which rows are alike.
# These two go by the rows of a vector.
# Tiles are sorted by length only this many at a time, so that what they read fits 32 KB of cache.
_WINDOW = {1: 64, TILE: 256}
# The cost of a step that is not shared, relative to one that is.
_UNSHARED_COST = {1: 1.6, TILE: 2.5}


class SlicedMatrix(NamedTuple):
    slices: Array  # (slices, 4) its steps, whether they are shared, its first column and weight
    columns: Array  # `eighths`, step by step: one for each tile if shared, otherwise for each row
    weights: Array  # (steps, rows of a vector, 4)


def eighths(rows: Array, size: int, vector_rows: int) -> Array:
    """Store row numbers below `size` for `tiles.take_rows`.

    With few utterances the matrix is most of what a sweep reads, so 16 bits are used if they do.
    """
    short = vector_rows == TILE and size <= 1 << 15
    return (rows * (8 // vector_rows)).astype(np.uint16 if short else np.uint32, order="C")


def by_slice(values: Array, vector_rows: int) -> Array:
    """Store (rows,) as (slices, rows of a vector, 4), which `tiles.spread_columns` reads."""
    return values.reshape(-1, 4, vector_rows).transpose(0, 2, 1)


def order_rows(row: Array, column: Array, size: int, vector_rows: int) -> Array:
    """Order the rows so that those of a tile share columns, and a slice's tiles are equally long.

    Args:
        row, column: (entries,) both below `size`, which is a multiple of ROW_MULTIPLE.
        vector_rows: 1 or TILE.
    """
    popularity = np.bincount(column, minlength=size)
    commonest = np.argsort(np.argsort(-popularity, kind="stable"))
    row, column = np.divmod(np.unique(row * size + commonest[column]), size)
    degree, position = _positions(row, size)
    # Rows with the same commonest columns are neighbours: they read the same part of the cache.
    keys = np.full((2, size), size)
    first = position < len(keys)
    keys[position[first], row[first]] = column[first]
    neighbours = np.lexsort(keys[::-1])
    tiles = _tile_rows(row, column, neighbours[np.argsort(-degree[neighbours], kind="stable")])
    tiles = tiles[np.argsort(np.argsort(neighbours)[tiles[:, 0]])]

    length = np.bincount(
        np.unique(np.argsort(tiles.ravel())[row] // TILE * size + column) // size,
        minlength=len(tiles),
    )
    shared = length * TILE <= _UNSHARED_COST[vector_rows] * degree[tiles].sum(1)
    window = _WINDOW[vector_rows]
    tiles, rest = tiles[shared], tiles[~shared].ravel()
    tiles = tiles[np.lexsort((length[shared], np.arange(len(tiles)) // window))]
    rest = rest[np.lexsort((degree[rest], np.arange(len(rest)) // (TILE * window)))]
    return np.concatenate([tiles.ravel(), rest])


def sliced_matrix(
    row: Array, column: Array, weight: Array, size: int, dtype: type, vector_rows: int
) -> SlicedMatrix:
    """Store (entries,) rows, columns and weights. Entries in the same place are added up."""
    rows = 4 * vector_rows
    places, place = np.unique(row * size + column, return_inverse=True)
    (row, column), weight = np.divmod(places, size), np.bincount(place, weight)
    blocks, block = np.unique(row // TILE * size + column, return_inverse=True)
    degree, position = _positions(row, size)
    length, block_position = _positions(blocks // size, size // TILE)
    degree, length = degree.reshape(-1, rows).max(1), length.reshape(-1, rows // TILE).max(1)
    shared = length <= _UNSHARED_COST[vector_rows] * degree
    steps, reads = np.where(shared, length, degree), np.where(shared, rows // TILE, rows)

    home, within = np.divmod(row, rows)
    step = np.where(shared[home], block_position[block], position)
    weights = aligned((steps.sum(), vector_rows, 4), dtype)
    weights[:] = 0
    counts = steps * reads
    first_step, first_column = steps.cumsum() - steps, counts.cumsum() - counts
    weights[first_step[home] + step, within % vector_rows, within // vector_rows] = weight
    columns = np.zeros(counts.sum(), np.int64)
    read = np.where(shared[home], within // TILE, within)
    columns[first_column[home] + step * reads[home] + read] = column
    slices = np.stack([steps, shared, first_column, first_step * rows], 1).astype(np.uint32)
    return SlicedMatrix(slices, eighths(columns, size, vector_rows), weights)


def zigzag(size: int) -> Array:
    """(2, runs) the first row of each run, in the order that even and odd steps visit them.

    A matrix that is too large for the cache would be evicted just before each part is needed again.
    So each step starts at the end that the last one finished with.
    """
    starts = np.arange(0, size, RUN)
    return np.stack([starts, starts[::-1]])


def _tile_rows(row: Array, column: Array, seeds: Array) -> Array:
    """(tiles, TILE) each of `seeds` that is still free, with the free rows most like it."""
    size = len(seeds)
    telling = np.bincount(column, minlength=size)[column] <= _HUB
    row, column = row[telling], column[telling]
    by_column, bounds = np.argsort(column, kind="stable"), np.arange(size + 1)
    row_starts, column_starts = row.searchsorted(bounds), column[by_column].searchsorted(bounds)
    order, scratch = np.empty(size, np.int64), np.zeros((4, size), np.int64)
    _fill_tiles(row_starts, column, column_starts, row[by_column], seeds, scratch, order)
    return order.reshape(-1, TILE)


@kernel
def _fill_tiles(
    row_starts: Array,
    columns: Array,
    column_starts: Array,
    rows: Array,
    seeds: Array,
    scratch: Array,
    order: Array,
) -> None:
    """Greedily, by the Jaccard index of a row's columns and the tile's. `scratch` is zeros."""
    taken, overlap, candidates, last_tile = scratch[0], scratch[1], scratch[2], scratch[3]
    seed = 0
    for tile in range(1, len(order) // TILE + 1):
        found = union = 0
        for place in range((tile - 1) * TILE, tile * TILE):
            while taken[seeds[seed]]:
                seed += 1
            best, likeness = seeds[seed], 0.0
            for k in range(found):
                row = candidates[k]
                either = union + row_starts[row + 1] - row_starts[row] - overlap[row]
                if not taken[row] and overlap[row] > likeness * either:
                    best, likeness = row, overlap[row] / either
            order[place], taken[best] = best, 1
            for entry in range(row_starts[best], row_starts[best + 1]):
                column = columns[entry]
                if last_tile[column] != tile:
                    last_tile[column], union = tile, union + 1
                    for k in range(column_starts[column], column_starts[column + 1]):
                        if not overlap[rows[k]]:
                            candidates[found], found = rows[k], found + 1
                        overlap[rows[k]] += 1
        for k in range(found):
            overlap[candidates[k]] = 0


def _positions(row: Array, size: int) -> tuple[Array, Array]:
    """Given sorted (entries,) rows, return each row's count, and each entry's place in its row."""
    degree = np.bincount(row, minlength=size)
    return degree, np.arange(len(row)) - (degree.cumsum() - degree)[row]
