"""A decoding graph's arcs, laid out for the search: 16 bytes an arc and 8 a state."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lfmmi.errors import InputError
from lfmmi.graphs.fst import Fst

# `input` is the input label, and above it the height of `dst`: its longest run of epsilons.
ARC = np.dtype([("dst", "<u4"), ("cost", "<f4"), ("input", "<u4"), ("word", "<u4")], align=True)
LABEL_BITS = 22
LABEL_MASK = (1 << LABEL_BITS) - 1
MAX_HEIGHT = (1 << 32 - LABEL_BITS) - 1
# `word` is 0, a word's label, or a branch of the lexicon tree with one of these two bits. A leaf is
# a branch that ends a word.
LEAF, INNER = 1 << 29, 1 << 30
BRANCH_MASK = LEAF - 1
_ARCS_PER_CHECK = 1 << 15  # So that the parts stay in the processor's cache.


class ArcTable(NamedTuple):
    """State s has `arcs[first[s] : first[s + 1]]`, its epsilons first."""

    start: int
    first: NDArray[np.uint32]  # (states + 1,)
    arcs: NDArray[Any]  # (arcs,) of ARC
    final_cost: NDArray[np.float32]  # (states,)

    @classmethod
    def from_fst(cls, fst: Fst) -> ArcTable:
        if not 0 <= fst.start < fst.num_states:
            raise InputError("The decoding graph is empty. Build it again.")
        limits = {"src": fst.num_states, "dst": fst.num_states, "ilabel": LABEL_MASK + 1}
        for name, limit in limits.items():
            values = getattr(fst, name)
            in_range = values.min(initial=0) >= 0 and values.max(initial=0) < limit
            if values.shape != fst.cost.shape or not in_range:
                raise InputError(f"The decoding graph's {name} is out of range. Build it again.")
        first = np.zeros(fst.num_states + 1, np.uint32)
        first[1:] = np.cumsum(np.bincount(fst.src, minlength=fst.num_states))
        table = cls(fst.start, first, _sorted_arcs(fst), fst.final_cost.astype(np.float32))
        table._set_heights()
        return table

    def with_arcs(self, added: Fst) -> ArcTable:
        """A copy with more arcs, and perhaps more states. An old state may gain only epsilons."""
        first = np.pad(self.first, (0, added.num_states + 1 - len(self.first)), "edge")
        # As plain bytes, which numpy copies many times faster than it does records.
        old, new = self.arcs.view("V16"), _sorted_arcs(added).view("V16")
        arcs = np.insert(old, first[np.sort(added.src)].astype(np.int64), new).view(ARC)
        first[1:] += np.bincount(added.src, minlength=added.num_states).cumsum(dtype=np.uint32)
        table = ArcTable(self.start, first, arcs, added.final_cost)
        table._set_heights()
        return table

    def to_fst(self, positions: NDArray[Any] | None = None) -> Fst:
        """All the arcs, or those at `positions`."""
        src = np.repeat(np.arange(len(self.final_cost), dtype=np.int32), np.diff(self.first))
        arcs = self.arcs
        if positions is not None:
            src, arcs = src[positions], arcs.take(positions)
        dst, word = arcs["dst"].view(np.int32), arcs["word"].view(np.int32)
        label = (arcs["input"] & LABEL_MASK).view(np.int32)
        return Fst(self.start, src, dst, label, word, arcs["cost"], self.final_cost)

    def check(self, num_classes: int, num_words: int, num_branches: int = 0) -> None:
        """The search indexes with these numbers unchecked."""
        start, first, arcs, final_cost = self
        wrong = {
            "start": not 0 <= start < len(final_cost),
            "index": first.shape != (len(final_cost) + 1,)
            or first[-1] != len(arcs)
            or (first[1:] < first[:-1]).any(),
            "dst": False,
            "ilabel": False,
            "olabel": False,
        }
        for begin in range(0, len(arcs), _ARCS_PER_CHECK):
            part = arcs[begin : begin + _ARCS_PER_CHECK]
            word = part["word"].copy()
            in_range = np.where(word < LEAF, word <= num_words, word & BRANCH_MASK < num_branches)
            wrong["dst"] |= part["dst"].max() >= len(final_cost)
            wrong["ilabel"] |= (part["input"] & LABEL_MASK).max() > num_classes
            wrong["olabel"] |= not in_range.all()
        for name in filter(wrong.get, wrong):
            raise InputError(f"The decoding graph's {name} is out of range. Build it again.")

    def _set_heights(self) -> None:
        labels = self.arcs["input"] & LABEL_MASK
        epsilons = np.flatnonzero(labels == 0).astype(np.uint32)
        src = self.first.searchsorted(epsilons, "right") - 1
        heights = _heights(src, self.arcs["dst"][epsilons], len(self.final_cost))
        heights <<= LABEL_BITS
        labels |= heights.take(self.arcs["dst"])
        self.arcs["input"] = labels


def _sorted_arcs(fst: Fst) -> NDArray[Any]:
    """(arcs,) of `ARC`, by state, with epsilons first and no heights."""
    # One plain sort of (state, emits, position) is several times faster than an argsort.
    order = fst.src.astype(np.int64) << 32
    order |= np.arange(fst.num_arcs, dtype=np.uint32) | (fst.ilabel > 0) * np.uint32(1 << 31)
    order.sort()
    order &= (1 << 31) - 1
    arcs = np.empty(fst.num_arcs, ARC)
    arcs["dst"], arcs["cost"] = fst.dst[order], fst.cost[order]
    arcs["input"], arcs["word"] = fst.ilabel[order], fst.olabel[order]
    return arcs


def _heights(src: NDArray[Any], dst: NDArray[Any], num_states: int) -> NDArray[np.uint32]:
    """(states,) the most of these epsilon arcs that can be taken in a row from each state."""
    height = np.zeros(num_states, np.uint32)
    for level in range(1, MAX_HEIGHT + 2):
        if not len(src):
            return height
        height[src] = level
        taller = height[dst] == level
        src, dst = src[taller], dst[taller]
    raise InputError(
        f"The decoding graph has a cycle of epsilon arcs, or over {MAX_HEIGHT} in a row, at state "
        f"{height.argmax()}. Remove them with fstrmepsilon."
    )
