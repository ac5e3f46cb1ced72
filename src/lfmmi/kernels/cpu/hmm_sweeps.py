"""The denominator's recursions in scaled probabilities, with an utterance in each vector lane.

Alphas are stored before their leak, which is added as it is needed. With s their sum, and e a
frame's emissions divided by the largest and multiplied by MASS / s, a step is

    stay[j]   = (alpha[j] + leak * s * pi[j]) * loop[j] * e[loop label of j]
    alpha'[j] = stay[j] + (W alpha + leak * s * W pi)[j] * e[entering label of j]

The backward pass runs first, and stores the betas, scaled by their own bound. The forward pass then
has both terms of alpha' at hand: times beta', they are the occupancies of the self-loop and of the
entering arcs, up to a factor for the frame.

With a `SlicedMatrix`, a vector is a *tile*: four rows, each with a lane for every utterance. So
even a few utterances fill it. With a `RowMatrix` it is one row. With either, sums are taken in the
same order whatever the number of lanes.

A lane runs its utterances one after another. Each begins with an idle step, at whose end the lane
is overwritten with the start. That step is even, so a frame's sums have the same order in any lane.
Idle lanes compute on whatever they hold, and nothing reads them.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from lfmmi.kernels.cpu.buffers import FLOATS_PER_LINE, Array
from lfmmi.kernels.cpu.hmm_layout import MASS, Rows, Slots
from lfmmi.kernels.cpu.sliced_matrix import SLICE, TILE, RowMatrix, SlicedMatrix
from lfmmi.support.jit import helper, helper_by_type, kernel
from lfmmi.support.jit.tiles import (
    add_pairs,
    join,
    read_columns,
    read_pairs,
    split,
    spread_columns,
    take_four,
    write_columns,
)
from lfmmi.support.jit.vector_math import (
    count,
    flush_denormals,
    fma,
    maximum,
    minimum,
    power_of_two,
    prefetch,
    restore_denormals,
    where,
    wide_exp,
)
from lfmmi.support.jit.vectors import (
    at_eighths,
    lane,
    scalars,
    stream,
    vectors,
    width_of,
    zeros,
)

# The rows of `Block.trace[step]`. The caller sets the first three to 0 or 1.
BEGINS, ENDS, ACTIVE = 0, 1, 2
SUM = 3  # Of the alphas after the step.
SCALE = 4  # MASS / s.
TOP = 5  # The largest score, or NaN if one is invalid.
FINAL = 6  # leak(alpha) . end, where an utterance ends.
LEAKED = 7  # pi . beta, for the betas after the step.
BOUND = 8  # None of those betas is larger.
OCCUPIED = 9  # The frame's total occupancy, before it is normalised.
EXPECTED = 10  # What that would be if nothing had underflowed since the first frame.
TRACE_ROWS = 11

_SLICES_AHEAD = 12  # How far ahead the stored betas are prefetched.
_STEPS_AHEAD = 32  # The same for the weights.


class Block(NamedTuple):
    """The memory of one set of lanes."""

    # Stored by the backward pass, from its last step to its first.
    betas: Array  # (span + 1, rows, lanes) leaked and scaled, but for the last one written
    emissions: Array  # (span, slots, lanes)
    # Used at every step, so they stay in the cache.
    alpha: Array  # (2, rows, lanes) at even and odd steps
    beta: Array  # (2, rows, lanes) as they are, and times their entering emissions
    frame: Array  # (slots, lanes) emissions
    occupied: Array  # (slots, lanes) zero between steps
    column_slots: Array  # (classes,) `indices`
    trace: Array  # (steps, TRACE_ROWS, lanes)


class Frames(NamedTuple):
    """Scores or occupancies."""

    flat: Array
    offsets: Array  # (steps, lanes) where each frame starts


@helper
def _repeat(row: Any) -> Any:
    return join(row, row, row, row)


@helper
def _sum_rows(tile: Any) -> Any:
    a, b, c, d = split(tile)
    return (a + b) + (c + d)


@helper
def _gather(values: Any, indices: Any, first: int) -> Any:
    a, b, c, d = take_four(values, scalars(indices, first))
    return join(a[0], b[0], c[0], d[0])


@helper
def _emissions(emission: Any, slots: Any, tile: int) -> Any:
    """A tile's entering and self-loop emissions."""
    return read_pairs(take_four(emission, scalars(slots, tile * TILE)))


@helper
def _scatter_add(values: Any, indices: Any, first: int, tile: Any) -> None:
    a, b, c, d = take_four(values, scalars(indices, first))
    parts = split(tile)
    a[0] += parts[0]
    b[0] += parts[1]
    c[0] += parts[2]
    d[0] += parts[3]


@helper
def _multiply(matrix: SlicedMatrix, k: int, values: Any, zero: Any) -> Any:
    """The four tiles of slice k times `values`."""
    shape = scalars(matrix.slices, k)
    columns, weights = scalars(matrix.columns, shape[2]), scalars(matrix.weights, shape[3])
    a = b = c = d = _repeat(zero)
    if shape[1]:
        for _ in range(shape[0]):
            prefetch(scalars(weights, _STEPS_AHEAD * SLICE))
            weight, value = spread_columns(weights, zero), take_four(values, columns)
            a = fma(weight[0], _repeat(value[0][0]), a)
            b = fma(weight[1], _repeat(value[1][0]), b)
            c = fma(weight[2], _repeat(value[2][0]), c)
            d = fma(weight[3], _repeat(value[3][0]), d)
            columns, weights = scalars(columns, SLICE // TILE), scalars(weights, SLICE)
    else:
        for _ in range(shape[0]):
            prefetch(scalars(weights, _STEPS_AHEAD * SLICE))
            weight = spread_columns(weights, zero)
            a = fma(weight[0], _gather(values, columns, 0), a)
            b = fma(weight[1], _gather(values, columns, TILE), b)
            c = fma(weight[2], _gather(values, columns, 2 * TILE), c)
            d = fma(weight[3], _gather(values, columns, 3 * TILE), d)
            columns, weights = scalars(columns, SLICE), scalars(weights, SLICE)
    return a, b, c, d


@helper
def _slice_factors(factors: Any, k: int, zero: Any) -> Any:
    """For each tile of slice k: the self-loop weights, pi, and carried pi."""
    loop = spread_columns(scalars(factors, 3 * k * SLICE), zero)
    pi = spread_columns(scalars(factors, (3 * k + 1) * SLICE), zero)
    carried = spread_columns(scalars(factors, (3 * k + 2) * SLICE), zero)
    return (
        (loop[0], pi[0], carried[0]),
        (loop[1], pi[1], carried[1]),
        (loop[2], pi[2], carried[2]),
        (loop[3], pi[3], carried[3]),
    )


@helper
def _prefetch_part(values: Any, part: int, size: int) -> None:
    for at in range(part * size, (part + 1) * size, FLOATS_PER_LINE):
        prefetch(scalars(values, at))


@helper
def _prefetch_frames(values: Array, offsets: Any, part: int, lines: int, width: int) -> None:
    """Fetch some cache lines of the lanes' frames, taking the lanes in turn."""
    for k in range(part * lines, (part + 1) * lines):
        prefetch(scalars(values, offsets[k % width] + k // width * FLOATS_PER_LINE))


@helper
def _spread(floats: int, rows: Rows) -> tuple[int, int]:
    """Spread the prefetching of `floats` over a product: lines per slice, and slices."""
    lines = -(-floats // FLOATS_PER_LINE)
    per_slice = -(-lines // rows.visits.shape[1])
    return per_slice, -(-lines // per_slice)


@helper
def _read_frame(scores: Array, offsets: Any, slots: Array, out: Array, zero: Any) -> None:
    """Transpose each lane's row of scores into `out` (slots, lanes)."""
    target, whole = vectors(out, 0, zero), len(slots) // 4 * 4
    for k in range(0, whole, 4):
        a, b, c, d = take_four(target, scalars(slots, k))
        a[0], b[0], c[0], d[0] = read_columns(scalars(scores, k), offsets, zero)
    for k in range(whole, len(slots)):
        source, row = scalars(scores, k), scalars(out, slots[k] // 2)
        for position in range(out.shape[1]):
            row[position] = source[offsets[position]]


@helper
def _exponentiate(frame: Array, slots: Slots, clamp: float, zero: Any) -> Any:
    """Turn scores into emissions. Return the largest score, or NaN if one is invalid."""
    rows, tiles = vectors(frame, 0, zero), vectors(frame, 0, _repeat(zero))
    copies = scalars(slots.copies, 0)
    for k in range(len(slots.copies)):
        rows[copies[2 * k]] = rows[copies[2 * k + 1]]
    for k in range(len(slots.blanks)):
        rows[slots.blanks[k]] = zero - np.inf
    tops, valid = _repeat(zero - np.inf), _repeat(zero) < np.inf
    for k in range(len(frame) // TILE):
        tops, valid = maximum(tiles[k], tops), valid & (tiles[k] < np.inf)
    a, b, c, d = split(tops)
    top = minimum(maximum(maximum(maximum(a, b), maximum(c, d)), -clamp), clamp)
    tops = _repeat(top)
    for k in range(len(frame) // TILE):
        mantissa, exponent = wide_exp(minimum(maximum(tiles[k], -clamp), clamp) - tops)
        tiles[k] = mantissa * power_of_two(exponent)
    return top + _sum_rows(where(valid, _repeat(zero), np.nan))


@helper
def _write_frame(
    frame: Array, layout: Slots, slots: Array, out: Array, offsets: Any, zero: Any
) -> Any:
    """Normalise `frame`, transpose it into each lane's row, clear it, and return its sum."""
    empty = _repeat(zero)
    occupied, tiles = vectors(frame, 0, zero), vectors(frame, 0, empty)
    for k in range(len(layout.blanks)):
        occupied[layout.blanks[k]] = zero
    sums = part = empty
    for k in range(len(frame) // TILE):
        part += tiles[k]
        if k % 64 == 63:
            sums, part = sums + part, empty
    total = _sum_rows(sums + part)
    copies = scalars(layout.copies, 0)
    for k in range(len(layout.copies)):
        occupied[copies[2 * k + 1]] += occupied[copies[2 * k]]
    scale, whole = 1 / total, len(slots) // 4 * 4
    for k in range(0, whole, 4):
        a, b, c, d = take_four(occupied, scalars(slots, k))
        four = a[0] * scale, b[0] * scale, c[0] * scale, d[0] * scale
        write_columns(scalars(out, k), offsets, four)
    for k in range(whole, len(slots)):
        target, column = scalars(out, k), occupied[slots[k] // 2] * scale
        for position in range(frame.shape[1]):
            target[offsets[position]] = lane(column, position)
    for k in range(len(frame) // TILE):
        tiles[k] = empty
    return total


@helper
def _advance(tile: int, product: Any, factors: Any, step: Any, counting: bool) -> Any:
    """Store and return a tile's new alphas. Add up its occupancies, or else add the floor."""
    loop, pi, carried_pi = factors
    old, new, betas, emission, occupied, slots, leaked, floor = step
    pairs = take_four(occupied, scalars(slots, tile * TILE))
    entering, looping = _emissions(emission, slots, tile)
    stay = fma(leaked, pi, old[tile]) * loop * looping
    entered = fma(leaked, carried_pi, product) * entering
    alpha = entered + stay
    if counting:
        after = betas[tile]
        add_pairs(pairs, entered * after, stay * after)
    else:
        alpha += floor
    new[tile] = alpha
    return alpha


@helper
def _advance_four(k: int, products: Any, factors: Any, step: Any, counting: bool) -> Any:
    total = _advance(4 * k, products[0], factors[0], step, counting)
    total += _advance(4 * k + 1, products[1], factors[1], step, counting)
    total += _advance(4 * k + 2, products[2], factors[2], step, counting)
    return total + _advance(4 * k + 3, products[3], factors[3], step, counting)


def _advance_tiles(first: SlicedMatrix, arguments: Any) -> Any:
    """Advance a slice. Return the sum of its alphas."""
    k, factors, counting, soon, zero, step = arguments
    old, new, betas, emission, occupied, slots, leaked, floor = step
    if counting:
        _prefetch_part(soon, 0, SLICE * width_of(zero))
    products = _multiply(first, k, vectors(old, 0, zero), zero)
    of_tile = _slice_factors(factors, k, zero)
    empty = _repeat(zero)
    tiles = vectors(old, 0, empty), vectors(new, 0, empty), vectors(betas, 0, empty)
    step = tiles[0], tiles[1], tiles[2], emission, occupied, slots, _repeat(leaked), _repeat(floor)
    # Branching once a slice lets the compiler interleave its four tiles.
    if counting:
        total = _advance_four(k, products, of_tile, step, True)
    else:
        total = _advance_four(k, products, of_tile, step, False)
    return _sum_rows(total)


@helper
def _multiply_rows(matrix: RowMatrix, tile: int, values: Any, zero: Any) -> Any:
    """The four rows of a tile times `values`."""
    shape = scalars(matrix.slices, tile)
    columns, weights = scalars(matrix.columns, shape[2]), scalars(matrix.weights, shape[3])
    a = b = c = d = zero
    if shape[1]:
        for step in range(shape[0]):
            value = at_eighths(values, columns[step])[0]
            a, b = fma(weights[0], value, a), fma(weights[1], value, b)
            c, d = fma(weights[2], value, c), fma(weights[3], value, d)
            weights = scalars(weights, TILE)
    else:
        for _ in range(shape[0]):
            a = fma(weights[0], at_eighths(values, columns[0])[0], a)
            b = fma(weights[1], at_eighths(values, columns[1])[0], b)
            c = fma(weights[2], at_eighths(values, columns[2])[0], c)
            d = fma(weights[3], at_eighths(values, columns[3])[0], d)
            columns, weights = scalars(columns, TILE), scalars(weights, TILE)
    return a, b, c, d


@helper
def _advance_row(row: int, product: Any, factors: Any, step: Any, counting: bool) -> Any:
    """`_advance` for one row."""
    old, new, betas, emission, occupied, slots, leaked, floor = step
    slot, factor = slots[row], scalars(factors, 3 * row)
    emitted = at_eighths(emission, slot)
    stay = fma(leaked, factor[1], vectors(old, 0, product)[row]) * factor[0] * emitted[1]
    entered = fma(leaked, factor[2], product) * emitted[0]
    alpha = entered + stay
    if counting:
        after, counts = vectors(betas, 0, product)[row], at_eighths(occupied, slot)
        counts[0] = fma(entered, after, counts[0])
        counts[1] = fma(stay, after, counts[1])
    else:
        alpha += floor
    vectors(new, 0, product)[row] = alpha
    return alpha


def _advance_rows(first: RowMatrix, arguments: Any) -> Any:
    k, factors, counting, soon, zero, step = arguments
    total = zero
    for row in range(k * SLICE, (k + 1) * SLICE, TILE):
        if counting:  # A whole slice at once would hold up the product's own loads.
            _prefetch_part(soon, row // TILE - k * TILE, TILE * width_of(zero))
        a, b, c, d = _multiply_rows(first, row // TILE, vectors(step[0], 0, zero), zero)
        total += _advance_row(row, a, factors, step, counting)
        total += _advance_row(row + 1, b, factors, step, counting)
        total += _advance_row(row + 2, c, factors, step, counting)
        total += _advance_row(row + 3, d, factors, step, counting)
    return total


_advance_slice = helper_by_type({SlicedMatrix: _advance_tiles, RowMatrix: _advance_rows})


@helper
def _begin_and_end(rows: Rows, trace: Any, alpha: Any, total: Any, floor: Any, zero: Any) -> None:
    """Start the lanes that begin an utterance, and total those that end one."""
    begins = trace[BEGINS] > 0
    if count(begins):
        for row in range(len(rows.start)):
            alpha[row] = where(begins, floor + rows.start[row], alpha[row])
    trace[SUM] = where(begins, MASS, total)
    if count(trace[ENDS] > 0):
        final, part = trace[SUM] * rows.leak * rows.leaked_end, zero
        for row in range(len(rows.end)):
            part = fma(alpha[row], rows.end[row], part)
            if row % 64 == 63:
                final, part = final + part, zero
        trace[FINAL] = final + part


@kernel
def forward(
    rows: Rows,
    block: Block,
    scores: Frames,
    clamp: float,
    floors: Array,
    lanes: tuple[Any, ...],
    counting: bool,
    out: Frames,
    first: int,
    stop: int,
) -> None:
    """Advance `block.alpha`.

    Args:
        floors: (steps, lanes) what to add to every alpha, unless counting.
        counting: whether to write occupancies to `out`. `backward` must just have run on the same
            steps, and its emissions are used in place of the scores.
    """
    mode = flush_denormals()
    zero, width, matrix, frame = zeros(lanes), len(lanes), rows.entering, block.frame
    empty, merges = _repeat(zero), scalars(rows.merges, 0)
    slots, factors = scalars(rows.entering_slot, 0), scalars(rows.factors, 0)
    emission, occupied = vectors(frame, 0, zero), vectors(block.occupied, 0, zero)
    frame_lines, fetching = _spread((len(block.column_slots) + FLOATS_PER_LINE) * width, rows)
    emission_floats = _spread(frame.size, rows)[0] * FLOATS_PER_LINE
    for step in range(first, stop):
        trace, stored = vectors(block.trace, step, zero), stop - 1 - step
        last, this = step % 2, (step + 1) % 2
        new = vectors(block.alpha, this, zero)
        floor, total = vectors(floors, step, zero)[0], zero
        if count(trace[ACTIVE] > 0):
            before, source = vectors(block.trace, step - 1, zero), vectors(frame, 0, empty)
            if counting:
                source = vectors(block.emissions, stored, empty)
            else:
                offsets = scalars(scores.offsets, step)
                _read_frame(scores.flat, offsets, block.column_slots, frame, zero)
                trace[TOP] = _exponentiate(frame, rows.slots, clamp, zero)
            trace[SCALE] = MASS / before[SUM]
            scale, scaled = _repeat(trace[SCALE]), vectors(frame, 0, empty)
            for k in range(len(frame) // TILE):
                scaled[k] = source[k] * scale

            betas, leaked = scalars(block.betas, stored), before[SUM] * rows.leak
            alphas = scalars(block.alpha, last), scalars(block.alpha, this)
            arrays = alphas[0], alphas[1], betas, emission, occupied, slots, leaked, floor
            visits, slices = scalars(rows.visits, last), rows.visits.shape[1]
            writes = scalars(out.offsets, step)
            next_reads = scalars(scores.offsets, min(step + 1, stop - 1))
            next_emissions = scalars(block.emissions, stored - 1)
            part = zero
            for visit in range(slices):
                # The product is bound by arithmetic, so memory is read meanwhile.
                soon = visits[min(visit + _SLICES_AHEAD, slices - 1)] * SLICE * width
                if counting:
                    if visit * emission_floats < frame.size:
                        _prefetch_part(next_emissions, visit, emission_floats)
                    if visit < fetching:
                        _prefetch_frames(out.flat, writes, visit, frame_lines, width)
                elif visit < fetching:
                    _prefetch_frames(scores.flat, next_reads, visit, frame_lines, width)
                arguments = visits[visit], factors, counting, scalars(betas, soon), zero, arrays
                part += _advance_slice(matrix, arguments)
                if visit % 16 == 15:  # One long float32 sum would lose its small terms.
                    total, part = total + part, zero
            total += part
            for k in range(len(rows.merges)):
                new[merges[2 * k + 1]] += new[merges[2 * k]]
            if counting:
                trace[OCCUPIED] = _write_frame(
                    block.occupied, rows.slots, block.column_slots, out.flat, writes, zero
                )
                carried = before[EXPECTED] * (trace[SCALE] / (MASS / before[BOUND]))
                trace[EXPECTED] = where(before[BEGINS] > 0, trace[OCCUPIED], carried)
        _begin_and_end(rows, trace, new, total, floor, zero)
    restore_denormals(mode)


@helper
def _retreat(at: int, factors: Any, emissions: Any, step: Any, sums: Any) -> Any:
    """Store a vector's betas, and multiply them by their emissions. Add to LEAKED and BOUND."""
    (loop, pi, carried_pi), (beta, emitted, stored, scale, returned) = factors, step
    after = fma(beta[at], scale, returned)
    stream(stored, at, after)
    emitted[at] = entered = after * emissions[0]
    beta[at] = stayed = after * emissions[1] * loop
    return fma(entered, carried_pi, sums[0]), fma(stayed, pi, sums[1]), sums[2] + (entered + stayed)


def _retreat_tiles(first: SlicedMatrix, arguments: Any) -> Any:
    """`_retreat` some slices. Return their parts of the next step's LEAKED and BOUND."""
    start, stop, factors, emission, slots, zero, arrays = arguments
    beta, emitted, stored, scale, returned = arrays
    empty = _repeat(zero)
    tiles = vectors(beta, 0, empty), vectors(emitted, 0, empty), vectors(stored, 0, empty)
    step, sums = (
        (tiles[0], tiles[1], tiles[2], _repeat(scale), _repeat(returned)),
        (empty, empty, empty),
    )
    for k in range(start, stop):
        of_tile, at = _slice_factors(factors, k, zero), 4 * k
        sums = _retreat(at, of_tile[0], _emissions(emission, slots, at), step, sums)
        sums = _retreat(at + 1, of_tile[1], _emissions(emission, slots, at + 1), step, sums)
        sums = _retreat(at + 2, of_tile[2], _emissions(emission, slots, at + 2), step, sums)
        sums = _retreat(at + 3, of_tile[3], _emissions(emission, slots, at + 3), step, sums)
    return _sum_rows(sums[0] + sums[1]), _sum_rows(sums[2])


def _retreat_rows(first: RowMatrix, arguments: Any) -> Any:
    start, stop, factors, emission, slots, zero, arrays = arguments
    beta, emitted, stored, scale, returned = arrays
    rows = vectors(beta, 0, zero), vectors(emitted, 0, zero), vectors(stored, 0, zero)
    step, sums = (rows[0], rows[1], rows[2], scale, returned), (zero, zero, zero)
    for row in range(start * SLICE, stop * SLICE):
        factor, pair = scalars(factors, 3 * row), at_eighths(emission, slots[row])
        sums = _retreat(row, (factor[0], factor[1], factor[2]), (pair[0], pair[1]), step, sums)
    return sums[0] + sums[1], sums[2]


def _add_tile_products(first: SlicedMatrix, arguments: Any) -> None:
    """Add slice k of the matrix times `emitted` to the betas that its rows belong to."""
    k, emitted, beta, order, zero = arguments
    products = _multiply(first, k, emitted, zero)
    _scatter_add(beta, order, k * SLICE, products[0])
    _scatter_add(beta, order, k * SLICE + TILE, products[1])
    _scatter_add(beta, order, k * SLICE + 2 * TILE, products[2])
    _scatter_add(beta, order, k * SLICE + 3 * TILE, products[3])


def _add_row_products(first: RowMatrix, arguments: Any) -> None:
    k, emitted, beta, order, zero = arguments
    for row in range(k * SLICE, (k + 1) * SLICE, TILE):
        a, b, c, d = _multiply_rows(first, row // TILE, emitted, zero)
        at_eighths(beta, order[row])[0] += a
        at_eighths(beta, order[row + 1])[0] += b
        at_eighths(beta, order[row + 2])[0] += c
        at_eighths(beta, order[row + 3])[0] += d


_retreat_slices = helper_by_type({SlicedMatrix: _retreat_tiles, RowMatrix: _retreat_rows})
_add_products = helper_by_type({SlicedMatrix: _add_tile_products, RowMatrix: _add_row_products})


@kernel
def backward(
    rows: Rows,
    block: Block,
    scores: Frames,
    clamp: float,
    lanes: tuple[Any, ...],
    first: int,
    stop: int,
) -> None:
    """Go back from `block.betas[0]`, filling `block.betas` and `block.emissions`."""
    mode = flush_denormals()
    zero, width, matrix, frame = zeros(lanes), len(lanes), rows.leaving, block.frame
    empty, merges, order = _repeat(zero), scalars(rows.merges, 0), scalars(rows.leaving_order, 0)
    slots, factors = scalars(rows.entering_slot, 0), scalars(rows.factors, 0)
    beta, emitted = vectors(block.beta, 0, zero), vectors(block.beta, 1, zero)
    size, slices = len(rows.end), rows.visits.shape[1]
    frame_lines, fetching = _spread((len(block.column_slots) + FLOATS_PER_LINE) * width, rows)
    for row in range(size):
        beta[row] = vectors(block.betas, 0, zero)[row]
    for step in range(stop - 1, first - 1, -1):
        trace, stored = vectors(block.trace, step, zero), stop - 1 - step
        if not count(trace[ACTIVE] > 0):
            continue
        ending = trace[ENDS] > 0
        if count(ending):
            for row in range(size):
                beta[row] = where(ending, zero + rows.end[row], beta[row])
            trace[LEAKED] = where(ending, rows.leaked_end, trace[LEAKED])
            trace[BOUND] = where(ending, 1.0, trace[BOUND])
        for k in range(len(rows.merges)):
            beta[merges[2 * k]] = beta[merges[2 * k + 1]]
        _read_frame(scores.flat, scalars(scores.offsets, step), block.column_slots, frame, zero)
        trace[TOP] = _exponentiate(frame, rows.slots, clamp, zero)
        kept = vectors(block.emissions, stored, empty)
        for k in range(len(frame) // TILE):
            stream(kept, k, vectors(frame, 0, empty)[k])

        scale, emission, leaked, bound = MASS / trace[BOUND], vectors(frame, 0, zero), zero, zero
        betas = scalars(block.beta, 0), scalars(block.beta, 1), scalars(block.betas, stored)
        arrays = betas[0], betas[1], betas[2], scale, trace[LEAKED] * rows.leak * scale
        for k in range(0, slices, 16):
            some = k, min(k + 16, slices), factors, emission, slots, zero, arrays
            sums = _retreat_slices(matrix, some)
            leaked, bound = leaked + sums[0], bound + sums[1]
        before = vectors(block.trace, step - 1, zero)
        # No state's weights add up to more than 1, so the product cannot pass this bound.
        before[LEAKED], before[BOUND] = leaked, bound

        visits, next_reads = scalars(rows.visits, step % 2), scalars(scores.offsets, step - 1)
        for visit in range(slices):
            if visit < fetching:
                _prefetch_frames(scores.flat, next_reads, visit, frame_lines, width)
            _add_products(matrix, (visits[visit], emitted, beta, order, zero))
    for row in range(size):
        vectors(block.betas, stop - first, zero)[row] = beta[row]
    restore_denormals(mode)
