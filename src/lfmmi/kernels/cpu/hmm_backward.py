"""The denominator's backward sweep. See hmm_block.py."""

from __future__ import annotations

from typing import Any

from lfmmi.kernels.cpu.hmm_block import ACTIVE, BOUND, ENDS, LEAKED, TOP, Block, Frames
from lfmmi.kernels.cpu.hmm_frames import prefetch_frames, read_emissions
from lfmmi.kernels.cpu.hmm_layout import LOOP, MASS, Rows
from lfmmi.kernels.cpu.sliced_matrix import RUN
from lfmmi.kernels.cpu.sliced_product import (
    gather_rows,
    max_rows,
    multiply,
    read_factors,
    rows_in,
    sum_rows,
)
from lfmmi.support.jit import helper, kernel
from lfmmi.support.jit.tiles import read_pairs, repeat, take_rows, write_rows
from lfmmi.support.jit.vector_math import (
    count,
    flush_denormals,
    fma,
    maximum,
    prefetch,
    restore_denormals,
    where,
)
from lfmmi.support.jit.vectors import scalars, stream, vectors, zeros

_SLICES_AHEAD = 3  # How far ahead the betas that a product adds to are prefetched.


@kernel
def backward(
    rows: Rows,
    block: Block,
    scores: Frames,
    clamp: float,
    lanes: tuple[Any, ...],
    vector: tuple[Any, ...],
    first: int,
    stop: int,
) -> None:
    """Go back from `block.betas[0]`, filling `block.betas` and `block.emissions`.

    Args:
        lanes, vector: the types of a row and of a vector.
    """
    mode = flush_denormals()
    zero, empty, merges = zeros(lanes), zeros(vector), scalars(rows.merges, 0)
    beta, size = vectors(block.beta, 0, zero), len(rows.end)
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
        trace[TOP] = read_emissions(scores, step, block, rows.slots, clamp, (zero, empty), stored)

        scale = MASS / trace[BOUND]
        _store_and_emit(rows, block, stored, scale, trace[LEAKED] * rows.leak * scale, empty)
        before = vectors(block.trace, step - 1, zero)
        before[LEAKED], before[BOUND] = _add_product(rows, block, scores, step, zero, empty)
    for row in range(size):
        vectors(block.betas, stop - first, zero)[row] = beta[row]
    restore_denormals(mode)


@helper
def _store_and_emit(
    rows: Rows, block: Block, stored: int, scale: Any, leaked: Any, empty: Any
) -> None:
    """Scale, leak and store the betas. Then multiply them by their self-loops and emissions."""
    zero = zeros(scale)
    beta, emitted = vectors(block.beta, 0, empty), vectors(block.beta, 1, empty)
    arrays = beta, emitted, vectors(block.betas, stored, empty), vectors(block.frame, 0, zero)
    common = arrays, rows.entering_slot, scale, leaked
    for k in range(len(rows.factors)):
        loops = read_factors(rows.factors, 3 * k + LOOP, zero, empty)
        _emit(4 * k, loops[0], common)
        _emit(4 * k + 1, loops[1], common)
        _emit(4 * k + 2, loops[2], common)
        _emit(4 * k + 3, loops[3], common)


@helper
def _emit(at: int, loop: Any, common: Any) -> None:
    (beta, emitted, kept, emissions), entering_slot, scale, leaked = common
    slots = scalars(entering_slot, at * rows_in(loop, scale))
    entering, looping = read_pairs(take_rows(emissions, slots, loop))
    after = fma(beta[at], repeat(scale, loop), repeat(leaked, loop))
    stream(kept, at, after)
    emitted[at] = after * entering
    beta[at] = after * looping * loop


@helper
def _add_product(rows: Rows, block: Block, scores: Frames, step: int, zero: Any, empty: Any) -> Any:
    """Add the arcs that leave each row to its beta. Return pi . beta, and the largest beta.

    The product is bound by arithmetic, so the next scores are prefetched meanwhile.
    """
    slice_rows = 4 * rows_in(empty, zero)
    starts, runs = scalars(rows.runs, step % 2), rows.runs.shape[1]
    beta, emitted = vectors(block.beta, 0, zero), vectors(block.beta, 1, zero)
    offsets, classes = scalars(scores.offsets, step - 1), len(block.column_slots)
    leaked, largest = zero, empty
    for run in range(runs):
        first, stop = starts[run], min(starts[run] + RUN, len(rows.end))
        part = empty  # One long float32 sum would lose its small terms.
        for k in range(first // slice_rows, stop // slice_rows):
            prefetch_frames(scores.flat, offsets, classes, k, zero)
            a, b, c, d = _add_slice(rows, k, beta, emitted, zero, empty)
            pi = read_factors(rows.leaving_pi, k, zero, empty)
            part += fma(a, pi[0], fma(b, pi[1], fma(c, pi[2], d * pi[3])))
            largest = maximum(maximum(maximum(a, b), maximum(c, d)), largest)
        leaked += sum_rows(part, zero)
    return leaked, max_rows(largest, zero)


@helper
def _add_slice(rows: Rows, k: int, beta: Any, emitted: Any, zero: Any, empty: Any) -> Any:
    """Add slice k of the product to the betas that its rows belong to, and return them."""
    vector_rows = rows_in(empty, zero)
    order = scalars(rows.leaving_order, 4 * k * vector_rows)
    if vector_rows == 1:  # Such long rows overflow the L2 cache, and these are scattered.
        later = scalars(rows.leaving_order, 4 * min(k + _SLICES_AHEAD, len(rows.factors) - 1))
        for row in range(4):
            prefetch(take_rows(beta, scalars(later, row), empty)[0])
    a, b = gather_rows(beta, order, 0, empty), gather_rows(beta, order, 1, empty)
    c, d = gather_rows(beta, order, 2, empty), gather_rows(beta, order, 3, empty)
    a, b, c, d = multiply(rows.leaving, k, emitted, (a, b, c, d), zero)
    write_rows(take_rows(beta, order, empty), a)
    write_rows(take_rows(beta, scalars(order, vector_rows), empty), b)
    write_rows(take_rows(beta, scalars(order, 2 * vector_rows), empty), c)
    write_rows(take_rows(beta, scalars(order, 3 * vector_rows), empty), d)
    return a, b, c, d
