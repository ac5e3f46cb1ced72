"""What changes with the fraction of training that is done: the learning rate, and freezing.

Being a function of that fraction alone, it has no state to save, and suits a run that resumes on
another number of ranks.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import pytorch_lightning as pl

from lfmmi.errors import InputError
from lfmmi.models.encoders.base import Encoder


class LearningRateSchedule(pl.Callback):
    """Sets each parameter group's rate to its configured one times `factor(fraction done)`.

    It stands aside for a scheduler that the module, or a callback, has given Lightning.

    Attributes:
        factor: None until lfmmi's own `configure_optimizers` sets it.
    """

    def __init__(self) -> None:
        self.factor: Callable[[float], float] | None = None
        self._configured: list[dict[str, float]] = []
        self._stored: dict[str, Any] | None = None

    def on_fit_start(self, trainer: pl.Trainer, *_: Any) -> None:
        # The optimiser's state is restored after this. Today's settings then replace its own.
        if self._stored not in (None, layout := _layout(trainer)):
            raise InputError(
                f"The checkpoint's optimiser is {self._stored}, and this run's is {layout}. "
                "Restore optim._target_ and optim.encoder_lr_scale, or start anew with init_from."
            )
        if self._applies(trainer):
            _require_an_end(trainer, "The learning rate's schedule")
            self._note_new_groups(trainer)

    def on_train_batch_start(self, trainer: pl.Trainer, *_: Any) -> None:
        if self.factor is not None and self._applies(trainer):
            self._note_new_groups(trainer)
            factor = self.factor(fraction_done(trainer))
            groups = trainer.optimizers[0].param_groups
            for group, configured in zip(groups, self._configured, strict=True):
                group.update(configured, lr=configured["lr"] * factor)

    def on_save_checkpoint(
        self, trainer: pl.Trainer, module: pl.LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if trainer.optimizers:
            checkpoint.setdefault("progress", {})["optimizer"] = _layout(trainer)["class"]

    def on_load_checkpoint(
        self, trainer: pl.Trainer, module: pl.LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if states := checkpoint.get("optimizer_states"):
            name = checkpoint["progress"]["optimizer"]
            self._stored = {"class": name, "groups": len(states[0]["param_groups"])}

    def _applies(self, trainer: pl.Trainer) -> bool:
        return self.factor is not None and not trainer.lr_scheduler_configs

    def _note_new_groups(self, trainer: pl.Trainer) -> None:
        for group in trainer.optimizers[0].param_groups[len(self._configured) :]:
            self._configured.append({k: group[k] for k in ("lr", "weight_decay") if k in group})


class EncoderFreeze(pl.Callback):
    """Keeps the encoder's parameters as they are for the first `fraction` of training."""

    def __init__(self, encoder: Encoder, fraction: float) -> None:
        self.frozen = False
        self._fraction = fraction
        self._parameters = [p for p in encoder.pretrained_parameters() if p.requires_grad]

    def on_fit_start(self, trainer: pl.Trainer, *_: Any) -> None:
        _require_an_end(trainer, "optim.freeze_encoder")

    def on_train_batch_start(self, trainer: pl.Trainer, *_: Any) -> None:
        self.frozen = fraction_done(trainer) <= self._fraction
        # DDP waits for the gradient of every parameter that it was built with.
        self._require_grad(not self.frozen or trainer.model is not trainer.lightning_module)

    def on_after_backward(self, *_: Any) -> None:
        if self.frozen:
            for parameter in self._parameters:
                parameter.grad = None

    def on_train_end(self, *_: Any) -> None:
        self._require_grad(True)

    def _require_grad(self, required: bool) -> None:
        for parameter in self._parameters:
            parameter.requires_grad_(required)


def fraction_done(trainer: pl.Trainer) -> float:
    """By steps or by epochs, whichever ends training first; the current batch counts."""
    fractions = [0.0]
    if trainer.max_steps > 0:
        fractions.append(trainer.global_step / trainer.max_steps)
    if trainer.max_epochs is not None and trainer.max_epochs > 0:
        within = (trainer.fit_loop.batch_idx + 1) / trainer.num_training_batches
        fractions.append((trainer.current_epoch + min(within, 1)) / trainer.max_epochs)
    return max(fractions)


def _require_an_end(trainer: pl.Trainer, what: str) -> None:
    if trainer.max_epochs in (None, -1) and trainer.max_steps < 0:
        raise InputError(f"{what} needs an end. Set trainer.max_epochs or max_steps.")


def _layout(trainer: pl.Trainer) -> dict[str, Any]:
    optimizer = trainer.optimizers[0]
    return {"class": type(optimizer).__name__, "groups": len(optimizer.param_groups)}
