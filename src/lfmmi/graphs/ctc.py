"""CTC graphs, built for a whole batch straight from the symbols.

A target of U labels has 2U + 1 states. Even states are blanks, state 2u + 1 is label u, and
every arc reads the symbol of the state that it enters. A state is entered from itself, from the
state before, and, if it is a label, from the previous label. The standard topology forbids that
last arc between equal labels; the simplified one allows it.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lfmmi.errors import InputError
from lfmmi.graphs.batch import GraphBatch, PackedArcs
from lfmmi.support.arrays import as_array
from lfmmi.support.uncompiled import uncompiled

if TYPE_CHECKING:
    from torch import Tensor

Targets: TypeAlias = "Tensor | NDArray[Any] | Sequence[Sequence[int]]"


class CtcGraphs(GraphBatch):
    """The CTC kernels read `targets` and `skips` directly; arcs are listed only when asked for.

    Attributes:
        targets: (batch, labels) int64, with the blank past each length.
        target_lengths: (batch,) int64.
        skips: (batch, labels) whether label u may follow label u - 1 with no blank between.
    """

    def __init__(
        self,
        targets: NDArray[np.int64],
        target_lengths: NDArray[np.int64],
        skips: NDArray[np.bool_],
        blank: int,
    ) -> None:
        self.shared = False
        self._layouts = {}
        self.targets = targets
        self.target_lengths = target_lengths
        self.skips = skips
        self.blank = blank

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def num_classes(self) -> int:
        return int(self.targets.max(initial=self.blank)) + 1

    def aux_labels(self, index: int) -> NDArray[np.int32]:
        """(arcs,) k2's output labels for `self[index]`: a token where it begins, else the blank."""
        graph = self[index]
        return np.where(graph.src != graph.dst, graph.label, np.int32(self.blank))

    @cached_property
    def packed(self) -> PackedArcs:
        batch, labels = self.targets.shape
        state = np.arange(2 * labels + 1)
        last = 2 * self.target_lengths[:, None]
        exists = state <= last
        symbol = np.full(exists.shape, self.blank, np.int32)
        symbol[:, 1::2] = self.targets
        # enters[b, s, k]: whether there is an arc from state s - k into state s.
        enters = np.zeros((batch, len(state), 3), bool)
        enters[:, :, 0] = exists
        enters[:, 1:, 1] = exists[:, 1:]
        enters[:, 1::2, 2] = self.skips
        utterance, dst, step = enters.nonzero()
        allowed, forbidden = np.float32(0), np.float32(-np.inf)
        return PackedArcs(
            state_offsets=np.append(0, exists.sum(1).cumsum()),
            arc_offsets=np.append(0, enters.sum((1, 2)).cumsum()),
            src=(dst - step).astype(np.int32),
            dst=dst.astype(np.int32),
            label=symbol[utterance, dst],
            weight=np.zeros(len(dst), np.float32),
            initial=np.where(exists.nonzero()[1] == 0, allowed, forbidden),
            final=np.where((state >= last - 1)[exists], allowed, forbidden),
        )


@uncompiled
def ctc_graphs(
    targets: Targets,
    *,
    target_lengths: Tensor | Sequence[int] | None = None,
    topology: str = "standard",
    blank: int = 0,
) -> CtcGraphs:
    """Build the CTC graph of each target.

    Args:
        targets: lists of labels, or a padded (batch, labels) tensor.
        target_lengths: (batch,) for a padded tensor. By default every row is used whole.
        topology: "standard" needs a blank between equal labels; "simplified" does not.
        blank: the blank's score column.
    """
    check_ctc_options(topology, blank)
    padded, lengths = _pad(targets, target_lengths)
    used = np.arange(padded.shape[1]) < lengths[:, None]
    bad = used & ((padded < 0) | (padded == blank) | (padded >= np.iinfo(np.int32).max))
    if bad.any():
        utterance, position = np.argwhere(bad)[0]
        raise InputError(
            f"The CTC target of utterance {utterance} holds {padded[utterance, position]} at "
            f"position {position}. Labels are score columns other than the blank ({blank}); "
            "if this is padding, pass target_lengths."
        )
    padded = np.where(used, padded, blank)
    skips = used.copy()
    skips[:, :1] = False
    if topology == "standard":
        skips[:, 1:] &= padded[:, 1:] != padded[:, :-1]
    # Kernels index by these lengths unchecked, so the caller must not be able to change them.
    return CtcGraphs(padded, lengths.copy(), skips, blank)


def check_ctc_options(topology: str, blank: int) -> None:
    if topology not in ("standard", "simplified"):
        raise InputError(f"Unknown CTC topology {topology!r}. Use 'standard' or 'simplified'.")
    if blank < 0:
        raise InputError(f"blank is {blank}. Give the blank's column, counted from 0.")


def _pad(
    targets: Targets, lengths: Tensor | Sequence[int] | None
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the labels as (batch, longest target), and the (batch,) lengths."""
    if hasattr(targets, "dtype") and targets.dtype != object:
        padded, sizes = _integers(targets, "CTC targets"), None
    else:
        padded, sizes = _pad_lists(targets)
    if padded.ndim != 2:
        raise InputError(f"CTC targets must be (batch, labels), not {padded.shape}.")
    batch, width = padded.shape
    if lengths is not None:
        sizes = _integers(lengths, "target_lengths")
    elif sizes is None:
        sizes = np.full(batch, width, np.int64)
    if sizes.shape != (batch,):
        raise InputError(f"target_lengths must be {batch} numbers, not {sizes.shape}.")
    if (outside := (sizes < 0) | (sizes > width)).any():
        utterance = outside.argmax()
        raise InputError(
            f"The target length of utterance {utterance} is {sizes[utterance]}. It must be from 0 "
            f"to {width}, the width of the targets."
        )
    return padded[:, : sizes.max(initial=0)], sizes


def _pad_lists(targets: Any) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    try:
        rows = [row.tolist() if hasattr(row, "tolist") else row for row in targets]
        sizes = np.array([len(row) for row in rows], np.int64)
        labels = np.array(list(chain.from_iterable(rows)))
    except (TypeError, ValueError):
        labels = None
    if labels is None or labels.ndim != 1 or labels.dtype.kind in "OSU":
        raise InputError(
            "CTC targets must be a list of integer labels for each utterance, or a padded "
            "(batch, labels) tensor."
        )
    used = np.arange(sizes.max(initial=0)) < sizes[:, None]
    # -1 is refused later, should target_lengths reach past a list's end.
    padded = np.full(used.shape, -1, np.int64)
    padded[used] = _integers(labels, "CTC targets")
    return padded, sizes


def _integers(values: Any, name: str) -> NDArray[np.int64]:
    array = as_array(values)
    if array.size and array.dtype.kind not in "iu":
        raise InputError(f"{name} must be integers, not {array.dtype}.")
    return array.astype(np.int64, copy=False)
