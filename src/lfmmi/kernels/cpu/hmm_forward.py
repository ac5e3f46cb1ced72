"""The denominator's forward sweep, which also gives the occupancies. See hmm_block.py."""

from __future__ import annotations

from typing import Any

from lfmmi.kernels.cpu.buffers import FLOATS_PER_LINE, Array
from lfmmi.kernels.cpu.hmm_block import (
    ACTIVE,
    BEGINS,
    BOUND,
    ENDS,
    EXPECTED,
    FINAL,
    OCCUPIED,
    SCALE,
    SUM,
    TOP,
    Block,
    Frames,
)
from lfmmi.kernels.cpu.hmm_frames import (
    prefetch_frames,
    prefetch_piece,
    read_emissions,
    write_occupancies,
)
from lfmmi.kernels.cpu.hmm_layout import CARRIED_PI, LOOP, MASS, PI, Rows
from lfmmi.kernels.cpu.sliced_matrix import RUN
from lfmmi.kernels.cpu.sliced_product import multiply, read_factors, rows_in, sum_rows
from lfmmi.support.jit import helper, kernel
from lfmmi.support.jit.tiles import add_to_pairs, read_pairs, repeat, take_rows
from lfmmi.support.jit.vector_math import (
    count,
    flush_denormals,
    fma,
    prefetch,
    restore_denormals,
    where,
)
from lfmmi.support.jit.vectors import scalars, vectors, width_of, zeros


@kernel
def forward(
    rows: Rows,
    block: Block,
    scores: Frames,
    clamp: float,
    lanes: tuple[Any, ...],
    vector: tuple[Any, ...],
    floors: Array,
    counting: bool,
    out: Frames,
    first: int,
    stop: int,
) -> None:
    """Advance `block.alpha`.

    Args:
        lanes, vector: the types of a row and of a vector.
        floors: (steps, lanes) what to add to every alpha, unless counting.
        counting: whether to write occupancies to `out`. `backward` must just have run on the same
            steps, and its emissions are used in place of the scores.
    """
    mode = flush_denormals()
    zero, empty, merges = zeros(lanes), zeros(vector), scalars(rows.merges, 0)
    for step in range(first, stop):
        trace, stored = vectors(block.trace, step, zero), stop - 1 - step
        new = vectors(block.alpha, (step + 1) % 2, zero)
        floor, total = vectors(floors, step, zero)[0], zero
        if count(trace[ACTIVE] > 0):
            before = vectors(block.trace, step - 1, zero)
            emissions = scaled = vectors(block.frame, 0, empty)
            if counting:
                emissions = vectors(block.emissions, stored, empty)
            else:
                types = zero, empty
                trace[TOP] = read_emissions(scores, step, block, rows.slots, clamp, types, -1)
            trace[SCALE] = MASS / before[SUM]
            scale = repeat(trace[SCALE], empty)
            for k in range(len(block.frame) // rows_in(empty, zero)):
                scaled[k] = emissions[k] * scale

            leaked = repeat(before[SUM] * rows.leak, empty)
            # With a constant for `counting`, the inner loops are compiled without its branches.
            if counting:
                total = _advance(rows, block, step, stored, out, step, leaked, floor, True)
            else:
                after = min(step + 1, stop - 1)
                total = _advance(rows, block, step, stored, scores, after, leaked, floor, False)
            for k in range(len(rows.merges)):
                new[merges[2 * k + 1]] += new[merges[2 * k]]

            if counting:
                trace[OCCUPIED] = write_occupancies(out, step, block, rows.slots, zero)
                carried = before[EXPECTED] * (trace[SCALE] / (MASS / before[BOUND]))
                trace[EXPECTED] = where(before[BEGINS] > 0, trace[OCCUPIED], carried)
        _begin_and_end(rows, trace, new, total, floor, zero)
    restore_denormals(mode)


@helper
def _advance(
    rows: Rows,
    block: Block,
    step: int,
    stored: int,
    frames: Frames,
    next_frame: int,
    leaked: Any,
    floor: Any,
    counting: bool,
) -> Any:
    """Compute a step's alphas, and return their sum.

    The product is bound by arithmetic, so meanwhile it prefetches what lies in main memory: the
    betas, the next emissions, and the `frames` of step `next_frame`.
    """
    zero, empty = zeros(floor), zeros(leaked)
    width, slice_rows = width_of(zero), 4 * rows_in(empty, zero)
    starts, runs = scalars(rows.runs, step % 2), rows.runs.shape[1]
    old, new = scalars(block.alpha, step % 2), scalars(block.alpha, (step + 1) % 2)
    betas, next_emissions = scalars(block.betas, stored), scalars(block.emissions, stored - 1)
    arrays = old, new, betas, vectors(block.frame, 0, zero), vectors(block.occupied, 0, zero)
    offsets, classes = scalars(frames.offsets, next_frame), len(block.column_slots)
    total = zero
    for run in range(runs):
        first, stop = starts[run], min(starts[run] + RUN, len(rows.end))
        next_betas = scalars(betas, (starts[min(run + 1, runs - 1)] - first) * width)
        part = empty  # One long float32 sum would lose its small terms.
        for k in range(first // slice_rows, stop // slice_rows):
            prefetch_frames(frames.flat, offsets, classes, k, zero)
            if counting:
                prefetch_piece(next_emissions, block.frame.size, k)
                for at in range(0, slice_rows * width, FLOATS_PER_LINE):
                    prefetch(scalars(next_betas, k * slice_rows * width + at))
            part += _advance_slice(rows, k, arrays, leaked, floor, counting)
        total += sum_rows(part, zero)
    return total


@helper
def _advance_slice(rows: Rows, k: int, arrays: Any, leaked: Any, floor: Any, counting: bool) -> Any:
    """Store the new alphas of slice k, and return the sum of its vectors."""
    zero = zeros(floor)
    pi = read_factors(rows.factors, 3 * k + CARRIED_PI, zero, leaked)
    leaks = leaked * pi[0], leaked * pi[1], leaked * pi[2], leaked * pi[3]
    a, b, c, d = multiply(rows.entering, k, vectors(arrays[0], 0, zero), leaks, zero)
    common = rows.factors, rows.entering_slot, k, arrays, leaked, floor, counting
    total = _emit(0, a, common)
    total += _emit(1, b, common)
    total += _emit(2, c, common)
    return total + _emit(3, d, common)


@helper
def _emit(vector: int, product: Any, common: Any) -> Any:
    """Store and return a vector's new alphas. Add up its occupancies, or else add the floor."""
    factors, entering_slot, k, arrays, leaked, floor, counting = common
    old, new, betas, emissions, occupied = arrays
    zero, at = zeros(floor), 4 * k + vector
    slots = scalars(entering_slot, at * rows_in(leaked, zero))
    counts = take_rows(occupied, slots, leaked)
    entering, looping = read_pairs(take_rows(emissions, slots, leaked))
    # Reading these again for each vector is cheaper than keeping them, with 16 registers.
    loop = read_factors(factors, 3 * k + LOOP, zero, leaked)[vector]
    pi = read_factors(factors, 3 * k + PI, zero, leaked)[vector]
    stay = fma(leaked, pi, vectors(old, 0, leaked)[at]) * loop * looping
    entered = product * entering
    alpha = entered + stay
    if counting:
        add_to_pairs(counts, entered, stay, scalars(betas, at * width_of(leaked)))
    else:
        alpha += repeat(floor, leaked)
    vectors(new, 0, leaked)[at] = alpha
    return alpha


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
