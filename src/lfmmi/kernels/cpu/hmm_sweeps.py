"""The denominator's recursions in scaled probabilities, with an utterance in each vector lane.

Alphas are stored before their leak, which is added as it is needed. With s their sum, and e a
frame's emissions divided by the largest and multiplied by MASS / s, a step is

    stay[j]   = (alpha[j] + leak * s * pi[j]) * loop[j] * e[loop label of j]
    alpha'[j] = stay[j] + (W alpha + leak * s * W pi)[j] * e[entering label of j]

Betas are scaled so that alpha . beta = 1. Then stay[j] * beta'[j] is the self-loop's occupancy,
and (alpha'[j] - stay[j]) * beta'[j] that of the entering arcs.

A lane runs its utterances one after another. Each begins with an idle step, at whose end the lane
is overwritten with the start. Idle lanes compute on whatever they hold, and nothing reads them.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from lfmmi.kernels.cpu.buffers import FLOATS_PER_LINE, Array
from lfmmi.kernels.cpu.hmm_layout import GROUP, MASS, Rows
from lfmmi.kernels.cpu.jit import helper, kernel
from lfmmi.kernels.cpu.vector_math import (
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
from lfmmi.kernels.cpu.vectors import (
    lane,
    read_columns,
    scalars,
    vectors,
    write_columns,
    zeros,
)

# The rows of `Block.trace[step]`. The caller sets the first three to 0 or 1.
BEGINS, ENDS, ACTIVE = 0, 1, 2
SUM = 3  # Of the alphas after the step.
SCALE = 4  # MASS / s.
TOP = 5  # The largest score, or NaN if one is invalid.
FINAL = 6  # leak(alpha) . end, where an utterance ends.
OCCUPIED = 7  # The frame's total occupancy, before it is normalised.
TRACE_ROWS = 8


class Block(NamedTuple):
    """The memory of one vector's worth of lanes."""

    trace: Array  # (steps, TRACE_ROWS, lanes)
    alpha: Array  # (span + 1, rows, lanes)
    emissions: Array  # (span, slots, lanes)
    column_slots: Array  # (classes,) uint32


@helper
def _four_sums(index: Any, weight: Any, first: int, stop: int, values: Any, zero: Any) -> Any:
    a = b = c = d = zero
    while first < stop:
        a = fma(weight[first], values[index[first]], a)
        b = fma(weight[first + 1], values[index[first + 1]], b)
        c = fma(weight[first + 2], values[index[first + 2]], c)
        d = fma(weight[first + 3], values[index[first + 3]], d)
        first += GROUP
    return a, b, c, d


@helper
def _read_frame(scores: Array, offsets: Any, slots: Array, out: Array, zero: Any) -> None:
    """Transpose each lane's row of scores into `out` (slots, lanes)."""
    target, slot, whole = vectors(out, 0, zero), scalars(slots, 0), len(slots) // 4 * 4
    for k in range(0, whole, 4):
        a, b, c, d = read_columns(scalars(scores, k), offsets, zero)
        target[slot[k]], target[slot[k + 1]], target[slot[k + 2]], target[slot[k + 3]] = a, b, c, d
    for k in range(whole, len(slots)):
        source, row = scalars(scores, k), scalars(out, slot[k])
        for position in range(out.shape[1]):
            row[position] = source[offsets[position]]


@helper
def _exponentiate(values: Any, size: int, clamp: float, scale: Any, zero: Any) -> Any:
    """Turn scores into emissions. Return the largest score, or NaN if one is invalid."""
    top, valid = zero - np.inf, zero < np.inf
    for k in range(size):
        top, valid = maximum(values[k], top), valid & (values[k] < np.inf)
    high, low = zero + clamp, zero - clamp
    top = minimum(maximum(top, low), high)
    for k in range(size):
        mantissa, exponent = wide_exp(minimum(maximum(values[k], low), high) - top)
        values[k] = mantissa * power_of_two(exponent) * scale
    values[size] = zero
    return where(valid, top, np.nan)


@helper
def _advance(
    row: int, product: Any, leaked: Any, old: Any, emission: Any, slots: Any, factors: Any
) -> Any:
    stay = fma(leaked, factors[3 * row + 1], old[row]) * factors[3 * row]
    entering = fma(leaked, factors[3 * row + 2], product)
    return fma(entering, emission[slots[2 * row]], stay * emission[slots[2 * row + 1]])


@kernel
def forward(
    first: int,
    stop: int,
    rows: Rows,
    block: Block,
    scores: Array,
    offsets: Array,
    clamp: float,
    floors: Array,
    lanes: tuple[Any, ...],
) -> None:
    """Advance from `alpha[0]`, wrapping around its rows.

    Args:
        offsets: (steps, lanes) where each frame starts in `scores`.
        floors: (steps, lanes) what to add to every alpha.
    """
    mode = flush_denormals()
    zero, size = zeros(lanes), len(rows.start)
    slots, factors = scalars(rows.slots, 0), scalars(rows.factors, 0)
    ends, index, weight = rows.entering
    for step in range(first, stop):
        trace = vectors(block.trace, step, zero)
        old = vectors(block.alpha, (step - first) % len(block.alpha), zero)
        new = vectors(block.alpha, (step - first + 1) % len(block.alpha), zero)
        floor = vectors(floors, step, zero)[0]
        total = zero
        if count(trace[ACTIVE] > 0):
            before = vectors(block.trace, step - 1, zero)[SUM]
            scale, leaked = MASS / before, before * rows.leak
            frame = block.emissions[(step - first) % len(block.emissions)]
            emission = vectors(frame, 0, zero)
            _read_frame(scores, scalars(offsets, step), block.column_slots, frame, zero)
            trace[TOP] = _exponentiate(emission, len(frame) - 1, clamp, scale, zero)
            trace[SCALE] = scale

            entry, part = 0, zero
            for group in range(len(ends)):
                a, b, c, d = _four_sums(
                    scalars(index, 0), scalars(weight, 0), entry, ends[group], old, zero
                )
                entry, row = ends[group], group * GROUP
                a = _advance(row, a, leaked, old, emission, slots, factors) + floor
                b = _advance(row + 1, b, leaked, old, emission, slots, factors) + floor
                c = _advance(row + 2, c, leaked, old, emission, slots, factors) + floor
                d = _advance(row + 3, d, leaked, old, emission, slots, factors) + floor
                new[row], new[row + 1], new[row + 2], new[row + 3] = a, b, c, d
                part += (a + b) + (c + d)
                if group % 32 == 31:  # One long float32 sum would lose its small terms.
                    total, part = total + part, zero
            total += part
            merges = scalars(rows.merges, 0)
            for k in range(len(rows.merges)):
                new[merges[2 * k + 1]] += new[merges[2 * k]]

        begins = trace[BEGINS] > 0
        if count(begins):
            for row in range(size):
                new[row] = where(begins, floor + rows.start[row], new[row])
            total = where(begins, MASS, total)
        trace[SUM] = total
        if count(trace[ENDS] > 0):
            final, part = total * rows.leak * rows.leaked_end, zero
            for row in range(size):
                part = fma(new[row], rows.end[row], part)
                if row % 64 == 63:
                    final, part = final + part, zero
            trace[FINAL] = final + part
    restore_denormals(mode)


@helper
def _write_frame(
    occupied: Any, size: int, slots: Array, out: Array, offsets: Any, width: int, zero: Any
) -> Any:
    """Normalise `occupied`, transpose it into each lane's row, clear it, and return its sum."""
    total, part = zero, zero
    for k in range(size):
        part += occupied[k]
        if k % 64 == 63:
            total, part = total + part, zero
    total += part
    occupied[size] = zero
    scale, slot, whole = 1 / total, scalars(slots, 0), len(slots) // 4 * 4
    for k in range(0, whole, 4):
        a, b = occupied[slot[k]] * scale, occupied[slot[k + 1]] * scale
        c, d = occupied[slot[k + 2]] * scale, occupied[slot[k + 3]] * scale
        write_columns(scalars(out, k), offsets, (a, b, c, d))
    for k in range(whole, len(slots)):
        target, column = scalars(out, k), occupied[slot[k]] * scale
        for position in range(width):
            target[offsets[position]] = lane(column, position)
    for k in range(size):
        occupied[k] = zero
    return total


@kernel
def backward(
    first: int,
    stop: int,
    rows: Rows,
    block: Block,
    state: Array,
    out: Array,
    offsets: Array,
    lanes: tuple[Any, ...],
) -> None:
    """Go back over the steps that `forward` just stored, writing occupancies to `out`.

    Args:
        state: (2 * rows + slots + 1, lanes), zero at first, and carried from call to call.
        offsets: (steps, lanes) where each frame starts in `out`.
    """
    mode = flush_denormals()
    zero, size, used = zeros(lanes), len(rows.start), block.emissions.shape[1] - 1
    slots, factors = scalars(rows.slots, 0), scalars(rows.factors, 0)
    ends, index, weight = rows.leaving
    order, merges = scalars(rows.leaving_order, 0), scalars(rows.merges, 0)
    beta, emitted = vectors(state, 0, zero), vectors(state, size, zero)
    occupied, carried = vectors(state, 2 * size, zero), vectors(state, len(state) - 1, zero)
    dot = carried[0]  # pi . beta
    for step in range(stop - 1, first - 1, -1):
        trace = vectors(block.trace, step, zero)
        if not count(trace[ACTIVE] > 0):
            continue
        ending = trace[ENDS] > 0
        if count(ending):
            inverse = 1 / trace[FINAL]
            for row in range(size):
                beta[row] = where(ending, inverse * rows.end[row], beta[row])
            dot = where(ending, inverse * rows.leaked_end, dot)
        for k in range(len(rows.merges)):
            beta[merges[2 * k]] = beta[merges[2 * k + 1]]

        old = vectors(block.alpha, step - first, zero)
        new = vectors(block.alpha, step - first + 1, zero)
        emission = vectors(block.emissions, step - first, zero)
        leaked = vectors(block.trace, step - 1, zero)[SUM] * rows.leak
        returned, dot = dot * rows.leak, zero
        for chunk in range(0, size, 64):
            part = zero
            for row in range(chunk, min(chunk + 64, size)):
                entering, loop = slots[2 * row], slots[2 * row + 1]
                loop_weight, pi = factors[3 * row], factors[3 * row + 1]
                after, looped = beta[row] + returned, emission[loop]
                # Rounded exactly as in _advance, so that the difference is never negative.
                stay = fma(leaked, pi, old[row]) * loop_weight * looped
                occupied[loop] = fma(stay, after, occupied[loop])
                occupied[entering] = fma(new[row] - stay, after, occupied[entering])
                entered, stayed = after * emission[entering], after * looped * loop_weight
                emitted[row], beta[row] = entered, stayed
                part += fma(entered, factors[3 * row + 2], stayed * pi)
            dot += part
        trace[OCCUPIED] = _write_frame(
            occupied, used, block.column_slots, out, scalars(offsets, step), len(lanes), zero
        )

        # The product is bound by arithmetic, so the step before is fetched from memory meanwhile.
        entry, stride = 0, GROUP * len(lanes)
        early_alpha = scalars(block.alpha, step - first - 1)
        early_emission = scalars(block.emissions, step - first - 1)
        for group in range(len(ends)):
            for k in range(0, stride, FLOATS_PER_LINE):
                prefetch(scalars(early_alpha, group * stride + k))
                if group * GROUP < used:
                    prefetch(scalars(early_emission, group * stride + k))
            a, b, c, d = _four_sums(
                scalars(index, 0), scalars(weight, 0), entry, ends[group], emitted, zero
            )
            entry, row = ends[group], group * GROUP
            beta[order[row]] += a
            beta[order[row + 1]] += b
            beta[order[row + 2]] += c
            beta[order[row + 3]] += d
    carried[0] = dot
    restore_denormals(mode)
