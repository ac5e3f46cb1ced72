"""A denominator arranged on the host for the scaled kernels.

Each state gets one label for its self-loop and one for all its other entering arcs, by splitting
the states that have more. That takes the emissions out of the loop over arcs.

A slice takes as long as its longest row, and a frame as long as its slowest program. So a hub, such
as a back-off state with thousands of arcs, gets a slice to itself, with its arcs dealt out over all
the rows, which the kernel then adds up.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lfmmi.kernels.interface import LeakyHmm

LANES = 32  # utterances side by side
ROWS = 16  # states in a slice
DEPTH = 16  # arcs of each that are gathered at once
ENTRIES = 64  # (class, state) pairs that a program of the occupancy adds at once
MAX_PARTS = 128  # programs that share one frame of one block in one direction
GAIN = 2.0**64  # Emissions are scaled up by this, to use the upper half of float32's range.

_TINY = float(np.finfo(np.float32).tiny)
_SLICE_COST, _HUB_COST = 2, 2  # The fixed cost of each, apart from its arcs, in tiles.
_MAX_GROWTH = 8  # A graph that splitting enlarges more than this is better off in the log domain.
_MAX_FLOOR = 1e-4  # With a higher floor most utterances would have to be computed again.


class Slices(NamedTuple):
    """Sliced ELL for the forward direction, then for the backward one, and the states by class."""

    part_offsets: NDArray[np.int32]  # (2 * parts + 1,) each program's slices
    slice_offsets: NDArray[np.int32]  # (slices + 1,) each slice's tiles
    is_hub: NDArray[np.int32]  # (slices,) whether all its rows sum for the state of the first
    neighbours: NDArray[np.int32]  # (tiles, DEPTH, ROWS)
    weights: NDArray[np.float32]  # (tiles, DEPTH, ROWS) 0 on padding
    row_indices: NDArray[np.int32]  # (slices * ROWS, 3) state or -1, entering label, loop label
    row_factors: NDArray[np.float32]  # (slices * ROWS, 4) loop weight, pi, pi's image, end
    class_offsets: NDArray[np.int32]  # (classes + 1,) each class's entries
    entry_indices: NDArray[np.int32]  # (entries, 2) state; loop label, or -1 with one label
    entry_factors: NDArray[np.float32]  # (entries, 2) its loop weight and pi
    is_read: NDArray[np.int32]  # (classes,)
    start: NDArray[np.float32]  # (states + parts,) a first frame of alpha


class Scales(NamedTuple):
    states: int
    parts: int
    span: int  # classes in one program of the occupancy
    floor: float  # A frame whose sum is lower may have lost more than rounding does to underflow.
    per_frame: float  # the log of what was divided out of each frame
    per_utterance: float  # and of what was divided out of the start and the end
    empty_total: float  # the total of no frames


class _Split(NamedTuple):
    """Probabilities. `src`, `dst` and `weight` leave out the self-loops."""

    src: NDArray[np.int64]
    dst: NDArray[np.int64]
    weight: NDArray[np.float64]
    enter_label: NDArray[np.int64]  # (states,), as are the rest
    loop_label: NDArray[np.int64]
    loop_weight: NDArray[np.float64]
    pi: NDArray[np.float64]
    start: NDArray[np.float64]
    end: NDArray[np.float64]


def slice_denominator(hmm: LeakyHmm) -> tuple[Slices, Scales] | None:
    """Return None if scaled float32 cannot hold this denominator, or would not pay."""
    heaviest = float(hmm.graph.weight.max(initial=-np.inf))
    split = _split_states(hmm, heaviest) if hmm.leak > 0 and heaviest > -np.inf else None
    if split is None:
        return None
    start_sum, end_max = split.start.sum(), split.end.max()
    degree = max(np.bincount(ends).max(initial=0) for ends in (split.src, split.dst))
    # See "Underflow" in scaled_kernels.
    with np.errstate(over="ignore", divide="ignore"):
        floor = 1e7 * _TINY * (degree + 4) * (1 + hmm.leak) / (hmm.leak * split.pi.min())
    if not (floor < _MAX_FLOOR and 0 < start_sum < np.inf and 0 < end_max < np.inf):
        return None

    states = len(split.pi)
    parts = min(MAX_PARTS, -(-states // ROWS))
    start, end = split.start / start_sum, split.end / end_max
    end += hmm.leak * (split.pi * end).sum()
    image = np.bincount(split.dst, split.weight * split.pi[split.src], states)
    order, part_offsets, slice_offsets, is_hub, neighbours, weights = _sliced_ell(split, parts)
    indices = np.stack([order, split.enter_label[order], split.loop_label[order]], axis=1)
    factors = np.stack([split.loop_weight, split.pi, image, end], axis=1)[order]
    factors[order < 0] = 0
    classes = hmm.graph.num_classes
    slices = Slices(
        part_offsets,
        slice_offsets,
        is_hub,
        neighbours,
        weights,
        indices.astype(np.int32),
        factors.astype(np.float32),
        *_by_class(split, classes),
        (np.bincount(hmm.graph.label, minlength=classes) > 0).astype(np.int32),
        np.concatenate([start, np.arange(parts) == 0], dtype=np.float32),
    )
    if max(neighbours.size, (2 * states + parts) * LANES, classes * LANES) >= 2**31:
        return None  # Offsets within a frame are 32-bit.
    per_utterance = float(np.log(start_sum) + np.log(end_max))
    return slices, Scales(
        states,
        parts,
        # Monophones have few classes with many states each; biphones have many with few.
        2 if len(slices.entry_indices) > ENTRIES // 4 * classes else 16,
        max(float(floor) * GAIN, 1.0),
        heaviest - float(np.log(GAIN)),
        per_utterance,
        per_utterance + float(np.log((start * end).sum())),
    )


def _split_states(hmm: LeakyHmm, heaviest: float) -> _Split | None:
    graph, pi = hmm.graph, hmm.stationary
    alive = pi > 0
    kept = (graph.weight > -np.inf) & alive[graph.src]
    src, dst, label = (
        array[kept].astype(np.int64) for array in (graph.src, graph.dst, graph.label)
    )
    weight = np.exp(graph.weight[kept].astype(np.float64) - heaviest)
    if not (len(src) and alive[dst].all() and alive[hmm.start > 0].all()):
        return None  # The leak does not reach every state that a path does.

    # A state's first self-loop is its diagonal term. Any others are arcs like the rest.
    loops = np.flatnonzero(src == dst)
    loops = loops[np.unique(src[loops], return_index=True)[1]]
    loop_label, loop_weight = np.full(len(pi), -1), np.zeros(len(pi))
    loop_label[src[loops]], loop_weight[src[loops]] = label[loops], weight[loops]
    src, dst, label, weight = (np.delete(array, loops) for array in (src, dst, label, weight))

    # One copy of a state for each label that enters it, or a single one if none does.
    unentered = np.flatnonzero(alive & (np.bincount(dst, minlength=len(pi)) == 0))
    keys = np.concatenate([dst << 32 | label, unentered << 32 | loop_label[unentered].clip(0)])
    keys, copy_entered = np.unique(keys, return_inverse=True)
    original, enter_label = keys >> 32, keys & 0xFFFFFFFF
    copies = np.bincount(original, minlength=len(pi))
    if copies[src].sum() > _MAX_GROWTH * graph.num_arcs:
        return None
    arc = np.repeat(np.arange(len(src)), copies[src])
    return _Split(
        (np.cumsum(copies) - copies)[src[arc]] + _ranks(copies[src]),
        copy_entered[arc],
        weight[arc],
        enter_label,
        np.where(loop_label[original] < 0, enter_label, loop_label[original]),
        loop_weight[original],
        pi[original] / copies[original],
        hmm.start[original] / copies[original],
        hmm.end[original],
    )


def _ranks(counts: NDArray[np.int64]) -> NDArray[np.int64]:
    """0 to count - 1 for each count, end to end."""
    return np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)


def _sliced_ell(split: _Split, parts: int) -> tuple[NDArray[Any], ...]:
    """Return the state of each row (-1 on padding), and the first five fields of Slices."""
    states = len(split.pi)
    # Rows from `states` on are the backward direction's.
    row = np.concatenate([split.dst, states + split.src])
    neighbour = np.concatenate([split.src, split.dst])
    degree = np.bincount(row, minlength=2 * states)
    lowest = np.full(2 * states, states)
    np.minimum.at(lowest, row, neighbour)
    members, hubs = [], []
    part_sizes: list[int] = []
    for side in (0, states):
        own = slice(side, side + states)
        rows, as_hub, costs = _slices(degree[own], lowest[own], parts)
        shares = _share_out(costs, parts)
        in_turn = np.concatenate(shares)
        members.append(np.where(rows < 0, -1, side + rows)[in_turn].ravel())
        hubs.append(as_hub[in_turn])
        part_sizes += map(len, shares)
    order, is_hub = np.concatenate(members), np.concatenate(hubs, dtype=np.int32)
    part_offsets = np.cumsum([0, *part_sizes], dtype=np.int32)
    tiles = -(-degree[order[::ROWS]] // np.where(is_hub, DEPTH * ROWS, DEPTH))
    slice_offsets = np.pad(np.cumsum(tiles, dtype=np.int32), (1, 0))

    place = np.empty(2 * states, np.int64)
    place[order[order >= 0]] = np.flatnonzero(order >= 0)
    arc = np.lexsort((neighbour, row))
    which_slice, within = np.divmod(place[row[arc]], ROWS)
    cell = slice_offsets[which_slice].astype(np.int64) * DEPTH * ROWS + within
    cell += _ranks(degree) * np.where(is_hub[which_slice], 1, ROWS)
    neighbours = np.zeros((slice_offsets[-1], DEPTH, ROWS), np.int32)
    weights = np.zeros(neighbours.shape, np.float32)
    neighbours.flat[cell], weights.flat[cell] = neighbour[arc], np.tile(split.weight, 2)[arc]
    order = np.where(order < 0, -1, order % states)
    return order, part_offsets, slice_offsets, is_hub, neighbours, weights


def _slices(
    degree: NDArray[np.int64], lowest: NDArray[np.int64], parts: int
) -> tuple[NDArray[np.int64], NDArray[np.bool_], NDArray[np.int64]]:
    """Return (slices, ROWS) rows with -1 on padding, whether each slice is a hub's, and its cost.

    Rows of as many tiles go together, to spare padding. Among those, rows whose lowest neighbour is
    the same tend to have the others in common too, so a program finds them in its cache.
    """
    tiles = -(-degree // DEPTH)
    order = np.lexsort((lowest, -tiles))
    as_hub = -(-tiles[order] // ROWS) + _HUB_COST
    as_first_row = tiles[order] + _SLICE_COST

    def costs(hubs: int) -> NDArray[np.int64]:
        return np.append(as_hub[:hubs], as_first_row[hubs::ROWS])

    # A frame takes as long as its longest slice, or as the average program if that is longer.
    choices = [int((tiles > limit).sum()) for limit in np.unique(tiles)[::-1]]
    hubs = min(choices, key=lambda hubs: max(costs(hubs).max(), costs(hubs).sum() / parts))
    alone = np.pad(order[:hubs, None], ((0, 0), (0, ROWS - 1)), constant_values=-1)
    others = np.pad(order[hubs:], (0, (hubs - len(order)) % ROWS), constant_values=-1)
    rows = np.concatenate([alone, others.reshape(-1, ROWS)])
    return rows, np.arange(len(rows)) < hubs, costs(hubs)


def _share_out(costs: NDArray[np.int64], parts: int) -> list[NDArray[np.int64]]:
    """Give each slice, from the costliest down, to the part that has the least work so far."""
    owners, work = np.empty(len(costs), np.int64), np.zeros(parts, np.int64)
    for index in np.argsort(-costs, kind="stable"):
        owners[index] = work.argmin()
        work[owners[index]] += costs[index]
    return [np.flatnonzero(owners == part) for part in range(parts)]


def _by_class(
    split: _Split, classes: int
) -> tuple[NDArray[np.int32], NDArray[np.int32], NDArray[np.float32]]:
    """List each state under the one or two classes that it reads."""
    two_labels = split.loop_label != split.enter_label
    state = np.concatenate([np.arange(len(split.pi)), np.flatnonzero(two_labels)])
    label = np.concatenate([split.enter_label, split.loop_label[two_labels]])
    state = state[np.argsort(label, kind="stable")]
    return (
        np.pad(np.bincount(label, minlength=classes).cumsum(dtype=np.int32), (1, 0)),
        np.stack([state, np.where(two_labels, split.loop_label, -1)[state]], 1, dtype=np.int32),
        np.stack([split.loop_weight, split.pi], axis=1, dtype=np.float32)[state],
    )
