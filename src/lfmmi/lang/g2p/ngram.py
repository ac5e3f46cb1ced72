"""An interpolated, modified Kneser-Ney n-gram over graphones, as a trie that a search can walk."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from lfmmi.support.arrays import Floats, Ints

BOUNDARY = 0  # The symbol before and after each word.
_DISCOUNT_SCALE = 1.15  # A new word is less like the known words than they are like one another.


class Trie(NamedTuple):
    """A node for each n-gram, by order, then history, then symbol. Node 0 is the empty history.

    Attributes:
        children: (nodes + 1,) node i's are those from `children[i]` up to `children[i + 1]`.
        symbol, log_prob: (nodes,) the n-gram's last symbol, and its probability after the others.
        suffix, log_backoff: (nodes,) the n-gram less its first symbol, and the weight to go there.
        state: (nodes,) the longest suffix, the whole included, that has children.
    """

    children: Ints
    symbol: Ints
    log_prob: Floats
    suffix: Ints
    log_backoff: Floats
    state: Ints


def estimate(stream: Ints, order: int) -> Trie:
    """`stream` is (symbols,): words with a `BOUNDARY` around each. Every symbol must occur."""
    size = int(stream.max()) + 1
    position = np.arange(len(stream))
    last_boundary = np.maximum.accumulate(np.where(stream == BOUNDARY, position, 0))
    context = np.append(0, position[1:] - last_boundary[:-1])  # Symbols before, in the same word.

    # Lists by order. Parents and suffixes count from the start of the order below.
    symbols, parents, suffixes = [np.arange(size)], [np.zeros(size, int)], [np.zeros(size, int)]
    counts: list[Ints] = [np.zeros(size, int)]
    ending_at = stream.astype(np.int64)
    for n in range(2, order + 1):
        position = position[context[position] >= n - 1]
        if not len(position):
            break
        keys = ending_at[position - 1] * size + stream[position]
        keys, index, seen = np.unique(keys, return_inverse=True, return_counts=True)
        suffix = np.empty(len(keys), int)
        suffix[index] = ending_at[position]
        ending_at[position] = index
        # An n-gram counts its distinct left contexts, unless it can have none.
        contexts = np.bincount(suffix, minlength=len(counts[-1]))
        counts[-1] = np.where(contexts > 0, contexts, counts[-1])
        counts.append(seen)
        symbols.append(keys % size)
        parents.append(keys // size)
        suffixes.append(suffix)

    starts = np.cumsum([0, 1, *map(len, symbols)])
    nodes = int(starts[-1])
    probability, backoff = np.full(nodes, 1 / size), np.ones(nodes)
    degree, suffix_node, state = np.zeros((3, nodes), np.int32)
    for n, (count, parent, suffix) in enumerate(zip(counts, parents, suffixes, strict=True)):
        below, here = slice(*starts[n : n + 2]), slice(*starts[n + 1 : n + 3])
        width = below.stop - below.start
        discount = _discounts(count)[np.minimum(count, 3).astype(int) - 1]
        degree[below] = np.bincount(parent, minlength=width)
        total = np.maximum(np.bincount(parent, count, width), 1)
        backoff[below] = np.where(degree[below], np.bincount(parent, discount, width) / total, 1)
        lower = backoff[below][parent] * probability[below][suffix]
        probability[here] = (count - discount) / total[parent] + lower
        suffix_node[here] = below.start + suffix
    for first, end in pairwise(starts[1:]):
        shorter = state[suffix_node[first:end]]
        state[first:end] = np.where(degree[first:end], np.arange(first, end), shorter)
    return Trie(
        np.cumsum(np.append(1, degree)).astype(np.int32),
        np.concatenate([[BOUNDARY], *symbols]).astype(np.int32),
        np.log(probability).astype(np.float32),
        suffix_node,
        np.log(backoff).astype(np.float32),
        state,
    )


def _discounts(counts: Ints) -> Floats:
    """What is taken from a count of 1, of 2, and of 3 or more (Chen and Goodman's estimates)."""
    # One is added to each, since a small lexicon lacks some counts.
    n = np.bincount(np.minimum(counts, 5).astype(int), minlength=6)[1:5] + 1.0
    k = np.arange(1, 4)
    discounts = k - (k + 1) * n[0] / (n[0] + 2 * n[1]) * n[1:] / n[:-1]
    return np.clip(_DISCOUNT_SCALE * discounts, 0.1 * k, 0.99 * k)
