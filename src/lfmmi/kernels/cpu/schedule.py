"""Dividing work among threads, lanes and a memory budget."""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

from lfmmi.kernels.cpu.buffers import Array

Share = TypeVar("Share")

# Starting a thread takes about as long as this many arcs.
_ARCS_PER_THREAD = 100_000


def thread_count(arcs: float) -> int:
    """The threads worth starting for work that amounts to visiting `arcs` arcs."""
    return max(1, min(torch.get_num_threads(), int(arcs // _ARCS_PER_THREAD)))


def balance(costs: Sequence[int], bins: int) -> list[list[int]]:
    """Deal the indices of `costs` into at most `bins` lists of similar cost, the dearest first."""
    heap: list[tuple[int, int, list[int]]] = [(0, index, []) for index in range(bins)]
    for item in sorted(range(len(costs)), key=costs.__getitem__, reverse=True):
        load, index, items = heap[0]
        items.append(item)
        heapq.heapreplace(heap, (load + costs[item], index, items))
    return [items for _, _, items in sorted(heap, reverse=True) if items]


def in_threads(work: Callable[[Share], None], shares: Sequence[Share]) -> None:
    """Call `work` on every share at once.

    The threads last only for the call, so a process may fork at any other time. numba's own
    would load a second OpenMP runtime, which aborts forked loader workers.
    """
    if len(shares) == 1:
        work(shares[0])
    elif shares:
        with ThreadPoolExecutor(len(shares) - 1) as pool:
            others = pool.map(work, shares[1:])
            work(shares[0])
            list(others)


def fit_memory(steps: int, step_bytes: int, budget: int, threads: int) -> tuple[int, int]:
    """Return the threads to use, and how many steps each may keep for its backward pass.

    Threads are given up only if they cannot each hold their checkpoints. A budget below the
    2 * sqrt(steps) that checkpoints need at the least is exceeded.
    """
    room = budget // max(step_bytes, 1)
    least = math.isqrt(steps) + 1
    threads = max(1, min(threads, room // (2 * least + 2)))
    room //= threads
    if steps < room:
        return threads, max(steps, 1)
    return threads, max(least, room - least - 2)


def forward_backward(
    steps: int,
    span: int,
    forward: Callable[[int, int], None],
    backward: Callable[[int, int], None],
    alpha: Array,
) -> None:
    """Run `forward(first, stop)` over all steps, then `backward`, `span` steps at a time.

    `alpha` has span + 1 rows. `forward` starts from row 0 and fills the rows after it, and
    `backward` reads them. Every span but the last is computed twice.
    """
    stops = list(range(steps, 0, -span))[::-1] or [0]
    spans = [(max(stop - span, 0), stop) for stop in stops]
    checkpoints = []
    for first, stop in spans[:-1]:
        checkpoints.append(alpha[0].copy())
        forward(first, stop)
        alpha[0] = alpha[stop - first]
    for first, stop in reversed(spans):
        if stop < steps:
            alpha[0] = checkpoints.pop()
        forward(first, stop)
        backward(first, stop)
