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
        # One plain sort of (state, emits, position) is several times faster than an argsort.
        order = fst.src.astype(np.int64) << 32
        order |= np.arange(fst.num_arcs, dtype=np.uint32) | (fst.ilabel > 0) * np.uint32(1 << 31)
        order.sort()
        order &= (1 << 31) - 1
        arcs = np.empty(fst.num_arcs, ARC)
        arcs["dst"], arcs["cost"], arcs["word"] = fst.dst[order], fst.cost[order], fst.olabel[order]
        arcs["input"] = (_heights(fst)[fst.dst] << LABEL_BITS | fst.ilabel.astype(np.uint32))[order]
        first = np.zeros(fst.num_states + 1, np.uint32)
        first[1:] = np.cumsum(np.bincount(fst.src, minlength=fst.num_states))
        return cls(fst.start, first, arcs, fst.final_cost.astype(np.float32))

    def to_fst(self) -> Fst:
        src = np.repeat(np.arange(len(self.final_cost), dtype=np.int32), np.diff(self.first))
        dst, word = self.arcs["dst"].view(np.int32), self.arcs["word"].view(np.int32)
        label = (self.arcs["input"] & LABEL_MASK).view(np.int32)
        return Fst(self.start, src, dst, label, word, self.arcs["cost"], self.final_cost)

    def check(self, num_classes: int, num_words: int) -> None:
        """The search indexes with these numbers unchecked."""
        start, first, arcs, final_cost = self
        wrong = {
            "start": not 0 <= start < len(final_cost),
            "index": first.shape != (len(final_cost) + 1,)
            or first[-1] != len(arcs)
            or (first[1:] < first[:-1]).any(),
            "dst": arcs["dst"].max(initial=0) >= len(final_cost),
            "ilabel": any(
                (part["input"] & LABEL_MASK).max(initial=0) > num_classes
                for part in np.array_split(arcs, 64)  # In parts, to need no second copy.
            ),
            "olabel": arcs["word"].max(initial=0) > num_words,
        }
        for name in filter(wrong.get, wrong):
            raise InputError(f"The decoding graph's {name} is out of range. Build it again.")


def _heights(fst: Fst) -> NDArray[np.uint32]:
    """(states,) the most epsilon arcs that can be taken in a row from each state."""
    src, dst = fst.src[fst.ilabel == 0], fst.dst[fst.ilabel == 0]
    height = np.zeros(fst.num_states, np.uint32)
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
