"""Graphs arranged on the host for the log-domain kernels.

Three sums run over a graph's arcs: into each state (forward), out of each state (backward) and
over each label (occupancy). Each is a table of rows, and each row lists arcs as (i, j, weight), to
add up `a[i] + b[j] + weight` for two vectors a and b:

    table       row      a[i]             b[j]
    FORWARD     dst      alpha[src]       emission[column]
    BACKWARD    src      beta[dst]        emission[column]
    BY_COLUMN   column   alpha[src]       beta[dst]

A column is a label's place among the labels that its graph reads.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lfmmi.errors import InputError
from lfmmi.graphs.batch import GraphBatch
from lfmmi.graphs.ctc import CtcGraphs

FORWARD, BACKWARD, BY_COLUMN = range(3)

# A tile of arcs is a few long rows or many short ones. These are its three widths.
WIDE, MEDIUM, NARROW = 256, 32, 4


class ArcTables(NamedTuple):
    """The three tables of each of G graphs. Within a table, rows go from longest to shortest."""

    # (G, 3, 4) where a table's wide, medium and narrow rows begin, and where they end. Counted over
    # all tables, a graph's FORWARD rows have the same numbers as its states have in `ends`.
    bounds: NDArray[np.int32]
    rows: NDArray[np.int32]  # (rows, 3) state or column, first arc, number of arcs
    arcs: NDArray[np.int32]  # (3 * arcs, 3) i, j, the bits of the float32 weight
    ends: NDArray[np.float64]  # (states, 2) initial and final weights
    labels: NDArray[np.int32]  # (G, columns) padded with -1

    @property
    def max_states(self) -> int:
        return int((self.bounds[:, FORWARD, 3] - self.bounds[:, FORWARD, 0]).max(initial=1))


class CtcTables(NamedTuple):
    """Each is (batch, 1 + labels). Column 0 is the blank and column u + 1 is label u."""

    labels: NDArray[np.int32]  # padded with -1
    skips: NDArray[np.int32]  # whether the column's label may directly follow the one before
    by_label: NDArray[np.int32]  # the columns, sorted so that equal labels are neighbours
    repeats: NDArray[np.int32]  # at the first of each run in `by_label` its length, elsewhere 0


def arc_tables(graphs: GraphBatch) -> ArcTables:
    packed, count = graphs.packed, len(graphs)
    states = int(packed.state_offsets[-1])
    if 9 * max(len(packed.src), states) >= 2**31:
        raise InputError(
            f"These graphs have {len(packed.src):,} arcs and {states:,} states, more than the "
            "Triton kernels can index. Use a smaller batch, or smaller graphs."
        )
    owner = np.repeat(np.arange(count), np.diff(packed.arc_offsets))
    read, column = np.unique(owner << 32 | packed.label, return_inverse=True)
    column_offsets = np.searchsorted(read >> 32, np.arange(count + 1))
    widths = np.diff(column_offsets)
    labels = np.full((count, widths.max(initial=1)), -1, np.int32)
    labels[np.arange(labels.shape[1]) < widths[:, None]] = read & 0xFFFFFFFF

    first_state = packed.state_offsets[owner]
    row = np.concatenate(
        [first_state + packed.dst, states + first_state + packed.src, 2 * states + column]
    )
    column = (column - column_offsets[owner]).astype(np.int32)
    arcs = np.empty((3, len(owner), 3), np.int32)
    arcs[:, :, 0] = packed.src, packed.dst, packed.src
    arcs[:, :, 1] = column, column, packed.dst
    arcs[:, :, 2] = packed.weight.view(np.int32)

    sizes = np.concatenate([np.diff(packed.state_offsets)] * 2 + [widths])
    bounds, rows = _sorted_rows(np.bincount(row, minlength=sizes.sum()), sizes)
    return ArcTables(
        bounds.reshape(3, count, 4).swapaxes(0, 1).astype(np.int32),
        rows,
        arcs.reshape(-1, 3).take(stable_order(row), axis=0),
        np.stack([packed.initial, packed.final], axis=1, dtype=np.float64),
        labels,
    )


def _sorted_rows(
    degree: NDArray[np.int64], sizes: NDArray[np.int64]
) -> tuple[NDArray[np.int64], NDArray[np.int32]]:
    """Return `bounds` and `rows`, given each row's number of arcs and each table's of rows."""
    table = np.repeat(np.arange(len(sizes)), sizes)
    first_row = np.cumsum(sizes) - sizes
    order = np.lexsort((-degree, table))
    rows = np.stack(
        [order - first_row[table], (np.cumsum(degree) - degree)[order], degree[order]], 1
    )
    # A row takes the narrowest tile that covers it in two steps.
    longer = [
        np.bincount(table[degree > 2 * width], None, len(sizes)) for width in (MEDIUM, NARROW)
    ]
    bounds = first_row[:, None] + np.stack([0 * sizes, *longer, sizes], axis=1)
    return bounds, rows.astype(np.int32)


def path_tables(graphs: GraphBatch) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
    """What tracing a path back needs.

    Returns:
        (states + 1,) where the arcs into each state begin in the FORWARD table; and
        (arcs + 1,) the number within its graph of each arc there, then -1.
    """
    packed = graphs.packed
    counts = np.diff(packed.arc_offsets)
    row = np.repeat(packed.state_offsets[:-1], counts) + packed.dst
    offsets = np.pad(np.bincount(row, minlength=packed.state_offsets[-1]).cumsum(), (1, 0))
    numbers = stable_order(row) - np.repeat(packed.arc_offsets[:-1], counts)
    return offsets.astype(np.int32), np.append(numbers, -1)


def stable_order(keys: NDArray[np.int64]) -> NDArray[np.int64]:
    """A stable argsort of keys below 2**31, through numpy's much faster plain sort."""
    return np.sort(keys << 32 | np.arange(len(keys))) & 0xFFFFFFFF


def ctc_tables(graphs: CtcGraphs) -> CtcTables:
    batch, longest = graphs.targets.shape
    column = np.arange(longest + 1)
    labels = np.full((batch, longest + 1), graphs.blank, np.int32)
    labels[:, 1:] = graphs.targets
    labels[column > graphs.target_lengths[:, None]] = -1
    skips = np.zeros_like(labels)
    skips[:, 1:] = graphs.skips

    keys = np.sort(labels.astype(np.int64) << 32 | column)  # As in `stable_order`.
    ordered, by_label = keys >> 32, keys & 0xFFFFFFFF
    starts_run = np.ones(labels.shape, bool)
    starts_run[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    repeats = np.zeros_like(labels)
    repeats[starts_run] = np.diff(np.flatnonzero(starts_run), append=labels.size)
    repeats[(ordered < 0) | (ordered == graphs.blank)] = 0  # The blank is summed on its own.
    return CtcTables(labels, skips, by_label.astype(np.int32), repeats)
