"""Ending a Trainer's fit as `lfmmi train` ends, with an average of the last epochs."""

from typing import Any

import pytorch_lightning as pl
from torch import Tensor

from lfmmi.data.datamodule import SpeechDataModule
from lfmmi.models.base import Model
from lfmmi.training.combine import average_weights


class EpochAveraging(pl.Callback):
    """Holds the weights that ended each of the last `keep_epochs` epochs, on the host."""

    def __init__(self, model: Model, data: SpeechDataModule, keep_epochs: int) -> None:
        self._model, self._data, self._keep = model, data, keep_epochs
        self._epochs: list[dict[str, Tensor]] = []

    def on_train_epoch_end(self, trainer: pl.Trainer, *_: Any) -> None:
        if trainer.is_global_zero:
            self._epochs = [self._weights(), *self._epochs][: self._keep]

    def on_train_end(self, trainer: pl.Trainer, *_: Any) -> None:
        if trainer.is_global_zero:
            batches = self._data.train_subset_dataloader(rank=0, world_size=1)
            average_weights(self._model, self._epochs[1:], batches)
        self._model.load_state_dict(trainer.strategy.broadcast(self._weights()))
        self._epochs = []

    def state_dict(self) -> dict[str, Any]:
        return {"epochs": self._epochs} if self._epochs else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._epochs = state_dict["epochs"]

    def _weights(self) -> dict[str, Tensor]:
        weights = self._model.state_dict()
        return {name: weight.to("cpu", copy=True) for name, weight in weights.items()}
