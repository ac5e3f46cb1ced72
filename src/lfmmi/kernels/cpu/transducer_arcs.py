"""From a joiner's logits to the two arcs of each point, and back, vectorised along the classes.

The log-softmax is never stored. The forward pass reads the logits once, and keeps each row's
normaliser. The backward pass reads again only the rows that have a gradient. A row's last vector
ends where the row does, so it may overlap the one before it.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lfmmi.kernels.cpu.buffers import Array, lanes_of
from lfmmi.kernels.cpu.memory import aligned
from lfmmi.kernels.cpu.schedule import in_threads, thread_count
from lfmmi.support.jit import helper, kernel, register_bytes
from lfmmi.support.jit.vector_math import (
    count,
    flush_denormals,
    maximum,
    power_of_two,
    prefetch,
    restore_denormals,
    wide_exp,
)
from lfmmi.support.jit.vectors import lane, scalars, vectors, zeros

_BLOCK_VALUES = 1 << 18  # Half-precision logits are converted to float32 so many at a time.


def transducer_arcs(logits: Tensor, labels: Tensor, blank: int) -> tuple[Tensor, Tensor]:
    (points, classes), lanes = logits.shape, _lanes(logits)
    tokens = labels.contiguous().numpy()
    arcs, normalisers = np.empty((2, points), lanes[0].dtype), np.empty(points)
    # 0 in the lanes of the last vector that the one before it has covered.
    is_new = (np.arange(len(lanes)) >= -classes % len(lanes)).astype(arcs.dtype)

    def work(rows: slice, block: Array) -> None:
        results = arcs[0, rows], arcs[1, rows], normalisers[rows]
        _arcs(block, tokens[rows], blank, *results, is_new, lanes)

    _for_each_block(logits, work)
    return torch.from_numpy(arcs), torch.from_numpy(normalisers)


def transducer_gradient(
    logits: Tensor, labels: Tensor, blank: int, normalisers: Tensor, upstream: Tensor
) -> Tensor:
    tokens, logs, by_arc = (
        x.detach().contiguous().numpy() for x in (labels, normalisers, upstream)
    )
    lanes = _lanes(logits)
    memory = aligned((len(logits), logits.shape[1] * logits.itemsize), np.uint8)
    gradient = torch.from_numpy(memory).view(logits.dtype)

    def work(rows: slice, block: Array) -> None:
        is_converted = block.itemsize != logits.itemsize
        out = np.empty_like(block) if is_converted else memory[rows].view(block.dtype)
        _gradient(
            block, tokens[rows], blank, logs[rows], by_arc[0, rows], by_arc[1, rows], out, lanes
        )
        if is_converted:
            gradient[rows] = torch.from_numpy(out)

    _for_each_block(logits, work)
    return gradient


def _lanes(logits: Tensor) -> tuple[Any, ...]:
    dtype = np.float64 if logits.dtype == torch.float64 else np.float32
    width = register_bytes() // np.dtype(dtype).itemsize
    return lanes_of(dtype, width if logits.shape[1] >= width else 1)


def _for_each_block(logits: Tensor, work: Callable[[slice, Array], None]) -> None:
    """Call `work` with some rows and their logits, as contiguous float32 or float64."""
    logits, dtype = logits.detach(), torch.promote_types(logits.dtype, torch.float32)
    size = max(1, _BLOCK_VALUES // logits.shape[1])
    blocks = [slice(first, first + size) for first in range(0, len(logits), size)]
    threads = min(len(blocks), thread_count(logits.numel() / 8))

    def run(share: list[slice]) -> None:
        for rows in share:
            work(rows, logits[rows].to(dtype).contiguous().numpy())

    in_threads(run, [blocks[thread::threads] for thread in range(threads)])


@helper
def _exp(x: Any) -> Any:
    mantissa, exponent = wide_exp(x)
    return mantissa * power_of_two(exponent)


@kernel
def _arcs(
    logits: Array,
    labels: Array,
    blank: int,
    blank_arcs: Array,
    token_arcs: Array,
    normalisers: Array,
    is_new: Array,
    lanes: tuple[Any, ...],
) -> None:
    mode = flush_denormals()
    zero, width, classes = zeros(lanes), len(lanes), logits.shape[1]
    before_last, new_lanes = (classes - 1) // width, vectors(is_new, 0, zero)[0]
    for point in range(len(logits)):
        if labels[point] < 0:
            blank_arcs[point], token_arcs[point], normalisers[point] = -np.inf, -np.inf, 0.0
            continue
        row = scalars(logits, point)
        x, last = vectors(row, 0, zero), vectors(row, classes - width, zero)[0]
        peaks, valid = last, last < np.inf
        for k in range(before_last):
            peaks, valid = maximum(x[k], peaks), valid & (x[k] < np.inf)
        peak = lane(peaks, 0)
        for position in range(1, width):
            peak = maximum(lane(peaks, position), peak)
        sums = _exp(last - peak) * new_lanes
        for k in range(before_last):
            prefetch(scalars(row, 2 * classes + k * width))
            sums += _exp(x[k] - peak)
        whole = 0.0 if count(valid) == width else np.nan
        for position in range(width):
            whole += lane(sums, position)
        log_sum = math.log(whole)
        blank_arcs[point] = np.float64(row[blank]) - peak - log_sum
        token_arcs[point] = np.float64(row[labels[point]]) - peak - log_sum
        normalisers[point] = peak + log_sum
    restore_denormals(mode)


@kernel
def _gradient(
    logits: Array,
    labels: Array,
    blank: int,
    normalisers: Array,
    by_blank: Array,
    by_token: Array,
    gradient: Array,
    lanes: tuple[Any, ...],
) -> None:
    mode = flush_denormals()
    zero, width, classes = zeros(lanes), len(lanes), logits.shape[1]
    for point in range(len(logits)):
        row, out = scalars(logits, point), scalars(gradient, point)
        if by_blank[point] == 0 and by_token[point] == 0:
            for column in range(classes):
                out[column] = 0
            continue
        # The normaliser is subtracted in two parts, since float32 would round a large one.
        high = zero + normalisers[point]
        low = zero + (normalisers[point] - lane(high, 0))
        scale = zero - (by_blank[point] + by_token[point])
        for first in range(0, classes, width):
            column = min(first, classes - width)
            prefetch(scalars(row, classes + column))
            x = vectors(row, column, zero)[0]
            vectors(out, column, zero)[0] = _exp(x - high - low) * scale
        out[blank] += by_blank[point]
        out[labels[point]] += by_token[point]
    restore_denormals(mode)
