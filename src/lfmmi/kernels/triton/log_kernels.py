"""Forward-backward and Viterbi over any graph, in the log domain.

    alpha_0 = initial    alpha_t+1[j] = logsumexp over arcs into j of alpha_t[src] + weight + x_t
    beta_T  = final      beta_t[i]    = logsumexp over arcs out of i of beta_t+1[dst] + weight + x_t

One program runs all the frames of one utterance in one direction. It stores each frame's values,
waits at a barrier, and gathers from them for the next, so a graph may be of any size.

Values are float64, which makes their range and their drift over thousands of frames harmless. Only
differences between them go through exp and log, and float32 is enough for those.
"""

from __future__ import annotations

import triton
import triton.language as tl

from lfmmi.kernels.triton import tables
from lfmmi.kernels.triton.columns import INF, unless_faulty
from lfmmi.kernels.triton.launch import kernel

_TILE = tl.constexpr(1024)
_WIDTHS = tl.constexpr((tables.WIDE, tables.MEDIUM, tables.NARROW))
_BY_COLUMN = tl.constexpr(tables.BY_COLUMN)

# A running maximum starts here rather than at -inf, so that subtracting it never gives NaN.
_LOWEST = tl.constexpr(-1e300)


@triton.jit
def _accumulate(top: tl.tensor, sums: tl.tensor, value: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Add exp(value) to exp(top) * sums."""
    gap = (value - top).to(tl.float32)
    ratio = tl.exp(-tl.abs(gap))
    return tl.where(gap > 0, value, top), tl.where(gap > 0, sums * ratio + 1, sums + ratio)


@triton.jit
def _collapse(top: tl.tensor, sums: tl.tensor, AXIS: tl.constexpr) -> tl.tensor:
    """The log of the sum of exp(top) * sums along an axis."""
    highest = tl.max(top, AXIS)
    ratio = tl.exp((top - tl.expand_dims(highest, AXIS)).to(tl.float32))
    return highest + tl.log(tl.sum(sums * ratio, AXIS)).to(tl.float64)


@triton.jit
def arc_values(
    arcs_ptr: tl.tensor, arc: tl.tensor, exists: tl.tensor, a_ptr: tl.tensor, b_ptr: tl.tensor
) -> tl.tensor:
    arc_ptr = arcs_ptr + arc * 3
    a = tl.load(a_ptr + tl.load(arc_ptr, exists, 0), exists, -INF)
    b = tl.load(b_ptr + tl.load(arc_ptr + 1, exists, 0), exists, 0)
    weight = tl.load(arc_ptr + 2, exists, 0).to(tl.float32, bitcast=True)
    return a + b.to(tl.float64) + weight.to(tl.float64)


@triton.jit
def _reduce_tile(
    rows_ptr: tl.tensor,
    arcs_ptr: tl.tensor,
    begin: tl.tensor,
    end: tl.tensor,
    a_ptr: tl.tensor,
    b_ptr: tl.tensor,
    WIDTH: tl.constexpr,
    BEST: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Reduce a tile's worth of rows. Return their states or columns, results, and which exist."""
    row = begin + tl.arange(0, _TILE // WIDTH)
    exists = row < end
    first_arc = tl.load(rows_ptr + row * 3 + 1, exists, 0)[:, None]
    degree = tl.load(rows_ptr + row * 3 + 2, exists, 0)[:, None]
    longest = tl.load(rows_ptr + begin * 3 + 2)
    top = tl.full([_TILE // WIDTH, WIDTH], -INF if BEST else _LOWEST, tl.float64)
    sums = tl.full([_TILE // WIDTH, WIDTH], 0, tl.float32)
    done = 0
    while done < longest:
        place = done + tl.arange(0, WIDTH)[None, :]
        value = arc_values(arcs_ptr, first_arc + place, place < degree, a_ptr, b_ptr)
        if BEST:
            top = tl.maximum(top, value)
        else:
            top, sums = _accumulate(top, sums, value)
        done += WIDTH
    result = tl.max(top, 1) if BEST else _collapse(top, sums, 1)
    return tl.load(rows_ptr + row * 3, exists, 0), result, exists


@triton.jit
def _log_sum(
    values_ptr: tl.tensor,
    weights_ptr: tl.tensor,
    STRIDE: tl.constexpr,
    weights: tl.tensor,
    states: tl.tensor,
    BEST: tl.constexpr,
) -> tl.tensor:
    """The logsumexp, or the maximum, of the values plus the weights, which may number 0."""
    top = tl.full([_TILE], -INF if BEST else _LOWEST, tl.float64)
    sums = tl.full([_TILE], 0, tl.float32)
    done = 0
    while done < states:
        state = done + tl.arange(0, _TILE)
        value = tl.load(values_ptr + state, state < states, -INF)
        value += tl.load(weights_ptr + state * STRIDE, state < weights, 0)
        if BEST:
            top = tl.maximum(top, value)
        else:
            top, sums = _accumulate(top, sums, value)
        done += _TILE
    return tl.max(top, 0) if BEST else _collapse(top, sums, 0)


@triton.jit
def _leak(
    values_ptr: tl.tensor, jumps_ptr: tl.tensor, states: tl.tensor, backward: tl.tensor
) -> None:
    """Forward, v += jump * sum(v). Backward, v += sum(jump * v). In place, and in logs."""
    backward_jumps = tl.where(backward != 0, states, 0)
    leaked = _log_sum(values_ptr, jumps_ptr, 1, backward_jumps, states, False)
    tl.debug_barrier()
    done = 0
    while done < states:
        state = done + tl.arange(0, _TILE)
        gain = leaked + tl.load(jumps_ptr + state, state < states - backward_jumps, 0)
        value = tl.load(values_ptr + state, state < states, -INF)
        top = tl.maximum(value, gain)
        ratio = tl.exp((tl.minimum(value, gain) - top).to(tl.float32))
        value = tl.where(top > -INF, top + tl.log(1 + ratio).to(tl.float64), top)
        tl.store(values_ptr + state, value, state < states)
        done += _TILE
    tl.debug_barrier()


@kernel(warps=8)
def sweep(
    bounds_ptr: tl.tensor,  # This and the next three are ArcTables'.
    rows_ptr: tl.tensor,
    arcs_ptr: tl.tensor,
    ends_ptr: tl.tensor,
    lengths_ptr: tl.tensor,  # (batch,) -1 to leave an utterance alone
    total_ptr: tl.tensor,  # (batch,) written by the window in which an utterance ends
    emissions_ptr: tl.tensor,  # (group, window, columns)
    values_ptr: tl.tensor,  # (group, window + 1, sides, max_states) alpha, then perhaps beta
    first: tl.int32,
    start: tl.int32,
    window: tl.int32,
    frames: tl.int32,
    columns: tl.int32,
    graph_step: tl.int32,
    max_states: tl.int32,
    faults_ptr: tl.tensor,  # (batch, frames)
    jumps_ptr: tl.tensor,  # (states,) the log weight of leaking into each
    leaky: tl.int32,
    sides: tl.int32,
    BEST: tl.constexpr,
) -> None:
    """One program for each utterance and direction. Slot k holds the values before frame k."""
    member = tl.program_id(0).to(tl.int64)
    backward = tl.program_id(1)
    utterance = first + member
    length = tl.load(lengths_ptr + utterance)
    if (start < length) | ((start == 0) & (length == 0)):
        bounds_ptr += utterance * graph_step * 12
        first_state = tl.load(bounds_ptr)
        states = tl.load(bounds_ptr + 3) - first_state
        ends_ptr += first_state * 2
        bounds_ptr += backward * 4
        count = tl.minimum(window, length - start)
        is_last = start + count == length
        slot_stride = sides * max_states.to(tl.int64)
        slot = tl.where(backward != 0, count, 0).to(tl.int64)
        direction = 1 - 2 * backward
        values_ptr += (member * (window + 1) + slot) * slot_stride
        values_ptr += backward.to(tl.int64) * max_states
        emissions_ptr += (member * window + slot - backward) * columns

        if tl.where(backward != 0, is_last, start == 0):
            done = 0
            while done < states:
                state = done + tl.arange(0, _TILE)
                weight = tl.load(ends_ptr + state * 2 + backward, state < states, 0)
                tl.store(values_ptr + state, weight, state < states)
                done += _TILE
            tl.debug_barrier()
            if not BEST and leaky != 0:
                _leak(values_ptr, jumps_ptr, states, backward)

        while count > 0:
            next_ptr = values_ptr + direction * slot_stride
            for kind in tl.static_range(3):
                _step(
                    bounds_ptr, rows_ptr, arcs_ptr, values_ptr, emissions_ptr, next_ptr, kind, BEST
                )
            tl.debug_barrier()
            if not BEST and leaky != 0:
                _leak(next_ptr, jumps_ptr, states, backward)
            values_ptr = next_ptr
            emissions_ptr += direction.to(tl.int64) * columns
            count -= 1

        if is_last & (backward == 0):
            total = _log_sum(values_ptr, ends_ptr + 1, 2, states, states, BEST)
            total = unless_faulty(total, faults_ptr + utterance * frames, length)
            tl.store(total_ptr + utterance, total)


@triton.jit
def _step(
    bounds_ptr: tl.tensor,
    rows_ptr: tl.tensor,
    arcs_ptr: tl.tensor,
    values_ptr: tl.tensor,
    emissions_ptr: tl.tensor,
    next_ptr: tl.tensor,
    KIND: tl.constexpr,
    BEST: tl.constexpr,
) -> None:
    """Advance the rows of one width by a frame."""
    row, end = tl.load(bounds_ptr + KIND), tl.load(bounds_ptr + KIND + 1)
    while row < end:
        state, value, exists = _reduce_tile(
            rows_ptr, arcs_ptr, row, end, values_ptr, emissions_ptr, _WIDTHS[KIND], BEST
        )
        tl.store(next_ptr + state, value, exists)
        row += _TILE // _WIDTHS[KIND]


@kernel(warps=8)
def posteriors(
    bounds_ptr: tl.tensor,  # The arguments down to max_states are `sweep`'s.
    rows_ptr: tl.tensor,
    arcs_ptr: tl.tensor,
    ends_ptr: tl.tensor,
    lengths_ptr: tl.tensor,
    total_ptr: tl.tensor,
    emissions_ptr: tl.tensor,
    values_ptr: tl.tensor,
    first: tl.int32,
    start: tl.int32,
    window: tl.int32,
    frames: tl.int32,
    columns: tl.int32,
    graph_step: tl.int32,
    max_states: tl.int32,
    places_ptr: tl.tensor,  # (columns,) where in a frame of `out` each column goes
    out_ptr: tl.tensor,  # (batch, frames, width), written
    width: tl.int32,
) -> None:
    """One program for each utterance and frame."""
    program = tl.program_id(0).to(tl.int64)
    member, slot = program // window, program % window
    utterance = first + member
    if start + slot < tl.load(lengths_ptr + utterance):
        bounds_ptr += utterance * graph_step * 12 + _BY_COLUMN * 4
        alpha_ptr = values_ptr + (member * (window + 1) + slot) * 2 * max_states
        beta_ptr = alpha_ptr + 3 * max_states.to(tl.int64)
        emissions_ptr += program * columns
        out_ptr += (utterance * frames + start + slot) * width
        total = tl.load(total_ptr + utterance)
        for kind in tl.static_range(3):
            row, end = tl.load(bounds_ptr + kind), tl.load(bounds_ptr + kind + 1)
            while row < end:
                column, value, exists = _reduce_tile(
                    rows_ptr, arcs_ptr, row, end, alpha_ptr, beta_ptr, _WIDTHS[kind], False
                )
                value += tl.load(emissions_ptr + column, exists, 0).to(tl.float64)
                share = tl.where(total > -INF, posterior(value, total), 0)
                tl.store(out_ptr + tl.load(places_ptr + column, exists, 0), share, exists)
                row += _TILE // _WIDTHS[kind]


@triton.jit
def posterior(value: tl.tensor, total: tl.tensor) -> tl.tensor:
    # The cap matters only for scores so large that even float64 rounds their sums by whole units.
    return tl.exp(tl.minimum((value - total).to(tl.float32), 1.0))
