"""From tokens to frames: left context, then the chain or the CTC topology.

A unit is a token in its context, counted from 1. In the chain topology, unit u reads column
2(u - 1) on its first frame and 2(u - 1) + 1 on each later one. In the CTC topology it reads
column u on every frame, and the blank, column 0, must part two equal units. Either way a state is
entered by one column and loops on one column, which is the shape that the kernels are fastest on,
and each sequence of columns stands for one sequence of tokens.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lfmmi.graphs.fst import Fst
from lfmmi.graphs.fst_operations import add_arcs, distinct, remember_labels, select_arcs
from lfmmi.support.arrays import Ints
from lfmmi.support.wording import counted

_WIDE = 128  # Arcs out of one state, past which a CTC decoding graph groups them.


@dataclass(frozen=True, eq=False)
class Hmm:
    """The HMM of every unit, as Kaldi's H and C are together: what each score column means.

    Attributes:
        topology: "chain" or "ctc".
        num_tokens: the blank included.
        biphones: (biphones,) sorted, `left * num_tokens + token` for each pair with a unit of its
            own; `left` is 0 at the start. In every other context, token t is unit t.
    """

    topology: str
    num_tokens: int
    biphones: Ints

    @property
    def num_units(self) -> int:
        return self.num_tokens - 1 + len(self.biphones)

    @property
    def num_classes(self) -> int:
        return 2 * self.num_units if self.topology == "chain" else self.num_units + 1

    @cached_property
    def column_tokens(self) -> Ints:
        """(classes,) the token that each column belongs to."""
        tokens = np.concatenate([np.arange(self.num_tokens), self.biphones % self.num_tokens])
        return np.repeat(tokens[1:], 2) if self.topology == "chain" else tokens

    @cached_property
    def _biphone_units(self) -> dict[int, int]:
        return {pair: unit for unit, pair in enumerate(self.biphones.tolist(), self.num_tokens)}

    def unit(self, left: int, token: int) -> int:
        return self._biphone_units.get(left * self.num_tokens + token, token)

    def expand(self, tokens: Fst) -> Fst:
        """Return the transducer over columns + 1. An output lands on its token's first frame."""
        units = self._in_context(tokens) if len(self.biphones) else tokens
        return _chain(units) if self.topology == "chain" else _ctc(units, self.num_units + 1)

    def _in_context(self, tokens: Fst) -> Fst:
        split, left = remember_labels(tokens, lambda _, memory: -np.abs(memory))
        pair = np.abs(left)[split.src].astype(np.int64) * self.num_tokens + split.ilabel
        index = np.searchsorted(self.biphones, pair).clip(max=len(self.biphones) - 1)
        own = self.biphones[index] == pair
        return replace(split, ilabel=np.where(own, self.num_tokens + index, split.ilabel))


def explain_classes(num_classes: int, topology: str, num_tokens: int, kind: str) -> str:
    """Why a network has that many outputs, for `num_tokens` of a `kind`, the blank not counted."""
    num_units = num_classes // 2 if topology == "chain" else num_classes - 1
    units = f"{num_tokens:,} {kind}"
    if num_units > num_tokens:
        units += f" and {counted(num_units - num_tokens, 'pair')} of them"
    if topology == "chain":
        return f"2 for each of {units}: one for its start, and one for its continuation"
    return f"1 for each of {units}, and the blank"


def choose_biphones(pairs: Ints, counts: Ints, num_tokens: int, min_count: int) -> Ints:
    """Return the pairs, coded as `Hmm.biphones`, that are common enough for their own unit.

    The rest of a token's contexts share one unit, which unseen contexts use too. Where they are
    too few to train it, the rarest of the common ones joins them.
    """
    token = pairs % num_tokens
    common = (counts >= min_count) & (token > 0)
    shared = np.bincount(token, counts * ~common, num_tokens)
    by_count = np.flatnonzero(common)[np.argsort(counts[common], kind="stable")]
    rarest = by_count[np.unique(token[by_count], return_index=True)[1]]
    common[rarest[shared[token[rarest]] < min_count]] = False
    return pairs[common]


def continues(topology: str, columns: Ints) -> Ints:
    """(frames,) whether each frame of a path prolongs the token, or blank, of the one before."""
    if topology == "chain":
        return columns % 2 == 1
    same = np.zeros(len(columns), bool)
    same[1:] = columns[1:] == columns[:-1]
    return same


def _chain(units: Fst) -> Fst:
    split, unit = remember_labels(units, lambda _, memory: np.zeros_like(memory))
    inside = np.flatnonzero(unit)
    first = replace(split, ilabel=np.maximum(2 * split.ilabel - 1, 0))
    return add_arcs(first, inside, inside, 2 * unit[inside])


def _ctc(units: Fst, blank: int) -> Fst:
    """Treat the blank as one more unit, which may follow any other, and forbid every repeat."""
    rests = distinct(np.append(units.dst[units.ilabel > 0], 0))
    if not units.ilabel.all():
        units = _group_wide_states(units)
    low, high = _next_label_bounds(units)

    def carry(state: Ints, memory: Ints) -> Ints:
        last = np.abs(memory)
        return np.where((low[state] <= last) & (last <= high[state]), -last, 0)

    split, unit = remember_labels(add_arcs(units, rests, rests, blank), carry)
    last = unit[split.src]
    # A blank after an epsilon could as well have come before it.
    late_blank = (split.ilabel == blank) & (last <= 0) & (split.src > 0)
    split = select_arcs(split, (split.ilabel == 0) | ((split.ilabel != np.abs(last)) & ~late_blank))
    inside = np.flatnonzero(unit > 0)
    looped = add_arcs(split, inside, inside, unit[inside])
    return replace(looped, ilabel=np.where(looped.ilabel > 0, looped.ilabel % blank + 1, 0))


def _next_label_bounds(fst: Fst) -> tuple[Ints, Ints]:
    """(states,) each: the least and the greatest label that can be read next."""
    low = np.full(fst.num_states, np.iinfo(np.int32).max, np.int32)
    high = np.zeros_like(low)
    real = fst.ilabel > 0
    np.minimum.at(low, fst.src[real], fst.ilabel[real])
    np.maximum.at(high, fst.src[real], fst.ilabel[real])
    src, dst = fst.src[~real], fst.dst[~real]
    while ((low[dst] < low[src]) | (high[dst] > high[src])).any():
        np.minimum.at(low, src, low[dst])
        np.maximum.at(high, src, high[dst])
    return low, high


def _group_wide_states(fst: Fst) -> Fst:
    """Put a wide state's arcs behind epsilons, a range of labels each.

    The state is copied for each of the V units that can come before it, but a group only for the
    units in its range, which takes 2 V^1.5 arcs in place of V^2.
    """
    degree = np.bincount(fst.src, minlength=fst.num_states)
    moved = (degree[fst.src] > _WIDE) & (fst.ilabel > 0)
    size = int(fst.ilabel.max(initial=0) ** 0.5) + 1
    codes = fst.src[moved].astype(np.int64) * size + fst.ilabel[moved] // size
    groups, group = np.unique(codes, return_inverse=True)
    src = fst.src.copy()
    src[moved] = fst.num_states + group
    grouped = replace(
        fst, src=src, final_cost=np.append(fst.final_cost, np.full(len(groups), np.inf))
    )
    return add_arcs(grouped, groups // size, fst.num_states + np.arange(len(groups)), 0)
