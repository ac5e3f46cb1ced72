"""Graphs from sparse transition tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from lfmmi.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor


def sparse_arrays(
    transitions: Tensor, initial_probs: Tensor | Sequence[float], *, log: bool
) -> tuple[NDArray[Any], ...]:
    """The fields of a `Graph`, in order. See `Graph.from_sparse`."""
    import torch

    if not isinstance(transitions, torch.Tensor):
        raise InputError(f"transitions must be a torch tensor, not {type(transitions).__name__}.")
    if transitions.dim() != 3 or transitions.shape[0] != transitions.shape[1]:
        raise InputError(
            f"transitions must be (states, states, classes), not {tuple(transitions.shape)}."
        )
    initial = torch.as_tensor(initial_probs, dtype=torch.float64, device="cpu").detach().to_dense()
    if initial.shape != transitions.shape[:1]:
        raise InputError(
            f"initial_probs must have one entry for each of the {len(transitions)} states, "
            f"not shape {tuple(initial.shape)}."
        )
    index, weight = _entries(transitions.detach().cpu(), log)
    if not log:
        weight = _logs("transitions", weight)
    if not log or ((initial >= 0).all() and abs(initial.sum() - 1) < 1e-3):
        initial = _logs("initial_probs", initial)
    is_arc = weight != -torch.inf
    src, dst, label = index[:, is_arc].numpy()
    final = torch.zeros_like(initial)
    return src, dst, label, weight[is_arc].numpy(), initial.numpy(), final.numpy()


def _entries(transitions: Tensor, log: bool) -> tuple[Tensor, Tensor]:
    """Return the (3, entries) indices and the (entries,) float64 values."""
    import torch

    from lfmmi.support.torch_compat import uncoalesced_entries

    if transitions.layout == torch.strided:
        outer, values = torch.zeros(0, 1, dtype=torch.int64), transitions[None]
    else:
        transitions = transitions.to_sparse_coo()
        # Coalescing adds repeated entries up, which is wrong for logs: they stay parallel arcs.
        transitions = transitions if log else transitions.coalesce()
        outer, values = uncoalesced_entries(transitions)
    # `values` has an axis of stored entries, and then any axes that are dense.
    stored = values != (-torch.inf if log else 0)
    entry, *inner = stored.nonzero(as_tuple=True)
    return torch.stack([*outer[:, entry], *inner]), values[stored].double()


def _logs(name: str, probs: Tensor) -> Tensor:
    if not (probs >= 0).all():
        raise InputError(f"{name} holds a negative number or NaN. If it holds logs, pass log=True.")
    return probs.log()
