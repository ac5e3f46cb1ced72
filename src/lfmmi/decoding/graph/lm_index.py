"""Building the tables that tie an LM to a lexicon tree. `look_ahead` explains and reads them."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lfmmi.decoding.graph.lexicon_tree import Tree
from lfmmi.decoding.graph.look_ahead import (
    BLOCK_BITS,
    BRANCH,
    COST_BITS,
    DTYPES,
    LEVELS_PER_NAT,
    MAX_LEVEL,
    MAX_SCANNED_ARCS,
    LookAhead,
    word_of_arc,
)
from lfmmi.errors import InputError
from lfmmi.lm.automaton import ROOT, Automaton, arc_range
from lfmmi.support.jit import kernel

Array = NDArray[Any]

_MAX_LEAVES = (1 << 32 - COST_BITS) - 1


def build_look_ahead(lm: Automaton, lm_words: Array, tree: Tree) -> LookAhead:
    """Index the LM for one tree. `lm_words` (words,) are the LM's ids of labels 1, 2 and so on."""
    if len(tree.leaf_words) > _MAX_LEAVES:
        raise InputError(
            f"The LM's words have {len(tree.leaf_words):,} pronunciations, and the search takes at "
            f"most {_MAX_LEAVES:,}. Use an LM with a smaller vocabulary."
        )
    leaf_lm_words, num_states = lm_words[tree.leaf_words - 1], len(lm.backoff_costs)
    counts = np.bincount(leaf_lm_words, minlength=len(lm.first_states) - 1)
    blocks = np.arange(0, num_states, 1 << BLOCK_BITS, dtype=lm.first_states.dtype)
    arrays = {
        "branches": _branches(tree, lm.costs[leaf_lm_words]),
        "leaf_words": tree.leaf_words,
        "leaf_lm_words": leaf_lm_words,
        "first_leaves": np.append(0, counts.cumsum()),
        "leaves": np.argsort(leaf_lm_words, kind="stable"),
        "block_words": (lm.first_states.searchsorted(blocks, "right") - 1).clip(min=0),
    }
    tables = LookAhead.empty()._replace(
        **{name: np.ascontiguousarray(array, DTYPES[name]) for name, array in arrays.items()}
    )

    # The first pass has no room to write in, and only counts.
    sizes = np.zeros(num_states, np.uint32)
    _list_entries(lm, tables, sizes, tables.entries)
    wide_states = np.flatnonzero(sizes).astype(np.uint32)
    first_entries = np.zeros(len(wide_states) + 1, np.uint64)
    np.cumsum(sizes[wide_states], out=first_entries[1:])
    entries = np.empty(first_entries[-1], np.uint32)
    _list_entries(lm, tables, sizes, entries)
    for first, end in pairwise(first_entries.tolist()):
        entries[first:end].sort()
    return tables._replace(wide_states=wide_states, first_entries=first_entries, entries=entries)


def _branches(tree: Tree, leaf_costs: Array) -> Array:
    branches = np.zeros(len(tree.first_leaves), BRANCH)
    branches["first_leaf"], branches["end_leaf"] = tree.first_leaves, tree.end_leaves
    parents, first_child, num_children = np.unique(
        tree.parents, return_index=True, return_counts=True
    )
    branches["first_child"][parents], branches["num_children"][parents] = first_child, num_children
    # Of the ranges between consecutive bounds, every second is a branch. Sorted, the others are
    # short.
    order = np.argsort(tree.first_leaves)
    bounds = np.stack([tree.first_leaves[order], tree.end_leaves[order]], axis=1).ravel()
    branches["cost"][order] = np.minimum.reduceat(np.append(leaf_costs, 0), bounds)[::2]
    branches["cost"][0] = 0
    return branches


@kernel
def _list_entries(lm: Automaton, tables: LookAhead, sizes: Array, entries: Array) -> None:
    """Fill `sizes` (states,) for the wide states, and `entries` as far as it has room."""
    count = 0
    for state in range(ROOT + 1, len(sizes)):
        first, end = arc_range(lm, state)
        if end - first <= MAX_SCANNED_ARCS:
            continue
        before = count
        for arc in range(first, end):
            word = word_of_arc(lm, tables, arc)
            level = int(min(max(lm.costs[arc] * LEVELS_PER_NAT, 0), MAX_LEVEL))
            for index in range(tables.first_leaves[word], tables.first_leaves[word + 1]):
                if count < len(entries):
                    entries[count] = tables.leaves[index] << COST_BITS | level
                count += 1
        sizes[state] = count - before
