"""Putting Lightning's loops at a place in the data.

The sampler knows which utterances an epoch has used, on however many ranks. Lightning's own loop
state assumes the ranks and the batches of the run that saved it, so it is left out of checkpoints
and rebuilt here from four numbers.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import pytorch_lightning as pl
from torch.utils.data import DataLoader

from lfmmi.batch import Batch
from lfmmi.training.signals import end_with_parent, starting_workers


class Position(NamedTuple):
    """What has been done. Batches are counted on one rank."""

    epochs: int
    batches_in_epoch: int
    batches: int
    updates: int

    @classmethod
    def of(cls, checkpoint: dict[str, Any]) -> Position:
        progress = checkpoint["progress"]
        data = progress["data"]
        return cls(data["epoch"], data["steps"], progress["batches"], checkpoint["global_step"])

    def restore(self, trainer: pl.Trainer) -> None:
        epochs, loop = trainer.fit_loop.epoch_progress, trainer.fit_loop.epoch_loop
        _set(epochs.total, self.epochs)
        _set(epochs.current, self.epochs)
        _set(loop.batch_progress.total, self.batches)
        _set(loop.batch_progress.current, self.batches_in_epoch)
        _set(loop.automatic_optimization.optim_progress.optimizer.step.total, self.updates)
        loop.restarting = self.batches_in_epoch > 0  # Or the count of them is reset.


class Batches:
    """A loader as Lightning is to see it: of the whole epoch's length, and safe from signals.

    Args:
        taken: the epoch's batches that came before the loader's first.
    """

    def __init__(self, loader: DataLoader, taken: int = 0) -> None:
        self._loader, self._taken = loader, taken
        loader.worker_init_fn = end_with_parent

    def __len__(self) -> int:
        return self._taken + len(self._loader)

    def __iter__(self) -> Iterator[Batch]:
        with starting_workers():
            batches = iter(self._loader)
            first = next(batches, None)
        if first is not None:
            yield first
            yield from batches


def _set(tracker: Any, count: int) -> None:
    for stage in tracker.state_dict():
        setattr(tracker, stage, count)
