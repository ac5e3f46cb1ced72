"""The denominator in scaled float32: one launch a frame, with utterances in the lanes.

W holds the arcs other than self-loops and s the self-loops. At frame t, E[j] and L[j] are the
emissions of the label that enters state j and of the one on its loop. With leak c, and
N_t = sum(u_t):

    a_t    = u_t / N_t + c pi
    u_t+1  = E (W'u_t / N_t + c W'pi) + L s a_t

Backward, b is scaled so that its leak is the constant c. The scale can be summed a frame early,
which leaves one gather an arc:

    g_t = E b_t+1      h_t = L s b_t+1      M_t = (W'pi).g_t + pi.h_t
    b_t = (W g_t + h_t) / M_t + c

N and M are stored as one partial sum a program, after the states' rows, and the next launch adds
them up. No program reads what its own launch writes, so none waits for another, and every sum has
one order. In an utterance's last frame N is weighted by the leaked end vector, and the total is the
sum of log N.

Underflow. The leak keeps every a_t[j] above c pi[j] and every b_t[j] above c. What underflow takes
from a state in one frame is at most about its degree times the smallest float, so while N and M
stay above a floor, that is less than rounding takes. Below it they turn into NaN, which the
launcher hands to the log-domain kernels.
"""

from __future__ import annotations

import triton
import triton.language as tl

from lfmmi.kernels.triton import slices
from lfmmi.kernels.triton.columns import INF
from lfmmi.kernels.triton.launch import kernel

CEILING = tl.constexpr(1e36)  # A larger sum's inverse is close to underflow.
_LANES = tl.constexpr(slices.LANES)
_ROWS = tl.constexpr(slices.ROWS)
_DEPTH = tl.constexpr(slices.DEPTH)
_MAX_PARTS = tl.constexpr(slices.MAX_PARTS)
_GAIN = tl.constexpr(slices.GAIN)
_SPAN = tl.constexpr(64)
_ENTRIES = tl.constexpr(slices.ENTRIES)


@triton.jit
def _read_scores(
    rows_ptr: tl.tensor,
    class_stride: tl.tensor,
    is_read_ptr: tl.tensor,
    label: tl.tensor,
    classes: tl.tensor,
    live: tl.tensor,
    clamp: tl.tensor,
) -> tl.tensor:
    """(lanes, labels) clipped scores: -inf where nothing reads them, +inf for NaN and +inf."""
    wanted = live[:, None] & (tl.load(is_read_ptr + label, label < classes, 0) != 0)
    x = tl.load(rows_ptr[:, None] + label.to(tl.int64) * class_stride, wanted, 0)
    x = x.to(tl.float32)
    return tl.where(wanted, tl.where(x < INF, tl.minimum(tl.maximum(x, -clamp), clamp), INF), -INF)


@kernel(warps=8)
def exponentiate(
    scores_ptr: tl.tensor,  # (batch, frames, classes or more)
    utterance_stride: tl.int64,
    frame_stride: tl.int64,
    class_stride: tl.int64,
    is_read_ptr: tl.tensor,  # (classes,)
    peaks_ptr: tl.tensor,  # (blocks, frames, LANES), written: each frame's highest score
    utterances_ptr: tl.tensor,  # (blocks, LANES) longest first
    lengths_ptr: tl.tensor,  # (blocks, LANES) theirs; 0 in a spare lane
    emissions_ptr: tl.tensor,  # (blocks, window, classes, LANES), written
    start: tl.int32,
    window: tl.int32,
    frames: tl.int32,
    classes: tl.int32,
    clamp: tl.float32,
) -> None:
    """One program for each frame and block."""
    slot, block = tl.program_id(0).to(tl.int64), tl.program_id(1).to(tl.int64)
    frame, lane = start + slot, tl.arange(0, _LANES)
    if frame < tl.load(lengths_ptr + block * _LANES):
        live = frame < tl.load(lengths_ptr + block * _LANES + lane)
        utterance = tl.load(utterances_ptr + block * _LANES + lane).to(tl.int64)
        rows_ptr = scores_ptr + utterance * utterance_stride + frame * frame_stride
        highest = tl.full([_LANES, _SPAN], -INF, tl.float32)
        done = 0
        while done < classes:
            label = done + tl.arange(0, _SPAN)[None, :]
            x = _read_scores(rows_ptr, class_stride, is_read_ptr, label, classes, live, clamp)
            highest = tl.maximum(highest, x)
            done += _SPAN
        peak = tl.max(highest, 1)
        tl.store(peaks_ptr + (block * frames + frame) * _LANES + lane, peak)

        emissions_ptr += (block * window + slot) * classes * _LANES
        done = 0
        while done < classes:
            label = done + tl.arange(0, _SPAN)[None, :]
            x = _read_scores(rows_ptr, class_stride, is_read_ptr, label, classes, live, clamp)
            emission = tl.where(tl.abs(x) < INF, tl.exp(x - peak[:, None]) * _GAIN, 0)
            target = emissions_ptr + label * _LANES + lane[:, None]
            tl.store(target, emission, label < classes)
            done += _SPAN


@kernel(warps=4)
def step(
    part_offsets_ptr: tl.tensor,  # This and the next six are Slices'.
    slice_offsets_ptr: tl.tensor,
    is_hub_ptr: tl.tensor,
    neighbours_ptr: tl.tensor,
    weights_ptr: tl.tensor,
    row_indices_ptr: tl.tensor,
    row_factors_ptr: tl.tensor,
    carry_ptr: tl.tensor,  # (blocks, 2, 2 * states + parts, LANES) g, M, h; odd and even frames
    floor: tl.float32,
    lengths_ptr: tl.tensor,  # (blocks, LANES)
    emissions_ptr: tl.tensor,  # (blocks, window, classes, LANES)
    alpha_ptr: tl.tensor,  # (blocks, window + 1, states + parts, LANES) u and N before each frame
    beta_ptr: tl.tensor,  # (blocks, window, states, LANES) b after each frame
    start: tl.int32,
    window: tl.int32,
    classes: tl.int32,
    states: tl.int32,
    parts: tl.int32,
    leak: tl.float32,
    index: tl.int32,
) -> None:
    """One program for each part, block and direction: frame `index` from that end of the window."""
    part, block, backward = tl.program_id(0), tl.program_id(1).to(tl.int64), tl.program_id(2)
    count = tl.minimum(window, tl.load(lengths_ptr + block * _LANES) - start)
    if index < count:
        slot = tl.where(backward != 0, count - 1 - index, index)
        frame = start + slot
        lane = tl.arange(0, _LANES)
        is_last = (frame + 1 >= tl.load(lengths_ptr + block * _LANES + lane))[None, :]
        if backward != 0:
            old_ptr = carry_ptr + (2 * block + (frame + 1) % 2) * (2 * states + parts) * _LANES
            new_ptr = carry_ptr + (2 * block + frame % 2) * (2 * states + parts) * _LANES
        else:
            old_ptr = alpha_ptr + (block * (window + 1) + slot) * (states + parts) * _LANES
            new_ptr = old_ptr + (states + parts) * _LANES
        emissions_ptr += (block * window + slot) * classes * _LANES
        beta_ptr += (block * window + slot) * states * _LANES

        other = tl.arange(0, _MAX_PARTS)[:, None]
        scale = tl.sum(tl.load(old_ptr + (states + other) * _LANES + lane, other < parts, 0), 0)
        inverse = tl.where((scale >= floor) & (scale < CEILING), 1 / scale, float("nan"))[None, :]

        partial = tl.full([_ROWS, _LANES], 0, tl.float32)
        part_offsets_ptr += tl.where(backward != 0, parts, 0) + part
        current, end = tl.load(part_offsets_ptr), tl.load(part_offsets_ptr + 1)
        while current < end:
            row = current * _ROWS + tl.arange(0, _ROWS)[:, None]
            state = tl.load(row_indices_ptr + row * 3)
            exists = state >= 0
            cell = state * _LANES + lane
            entering = tl.load(
                emissions_ptr + tl.load(row_indices_ptr + row * 3 + 1) * _LANES + lane
            )
            looping = tl.load(
                emissions_ptr + tl.load(row_indices_ptr + row * 3 + 2) * _LANES + lane
            )
            looping *= tl.load(row_factors_ptr + row * 4)
            pi = tl.load(row_factors_ptr + row * 4 + 1)
            image = tl.load(row_factors_ptr + row * 4 + 2)
            final = tl.load(row_factors_ptr + row * 4 + 3)
            h_cell = cell + (states + parts) * _LANES
            own = tl.load(old_ptr + tl.where(backward != 0, h_cell, cell), exists, 0)
            moved = _gather(slice_offsets_ptr + current, neighbours_ptr, weights_ptr, old_ptr)
            if tl.load(is_hub_ptr + current) != 0:
                moved = tl.where(exists, tl.sum(moved, 0)[None, :], 0)
            if backward != 0:
                b = tl.where(is_last, final, (moved + own) * inverse + leak)
                g, h = entering * b, looping * b
                tl.store(beta_ptr + cell, b, exists)
                tl.store(new_ptr + cell, g, exists)
                tl.store(new_ptr + h_cell, h, exists)
                partial += image * g + pi * h
            else:
                u = entering * (moved * inverse + leak * image)
                u += looping * (own * inverse + leak * pi)
                tl.store(new_ptr + cell, u, exists)
                partial += tl.where(is_last, u * final, u)
            current += 1
        tl.store(new_ptr + (states + part) * _LANES + lane, tl.sum(partial, 0))


@triton.jit
def _gather(
    offsets_ptr: tl.tensor, neighbours_ptr: tl.tensor, weights_ptr: tl.tensor, old_ptr: tl.tensor
) -> tl.tensor:
    """(ROWS, LANES) one slice of the sparse product."""
    row = tl.arange(0, _ROWS)[:, None]
    lanes_ptr = old_ptr + tl.arange(0, _LANES)[None, :]
    sums = tl.full([_ROWS, _LANES], 0, tl.float32)
    tile, end = tl.load(offsets_ptr), tl.load(offsets_ptr + 1)
    while tile < end:
        first_arc = tile * (_DEPTH * _ROWS) + row
        # Unrolled, since Triton would pass a three-dimensional tile through shared memory.
        for k in tl.static_range(_DEPTH):
            values = tl.load(lanes_ptr + tl.load(neighbours_ptr + first_arc + k * _ROWS) * _LANES)
            sums = tl.fma(values, tl.load(weights_ptr + first_arc + k * _ROWS), sums)
        tile += 1
    return sums


@kernel(warps=4)
def occupancies(
    class_offsets_ptr: tl.tensor,  # This and the next two are Slices'.
    entry_indices_ptr: tl.tensor,
    entry_factors_ptr: tl.tensor,
    norms_ptr: tl.tensor,  # (blocks, frames + 1, LANES) N
    utterances_ptr: tl.tensor,  # (blocks, LANES)
    out_ptr: tl.tensor,  # (batch, frames, width), written; each frame up to a factor
    frames: tl.int32,
    width: tl.int32,
    CLASSES: tl.constexpr,  # in one program
    lengths_ptr: tl.tensor,  # The remaining arguments are `step`'s.
    emissions_ptr: tl.tensor,
    alpha_ptr: tl.tensor,
    beta_ptr: tl.tensor,
    start: tl.int32,
    window: tl.int32,
    classes: tl.int32,
    states: tl.int32,
    parts: tl.int32,
    leak: tl.float32,
) -> None:
    """One program for each few classes, frame and block, with those of one frame side by side."""
    spans = (classes + CLASSES - 1) // CLASSES
    slot, block = (tl.program_id(0) // spans).to(tl.int64), tl.program_id(1).to(tl.int64)
    frame = start + slot
    if frame < tl.load(lengths_ptr + block * _LANES):
        lane = tl.arange(0, _LANES)
        label = tl.program_id(0) % spans * CLASSES + tl.arange(0, CLASSES)
        begin = tl.load(class_offsets_ptr + label, label < classes, 0)
        count = tl.load(class_offsets_ptr + label + 1, label < classes, 0) - begin
        norms_ptr += (block * (frames + 1) + frame) * _LANES
        inverse = 1 / tl.load(norms_ptr + lane)
        next_inverse = 1 / tl.load(norms_ptr + _LANES + lane)
        before_ptr = alpha_ptr + (block * (window + 1) + slot) * (states + parts) * _LANES
        after_ptr = before_ptr + (states + parts) * _LANES
        beta_ptr += (block * window + slot) * states * _LANES
        emissions_ptr += (block * window + slot) * classes * _LANES

        sums = tl.full([CLASSES, _LANES], 0, tl.float32)
        done, most = 0, tl.max(count, 0)
        while done < most:
            place = done + tl.arange(0, _ENTRIES // CLASSES)[:, None, None]
            exists = place < count[None, :, None]
            entry = 2 * (begin[None, :, None] + place)
            cell = tl.load(entry_indices_ptr + entry, exists, 0) * _LANES + lane
            loop_label = tl.load(entry_indices_ptr + entry + 1, exists, -1)
            has_two, is_loop = loop_label >= 0, loop_label == label[None, :, None]
            stayed = tl.load(before_ptr + cell, has_two, 0) * inverse
            stayed += leak * tl.load(entry_factors_ptr + entry + 1, has_two, 0)
            looping = tl.load(emissions_ptr + loop_label * _LANES + lane, has_two, 0)
            stayed *= looping * tl.load(entry_factors_ptr + entry, has_two, 0)
            # The entering mass is the total less the self-loop's, which may round below zero.
            entered = tl.load(after_ptr + cell, exists & ~is_loop, 0) - stayed
            mass = tl.where(is_loop, stayed, tl.where(entered < 0, 0, entered))
            sums += tl.sum(mass * next_inverse * tl.load(beta_ptr + cell, exists, 0), 0)
            done += _ENTRIES // CLASSES

        wanted = (label < classes)[:, None]
        emission = tl.load(emissions_ptr + label[:, None] * _LANES + lane, wanted, 0)
        live = frame < tl.load(lengths_ptr + block * _LANES + lane)
        utterance = tl.load(utterances_ptr + block * _LANES + lane).to(tl.int64)
        target = out_ptr + ((utterance * frames + frame) * width)[None, :] + label[:, None]
        tl.store(target, tl.where(emission > 0, sums, 0), wanted & live[None, :])
