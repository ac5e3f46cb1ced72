"""Saving checkpoints during training."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.plugins import CheckpointIO

from lfmmi.checkpoint import read_checkpoint, write_checkpoint
from lfmmi.errors import InputError


@dataclass(frozen=True)
class SaveConfig:
    """The `save.*` settings. `conf/train.yaml` explains them."""

    every_n_steps: int | None = 1000
    keep_epochs: int = 5

    def __post_init__(self) -> None:
        if self.keep_epochs < 0 or (self.every_n_steps is not None and self.every_n_steps < 1):
            raise InputError("save needs keep_epochs >= 0, and every_n_steps >= 1 or null.")


class CheckpointFiles(CheckpointIO):
    """Has Lightning write atomically, and read with our checks and migrations."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        write_checkpoint(checkpoint, path)

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return read_checkpoint(path)

    def remove_checkpoint(self, path: Any) -> None:
        Path(path).unlink(missing_ok=True)


class Saver(pl.callbacks.Checkpoint):
    """Keeps `last.ckpt`, to resume from, and the weights of the latest epochs, to combine."""

    def __init__(self, directory: Path, config: SaveConfig) -> None:
        self.directory = directory
        self.config = config
        self.last = directory / "last.ckpt"
        self._step_before = 0

    def epochs(self) -> list[Path]:
        """The kept epochs' checkpoints, oldest first."""
        return sorted(self.directory.glob("epoch-*.ckpt"))

    def on_train_batch_start(self, trainer: pl.Trainer, *_: Any) -> None:
        self._step_before = trainer.global_step

    def on_train_batch_end(self, trainer: pl.Trainer, *_: Any) -> None:
        # Accumulated gradients are not saved, so only a batch that ended an update will do. The
        # epoch's last one is saved after its validation.
        updated = trainer.global_step > self._step_before and not trainer.is_last_batch
        every = self.config.every_n_steps
        if updated and every is not None and trainer.global_step % every == 0:
            trainer.save_checkpoint(self.last, weights_only=False)

    def on_train_epoch_end(self, trainer: pl.Trainer, *_: Any) -> None:
        keep = self.config.keep_epochs
        if keep:
            path = self.directory / f"epoch-{trainer.current_epoch + 1:04d}.ckpt"
            trainer.save_checkpoint(path, weights_only=True)
        trainer.save_checkpoint(self.last, weights_only=False)
        if trainer.is_global_zero:
            for old in self.epochs()[: -keep or None]:
                old.unlink()
