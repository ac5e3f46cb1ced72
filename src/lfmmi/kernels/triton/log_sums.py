"""Launchers for the log-domain kernels, which take any graph and any scores."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from math import inf
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lfmmi.graphs.batch import GraphBatch
from lfmmi.kernels.interface import BASE_BUDGET, Paths, Sums
from lfmmi.kernels.triton.columns import ColumnOccupancy, read_columns
from lfmmi.kernels.triton.log_kernels import posteriors, sweep
from lfmmi.kernels.triton.tables import arc_tables, path_tables
from lfmmi.kernels.triton.trace_back import trace_back
from lfmmi.kernels.triton.upload import upload
from lfmmi.kernels.triton.windows import plan, windows


@dataclass(frozen=True)
class LogGraphs:
    """ArcTables on the device, with the options that only a denominator sets."""

    bounds: Tensor
    rows: Tensor
    arcs: Tensor
    ends: Tensor
    labels: Tensor
    max_states: int
    jumps: Tensor | None = None  # (states,) the log weight of leaking into each
    clamp: float = inf
    memory_budget: int = BASE_BUDGET


def sums(scores: Tensor, lengths: NDArray[np.int32], graphs: GraphBatch, occupancy: bool) -> Sums:
    tables, device_lengths = _upload(scores, lengths, graphs)
    total = scores.new_empty(len(scores), dtype=torch.float64)
    if not occupancy:
        write_sums(scores, lengths, device_lengths, tables, total, None, None)
        return Sums(total, None)
    columns = tables.labels.shape[1]
    values = scores.new_zeros((*scores.shape[:2], columns), dtype=torch.float32)
    places = torch.arange(columns, dtype=torch.int32, device=scores.device)
    write_sums(scores, lengths, device_lengths, tables, total, values, places)
    return Sums(total, ColumnOccupancy(scores.shape, values, tables.labels))


def write_sums(
    scores: Tensor,
    lengths: NDArray[np.int32],
    device_lengths: Tensor,
    graphs: LogGraphs,
    total: Tensor,
    out: Tensor | None,
    places: Tensor | None,
) -> None:
    """Write the totals and occupancies of the utterances whose `device_lengths` are not -1.

    Args:
        total: (batch,)
        out: (batch, frames, width), or None for totals alone.
        places: (columns,) where along `width` each column of the graphs goes.
    """
    way_back = _sweeps(scores, lengths, device_lengths, graphs, total, beta=out is not None)
    for group, window, arguments in way_back:
        assert out is not None
        posteriors((group * window,), scores.device, *arguments, places, out, out.shape[2])


def best_paths(scores: Tensor, lengths: NDArray[np.int32], graphs: GraphBatch) -> Paths:
    tables, device_lengths = _upload(scores, lengths, graphs)
    offsets, arc_numbers = upload(scores.device, *graphs.layout(path_tables))
    score = scores.new_empty(len(scores), dtype=torch.float64)
    path = scores.new_full(scores.shape[:2], -1, dtype=torch.int32)
    for group, _, arguments in _sweeps(scores, lengths, device_lengths, tables, score, best=True):
        trace_back((group,), scores.device, *arguments, offsets, path)
    return Paths(score, arc_numbers[path.long()])


def _upload(
    scores: Tensor, lengths: NDArray[np.int32], graphs: GraphBatch
) -> tuple[LogGraphs, Tensor]:
    tables = graphs.layout(arc_tables)
    device_lengths, bounds, rows, arcs, ends, labels = upload(scores.device, lengths, *tables)
    return LogGraphs(bounds, rows, arcs, ends, labels, tables.max_states), device_lengths


def _sweeps(
    scores: Tensor,
    lengths: NDArray[np.int32],
    device_lengths: Tensor,
    graphs: LogGraphs,
    total: Tensor,
    *,
    beta: bool = False,
    best: bool = False,
) -> Iterator[tuple[int, int, tuple[Any, ...]]]:
    """Run the sweeps, and pause at each window on the way back, if `beta` or `best` asks for one.

    Yields the group's size, the window's, and the arguments that the kernels have in common.
    """
    batch, frames, _ = scores.shape
    columns, states = graphs.labels.shape[1], graphs.max_states
    sides, revisit = 1 + beta, beta or best
    largest, window = plan(
        batch,
        int(lengths.max()),
        graphs.memory_budget,
        state_bytes=8 * states,
        frame_bytes=8 * states * sides + 4 * columns,
        revisit=revisit,
    )
    values = scores.new_empty((largest, window + 1, sides, states), dtype=torch.float64)
    emissions = scores.new_empty((largest, window, columns), dtype=torch.float32)
    faults = scores.new_empty((batch, frames), dtype=torch.int32)
    source = (scores, *scores.stride(), graphs.labels, device_lengths, emissions, faults)
    tables = (graphs.bounds, graphs.rows, graphs.arcs, graphs.ends)
    leak = (graphs.ends, 0) if graphs.jumps is None else (graphs.jumps, 1)

    for first in range(0, batch, largest):
        group = min(largest, batch - first)
        longest = int(lengths[first : first + group].max())
        for start, back in windows(values[:, :, 0], longest, revisit=revisit):
            sizes = (first, start, window, frames, columns, int(len(graphs.labels) > 1))
            read_columns((group * window,), scores.device, *source, *sizes, graphs.clamp)
            common = (*tables, device_lengths, total, emissions, values, *sizes, states)
            sweep((group, sides if back else 1), scores.device, *common, faults, *leak, sides, best)
            if back:
                yield group, window, common
                if beta and start > 0:
                    values[:, -1, 1] = values[:, 0, 1]
