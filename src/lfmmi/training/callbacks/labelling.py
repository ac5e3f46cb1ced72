"""Labelling `data.unlabeled` with the model, before training and again as it improves."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pytorch_lightning as pl
import torch
from torch import Tensor

from lfmmi.data.datamodule import SpeechDataModule
from lfmmi.errors import InputError
from lfmmi.models.base import Model
from lfmmi.models.totals import recompute_batch_statistics
from lfmmi.recognizer.searches import Search
from lfmmi.support.wording import counted
from lfmmi.training.callbacks.checkpoints import Checkpointer
from lfmmi.training.labelling import label_audio

logger = logging.getLogger(__name__)

_MAX_UNUSED_SHARE = 0.05  # Of the audio. More than this gets a warning.
# The weights that label are a moving average over about so many updates. The latest weights alone
# are noisy while the learning rate is high.
_AVERAGED_UPDATES = 100


class Labelling(pl.Callback):
    """The labels are part of the data's state, so a resumed run goes on with the same ones."""

    def __init__(self, model: Model, search: Search[Any], data: SpeechDataModule) -> None:
        if search.method == "none":
            raise InputError("data.unlabeled is labelled by decoding it. Drop decode.method=none.")
        self._model, self._search, self._data = model, search.words_only(), data
        self._average: list[Tensor] = []

    def on_fit_start(self, trainer: pl.Trainer, *_: Any) -> None:
        weights = list(self._model.parameters())
        self._average = [
            average.detach().to(weight.device, copy=True)
            for average, weight in zip(self._average or weights, weights, strict=True)
        ]
        if self._data.labels is None and trainer.max_epochs != 0:
            labels = label_audio(self._search, self._model, self._data, trainer)
            if getattr(trainer, "fast_dev_run", False):  # Most have no label, which is no fault.
                self._data.set_labels(labels)
            else:
                self._train_on(labels)

    @torch.no_grad()
    def on_before_zero_grad(self, *_: Any) -> None:
        """Lightning calls this once for each update."""
        for average, weight in zip(self._average, self._model.parameters(), strict=True):
            average.lerp_(weight, 1 / _AVERAGED_UPDATES)

    def on_train_epoch_end(self, trainer: pl.Trainer, *_: Any) -> None:
        epochs = trainer.current_epoch + 1
        is_last = epochs == trainer.max_epochs or trainer.global_step == trainer.max_steps
        every = self._data.loader.relabel_every
        if every is None or epochs % every or is_last or trainer.should_stop:
            return

        def stop_if_asked() -> None:
            # The epoch has been saved, so stopping writes none of the weights that are lent here.
            for callback in trainer.checkpoint_callbacks:
                if isinstance(callback, Checkpointer):
                    callback.stop_if_asked(trainer)

        with self._averaged_weights():
            labels = label_audio(self._search, self._model, self._data, trainer, stop_if_asked)
        self._train_on(labels)

    def state_dict(self) -> dict[str, Any]:
        return {"average": self._average}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._average = state_dict["average"]

    def _train_on(self, labels: list[str]) -> None:
        data, before = self._data, self._data.labels
        data.set_labels(labels)
        if before is None:
            logger.info("The model has labelled %s.", counted(len(labels), "utterance"))
        else:
            changed = sum(old != new for old, new in zip(before, labels, strict=True))
            logger.info(
                "Labelled again: %s of %s have changed.", f"{changed:,}", f"{len(labels):,}"
            )
        used, hours = data.unlabeled_hours(trained_on=True), data.unlabeled_hours()
        if used < hours * (1 - _MAX_UNUSED_SHARE):
            logger.warning(
                "%.0f%% of the unlabeled audio is left out: the model heard no word in it, or one "
                "that its lexicon lacks, or it is longer than loader.max_frames allows.",
                100 * (1 - used / hours),
            )

    @contextmanager
    def _averaged_weights(self) -> Iterator[None]:
        """Lend the model the average, with batch statistics to match, the same on every rank."""
        model = self._model
        own = {name: weight.clone() for name, weight in model.state_dict().items()}
        try:
            with torch.no_grad():
                for weight, average in zip(model.parameters(), self._average, strict=True):
                    weight.copy_(average)
            batches = self._data.train_subset_dataloader(rank=0, world_size=1)
            recompute_batch_statistics(model, batches)
            yield
        finally:
            model.load_state_dict(own)
