"""The best path through any graph, in float64 logs. Ties go to the lowest state and arc."""

from __future__ import annotations

import numpy as np

from lfmmi.graphs.batch import GraphBatch
from lfmmi.kernels.cpu.buffers import Array, Scores
from lfmmi.kernels.cpu.schedule import balance, in_threads, thread_count
from lfmmi.support.jit import kernel
from lfmmi.support.jit.vectors import scalars


def best_paths(
    scores: Scores, lengths: Array, graphs: GraphBatch, frames: int
) -> tuple[Array, Array]:
    """Return the scores (batch,) and the arcs (batch, frames)."""
    batch = len(lengths)
    members = [graphs[0]] * batch if graphs.shared else [graphs[index] for index in range(batch)]
    totals, arcs = np.empty(batch), np.full((batch, frames), -1, np.int64)

    def work(share: list[int]) -> None:
        for index in share:
            graph = members[index]
            totals[index] = _search(
                scores.flat[index * scores.batch_stride :],
                scores.frame_stride,
                *(array.view(np.uint32) for array in (graph.src, graph.dst, graph.label)),
                graph.weight,
                graph.final,
                np.tile(graph.initial.astype(np.float64), (2, 1)),
                np.empty((lengths[index], graph.num_states), np.uint32),
                arcs[index],
            )

    costs = [
        int(length) * graph.num_arcs + 1 for length, graph in zip(lengths, members, strict=True)
    ]
    in_threads(work, balance(costs, thread_count(sum(costs))))
    return totals, arcs


@kernel
def _search(
    scores: Array,
    stride: int,
    src: Array,
    dst: Array,
    label: Array,
    weight: Array,
    final: Array,
    best: Array,
    entered_by: Array,
    path: Array,
) -> float:
    length, states = entered_by.shape
    for t in range(length):
        old, new = scalars(best, t % 2), scalars(best, (t + 1) % 2)
        frame, choice = scalars(scores, t * stride), scalars(entered_by, t)
        for state in range(states):
            new[state] = -np.inf
        for arc in range(len(src)):
            x = frame[label[arc]]
            if not x < np.inf:
                return np.nan
            candidate = old[src[arc]] + weight[arc] + x
            if candidate > new[dst[arc]]:
                new[dst[arc]] = candidate
                choice[dst[arc]] = arc

    total, last = -np.inf, 0
    for state in range(states):
        candidate = best[length % 2, state] + final[state]
        if candidate > total:
            total, last = candidate, state
    if total > -np.inf:
        for t in range(length - 1, -1, -1):
            path[t] = entered_by[t, last]
            last = int(src[path[t]])
    return total
