"""The sums of one update, which stay on the device until a single copy fetches them all."""

from collections import Counter
from dataclasses import replace
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from lfmmi.batch import Batch
from lfmmi.losses.objective import Objective


def all_reduce(values: Tensor, operation: Literal["sum", "max"]) -> Tensor:
    """Combine `values` (n,) over the ranks, in place.

    Lightning's `strategy.reduce` calls a barrier first, which makes the host wait for the device.
    """
    torch.distributed.all_reduce(values, getattr(torch.distributed.ReduceOp, operation.upper()))
    return values


class UpdateStats(NamedTuple):
    """The first four are over all ranks, and the others are this rank's."""

    grad_norm: float
    log_prob: float
    frames: float
    stop_votes: float
    terms: Counter[str]  # The model's further terms, summed.
    dropped: dict[str, float]  # The log-probability of each utterance that is not valid.


class Update:
    """The batches whose gradients make one step of the optimiser."""

    def __init__(self) -> None:
        self.last_batch: Batch | None = None
        self._objectives: list[tuple[list[str], Objective]] = []
        self._sums = torch.zeros(3, dtype=torch.float64)

    def add(self, batch: Batch, objective: Objective) -> None:
        self.last_batch = batch
        if not batch.filler:
            loss, log_prob = objective.loss.detach(), objective.log_prob.detach()
            self._objectives.append((batch.ids, replace(objective, loss=loss, log_prob=log_prob)))

    def reduce(self, device: torch.device, ranks: int, stop: bool) -> Tensor:
        """Return () the frames of the valid utterances of all ranks, and count votes to `stop`."""
        sums = torch.zeros(3, dtype=torch.float64, device=device)
        sums[2:].fill_(stop)
        for _, objective in self._objectives:
            counted = torch.stack([objective.log_prob, objective.num_frames])
            sums[:2].add_(torch.where(objective.valid, counted, 0).sum(1))
        self._sums = all_reduce(sums, "sum") if ranks > 1 else sums
        return self._sums[1]

    def fetch(self, grad_norm: Tensor) -> UpdateStats:
        """Wait for the device. `grad_norm` () is already the same on every rank."""
        device = self._sums.device if self.last_batch else grad_norm.device
        parts = [grad_norm, self._sums]
        for _, objective in self._objectives:
            parts += [objective.valid, objective.log_prob, *objective.terms.values()]
        flat = [part.detach().to(device, non_blocking=True).double().flatten() for part in parts]
        fetched = (part.tolist() for part in torch.cat(flat).cpu().split(list(map(len, flat))))
        (norm,), (log_prob, frames, votes) = next(fetched), next(fetched)
        stats = UpdateStats(norm, log_prob, frames, votes, Counter(), {})
        for ids, objective in self._objectives:
            utterances = zip(ids, next(fetched), next(fetched), strict=True)
            stats.dropped.update({key: value for key, valid, value in utterances if not valid})
            stats.terms.update({name: next(fetched)[0] for name in objective.terms})
        return stats
