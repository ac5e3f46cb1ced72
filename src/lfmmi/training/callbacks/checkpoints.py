"""Saving checkpoints during training, and stopping where one can be saved."""

import logging
import math
import time
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins import CheckpointIO

from lfmmi.errors import InputError
from lfmmi.models.checkpoint import DamagedCheckpoint, read_checkpoint, write_checkpoint
from lfmmi.training import compat
from lfmmi.training.callbacks.preemption import Interrupted, Interruptions
from lfmmi.training.config import EPOCH_FILES, SaveConfig
from lfmmi.training.update import all_reduce

logger = logging.getLogger(__name__)


class CheckpointFiles(CheckpointIO):
    """Has Lightning write atomically, and read with our checks and migrations."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        write_checkpoint(checkpoint, path)
        if unsafe := torch.serialization.get_unsafe_globals_in_checkpoint(path):
            raise InputError(
                f"{path} could not be resumed from, since it holds {', '.join(unsafe)}. Keep to "
                "tensors and plain values in the state of callbacks, optimisers and schedulers."
            )

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        checkpoint = read_checkpoint(path)
        return resumable(checkpoint) if Path(path).match(EPOCH_FILES) else checkpoint

    def remove_checkpoint(self, path: Any) -> None:
        Path(path).unlink(missing_ok=True)


def resumable(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """An epoch's checkpoint, which holds only weights, as one that starts the next epoch."""
    progress = {
        "data": {"epoch": checkpoint["epoch"] + 1, "steps": 0},
        "batches": checkpoint["global_step"],
        "validated": True,
        "epoch_ended": True,
        "should_stop": False,
        "skipped_steps": 0,
        "bad_steps_in_a_row": 0,
        "dropped_utterances": [],
    }
    # Without "callbacks", Lightning would not show the checkpoint to any of them.
    empty: dict[str, Any] = {"optimizer_states": [], "lr_schedulers": [], "callbacks": {}}
    return {**empty, "progress": progress, **checkpoint}


def is_intact(path: Path) -> bool:
    """Whether a checkpoint is undamaged. A damaged one is named in a warning."""
    try:
        read_checkpoint(path)
    except DamagedCheckpoint:
        logger.warning("%s is damaged, and is passed over.", path)
        return False
    return True


class OutOfTime(Exception):
    """Training has reached `trainer.max_time`, and has been saved."""


class Checkpointer(pl.callbacks.Checkpoint):
    """Keeps `last.ckpt`, to resume from, and the weights of the latest epochs, to combine.

    Accumulated gradients are not saved, so it saves, and stops, only between updates.

    Args:
        max_time: how long training may go on in this process, as Lightning's Trainer takes it.
    """

    def __init__(
        self, directory: Path, config: SaveConfig, interruptions: Interruptions, max_time: Any
    ) -> None:
        self.directory = directory
        self.config = config
        self.last = directory / "last.ckpt"
        self._interruptions = interruptions
        # Preparing and labelling the data count too, as they do towards a cluster's time limit.
        self._deadline = time.monotonic() + _seconds(max_time)
        self._step_before = 0
        self._saved_step = -1

    def earlier_epochs(self, epoch: int) -> list[Path]:
        """The kept checkpoints from before this epoch, counted from 1; the latest first."""
        numbers = range(epoch - 1, max(0, epoch - self.config.keep_epochs), -1)
        return [
            path for path in map(self._epoch_path, numbers) if path.exists() and is_intact(path)
        ]

    def newest_intact(self) -> Path:
        """`last.ckpt`, or if that is damaged, the latest epoch's checkpoint that is not."""
        paths = [self.last, *sorted(self.directory.glob(EPOCH_FILES), reverse=True)]
        if found := next(filter(is_intact, paths), None):
            return found
        raise InputError(
            f"{self.last}: damaged, and no epoch's checkpoint is intact. Restore a copy, or delete "
            "it to train from the start."
        )

    def on_train_start(self, trainer: pl.Trainer, *_: Any) -> None:
        self._interruptions.deferred = True
        self._saved_step = trainer.global_step or -1

    def on_load_checkpoint(self, trainer: pl.Trainer, _: Any, checkpoint: dict[str, Any]) -> None:
        trainer.should_stop = checkpoint["progress"]["should_stop"]

    def on_train_batch_start(self, trainer: pl.Trainer, *_: Any) -> None:
        self._step_before = trainer.global_step

    def on_before_backward(self, trainer: pl.Trainer, module: Any, loss: Any) -> None:
        module.wants_to_stop = bool(self._interruptions.urgency) or self._is_late()

    def on_train_batch_end(self, trainer: pl.Trainer, module: Any, *_: Any) -> None:
        if trainer.global_step > self._step_before:
            every = self.config.every_n_steps
            due = every is not None and trainer.global_step % every == 0
            # An epoch is saved before its validation, which may be long, or fail.
            if due or trainer.is_last_batch or trainer.global_step == trainer.max_steps:
                self._save(trainer)
            elif trainer.world_size > 1 and not module.any_rank_stops:
                return  # The stop flag came with the update's all-reduce; skip a second sync.
            try:
                self.stop_if_asked(trainer)
            except (Interrupted, OutOfTime):
                compat.flush_step_metrics(trainer)
                raise

    def on_validation_batch_end(self, trainer: pl.Trainer, *_: Any, **__: Any) -> None:
        if self._interruptions.deferred and trainer.global_step > self._step_before:
            self.stop_if_asked(trainer)

    def on_train_end(self, trainer: pl.Trainer, *_: Any) -> None:
        self._deadline = math.inf
        self.stop_if_asked(trainer)
        self._interruptions.deferred = False
        if self._interruptions.urgency:  # It came during the last vote, after the last save.
            raise Interrupted

    def _save(self, trainer: pl.Trainer) -> None:
        if self._saved_step == trainer.global_step:
            return
        epoch, keep = trainer.current_epoch + 1, self.config.keep_epochs
        # In this order, a kill at any point leaves every file that `last.ckpt` counts on.
        if trainer.is_last_batch and keep:
            trainer.save_checkpoint(self._epoch_path(epoch), weights_only=True)
        trainer.save_checkpoint(self.last, weights_only=False)
        if trainer.is_last_batch and trainer.is_global_zero:
            for number in range(1, epoch - keep + 1):
                self._epoch_path(number).unlink(missing_ok=True)
        self._saved_step = trainer.global_step

    def stop_if_asked(self, trainer: pl.Trainer) -> None:
        """A signal reaches the ranks at different times, or only one of them, so they vote."""
        votes = [self._interruptions.urgency, int(self._is_late())]
        if trainer.world_size > 1:
            mine = torch.tensor(votes, device=trainer.strategy.root_device)
            votes = all_reduce(mine, "max").tolist()
        urgency, late = votes
        if urgency or late:
            self._save(trainer)
            logger.info("Saved %s at update %d.", self.last, trainer.global_step)
            self._interruptions.urgency = max(urgency, self._interruptions.urgency)
            raise Interrupted if urgency else OutOfTime

    def _is_late(self) -> bool:
        return time.monotonic() >= self._deadline

    def _epoch_path(self, epoch: int) -> Path:
        return self.directory / f"epoch-{epoch:04d}.ckpt"


def _seconds(max_time: Any) -> float:
    if max_time is None:
        return math.inf
    try:
        return float(pl.callbacks.Timer(max_time).time_remaining())  # type: ignore[arg-type]
    except Exception:  # Lightning fails in another way for each kind of wrong value.
        raise InputError(
            f"trainer.max_time is {max_time!r}. Give DD:HH:MM:SS, such as 00:11:30:00."
        ) from None
