"""Where training stands in the data, so that a resumed run repeats nothing and skips nothing.

The sampler knows which utterances an epoch has used, on however many ranks. Lightning's own loop
state assumes the ranks and the batches of the run that saved it, so it is left out of checkpoints
and rebuilt from a few numbers.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch

from lfmmi.data.datamodule import SpeechDataModule
from lfmmi.training import compat


class DataPosition(pl.Callback):
    """Advances the sampler, and seeds each step by its place in the run.

    A checkpoint may be written between a batch and the validation, or the end of the epoch, that
    follows it. Those then happen on resume, so every callback sees each of its hooks once.
    """

    def __init__(self, data: SpeechDataModule) -> None:
        self._data = data
        self._validated = self._epoch_ended = True
        self._resume_after: int | None = None

    def on_train_start(self, trainer: pl.Trainer, *_: Any) -> None:
        if self._resume_after is not None:
            batches = self._resume_after or int(trainer.num_training_batches)
            compat.resume_epoch(trainer, batches, self._validated)

    def on_train_batch_start(
        self, trainer: pl.Trainer, module: pl.LightningModule, batch: Any, batch_idx: int
    ) -> None:
        within_update = batch_idx % trainer.accumulate_grad_batches
        place = [self._data.seed, trainer.global_rank, trainer.global_step, within_update]
        torch.manual_seed(int(np.random.SeedSequence(place).generate_state(1)[0]))
        self._validated = self._epoch_ended = False
        if trainer.is_last_batch:  # Of the data, or of `limit_train_batches`.
            self._data.set_epoch(trainer.current_epoch + 1)
        else:
            self._data.advance()

    def on_validation_end(self, trainer: pl.Trainer, *_: Any) -> None:
        self._validated |= not trainer.sanity_checking

    def on_train_epoch_end(self, trainer: pl.Trainer, *_: Any) -> None:
        self._epoch_ended = True
        compat.end_restart(trainer)

    def on_save_checkpoint(
        self, trainer: pl.Trainer, module: pl.LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        checkpoint.setdefault("progress", {}).update(
            data=self._data.state_dict(),
            batches=trainer.fit_loop.total_batch_idx + 1,
            validated=self._validated,
            epoch_ended=self._epoch_ended,
            should_stop=trainer.should_stop,
        )

    def on_load_checkpoint(
        self, trainer: pl.Trainer, module: pl.LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if trainer.state.fn != "fit":
            return
        progress = checkpoint["progress"]
        epochs, steps = progress["data"]["epoch"], progress["data"]["steps"]
        if "done" in progress["data"]:
            self._data.load_state_dict(progress["data"])
        else:  # An epoch's checkpoint has no state of the sampler.
            self._data.set_epoch(epochs)
        self._validated = progress["validated"]
        self._epoch_ended = not steps and progress["epoch_ended"]
        if not self._epoch_ended:
            self._resume_after = steps
            if not steps:
                epochs -= 1  # The sampler moves on at an epoch's last batch.
        compat.restore_loops(trainer, epochs, progress["batches"], not self._epoch_ended)
        compat.set_global_step(trainer, checkpoint["global_step"])
