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

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lfmmi.errors import InputError
from lfmmi.graphs.batch import GraphBatch, PackedArcs
from lfmmi.support.torch_compat import uncompiled

Targets = Tensor | Sequence[Sequence[int]]


class CtcGraphs(GraphBatch):
    """The CTC kernels read `targets` and `skips` directly; arcs are listed only when asked for.

    Attributes:
        targets: (batch, labels) int64 on the host, with the blank past each length.
        target_lengths: (batch,) int64.
        skips: (batch, labels) whether label u may follow label u - 1 with no blank between.
    """

    def __init__(self, targets: Tensor, target_lengths: Tensor, skips: Tensor, blank: int) -> None:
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
        return int(self.targets.numpy().max(initial=self.blank)) + 1

    def aux_labels(self, index: int) -> NDArray[np.int32]:
        """(arcs,) k2's output labels for `self[index]`: a token where it begins, else the blank."""
        graph = self[index]
        return np.where(graph.src != graph.dst, graph.label, np.int32(self.blank))

    @cached_property
    def packed(self) -> PackedArcs:
        batch, labels = self.targets.shape
        state = torch.arange(2 * labels + 1, device="cpu")
        last = 2 * self.target_lengths[:, None]
        exists = state <= last
        symbol = torch.full(exists.shape, self.blank, device="cpu")
        symbol[:, 1::2] = self.targets
        # enters[b, s, k]: whether there is an arc from state s - k into state s.
        enters = torch.zeros(batch, len(state), 3, dtype=torch.bool, device="cpu")
        enters[:, :, 0] = exists
        enters[:, 1:, 1] = exists[:, 1:]
        enters[:, 1::2, 2] = self.skips
        utterance, dst, step = enters.nonzero(as_tuple=True)
        return PackedArcs(
            state_offsets=np.pad(exists.sum(1).cumsum(0).numpy(), (1, 0)),
            arc_offsets=np.pad(enters.sum((1, 2)).cumsum(0).numpy(), (1, 0)),
            src=(dst - step).int().numpy(),
            dst=dst.int().numpy(),
            label=symbol[utterance, dst].int().numpy(),
            weight=np.zeros(len(dst), np.float32),
            initial=(state == 0).expand_as(exists)[exists].float().log().numpy(),
            final=(state >= last - 1)[exists].float().log().numpy(),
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
    used = torch.arange(padded.shape[1], device="cpu") < lengths[:, None]
    bad = used & ((padded < 0) | (padded == blank) | (padded >= np.iinfo(np.int32).max))
    if bad.any():
        utterance, position = bad.nonzero()[0].tolist()
        raise InputError(
            f"The CTC target of utterance {utterance} holds {padded[utterance, position]} at "
            f"position {position}. Labels are score columns other than the blank ({blank}); "
            "if this is padding, pass target_lengths."
        )
    padded = padded.masked_fill(~used, blank)
    skips = used.clone()
    skips[:, :1] = False
    if topology == "standard":
        skips[:, 1:] &= padded[:, 1:] != padded[:, :-1]
    # Kernels index by these lengths unchecked, so the caller must not be able to change them.
    return CtcGraphs(padded, lengths.clone(), skips, blank)


def check_ctc_options(topology: str, blank: int) -> None:
    if topology not in ("standard", "simplified"):
        raise InputError(f"Unknown CTC topology {topology!r}. Use 'standard' or 'simplified'.")
    if blank < 0:
        raise InputError(f"blank is {blank}. Give the blank's column, counted from 0.")


def _pad(targets: Targets, lengths: Tensor | Sequence[int] | None) -> tuple[Tensor, Tensor]:
    """Return host int64 tensors, (batch, longest target) and (batch,)."""
    if not isinstance(targets, Tensor):
        try:
            sizes = torch.tensor(list(map(len, targets)), dtype=torch.int64, device="cpu")
            labels = torch.tensor(list(chain.from_iterable(targets)), device="cpu")
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(
                "CTC targets must be a list of integer labels for each utterance, or a padded "
                "(batch, labels) tensor."
            ) from error
        used = torch.arange(sizes.numpy().max(initial=0), device="cpu") < sizes[:, None]
        # -1 is refused later, should target_lengths reach past a list's end.
        targets = torch.full(used.shape, -1, device="cpu").masked_scatter(
            used, _integers(labels, "CTC targets")
        )
        lengths = sizes if lengths is None else lengths
    if targets.dim() != 2:
        raise InputError(f"CTC targets must be (batch, labels), not {tuple(targets.shape)}.")
    batch, width = targets.shape
    if lengths is None:
        lengths = [width] * batch
    sizes = _integers(torch.as_tensor(lengths, device="cpu"), "target_lengths")
    if sizes.shape != (batch,):
        raise InputError(f"target_lengths must be {batch} numbers, not {tuple(sizes.shape)}.")
    if (outside := (sizes < 0) | (sizes > width)).any():
        utterance = int(outside.nonzero()[0])
        raise InputError(
            f"The target length of utterance {utterance} is {sizes[utterance]}. It must be from 0 "
            f"to {width}, the width of the targets."
        )
    longest = int(sizes.numpy().max(initial=0))
    return _integers(targets[:, :longest], "CTC targets"), sizes


def _integers(values: Tensor, name: str) -> Tensor:
    if values.numel() and (values.is_floating_point() or values.dtype == torch.bool):
        raise InputError(f"{name} must be integers, not {values.dtype}.")
    return values.to("cpu", torch.int64)
