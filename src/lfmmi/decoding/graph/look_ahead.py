"""Applying an n-gram LM of any size during the search, with look-ahead and exact back-off.

The graph is one prefix tree of the lexicon, and a token is a state of that tree together with a
state h of the LM. Done plainly, that has two faults beside a graph that has the LM compiled in.
The LM is heard only at the end of a word, too late to prune by. And the tree is searched once for
each history, where the compiled graph backs off to one tree that all histories share.

One recursion mends both. Call the set of words below a node of the tree a branch, B. Let E(h, B)
be those of its words that h lists, b(h) the back-off cost of h, and h' the state that it backs off
to. The look-ahead is

    L(h, B) = min( min over w in E(h, B) of cost(w | h),  b(h) + L(h', B) ),

which no word of B can beat. An arc into a smaller branch pays the rise in L, and the arc that ends
word w pays cost(w | h) less what has been paid. The payments telescope, so each word costs exactly
what the LM says, whatever L is. Only the pruning depends on L.

If E(h, B) is empty, then every word of B costs b(h) + cost(w | h'), and leads to the same state
from h as from h'. So the token pays b(h) now and takes h' as its state, where it merges with the
tokens of other histories. That is exact too. A compiled graph tries h and h' side by side, and
takes the back-off where it is cheaper; here each hypothesis is in one place.

What remains is speed. Pronunciations, the tree's leaves, are numbered in the tree's order, so a
branch is a range of leaves, and its children divide that range. Most states list a few words, which
are scanned. For the others, the wide states, an index (see `lm_index`) holds the leaves that each
lists, sorted, with their costs rounded down to 8 bits. One pass over a slice of it then gives L for
all the children of a branch: a row, with a cell for each child. Each search keeps its recent rows
in a cache, so a token costs one look-up, and its arcs read their LM costs side by side, as they
would in a compiled graph. Looking up each arc on its own was slower.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lfmmi.decoding.graph.arc_table import INNER
from lfmmi.lm.automaton import (
    IMPOSSIBLE_COST,
    ROOT,
    Automaton,
    advance,
    arc_range,
    arc_target,
    back_off,
)
from lfmmi.support.jit import helper, kernel
from lfmmi.support.jit.vector_math import prefetch
from lfmmi.support.jit.vectors import scalars

Array = NDArray[Any]

# The label of branch 0, which is empty. The words that the LM lacks lie behind it, so they back off
# all the way, and then cost the LM nothing. Their own cost is on the graph's arcs.
OUTSIDE_LM = INNER
BRANCH = np.dtype(
    [
        ("first_leaf", "<u4"),
        ("end_leaf", "<u4"),
        ("first_child", "<u4"),
        ("num_children", "<u4"),
        ("cost", "<f4"),  # L of the empty history.
    ]
)
# `paid` is L(lm_state, branch), or 0 at the root.
_ROW = np.dtype(
    [
        ("lm_state", "u4"),
        ("branch", "u4"),
        ("first_child", "u4"),
        ("first_cell", "u4"),
        ("paid", "f4"),
    ],
    align=True,
)
_ROW_FIELDS = _ROW.itemsize // 4

MAX_SCANNED_ARCS = 16  # A state with more is wide.
COST_BITS = 8
MAX_LEVEL = (1 << COST_BITS) - 1
LEVELS_PER_NAT = 8
BLOCK_BITS = 3
_CELLS_PER_ROW = 8


def _nothing(dtype: type) -> Array:
    return np.frombuffer(b"", dtype)  # Read-only, as a real LM's arrays are.


# What the search is given, and never reads, for a graph that needs no LM beside it.
NO_LM = Automaton(
    start=ROOT,
    end_word=0,
    state_bits=0,
    arc_bits=0,
    first_states=_nothing(np.int32),
    first_arcs=_nothing(np.uint32),
    backoff_states=_nothing(np.uint32),
    backoff_costs=_nothing(np.float32),
    targets=_nothing(np.uint32),
    costs=_nothing(np.float32),
)


class LookAhead(NamedTuple):
    """What ties an LM to a lexicon tree.

    Attributes:
        branches: (branches,) of `BRANCH`, as `Tree` numbers them.
        leaf_words: (leaves,) each pronunciation's word label.
        leaf_lm_words: (leaves,) its word's id in the LM.
        first_leaves: (LM words + 1,) where each word's pronunciations begin in `leaves`.
        block_words: the last word of every eighth LM state. It saves a binary search.
        wide_states: (wide,) increasing.
        first_entries: (wide + 1,) where each begins in `entries`.
        entries: each is a leaf, and below it the cost in eighths of a nat.
    """

    branches: Array
    leaf_words: Array
    leaf_lm_words: Array
    first_leaves: Array
    leaves: Array
    block_words: Array
    wide_states: Array
    first_entries: Array
    entries: Array

    @classmethod
    def empty(cls) -> LookAhead:
        """To go with `NO_LM`."""
        return cls(**{name: np.zeros(0, dtype) for name, dtype in DTYPES.items()})

    def is_safe_to_walk(self, lm: Automaton, num_labels: int) -> bool:
        """Whether all that the search uses as an index is in range."""
        num_words, num_states = len(lm.first_states) - 1, len(lm.backoff_costs)
        branches = self.branches
        return bool(
            all(getattr(self, name).dtype == dtype for name, dtype in DTYPES.items())
            and branches["first_leaf"].max() < len(self.leaf_words) == len(self.leaf_lm_words)
            and (branches["first_child"].astype(int) + branches["num_children"]).max()
            < len(branches)
            and self.leaf_words.max() <= num_labels
            and self.leaf_lm_words.max() < num_words
            and self.first_leaves.shape == (num_words + 1,)
            and self.first_leaves.max() <= len(self.leaves)
            and self.block_words.shape == (math.ceil(num_states / (1 << BLOCK_BITS)),)
            and self.block_words.max() < num_words
            and self.first_entries.shape == (len(self.wide_states) + 1,)
            and self.first_entries.max() <= len(self.entries)
        )


DTYPES: dict[str, Any] = dict.fromkeys(LookAhead._fields, np.uint32) | {
    "branches": BRANCH,
    "first_entries": np.uint64,
}


class RowCache(NamedTuple):
    """One search's rows. It is emptied when its cells run out, so it never grows."""

    rows: Array  # A hash table, in which a row replaces any other. Branch 0 marks an empty place.
    row_fields: Array  # The same memory, for prefetching.
    costs: Array  # (cells,) a child's L,
    states: Array  # and the longest history that lists any of its words.
    num_used: Array  # (1,)

    @classmethod
    def make(cls, num_rows: int, max_children: int) -> RowCache:
        """`num_rows` is a power of 2."""
        rows, num_cells = np.zeros(num_rows, _ROW), _CELLS_PER_ROW * max(num_rows, max_children)
        costs, states = np.zeros(num_cells, np.float32), np.zeros(num_cells, np.uint32)
        return cls(rows, rows.view(np.uint32), costs, states, np.zeros(1, np.int64))


@helper
def find_row(lm: Automaton, tables: LookAhead, cache: RowCache, state: Any, branch: Any) -> Any:
    """Return the row of a branch other than 0. It is valid until the next call."""
    row = cache.rows[_place(cache, state, branch)]
    while row.lm_state != state or row.branch != branch:
        # Make the longest history's row that can be made: whose back-off state has one.
        history, shorter_row, backoff_cost = np.int64(state), row, 0.0
        while history != ROOT:
            shorter, backoff_cost = back_off(lm, history)
            shorter_row = cache.rows[_place(cache, shorter, branch)]
            if shorter_row.lm_state == shorter and shorter_row.branch == branch:
                break
            history = shorter
        _make_row(lm, tables, cache, history, branch, shorter_row.first_cell, backoff_cost)
    return row


@helper
def _make_row(
    lm: Automaton,
    tables: LookAhead,
    cache: RowCache,
    state: int,
    branch: Any,
    first_shorter_cell: Any,
    backoff_cost: float,
) -> None:
    parent, first_cell = tables.branches[branch], cache.num_used[0]
    if first_cell + parent.num_children > len(cache.costs):
        # The shorter row is still there to copy, and lies no earlier than the copy will.
        for index in range(len(cache.rows)):
            cache.rows[index].branch = 0
        first_cell = 0
    end_cell = cache.num_used[0] = first_cell + parent.num_children
    costs, states = cache.costs[first_cell:end_cell], cache.states[first_cell:end_cell]
    children = tables.branches[parent.first_child : parent.first_child + parent.num_children]
    if state == ROOT:
        for child in range(len(costs)):
            costs[child], states[child] = children[child].cost, ROOT
    else:
        shorter_costs = cache.costs[first_shorter_cell:]
        shorter_states = cache.states[first_shorter_cell:]
        for child in range(len(costs)):
            costs[child] = shorter_costs[child] + np.float32(backoff_cost)
            states[child] = shorter_states[child]
        first, end = arc_range(lm, state)
        if end - first <= MAX_SCANNED_ARCS:
            _add_scanned_words(lm, tables, state, parent, children, costs, states)
        else:
            _add_indexed_words(tables, state, parent, children, costs, states)
    paid = np.float32(0)
    if branch != len(tables.branches) - 1:
        paid = np.float32(np.inf)
        for child in range(len(costs)):
            paid = min(paid, costs[child])
    row = cache.rows[_place(cache, state, branch)]
    row.lm_state, row.branch, row.first_child = state, branch, parent.first_child
    row.first_cell, row.paid = first_cell, paid


@helper
def _add_scanned_words(
    lm: Automaton,
    tables: LookAhead,
    state: int,
    parent: Any,
    children: Array,
    costs: Array,
    states: Array,
) -> None:
    first, end = arc_range(lm, state)
    for arc in range(first, end):
        word = word_of_arc(lm, tables, arc)
        for index in range(tables.first_leaves[word], tables.first_leaves[word + 1]):
            leaf = tables.leaves[index]
            if parent.first_leaf <= leaf < parent.end_leaf:
                for child in range(len(costs)):
                    if leaf < children[child].end_leaf:
                        costs[child], states[child] = min(costs[child], lm.costs[arc]), state
                        break


@helper
def _add_indexed_words(
    tables: LookAhead, state: int, parent: Any, children: Array, costs: Array, states: Array
) -> None:
    wide = _first_at_least(tables.wide_states, state)
    if wide == len(tables.wide_states) or tables.wide_states[wide] != state:
        return  # The model can say none of its words.
    entries = tables.entries[tables.first_entries[wide] : tables.first_entries[wide + 1]]
    if parent.first_leaf:
        entries = entries[_first_at_least(entries, parent.first_leaf << COST_BITS) :]
    entry, end = np.uint64(0), np.uint64(len(entries))
    for child in range(len(costs)):
        bound, level = children[child].end_leaf << COST_BITS, MAX_LEVEL + 1
        while entry < end and entries[entry] < bound:
            level = min(level, entries[entry] & MAX_LEVEL)
            entry += np.uint64(1)
        if level <= MAX_LEVEL:
            costs[child] = min(costs[child], np.float32(level / LEVELS_PER_NAT))
            states[child] = state


@helper
def prefetch_row(cache: RowCache, state: Any, branch: Any) -> None:
    prefetch(scalars(cache.row_fields, _ROW_FIELDS * np.int64(_place(cache, state, branch))))


@helper
def prefetch_cells(cache: RowCache, state: Any, branch: Any) -> None:
    first_cell = np.int64(cache.rows[_place(cache, state, branch)].first_cell)
    prefetch(scalars(cache.costs, first_cell))
    prefetch(scalars(cache.costs, first_cell + 16))
    prefetch(scalars(cache.states, first_cell))


@helper
def end_word(lm: Automaton, state: Any, listing_state: Any, word: Any) -> tuple[int, float]:
    """As `advance`, where no history longer than `listing_state` lists the word."""
    history, cost = np.int64(state), 0.0
    while history != listing_state and history != ROOT:
        history, backoff_cost = back_off(lm, history)
        cost += backoff_cost
    next_state, word_cost = advance(lm, history, word)
    cost += word_cost
    return next_state, cost if cost < IMPOSSIBLE_COST else np.inf


@helper
def word_of_arc(lm: Automaton, tables: LookAhead, arc: int) -> int:
    target = arc_target(lm, arc)
    word = int(tables.block_words[target >> BLOCK_BITS])
    while lm.first_states[word + 1] <= target:
        word += 1
    return word


@helper
def _first_at_least(values: Array, wanted: int) -> int:
    first, count = 0, len(values)
    while count > 0:
        half = count >> 1
        first += (count - half) * (values[np.uint64(first + half)] < wanted)
        count = half
    return first


@helper
def _place(cache: RowCache, state: Any, branch: Any) -> Any:
    key = np.uint64(state) << np.uint64(24) ^ np.uint64(branch)
    mask = np.uint64(len(cache.rows) - 1)
    return key * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(40) & mask


@kernel
def add_end_costs(lm: Automaton, states: Array, costs: Array) -> None:
    """Add to `costs` (tokens,) the cost of ending the sentence in each of `states` (tokens,)."""
    for index in range(len(states)):
        if costs[index] < np.inf:
            cost = advance(lm, states[index], lm.end_word)[1]
            costs[index] += cost if cost < IMPOSSIBLE_COST else np.inf
