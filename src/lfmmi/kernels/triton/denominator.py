"""The denominator's launcher: scaled float32 where that is exact, else the log domain.

Which utterances need the log domain is known only on the device. Its kernels are therefore always
launched, and return at once for the others.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from math import inf

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lfmmi.graphs.batch import GraphBatch
from lfmmi.kernels.interface import LeakyHmm, Sums
from lfmmi.kernels.triton import scaled_kernels
from lfmmi.kernels.triton.log_sums import LogGraphs, write_sums
from lfmmi.kernels.triton.slices import LANES, Scales, slice_denominator
from lfmmi.kernels.triton.tables import arc_tables
from lfmmi.kernels.triton.upload import upload
from lfmmi.kernels.triton.windows import plan, windows
from lfmmi.support.torch_compat import tensor_version

_MAX_BLOCKS = 65535  # CUDA's limit on a grid's second dimension.


def sums(scores: Tensor, lengths: NDArray[np.int32], hmm: LeakyHmm, occupancy: bool) -> Sums:
    if not occupancy:
        return Sums(_totals(scores, lengths, hmm, None), None)

    version = tensor_version(scores)

    def compute() -> tuple[Tensor, Tensor]:
        if tensor_version(scores) != version:
            raise RuntimeError("The scores were changed in place before a second backward pass.")
        out = scores.new_zeros(scores.shape, dtype=torch.float32)
        return _totals(scores, lengths, hmm, out), out

    total, values = compute()
    return Sums(total, _HandedOver(values, lambda: compute()[1]))


class _HandedOver:
    """An occupancy that gives away its own buffer, so that no second one of that size is needed.

    Using it again, as a second backward pass does, computes it again.
    """

    def __init__(self, values: Tensor, recompute: Callable[[], Tensor]) -> None:
        self._values: Tensor | None = values  # (batch, frames, classes); each frame up to a factor
        self._recompute = recompute

    def scaled(self, scale: Tensor) -> Tensor:
        values = self._recompute() if self._values is None else self._values
        self._values = None
        whole = values.sum(2, keepdim=True)
        return values.mul_(torch.where(whole > 0, scale.float()[:, None, None] / whole, 0))

    def add_to(self, out: Tensor, scale: Tensor) -> None:
        out.add_(self.scaled(scale))


def _totals(
    scores: Tensor, lengths: NDArray[np.int32], hmm: LeakyHmm, out: Tensor | None
) -> Tensor:
    """Return the totals, and write the occupancy to `out`, which holds zeros, if there is one."""
    scaled = hmm.layout(_scaled_layout, scores.device)
    if scaled is None:
        (left,) = upload(scores.device, lengths)
        total = scores.new_empty(len(scores), dtype=torch.float64)
    else:
        total, left = _scaled_totals(scores, lengths, hmm, *scaled, out)
    # As a fallback the log domain is mostly idle, and its buffers need not grow with the batch.
    budget = hmm.budget(len(scores) if scaled is None else 1)
    graphs = replace(hmm.layout(_log_layout, scores.device), memory_budget=budget)
    write_sums(scores, lengths, left, graphs, total, out, graphs.labels)
    return total


def _scaled_layout(hmm: LeakyHmm, device: torch.device) -> tuple[list[Tensor], Scales] | None:
    sliced = slice_denominator(hmm)
    return None if sliced is None else (upload(device, *sliced[0]), sliced[1])


def _log_layout(hmm: LeakyHmm, device: torch.device) -> LogGraphs:
    tables = arc_tables(GraphBatch(hmm.graph))
    with np.errstate(divide="ignore"):
        if hmm.boundary != "graph":
            tables = tables._replace(ends=np.log(np.stack([hmm.start, hmm.end], axis=1)))
        jump_weights = np.log(hmm.leak) + np.log(hmm.stationary)
    bounds, rows, arcs, ends, labels, jumps = upload(device, *tables, jump_weights)
    options = (jumps if hmm.leak > 0 else None, hmm.score_limit)
    return LogGraphs(bounds, rows, arcs, ends, labels, tables.max_states, *options)


def _scaled_totals(
    scores: Tensor,
    lengths: NDArray[np.int32],
    hmm: LeakyHmm,
    slices: list[Tensor],
    scales: Scales,
    out: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """Return (batch,) totals, and the lengths of the utterances to compute again, else -1."""
    batch, frames, _ = scores.shape
    # Longest first, so that a block of lanes stops soon after most of its utterances do.
    order = np.argsort(-lengths, kind="stable").astype(np.int32)
    by_lane = [
        np.pad(array, (0, -batch % LANES)).reshape(-1, LANES) for array in (order, lengths[order])
    ]
    utterances, lane_lengths, lanes, device_lengths = upload(
        scores.device, *by_lane, np.argsort(order), lengths
    )
    norms, peaks = _sweeps(scores, by_lane[1], utterances, lane_lengths, hmm, slices, scales, out)

    norms, peaks = (
        table.transpose(1, 2).reshape(-1, frames)[lanes] for table in (norms[:, 1:], peaks)
    )
    live = torch.arange(frames, device=scores.device) < device_lengths[:, None]
    gains = torch.where(live, norms.double().log() + peaks + scales.per_frame, 0)
    total = torch.where(device_lengths > 0, gains.sum(1) + scales.per_utterance, scales.empty_total)
    exact = (norms >= scales.floor) & (norms < scaled_kernels.CEILING.value) & peaks.isfinite()
    if out is not None:
        whole = out.sum(2)
        exact &= (whole > 0) & (whole < inf)
    return total, torch.where((live & ~exact).any(1), device_lengths, -1)


def _sweeps(
    scores: Tensor,
    host_lengths: NDArray[np.int32],
    utterances: Tensor,
    lengths: Tensor,
    hmm: LeakyHmm,
    slices: list[Tensor],
    scales: Scales,
    out: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """Return N, (blocks, frames + 1, LANES), and the peak scores, (blocks, frames, LANES).

    `host_lengths`, `utterances` and `lengths` are (blocks, LANES).
    """
    device, (_, frames, width) = scores.device, scores.shape
    *matrix, class_offsets, entry_indices, entry_factors, is_read, first_alpha = slices
    states, parts, classes = scales.states, scales.parts, len(is_read)
    revisit = out is not None
    group, window = plan(
        min(host_lengths.size, _MAX_BLOCKS * LANES),
        int(host_lengths.max()),
        hmm.budget(len(scores)),
        state_bytes=4 * (states + parts),
        frame_bytes=4 * (states + parts + classes + states * revisit),
        revisit=revisit,
    )
    largest = group // LANES

    def rows(*shape: int) -> Tensor:
        return scores.new_empty((*shape, LANES), dtype=torch.float32)

    norms, peaks = rows(len(lengths), frames + 1).fill_(1), rows(len(lengths), frames)
    emissions, alpha = rows(largest, window, classes), rows(largest, window + 1, states + parts)
    # Without a backward pass, these two buffers are never used.
    beta = rows(largest, window, states) if revisit else alpha
    carry = rows(largest, 2, 2 * states + parts).zero_() if revisit else alpha

    for first in range(0, len(lengths), largest):
        blocks, longest = min(largest, len(lengths) - first), int(host_lengths[first, 0])
        members = slice(first, first + blocks)
        source = (scores, *scores.stride(), is_read, peaks[members], utterances[members])
        alpha[:, 0] = first_alpha[:, None]
        for start, back in windows(alpha[:blocks], longest, revisit=revisit):
            count = min(window, longest - start)
            if count == 0:
                break
            sizes = (start, window, frames, classes, hmm.score_limit)
            scaled_kernels.exponentiate(
                (count, blocks), device, *source, lengths[members], emissions, *sizes
            )
            buffers = (lengths[members], emissions, alpha, beta)
            common = (*buffers, start, window, classes, states, parts, float(hmm.leak))
            grid = (parts, blocks, 1 + back)
            scaled_kernels.step.repeat(count, grid, device, *matrix, carry, scales.floor, *common)
            partial_sums = alpha[:blocks, 1 : count + 1, states:]
            norms[members, start + 1 : start + count + 1] = partial_sums.sum(2)
            if back:
                spans = -(-classes // scales.span)
                entries = (class_offsets, entry_indices, entry_factors)
                target = (norms[members], utterances[members], out, frames, width, scales.span)
                scaled_kernels.occupancies(
                    (spans * count, blocks), device, *entries, *target, *common
                )
    return norms, peaks
