"""CTC, which needs no table of arcs.

State 2u + 1 is label u and even states are blanks. With sums in the log semiring, and the last term
only where the topology allows it:

    alpha_t+1[s] = x_t[s] + sum(alpha_t[s], alpha_t[s - 1], alpha_t[s - 2])
    beta_t[s]    = x_t[s] + sum(beta_t+1[s], beta_t+1[s + 1], beta_t+1[s + 2])

alpha_0 is the first blank alone and beta_T the last, so one recursion runs both ways. As both
include x_t, state s has occupancy exp(alpha_t+1[s] + beta_t[s] - x_t[s] - total) at frame t.
The programs and the arithmetic are those of `log_kernels`.
"""

from __future__ import annotations

from dataclasses import dataclass
from math import inf

import numpy as np
import torch
import triton
import triton.language as tl
from numpy.typing import NDArray
from torch import Tensor

from lfmmi.graphs.ctc import CtcGraphs
from lfmmi.kernels.interface import Sums
from lfmmi.kernels.triton.columns import INF, SparseOccupancy, read_columns, unless_faulty
from lfmmi.kernels.triton.launch import kernel
from lfmmi.kernels.triton.log_kernels import posterior
from lfmmi.kernels.triton.tables import ctc_tables
from lfmmi.kernels.triton.upload import upload

_STATES = tl.constexpr(512)
_LABELS = tl.constexpr(128)


@triton.jit
def log_add(a: tl.tensor, b: tl.tensor, c: tl.tensor) -> tl.tensor:
    low, high = tl.minimum(a, b), tl.maximum(a, b)
    middle, top = tl.minimum(high, c), tl.maximum(high, c)
    rest = tl.exp((low - top).to(tl.float32)) + tl.exp((middle - top).to(tl.float32))
    # log1p(rest). A confident model's loss is made of the small terms that 1 + rest rounds away.
    rounded = 1 + rest
    gain = tl.log(rounded) + (rest - (rounded - 1)) / rounded
    return tl.where(top > -INF, top + gain.to(tl.float64), top)


@kernel(warps=8)
def ctc_sweep(
    lengths_ptr: tl.tensor,  # (batch,)
    target_lengths_ptr: tl.tensor,  # (batch,)
    emissions_ptr: tl.tensor,  # (batch, frames, columns)
    values_ptr: tl.tensor,  # (batch, sides, slots, 2 * columns - 1) alpha, then perhaps beta
    total_ptr: tl.tensor,  # (batch,) written
    frames: tl.int32,
    columns: tl.int32,
    skips_ptr: tl.tensor,  # (batch, columns)
    faults_ptr: tl.tensor,  # (batch, frames)
    slots: tl.int32,  # frames + 1, or 2 to use them in turn
) -> None:
    """One program for each utterance and direction."""
    utterance = tl.program_id(0).to(tl.int64)
    backward = tl.program_id(1)
    direction = 1 - 2 * backward
    length = tl.load(lengths_ptr + utterance)
    last = 2 * tl.load(target_lengths_ptr + utterance)
    stride = 2 * columns.to(tl.int64) - 1
    values_ptr += (utterance * tl.num_programs(1) + backward) * slots * stride
    skips_ptr += utterance * columns

    time = tl.where(backward != 0, length, 0)
    now_ptr = values_ptr + time * stride
    done = 0
    while done <= last:
        state = done + tl.arange(0, _STATES)
        is_start = state == tl.where(backward != 0, last, 0)
        tl.store(now_ptr + state, tl.where(is_start, 0.0, -INF).to(tl.float64), state <= last)
        done += _STATES
    tl.debug_barrier()

    left = length
    while left > 0:
        frame_ptr = emissions_ptr + (utterance * frames + time - backward) * columns
        time += direction
        next_ptr = values_ptr + time % slots * stride
        done = 0
        while done <= last:
            state = done + tl.arange(0, _STATES)
            exists, is_label = state <= last, state % 2 == 1
            column = tl.where(is_label, state // 2 + 1, 0)
            near = state - direction
            far = near - direction
            may_skip = exists & is_label & (far >= 0) & (far <= last)
            may_skip &= tl.load(skips_ptr + column + backward, may_skip, 0) != 0
            value = log_add(
                tl.load(now_ptr + state, exists, -INF),
                tl.load(now_ptr + near, exists & (near >= 0) & (near <= last), -INF),
                tl.load(now_ptr + far, may_skip, -INF),
            )
            value += tl.load(frame_ptr + column, exists, 0).to(tl.float64)
            tl.store(next_ptr + state, value, exists)
            done += _STATES
        tl.debug_barrier()
        now_ptr = next_ptr
        left -= 1

    if backward == 0:
        on_blank = tl.load(now_ptr + last)
        on_label = tl.load(now_ptr + last - 1, last > 0, -INF)
        total = log_add(on_blank, on_label, tl.full([], -INF, tl.float64))
        total = unless_faulty(total, faults_ptr + utterance * frames, length)
        tl.store(total_ptr + utterance, total)


@triton.jit
def _occupancy(
    alpha_ptr: tl.tensor,
    beta_ptr: tl.tensor,
    frame_ptr: tl.tensor,
    state: tl.tensor,
    column: tl.tensor,
    exists: tl.tensor,
    total: tl.tensor,
) -> tl.tensor:
    x = tl.load(frame_ptr + column, exists, -INF)
    both = tl.load(alpha_ptr + state, exists, 0) + tl.load(beta_ptr + state, exists, 0)
    return tl.where(x > -INF, posterior(both - x.to(tl.float64), total), 0)


@kernel(warps=4)
def ctc_add_occupancy(
    out_ptr: tl.tensor,  # (batch, frames, classes), added to
    utterance_stride: tl.int64,
    frame_stride: tl.int64,
    class_stride: tl.int64,
    scale_ptr: tl.tensor,  # (batch,)
    lengths_ptr: tl.tensor,  # The arguments down to columns are `ctc_sweep`'s.
    target_lengths_ptr: tl.tensor,
    emissions_ptr: tl.tensor,
    values_ptr: tl.tensor,
    total_ptr: tl.tensor,
    frames: tl.int32,
    columns: tl.int32,
    labels_ptr: tl.tensor,  # This and the next two are CtcTables'.
    by_label_ptr: tl.tensor,
    repeats_ptr: tl.tensor,
) -> None:
    """One program for each utterance and frame. Making the frame sum to 1 cancels drift."""
    program = tl.program_id(0).to(tl.int64)
    utterance, frame = program // frames, program % frames
    total = tl.load(total_ptr + utterance)
    if (frame < tl.load(lengths_ptr + utterance)) & (total > -INF):
        labels = tl.load(target_lengths_ptr + utterance)
        stride = 2 * columns.to(tl.int64) - 1
        alpha_ptr = values_ptr + (2 * utterance * (frames + 1) + frame + 1) * stride
        beta_ptr = alpha_ptr + frames * stride
        frame_ptr = emissions_ptr + program * columns
        on_blanks = tl.full([_LABELS], 0, tl.float32)
        on_labels = tl.full([_LABELS], 0, tl.float32)
        done = 0
        while done <= labels:
            u = done + tl.arange(0, _LABELS)
            on_blanks += _occupancy(
                alpha_ptr, beta_ptr, frame_ptr, 2 * u, 0 * u, u <= labels, total
            )
            on_labels += _occupancy(
                alpha_ptr, beta_ptr, frame_ptr, 2 * u + 1, u + 1, u < labels, total
            )
            done += _LABELS
        blank = tl.sum(on_blanks, 0)
        whole = tl.maximum(blank + tl.sum(on_labels, 0), 1e-30)
        scale = tl.load(scale_ptr + utterance)
        out_ptr += utterance * utterance_stride + frame * frame_stride
        labels_ptr += utterance * columns
        by_label_ptr += utterance * columns
        blank_ptr = out_ptr + tl.load(labels_ptr).to(tl.int64) * class_stride
        tl.store(blank_ptr, tl.load(blank_ptr) + blank / whole * scale)

        done = 0
        while done < columns:
            place = done + tl.arange(0, _LABELS)
            repeats = tl.load(repeats_ptr + utterance * columns + place, place < columns, 0)
            most = tl.max(repeats, 0)
            share = tl.full([_LABELS], 0, tl.float32)
            k = 0
            while k < most:
                column = tl.load(by_label_ptr + place + k, k < repeats, 0)
                share += _occupancy(
                    alpha_ptr, beta_ptr, frame_ptr, 2 * column - 1, column, k < repeats, total
                )
                k += 1
            leads = repeats > 0
            label = tl.load(labels_ptr + tl.load(by_label_ptr + place, leads, 0), leads, 0)
            target = out_ptr + label.to(tl.int64) * class_stride
            tl.store(target, tl.load(target, leads, 0) + share / whole * scale, leads)
            done += _LABELS


@dataclass(frozen=True)
class CtcOccupancy(SparseOccupancy):
    arguments: tuple[Tensor | int, ...]  # those of `ctc_add_occupancy` that follow the scale

    def _launch(self, out: Tensor, scale: Tensor) -> None:
        grid = (self.shape[0] * self.shape[1],)
        ctc_add_occupancy(grid, out.device, out, *out.stride(), scale, *self.arguments)


def sums(scores: Tensor, lengths: NDArray[np.int32], graphs: CtcGraphs, occupancy: bool) -> Sums:
    device, (batch, frames, _) = scores.device, scores.shape
    device_lengths, target_lengths, labels, skips, by_label, repeats = upload(
        device, lengths, graphs.target_lengths.astype(np.int32), *graphs.layout(ctc_tables)
    )
    columns = labels.shape[1]
    sides, slots = (2, frames + 1) if occupancy else (1, 2)
    emissions = scores.new_empty((batch, frames, columns), dtype=torch.float32)
    faults = scores.new_empty((batch, frames), dtype=torch.int32)
    values = scores.new_empty((batch, sides, slots, 2 * columns - 1), dtype=torch.float64)
    total = scores.new_empty(batch, dtype=torch.float64)

    source = (scores, *scores.stride(), labels, device_lengths, emissions, faults)
    read_columns((batch * frames,), device, *source, 0, 0, frames, frames, columns, 1, inf)
    common = (device_lengths, target_lengths, emissions, values, total, frames, columns)
    ctc_sweep((batch, sides), device, *common, skips, faults, slots)
    if not occupancy:
        return Sums(total, None)
    # The caller gets a copy of the totals, since the occupancy reads them later.
    return Sums(total.clone(), CtcOccupancy(scores.shape, (*common, labels, by_label, repeats)))
