"""Spelling words out as prefix trees of tokens.

The words that leave a state share their first tokens, and the least of their costs is pushed
towards the root. A word's label is on its last token, so that word times are exact.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from lfmmi.decoding.graph.arc_table import INNER, LEAF
from lfmmi.graphs.fst import Fst
from lfmmi.support.arrays import Ints

if TYPE_CHECKING:
    from lfmmi.lang.units.base import Spelling

# A token between words has yet to pay for the next word, whose look-ahead is rarely less than this.
# So tokens inside a word are lent as much until its end, and the two kinds are pruned more evenly.
_HEAD_START = 3.0


class WordArc(NamedTuple):
    src: int
    dst: int
    label: int
    spellings: Sequence[Spelling]
    cost: float = 0.0


class Tree(NamedTuple):
    """A branch is the pronunciations below an arc. They are numbered so that it is a range of them.

    The children of a branch are consecutive, in the order of their ranges. The first branch is an
    empty child of the root, and the root is the last.
    """

    leaf_words: Ints  # (leaves,) each pronunciation's word label.
    parents: Ints  # (branches - 1,) with -1 for the root.
    first_leaves: Ints  # (branches,)
    end_leaves: Ints  # (branches,)


class TokenGraph:
    """A transducer from tokens to words, under construction. State 0 is the start."""

    def __init__(self, num_states: int) -> None:
        self._num_states = num_states
        self._arcs: list[Sequence[Any]] = []

    def add(self, src: Any, dst: Any, token: Any, label: Any = 0, cost: Any = 0.0) -> None:
        """Add arcs. Each argument is a number or an (arcs,) sequence, and token 0 is epsilon."""
        self._arcs.append(np.broadcast_arrays(*np.atleast_1d(src, dst, token, label, cost)))

    def add_words(self, arcs: Iterable[WordArc], *, label_branches: bool = False) -> Tree:
        """Add the trees, one token of depth at a time.

        Args:
            label_branches: label arcs with their branches, in place of words. An inner arc that is
                its parent's only one gets no label.
        """
        leaves = sorted(
            (arc.src, tokens[:-1], tokens[-1], arc.dst, arc.label, arc.cost - math.log(probability))
            for arc in arcs
            for tokens, probability in arc.spellings
        )
        sources, prefixes, *others = zip(*leaves, strict=True)
        last_token, dst, word, unpaid = map(np.array, others)
        state, length = np.array(sources), np.array([len(prefix) for prefix in prefixes])
        tokens = np.fromiter(chain.from_iterable(prefixes), np.int64)
        first_token = length.cumsum() - length
        # The branch that each leaf has reached, and its size. The root is -1, and 0 is empty.
        branch, branch_size = np.full(len(leaves), -1), np.zeros(len(leaves), np.int64)
        branches, num_branches = [np.array([[-1], [0], [0]])], 1
        inner_arcs, growing = [], np.arange(len(leaves))
        for depth in range(length.max()):
            growing = growing[length[growing] > depth]
            parent, token = state[growing], tokens[first_token[growing] + depth]
            firsts = np.flatnonzero(np.diff(parent, prepend=-1) | np.diff(token, prepend=-1))
            sizes, first_leaf = np.diff(firsts, append=len(growing)), growing[firsts]
            children = self._num_states + np.arange(len(firsts))
            self._num_states += len(firsts)
            least = np.minimum.reduceat(unpaid[growing], firsts)
            is_new = sizes != branch_size[first_leaf]
            reached = np.where(is_new, num_branches + is_new.cumsum() - 1, branch[first_leaf])
            branches.append(
                np.array([branch[first_leaf], first_leaf, first_leaf + sizes])[:, is_new]
            )
            num_branches += is_new.sum()
            inner_arcs.append((parent[firsts], children, token[firsts], reached * is_new, least))
            state[growing], branch[growing] = children.repeat(sizes), reached.repeat(sizes)
            branch_size[growing] = sizes.repeat(sizes)
            unpaid[growing] -= least.repeat(sizes)

        if label_branches and inner_arcs:
            inner_arcs[0][-1][:] -= _HEAD_START
            unpaid[length > 0] += _HEAD_START

        leaf = np.arange(len(leaves))
        parents, first, end = np.concatenate([*branches, [branch, leaf, leaf + 1]], axis=1)
        order = np.lexsort((end, first, parents))
        number = np.full(len(order) + 1, -1)  # So that the root stays -1.
        number[order] = np.arange(len(order))
        for src, children, token, reached, cost in inner_arcs:
            is_labelled = label_branches & (reached > 0)
            self.add(src, children, token, (INNER + number[reached]) * is_labelled, cost)
        labels = LEAF + number[num_branches + leaf] if label_branches else word
        self.add(state, dst, last_token, labels, unpaid)
        first, end = np.append(first[order], 0), np.append(end[order], len(leaves))
        return Tree(word, number[parents[order]], first, end)

    def fst(self, final_costs: dict[int, float]) -> Fst:
        final_cost = np.full(self._num_states, np.inf, np.float32)
        final_cost[list(final_costs)] = list(final_costs.values())
        src, dst, token, label, cost = map(np.concatenate, zip(*self._arcs, strict=True))
        return Fst(0, src, dst, token, label, cost, final_cost)
