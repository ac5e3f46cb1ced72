"""Skipping the updates that would put NaN in the model."""

import logging
import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import pytorch_lightning as pl
import torch
from torch import Tensor

from lfmmi.errors import InputError
from lfmmi.support.distributed import gathered
from lfmmi.support.wording import counted

logger = logging.getLogger(__name__)


class NonFiniteGuard(pl.Callback):
    """Counts and reports what is left out, and stops after `max_bad_steps` skips in a row."""

    def __init__(self, max_bad_steps: int) -> None:
        self.max_bad_steps = max_bad_steps
        self.skipped_steps = 0
        self.dropped_utterances: set[str] = set()
        self._bad_steps_in_a_row = 0
        self._saved: list[Tensor] = []  # The buffers of each of `_buffer_groups`, end to end.

    def on_train_batch_start(
        self, trainer: pl.Trainer, module: pl.LightningModule, batch: Any, batch_idx: int
    ) -> None:
        if batch_idx % trainer.accumulate_grad_batches == 0 or not self._saved:
            groups = _buffer_groups(module)
            self._saved = [torch.cat([buffer.flatten() for buffer in group]) for group in groups]

    def report_dropped(self, log_probs: Mapping[str, float]) -> None:
        """Warn once about each of these utterances. Its log-probability gives the reason."""
        for key, log_prob in log_probs.items():
            if key not in self.dropped_utterances:
                self.dropped_utterances.add(key)
                why = "its scores hold NaN" if math.isnan(log_prob) else "no path fits it"
                logger.warning("Utterance %s is left out of this update: %s.", key, why)

    def accepts(self, module: pl.LightningModule, grad_norm: float, any_valid: bool) -> bool:
        """Whether the update may go ahead. If not, it is undone."""
        if any_valid and math.isfinite(grad_norm):
            self._bad_steps_in_a_row = 0
            return True
        module.zero_grad()  # The optimiser passes over parameters with no gradient.
        # A NaN would stay in the running batch statistics for good.
        for group, saved in zip(_buffer_groups(module), self._saved, strict=True):
            parts = saved.split([buffer.numel() for buffer in group])
            for buffer, before in zip(group, parts, strict=True):
                buffer.copy_(before.view_as(buffer))
        self.skipped_steps += 1
        self._bad_steps_in_a_row += 1
        reason = "a gradient is not finite" if any_valid else "no utterance is valid"
        if module.trainer.is_global_zero:
            logger.warning("Update %d is skipped: %s.", module.global_step + 1, reason)
        if self._bad_steps_in_a_row >= self.max_bad_steps:
            raise InputError(
                f"{self._bad_steps_in_a_row} updates in a row were skipped, the last because "
                f"{reason}. Run `lfmmi check` on the data, or lower optim.lr."
            )
        return False

    def on_train_end(self, trainer: pl.Trainer, *_: Any) -> None:
        dropped = set(gathered(self.dropped_utterances))
        if trainer.is_global_zero and (self.skipped_steps or dropped):
            logger.warning(
                "%s skipped, and %s left out of at least one.",
                counted(self.skipped_steps, "update was", "updates were"),
                counted(len(dropped), "utterance was", "utterances were"),
            )

    def on_save_checkpoint(
        self, trainer: pl.Trainer, module: pl.LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        self.dropped_utterances = set(gathered(self.dropped_utterances))
        checkpoint.setdefault("progress", {}).update(
            skipped_steps=self.skipped_steps,
            bad_steps_in_a_row=self._bad_steps_in_a_row,
            dropped_utterances=sorted(self.dropped_utterances),
        )

    def on_load_checkpoint(
        self, trainer: pl.Trainer, module: pl.LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if trainer.state.fn == "fit":
            progress = checkpoint["progress"]
            self.skipped_steps = progress["skipped_steps"]
            self._bad_steps_in_a_row = progress["bad_steps_in_a_row"]
            self.dropped_utterances = set(progress["dropped_utterances"])


def _buffer_groups(module: torch.nn.Module) -> list[list[Tensor]]:
    """The buffers by device and type, so that one kernel launch can copy each group."""
    groups = defaultdict(list)
    for buffer in module.buffers():
        groups[buffer.device, buffer.dtype].append(buffer)
    return list(groups.values())
