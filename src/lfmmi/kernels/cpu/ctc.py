"""CTC, vectorised along the target, in wide float32 numbers.

Blanks and labels are kept apart. Blank u comes before label u, and a frame is

    merged[u] = blank[u] + label[u - 1]
    label[u]  = (label[u] + (merged[u] if skips[u] else blank[u])) * emission[target[u]]
    blank[u]  = merged[u] * emission[blank]

The backward pass is its mirror image. Both leave out the positions that no complete path can
visit at a frame. Only the labels' alphas are kept: the blank has the rest of each frame.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lfmmi.graphs.ctc import CtcGraphs
from lfmmi.kernels.cpu.buffers import FLOATS_PER_LINE, Array, Scores, lanes_of, round_up
from lfmmi.kernels.cpu.ctc_total import refined
from lfmmi.kernels.cpu.memory import aligned
from lfmmi.kernels.cpu.occupancy import SparseOccupancy
from lfmmi.kernels.cpu.schedule import balance, in_threads, thread_count
from lfmmi.support.jit import helper, kernel, register_bytes
from lfmmi.support.jit.vector_math import (
    count,
    flush_denormals,
    maximum,
    minimum,
    normalise,
    power_of_two,
    prefetch,
    restore_denormals,
    where,
    wide_add,
    wide_exp,
)
from lfmmi.support.jit.vectors import gather, lane, scalars, vectors, zeros

# A mantissa grows at most fivefold a frame, so a product of two stays far from overflow.
_NORMALISE_EVERY = 8
# float32 counts exponents exactly only so far. Larger sums are left to the general kernel.
_MAX_SUM = 2.0**21
_NEGLIGIBLE = 1e-20  # An occupancy that is not worth adding to its column.


def ctc_sums(
    scores: Scores,
    lengths: Array,
    graphs: CtcGraphs,
    totals: Array,
    occupancy: SparseOccupancy | None,
) -> list[int]:
    """Fill in `totals` and `occupancy`. Return the utterances whose scores are too large for it."""
    width = register_bytes() // 4
    lanes = lanes_of(np.float32, width)
    frames, sizes = lengths.tolist(), graphs.target_lengths.tolist()
    batch, longest = graphs.targets.shape
    # Each row has a spare vector at both ends, for its neighbours to read.
    padded = round_up(longest + 1, width) + 2 * width
    targets = np.full((batch, padded), graphs.blank, np.uint32)
    targets[:, :longest] = graphs.targets
    skips = np.zeros((batch, padded), np.float32)
    skips[:, :longest] = graphs.skips
    slots, columns, counts = np.empty_like(targets), np.empty_like(targets), np.empty_like(lengths)
    if occupancy is not None:
        _number_columns(targets, np.zeros(graphs.num_classes, np.uint32), slots, columns, counts)
        ends = np.cumsum(lengths * counts).tolist()
        values = aligned((max(ends, default=0),), np.float32)
    too_large = []

    def work(share: list[int]) -> None:
        rows = 2 if occupancy is None else max(frames[index] for index in share) + 1
        memory = aligned((rows * 4 * padded,), np.float32)
        state = aligned((4, padded), np.float32)
        for index in share:
            length, size = frames[index], sizes[index]
            row = round_up(size + 1, width) + 2 * width
            stored = memory[: rows * 4 * row].reshape(rows, 4, row)
            flat = scores.flat[index * scores.batch_stride :]
            common = length, size, skips[index], stored, state, lanes
            source = flat, scores.frame_stride, targets[index]
            mantissa, exponent, peak = _forward(*source, *common)
            total = math.log(mantissa) + exponent * math.log(2)
            totals[index] = refined(total, *source, length, size, skips[index])
            if math.isnan(peak):
                totals[index] = math.nan
            elif total == -math.inf:
                if _overflowed(flat, scores.frame_stride, length, targets[index, : size + 1]):
                    too_large.append(index)
            elif not abs(total) + length * peak < _MAX_SUM:
                too_large.append(index)
            elif occupancy is not None:
                used = int(counts[index])
                part = values[ends[index] - length * used : ends[index]].reshape(length, used)
                _backward(mantissa, exponent, slots[index], part, *common)
                occupancy.parts[index] = columns[index, :used], part

    costs = [length * (size + width) + 1 for length, size in zip(frames, sizes, strict=True)]
    in_threads(work, balance(costs, thread_count(sum(costs) / 2)))
    return too_large


def _overflowed(flat: Array, stride: int, length: int, columns: Array) -> bool:
    """Whether finite scores, such as masks of the least float, may have added up to `-inf`."""
    read = flat[np.arange(length)[:, None] * stride + np.unique(columns)]
    return bool(((read < -1e30) & (read > -np.inf)).any())


@kernel
def _number_columns(
    targets: Array, seen: Array, slots: Array, columns: Array, counts: Array
) -> None:
    """List each row's distinct columns, the blank first, and each position's slot among them."""
    for index in range(len(targets)):
        used = 0
        for position in range(targets.shape[1] - 1, -1, -1):
            column = targets[index, position]
            if seen[column] == 0:
                columns[index, used] = column
                used += 1
                seen[column] = used
            slots[index, position] = seen[column] - 1
        counts[index] = used
        for slot in range(used):
            seen[columns[index, slot]] = 0


@helper
def _band(t: int, length: int, size: int, width: int) -> tuple[int, int]:
    """The range of vectors that holds the positions a complete path can be in at frame t."""
    return max(size - length + t, 0) // width, min(t, size) // width + 1


@helper
def _normalise(mantissa: Any, exponent: Any, first: int, stop: int) -> None:
    for k in range(first, stop):
        mantissa[k], exponent[k] = normalise(mantissa[k], exponent[k])


@helper
def _cross(
    k: int, blank_m: Any, blank_e: Any, m: Any, e: Any, pause_m: Any, pause_e: Any, skip: Any
) -> tuple[Any, Any]:
    """Advance vector k of the blanks, given the labels (m, e) on one side of them.

    Return what reaches the labels on their other side.
    """
    old_m, old_e, skipping = blank_m[k], blank_e[k], skip[k] > 0
    merged_m, merged_e = wide_add(old_m, old_e, m, e)
    blank_m[k], blank_e[k] = merged_m * pause_m, merged_e + pause_e
    return where(skipping, merged_m, old_m), where(skipping, merged_e, old_e)


@kernel
def _forward(
    scores: Array,
    stride: int,
    targets: Array,
    length: int,
    size: int,
    skips: Array,
    stored: Array,
    state: Array,
    lanes: tuple[Any, ...],
) -> tuple[float, float, float]:
    """Return the wide total, and the largest score (at least 0), or NaN if one is invalid.

    Row t + 1 of `stored`, wrapping around, gets frame t's label alphas and then its emissions.
    """
    mode = flush_denormals()
    zero, width, row = zeros(lanes), len(lanes), stored.shape[2]
    one, never = zero + 1, zero - np.inf
    flat = scalars(stored, 0)
    columns, skip = scalars(targets, 0), vectors(skips, 0, zero)
    blank_m, blank_e = vectors(state, 0, zero), vectors(state, 1, zero)
    start_m, start_e = vectors(flat, 0, zero), vectors(flat, row, zero)
    for k in range(row // width):
        blank_m[k], blank_e[k], start_m[k], start_e[k] = one, never, one, never
    state[1, 0] = 0
    valid, peak = zero < np.inf, zero
    old, lines = width, 0
    for u in range(size):
        lines = max(lines, columns[u] // FLOATS_PER_LINE + 2)
    for t in range(length):
        new = (t + 1) % len(stored) * 4 * row + width
        frame = scalars(scores, t * stride)
        emission_m = vectors(flat, new + 2 * row, zero)
        emission_e = vectors(flat, new + 3 * row, zero)
        # Scattered reads of distant rows defeat the hardware's prefetcher.
        ahead = scalars(scores, (t + 2) * stride)
        for k in range(min(lines, size)):
            prefetch(scalars(ahead, k * FLOATS_PER_LINE if lines <= size else np.int64(columns[k])))
        for k in range(size // width + 1):
            x = gather(frame, columns, k * width, zero)
            valid, peak = valid & (x < np.inf), maximum(x, peak)
            emission_m[k] = x
        # The blank's emission goes in the spare vector.
        pause_m, pause_e = wide_exp(zero + frame[columns[size]])
        emission_m[-1], emission_e[-1] = pause_m, pause_e

        same_m, same_e = vectors(flat, old, zero), vectors(flat, old + row, zero)
        prior_m, prior_e = vectors(flat, old - 1, zero), vectors(flat, old + row - 1, zero)
        label_m, label_e = vectors(flat, new, zero), vectors(flat, new + row, zero)
        first, stop = _band(t, length, size, width)
        if size > length:
            continue
        for k in range(first, stop):
            emission_m[k], emission_e[k] = wide_exp(emission_m[k])
        for k in range(first, stop):
            m, e = _cross(k, blank_m, blank_e, prior_m[k], prior_e[k], pause_m, pause_e, skip)
            m, e = wide_add(m, e, same_m[k], same_e[k])
            label_m[k], label_e[k] = m * emission_m[k], e + emission_e[k]
        label_m[first - 1], label_e[first - 1] = one, never
        label_m[stop], label_e[stop] = one, never
        if t % _NORMALISE_EVERY == 0:
            _normalise(blank_m, blank_e, first, stop)
            _normalise(label_m, label_e, first, stop)
        old = new

    last = old + size - 1
    total_m, total_e = wide_add(state[0, size], state[1, size], flat[last], flat[last + row])
    total_m, total_e = normalise(total_m, total_e)
    largest = 0.0 if count(valid) == width else np.nan
    for position in range(width):
        largest = maximum(np.float64(lane(peak, position)), largest)
    restore_denormals(mode)
    return total_m, total_e, largest


@kernel
def _backward(
    total_m: float,
    total_e: float,
    slots: Array,
    occupancy: Array,
    length: int,
    size: int,
    skips: Array,
    stored: Array,
    state: Array,
    lanes: tuple[Any, ...],
) -> None:
    """Fill `occupancy` (length, distinct columns). `state` holds betas, emissions included."""
    mode = flush_denormals()
    zero, width, row = zeros(lanes), len(lanes), stored.shape[2]
    flat, slot, skip = scalars(stored, 0), scalars(slots, 0), vectors(skips, 1, zero)
    # Here blank u is the one after label u.
    blank_m, blank_e = vectors(state, 0, zero), vectors(state, 1, zero)
    label_m, label_e = vectors(state, 2, zero), vectors(state, 3, zero)
    next_m, next_e = vectors(scalars(state, 2), 1, zero), vectors(scalars(state, 3), 1, zero)
    for k in range(row // width):
        blank_m[k], blank_e[k] = zero + 1, zero - np.inf
        label_m[k], label_e[k] = zero + 1, zero - np.inf
    if size > 0:
        state[1, size - 1] = 0
    inverse = zero + 1 / total_m
    for t in range(length - 1, -1, -1):
        at = (t + 1) * 4 * row + width
        alpha_m, alpha_e = vectors(flat, at, zero), vectors(flat, at + row, zero)
        emission_m = vectors(flat, at + 2 * row, zero)
        emission_e = vectors(flat, at + 3 * row, zero)
        pause_m, pause_e = emission_m[-1], emission_e[-1]
        first, stop = _band(t, length, size, width)
        for k in range(first, stop):
            m, e = _cross(k, blank_m, blank_e, next_m[k], next_e[k], pause_m, pause_e, skip)
            m, e = wide_add(m, e, label_m[k], label_e[k])
            label_m[k], label_e[k] = m * emission_m[k], e + emission_e[k]
            scale = power_of_two(minimum(100.0, alpha_e[k] + e - total_e))
            alpha_m[k] = alpha_m[k] * m * inverse * scale
        if t % _NORMALISE_EVERY == 0:
            _normalise(blank_m, blank_e, first, stop)
            _normalise(label_m, label_e, first, stop)

        out, labels = scalars(occupancy, t), zero
        for column in range(occupancy.shape[1]):
            out[column] = 0
        for k in range(first, stop):
            if count(alpha_m[k] > _NEGLIGIBLE):
                labels += alpha_m[k]
                for position in range(width):
                    out[slot[k * width + position]] += flat[at + k * width + position]
        rest = np.float32(1)
        for position in range(width):
            rest -= lane(labels, position)
        out[0] = maximum(rest, 0) if lane(pause_e, 0) > -np.inf else np.float32(0)
    restore_denormals(mode)
