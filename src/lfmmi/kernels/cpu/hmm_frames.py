"""Between the caller's frames, one for each utterance, and the denominator's (slots, lanes)."""

from __future__ import annotations

from typing import Any

import numpy as np

from lfmmi.kernels.cpu.buffers import FLOATS_PER_LINE, Array
from lfmmi.kernels.cpu.hmm_block import Block, Frames
from lfmmi.kernels.cpu.hmm_layout import Slots
from lfmmi.kernels.cpu.sliced_matrix import TILE
from lfmmi.kernels.cpu.sliced_product import max_rows, rows_in, sum_rows
from lfmmi.support.jit import helper
from lfmmi.support.jit.tiles import join, read_columns, repeat, take_rows, write_columns
from lfmmi.support.jit.vector_math import fma, maximum, minimum, power_of_two, prefetch, wide_exp
from lfmmi.support.jit.vectors import lane, scalars, stream, vectors, width_of

_PIECE = 2 * FLOATS_PER_LINE


@helper
def read_emissions(
    scores: Frames, step: int, block: Block, slots: Slots, clamp: float, types: Any, stored: int
) -> Any:
    """Fill `block.frame`. Return each lane's largest score, or NaN if one is invalid.

    Args:
        types: `zero` and `empty`.
        stored: the row of `block.emissions` that gets a copy, or -1 for none.
    """
    zero, empty = types
    _transpose_scores(scores.flat, scalars(scores.offsets, step), block, zero)
    frame, tile = block.frame, join(zero, zero, zero, zero)
    rows, tiles = vectors(frame, 0, zero), vectors(frame, 0, tile)
    copies = scalars(slots.copies, 0)
    for k in range(len(slots.copies)):
        rows[copies[2 * k]] = rows[copies[2 * k + 1]]
    for k in range(len(slots.blanks)):
        rows[slots.blanks[k]] = zero - np.inf
    tops, invalid = empty - np.inf, empty
    for k in range(len(frame) // rows_in(empty, zero)):
        vector = vectors(frame, 0, empty)[k]
        tops = maximum(vector, tops)
        # NaN or +inf makes this NaN. Without AVX-512, a mask would be kept byte by byte.
        invalid = fma(maximum(empty, vector), empty, invalid)
    top = minimum(maximum(max_rows(tops, zero), -clamp), clamp)
    kept = vectors(block.emissions, stored, tile)
    for k in range(len(frame) // TILE):
        mantissa, exponent = wide_exp(minimum(maximum(tiles[k], -clamp), clamp) - repeat(top, tile))
        tiles[k] = emissions = mantissa * power_of_two(exponent)
        if stored >= 0:
            stream(kept, k, emissions)
    return top + sum_rows(invalid, zero)


@helper
def _transpose_scores(scores: Array, offsets: Any, block: Block, zero: Any) -> None:
    column_slots, tile = block.column_slots, join(zero, zero, zero, zero)
    target, whole = vectors(block.frame, 0, zero), len(column_slots) // 4 * 4
    for k in range(0, whole, 4):
        a, b, c, d = take_rows(target, scalars(column_slots, k), tile)
        a[0], b[0], c[0], d[0] = read_columns(scalars(scores, k), offsets, zero)
    for k in range(whole, len(column_slots)):
        source, row = scalars(scores, k), scalars(block.frame, column_slots[k] // 2)
        for position in range(block.frame.shape[1]):
            row[position] = source[offsets[position]]


@helper
def write_occupancies(out: Frames, step: int, block: Block, slots: Slots, zero: Any) -> Any:
    """Normalise `block.occupied`, transpose it into `out` and clear it. Return its sum."""
    frame, column_slots, offsets = block.occupied, block.column_slots, scalars(out.offsets, step)
    tile = join(zero, zero, zero, zero)
    occupied, tiles = vectors(frame, 0, zero), vectors(frame, 0, tile)
    for k in range(len(slots.blanks)):
        occupied[slots.blanks[k]] = zero
    sums = part = tile
    for k in range(len(frame) // TILE):
        part += tiles[k]
        if k % 64 == 63:
            sums, part = sums + part, tile
    total = sum_rows(sums + part, zero)
    copies = scalars(slots.copies, 0)
    for k in range(len(slots.copies)):
        occupied[copies[2 * k + 1]] += occupied[copies[2 * k]]
    scale, whole = 1 / total, len(column_slots) // 4 * 4
    for k in range(0, whole, 4):
        a, b, c, d = take_rows(occupied, scalars(column_slots, k), tile)
        four = a[0] * scale, b[0] * scale, c[0] * scale, d[0] * scale
        write_columns(scalars(out.flat, k), offsets, four)
    for k in range(whole, len(column_slots)):
        target, column = scalars(out.flat, k), occupied[column_slots[k] // 2] * scale
        for position in range(frame.shape[1]):
            target[offsets[position]] = lane(column, position)
    for k in range(len(frame) // TILE):
        tiles[k] = tile
    return total


@helper
def prefetch_piece(values: Any, size: int, piece: int) -> None:
    """Fetch one piece of `size` floats, if they have so many.

    A sweep asks for a piece at each slice. More at once would hold up the product's own loads.
    """
    if piece * _PIECE < size:
        prefetch(scalars(values, piece * _PIECE))
        prefetch(scalars(values, piece * _PIECE + FLOATS_PER_LINE))


@helper
def prefetch_frames(frames: Array, offsets: Any, classes: int, turn: int, zero: Any) -> None:
    """Fetch a piece of one lane's frame. The lanes take turns."""
    width = width_of(zero)
    if turn // width * _PIECE < classes:
        prefetch_piece(scalars(frames, offsets[turn % width]), classes, turn // width)
