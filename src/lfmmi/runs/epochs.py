"""How many epochs a run trains for."""

import logging
from typing import Any

import pytorch_lightning as pl

from lfmmi.data.datamodule import SpeechDataModule
from lfmmi.errors import InputError
from lfmmi.runs.resume import Start

logger = logging.getLogger(__name__)

_MIN_EPOCHS, _MAX_EPOCHS = 40, 100
_HOURS = 20  # Of speech, over all epochs. Two cores get through that in a few minutes.


def set_epochs(trainer: pl.Trainer, setting: Any, data: SpeechDataModule, start: Start) -> None:
    """Apply `trainer.max_epochs=auto`, and refuse fewer epochs than the run has had."""
    if setting == "auto" and trainer.max_steps < 0:
        trainer.fit_loop.max_epochs = automatic_epochs(data)
    epochs = -1 if trainer.max_epochs is None else trainer.max_epochs
    if 0 <= epochs < start.epochs:
        raise InputError(
            f"{start.path} has had {start.epochs} epochs, more than trainer.max_epochs={epochs}. "
            "Raise that, or choose another run_dir."
        )
    if epochs > 0 and trainer.max_steps < 0 and trainer.is_global_zero:
        steps = data.steps_per_epoch(trainer.world_size)
        logger.info("Training for %d epochs of %d batches.", epochs, steps)


def automatic_epochs(data: SpeechDataModule) -> int:
    """More passes over a small corpus of speech, which gives few updates in each."""
    if data.features.kind == "none":
        return _MIN_EPOCHS
    hours = data.training_frames * data.features.frame_shift / 3600
    return min(max(round(_HOURS / hours), _MIN_EPOCHS), _MAX_EPOCHS)
