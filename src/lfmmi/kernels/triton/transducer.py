"""The transducer's kernels. `reference_transducer` has the formulas.

The points of a diagonal, t + u, depend only on the diagonal before. One program sweeps the
diagonals of one utterance in one direction, in float64 logs, as for CTC. The kernels over the
logits give each point one warp, which needs no barrier and skips padding at once.
"""

from __future__ import annotations

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from lfmmi.kernels.triton.columns import INF
from lfmmi.kernels.triton.ctc import log_add
from lfmmi.kernels.triton.launch import kernel
from lfmmi.kernels.triton.log_kernels import posterior
from lfmmi.kernels.triton.upload import upload

_CLASSES = tl.constexpr(512)
_POSITIONS = tl.constexpr(128)


@kernel(warps=1)
def transducer_read_logits(
    scores_ptr: tl.tensor,  # (points, classes) logits
    point_stride: tl.int64,
    classes: tl.int32,
    tokens_ptr: tl.tensor,  # (points,) each one's label
    blank: tl.int32,
    normalisers_ptr: tl.tensor,  # (points,), written
    arcs_ptr: tl.tensor,  # (2, points), written
) -> None:
    """One program for each point."""
    point = tl.program_id(0).to(tl.int64)
    scores_ptr += point * point_stride
    label = tl.load(tokens_ptr + point)
    peak, whole = tl.full([], -INF, tl.float32), tl.full([], 0, tl.float32)
    done = tl.where(label < 0, classes, 0)
    while done < classes:
        column = done + tl.arange(0, _CLASSES)
        x = tl.load(scores_ptr + column, column < classes, -INF).to(tl.float32)
        higher = tl.maximum(peak, tl.max(x, 0))
        shift = tl.where(higher == -INF, 0, higher)
        whole = whole * tl.exp(peak - shift) + tl.sum(tl.exp(x - shift), 0)
        peak = higher
        done += _CLASSES
    log_sum = tl.log(whole)
    tl.store(normalisers_ptr + point, peak.to(tl.float64) + log_sum.to(tl.float64))
    by_blank = tl.load(scores_ptr + blank, label >= 0, -INF).to(tl.float32) - peak - log_sum
    by_token = tl.load(scores_ptr + label, label >= 0, -INF).to(tl.float32) - peak - log_sum
    tl.store(arcs_ptr + point, tl.where(label >= 0, by_blank, -INF))
    tl.store(arcs_ptr + point + tl.num_programs(0), tl.where(label >= 0, by_token, -INF))


@kernel(warps=1)
def transducer_write_gradient(
    scores_ptr: tl.tensor,  # The arguments down to the normalisers are `transducer_read_logits`'s.
    point_stride: tl.int64,
    classes: tl.int32,
    tokens_ptr: tl.tensor,
    blank: tl.int32,
    normalisers_ptr: tl.tensor,
    scale_ptr: tl.tensor,  # (2, points) the gradient of the arcs
    out_ptr: tl.tensor,  # (points, classes), written
) -> None:
    """One program for each point."""
    point = tl.program_id(0).to(tl.int64)
    scores_ptr += point * point_stride
    out_ptr += point * classes
    label = tl.load(tokens_ptr + point).to(tl.int32)
    by_blank = tl.load(scale_ptr + point)
    by_token = tl.load(scale_ptr + point + tl.num_programs(0))
    is_used = (by_blank != 0) | (by_token != 0)
    # The normaliser is subtracted in two parts, since float32 would round a large one.
    normaliser = tl.where(is_used, tl.load(normalisers_ptr + point), 0)
    high = normaliser.to(tl.float32)
    low = (normaliser - high.to(tl.float64)).to(tl.float32)
    read = tl.where(is_used, classes, 0)
    done = 0
    while done < classes:
        column = done + tl.arange(0, _CLASSES)
        x = tl.load(scores_ptr + column, column < read, 0).to(tl.float32)
        own = tl.where(column == blank, by_blank, 0) + tl.where(column == label, by_token, 0)
        gradient = own - (by_blank + by_token) * tl.exp(x - high - low)
        tl.store(out_ptr + column, gradient, column < classes)
        done += _CLASSES


@triton.jit
def _arrival(value_ptr: tl.tensor, arc_ptr: tl.tensor, exists: tl.tensor) -> tuple[tl.tensor, ...]:
    """A neighbour's value plus its arc, and whether that arc is neither NaN nor +inf."""
    arc = tl.load(arc_ptr, exists, -INF)
    value = tl.load(value_ptr, exists, -INF) + tl.where(arc < INF, arc, -INF).to(tl.float64)
    return value, arc < INF


@kernel(warps=4)
def transducer_sweep(
    scores_ptr: tl.tensor,  # (2, batch, frames, positions) arcs
    kind_stride: tl.int64,  # from a blank's arc to the token's
    lengths_ptr: tl.tensor,  # (batch,)
    target_lengths_ptr: tl.tensor,  # (batch,)
    values_ptr: tl.tensor,  # (batch, sides, frames + 1, positions) alpha, then perhaps beta
    total_ptr: tl.tensor,  # (batch,), written
    frames: tl.int32,
    positions: tl.int32,
) -> None:
    """One program for each utterance and direction."""
    utterance = tl.program_id(0).to(tl.int64)
    backward = tl.program_id(1)
    length, size = tl.load(lengths_ptr + utterance), tl.load(target_lengths_ptr + utterance)
    stride = positions.to(tl.int64)
    scores_ptr += utterance * frames * stride
    values_ptr += (utterance * tl.num_programs(1) + backward) * (frames + 1) * stride
    end = length * stride + size
    direction = 1 - 2 * backward

    tl.store(values_ptr + tl.where(backward != 0, end, 0), tl.full([], 0, tl.float64))
    tl.debug_barrier()
    faults = tl.full([_POSITIONS], 0, tl.int32)
    diagonal = 1
    while diagonal <= length + size:
        done = 0
        while done <= size:
            # These count from where the sweep starts.
            tokens_in = done + tl.arange(0, _POSITIONS)
            frames_in = diagonal - tokens_in
            exists = (tokens_in <= size) & (frames_in >= 0) & (frames_in <= length)
            frame = tl.where(backward != 0, length - frames_in, frames_in)
            point = frame * stride + tl.where(backward != 0, size - tokens_in, tokens_in)
            # An arc is stored with the earlier of its two points.
            by_blank, blank_is_intact = _arrival(
                values_ptr + point - direction * stride,
                scores_ptr + point - tl.where(backward != 0, 0, stride),
                exists & (frames_in > 0),
            )
            by_token, token_is_intact = _arrival(
                values_ptr + point - direction,
                scores_ptr + kind_stride + point - (1 - backward),
                exists & (tokens_in > 0) & (frame < length),
            )
            faults = tl.where(blank_is_intact & token_is_intact, faults, 1)
            nothing = tl.full([_POSITIONS], -INF, tl.float64)
            tl.store(values_ptr + point, log_add(by_blank, by_token, nothing), exists)
            done += _POSITIONS
        tl.debug_barrier()
        diagonal += 1

    if backward == 0:
        total = tl.where(tl.max(faults, 0) > 0, float("nan"), tl.load(values_ptr + end))
        tl.store(total_ptr + utterance, total)


@kernel(warps=4)
def transducer_occupancy(
    scores_ptr: tl.tensor,  # The arguments down to positions are `transducer_sweep`'s.
    kind_stride: tl.int64,
    lengths_ptr: tl.tensor,
    target_lengths_ptr: tl.tensor,
    values_ptr: tl.tensor,
    total_ptr: tl.tensor,
    frames: tl.int32,
    positions: tl.int32,
    counts_ptr: tl.tensor,  # like the arcs, written
) -> None:
    """One program for each utterance and frame."""
    program = tl.program_id(0).to(tl.int64)
    utterance, frame = program // frames, program % frames
    total, size = tl.load(total_ptr + utterance), tl.load(target_lengths_ptr + utterance)
    is_live = (frame < tl.load(lengths_ptr + utterance)) & (total > -INF)
    size = tl.where(is_live, size, -1)
    stride = positions.to(tl.int64)
    alpha_ptr = values_ptr + (2 * utterance * (frames + 1) + frame) * stride
    beta_ptr = alpha_ptr + (frames + 1) * stride
    done = 0
    while done < positions:
        u = done + tl.arange(0, _POSITIONS)
        alpha = tl.load(alpha_ptr + u, u <= size, -INF)
        for kind in tl.static_range(2):
            exists = u + kind <= size
            at = kind * kind_stride + program * stride + u
            arc = tl.load(scores_ptr + at, exists, -INF).to(tl.float64)
            beta = tl.load(beta_ptr + (1 - kind) * stride + u + kind, exists, -INF)
            count = tl.where(exists, posterior(alpha + arc + beta, total), 0)
            tl.store(counts_ptr + at, count, u < positions)
        done += _POSITIONS


def arcs_of(logits: Tensor, labels: Tensor, blank: int) -> tuple[Tensor, Tensor]:
    arcs = logits.new_empty((2, len(logits)), dtype=torch.float32)
    normalisers = logits.new_empty(len(logits), dtype=torch.float64)
    source = _source(logits, labels, blank)
    transducer_read_logits((len(logits),), logits.device, *source, normalisers, arcs)
    return arcs.to(torch.promote_types(logits.dtype, torch.float32)), normalisers


def gradient_of(
    logits: Tensor, labels: Tensor, blank: int, normalisers: Tensor, upstream: Tensor
) -> Tensor:
    source = _source(logits, labels, blank)
    out, by_arc = source[0].new_empty(logits.shape), upstream.detach().float().contiguous()
    transducer_write_gradient((len(logits),), logits.device, *source, normalisers, by_arc, out)
    return out.to(logits.dtype)


def sums(
    arcs: Tensor, lengths: Tensor, target_lengths: Tensor, occupancy: bool
) -> tuple[Tensor, Tensor | None]:
    device, (_, batch, frames, positions) = arcs.device, arcs.shape
    scores, sides = arcs.detach().float().contiguous(), 1 + occupancy
    sizes = upload(device, *(x.numpy().astype(np.int32) for x in (lengths, target_lengths)))
    values = arcs.new_empty((batch, sides, frames + 1, positions), dtype=torch.float64)
    total = arcs.new_empty(batch, dtype=torch.float64)
    common = (scores, scores[0].numel(), *sizes, values, total, frames, positions)
    transducer_sweep((batch, sides), device, *common)
    if not occupancy:
        return total, None
    counts = scores.new_empty(scores.shape)
    transducer_occupancy((batch * frames,), device, *common, counts)
    return total, counts.to(arcs.dtype)


def _source(logits: Tensor, labels: Tensor, blank: int) -> tuple[Tensor, int, int, Tensor, int]:
    """The first arguments of both kernels over the logits."""
    logits = logits.detach()
    if logits.dtype not in (torch.float32, torch.float16, torch.bfloat16):
        logits = logits.float()
    if logits.stride(1) != 1:
        logits = logits.contiguous()
    return logits, logits.stride(0), logits.shape[1], labels.contiguous(), blank
