"""The best path, from the maxima that `log_kernels.sweep` stored.

There are no back-pointers: each step finds again which arc gave its state's value.
"""

from __future__ import annotations

import triton
import triton.language as tl

from lfmmi.kernels.triton.columns import INF
from lfmmi.kernels.triton.launch import kernel
from lfmmi.kernels.triton.log_kernels import arc_values

_WARP = tl.constexpr(32)


@kernel(warps=1)
def trace_back(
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
    offsets_ptr: tl.tensor,  # (states + 1,) where the arcs into each state begin
    path_ptr: tl.tensor,  # (batch, frames) places in `arcs`, written from the last frame back
) -> None:
    """One program for each utterance. Ties go to the lowest state and the earliest arc."""
    member = tl.program_id(0).to(tl.int64)
    utterance = first + member
    length = tl.load(lengths_ptr + utterance)
    if (start < length) & (tl.load(total_ptr + utterance) > -INF):
        bounds_ptr += utterance * graph_step * 12
        first_state = tl.load(bounds_ptr)
        slot = tl.minimum(window, length - start)
        values_ptr += member * (window + 1) * max_states
        emissions_ptr += member * window * columns
        path_ptr += utterance * frames + start
        if start + slot == length:
            states = tl.load(bounds_ptr + 3) - first_state
            last_ptr = values_ptr + slot.to(tl.int64) * max_states
            state = _best_final(last_ptr, ends_ptr + first_state * 2 + 1, states)
        else:
            state = tl.load(arcs_ptr + tl.load(path_ptr + slot) * 3)
        while slot > 0:
            slot -= 1
            alpha_ptr = values_ptr + slot.to(tl.int64) * max_states
            frame_ptr = emissions_ptr + slot.to(tl.int64) * columns
            done = tl.load(offsets_ptr + first_state + state)
            end = tl.load(offsets_ptr + first_state + state + 1)
            top = tl.full([_WARP], -INF, tl.float64)
            winner = tl.full([_WARP], 0, tl.int32)
            while done < end:
                arc = done + tl.arange(0, _WARP)
                value = arc_values(arcs_ptr, arc, arc < end, alpha_ptr, frame_ptr)
                winner = tl.where(value > top, arc, winner)
                top = tl.maximum(top, value)
                done += _WARP
            taken = _first_best(top, winner)
            tl.store(path_ptr + slot, taken)
            state = tl.load(arcs_ptr + taken * 3)


@triton.jit
def _best_final(values_ptr: tl.tensor, final_ptr: tl.tensor, states: tl.tensor) -> tl.tensor:
    top = tl.full([_WARP], -INF, tl.float64)
    winner = tl.full([_WARP], 0, tl.int32)
    done = 0
    while done < states:
        state = done + tl.arange(0, _WARP)
        value = tl.load(values_ptr + state, state < states, -INF)
        value += tl.load(final_ptr + state * 2, state < states, 0)
        winner = tl.where(value > top, state, winner)
        top = tl.maximum(top, value)
        done += _WARP
    return _first_best(top, winner)


@triton.jit
def _first_best(top: tl.tensor, winner: tl.tensor) -> tl.tensor:
    # tl.argmax may break ties differently on a GPU and in the interpreter.
    return tl.min(tl.where(top == tl.max(top, 0), winner, 2**31 - 1), 0)
