"""The LightningModule that trains every kind of model."""

from __future__ import annotations

import logging
import math
from typing import Any, cast

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor, nn

from lfmmi.batch import Batch
from lfmmi.checkpoint import System
from lfmmi.data.datamodule import SpeechDataModule
from lfmmi.errors import InputError
from lfmmi.recognizer.searches import Search
from lfmmi.training.history import History
from lfmmi.training.optim import OptimConfig
from lfmmi.training.position import Batches, Position
from lfmmi.training.ranks import gathered
from lfmmi.training.scoring import evaluating, naming_on_failure, score_batch
from lfmmi.training.validation import Validation

logger = logging.getLogger(__name__)

_LOSS_SCALE = 2.0**-10  # Undone exactly, with the division by the frames.
_HEADLINE = ("train/log_prob", "val/log_prob", "val/word_ppl", "val/wer")


class SpeechModule(pl.LightningModule):
    """Losses are summed on each rank, and the gradient is divided, once an update, by the frames
    of all ranks and accumulated batches. So an update does not depend on how its data was split.
    """

    def __init__(
        self,
        system: System,
        data: SpeechDataModule,
        search: Search,
        optim: OptimConfig,
        seed: int,
        history: History,
    ) -> None:
        super().__init__()
        self.system = system
        self.model = system.model
        self.data = data
        self.search = search
        self.optim = optim
        self.seed = seed
        self.history = history
        # In the order of the validation loaders: a fixed subset of the training data comes first.
        names = ["train"] if data.corpus.val is None else ["train", "val"]
        self.validations = nn.ModuleList(Validation(self.model) for _ in names)
        self.validation_names = names
        self.resuming = False
        self.skipped_steps = 0
        self.dropped_utterances: set[str] = set()
        self._bad_steps_in_a_row = 0
        self._description = system.describe()
        self._pending: list[tuple[list[str], Tensor, Tensor]] = []
        self._buffers_before: list[Tensor] = []

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self.optim.optimizer(self.model)

    def train_dataloader(self) -> Batches:
        return Batches(self.data.train_dataloader(), self.data.state_dict()["steps"])

    def val_dataloader(self) -> list[Batches]:
        return [Batches(loader) for loader in self.data.val_dataloader()]

    def forward(self, batch: Batch) -> Tensor:
        return self.model(batch).loss

    def setup(self, stage: str) -> None:
        if len(set(gathered([self.resuming]))) > 1:
            raise InputError("Only some ranks find last.ckpt. Put run_dir on a shared file system.")

    def on_fit_start(self) -> None:
        """Try the largest batch, so that memory runs out now or not at all.

        It goes through DDP, which regroups the gradients after its first backward pass. Every
        update then sums them in the same order, whether or not the run was resumed.
        """
        batch = self.data.largest_batch().to(self.device)
        self._buffers_before = [buffer.clone() for buffer in self.model.buffers()]
        # Stand-ins for Adam's two moments, and for gradients being accumulated.
        ballast = [torch.ones_like(p) for p in self.model.parameters() for _ in range(3)]
        with naming_on_failure(batch):
            with self.trainer.precision_plugin.forward_context():
                loss = cast(nn.Module, self.trainer.model)(batch)
            loss.backward()
        del ballast
        self._undo_update()

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        # Dropout depends on the position in the run alone, so a resumed run repeats it exactly.
        within_update = batch_idx % self.trainer.accumulate_grad_batches
        position = [self.seed, self.global_rank, self.global_step, within_update]
        torch.manual_seed(int(np.random.SeedSequence(position).generate_state(1)[0]))
        if within_update == 0 and self._buffers_before:
            torch._foreach_copy_(self._buffers_before, list(self.model.buffers()))
        self._batch = batch
        with naming_on_failure(batch):
            objective = self.model(batch)
        if self.trainer.is_last_batch:  # Of the data, or of `limit_train_batches`.
            self.data.set_epoch(self.current_epoch + 1)
        else:
            self.data.advance()
        if batch.filler:
            return objective.loss * 0
        counted = torch.stack([objective.log_prob.detach(), objective.num_frames])
        self._pending.append((batch.ids, objective.valid, counted))
        # Lightning divides by the accumulation, and fp16's loss scale expects a loss near 1.
        return objective.loss * (self.trainer.accumulate_grad_batches * _LOSS_SCALE)

    def backward(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        with naming_on_failure(self._batch):
            super().backward(loss, *args, **kwargs)

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        log_prob, frames = self._count_pending()
        gradients = [p.grad for p in self.model.parameters() if p.grad is not None]
        # DDP has averaged the gradients, so every rank sees the same ones and decides alike.
        torch._foreach_mul_(gradients, self.trainer.world_size / (max(frames, 1) * _LOSS_SCALE))
        norm = torch.nn.utils.get_total_norm(gradients)
        rate = self.optim.apply(optimizer, self._progress())
        if frames and norm.isfinite():
            self._bad_steps_in_a_row = 0
            self.log("log_prob", log_prob / frames, prog_bar=True, logger=False)
            step = self.global_step + 1
            every = self.trainer.log_every_n_steps  # type: ignore[attr-defined]
            if every and step % every == 0:
                figures = {"log_prob": log_prob / frames, "lr": rate, "grad_norm": float(norm)}
                named = {f"step/{name}": value for name, value in figures.items()}
                self.history.write(step, self.current_epoch, named)
        else:
            self._skip_step("a gradient is not finite" if frames else "no utterance is valid")

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        super().optimizer_step(*args, **kwargs)
        self.model.after_step(self.global_step)

    def validation_step(self, batch: Batch, batch_idx: int, dataloader_idx: int = 0) -> None:
        if batch.filler:
            return
        with evaluating(batch):
            scored = score_batch(self.model, batch)
            hypotheses = None
            if self.validation_names[dataloader_idx] == "val" and self.search.method != "none":
                hypotheses = [decoded.text for decoded in self.search(scored.outputs)]
        cast(Validation, self.validations[dataloader_idx]).update(batch, scored, hypotheses)

    def on_validation_epoch_end(self) -> None:
        figures: dict[str, float] = {}
        details = []
        for name, validation in zip(self.validation_names, self.validations, strict=True):
            values, lines = cast(Validation, validation).finish()
            figures |= {f"{name}/{key}": value for key, value in values.items()}
            details += [f"{name}: {line}" for line in lines]
        if self.trainer.sanity_checking:
            return
        self.log_dict(figures, logger=False)
        epoch = math.ceil(self.data.epochs_done)
        row = figures | {"skipped_steps": self.skipped_steps}
        self.history.write(self.global_step, epoch - 1, row)
        headline = "  ".join(f"{key} {figures[key]:.4g}" for key in _HEADLINE if key in figures)
        logger.info("epoch %d  %s", epoch, headline)
        for line in details:
            logger.debug("%s", line)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.dropped_utterances = set(gathered(self.dropped_utterances))
        checkpoint.pop("loops", None)  # See `Position`.
        checkpoint["lfmmi"] = self._description
        checkpoint["progress"] = {
            "data": self.data.state_dict(),
            "batches": self.trainer.fit_loop.total_batch_idx + 1,
            "skipped_steps": self.skipped_steps,
            "bad_steps_in_a_row": self._bad_steps_in_a_row,
            "dropped_utterances": sorted(self.dropped_utterances),
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        progress = checkpoint["progress"]
        self.data.load_state_dict(progress["data"])
        self.skipped_steps = progress["skipped_steps"]
        self._bad_steps_in_a_row = progress["bad_steps_in_a_row"]
        self.dropped_utterances = set(progress["dropped_utterances"])
        Position.of(checkpoint).restore(self.trainer)

    def _count_pending(self) -> tuple[float, float]:
        """The log-probability and frames of this update's valid utterances, over all ranks."""
        sums = torch.zeros(2, dtype=torch.float64, device=self.device)
        for ids, valid, counted in self._pending:
            sums += torch.where(valid, counted, 0).sum(1)
            for row in (~valid).nonzero().flatten().tolist():
                if ids[row] not in self.dropped_utterances:
                    self.dropped_utterances.add(ids[row])
                    why = "its scores hold NaN" if counted[0, row].isnan() else "no path fits it"
                    logger.warning("Utterance %s is left out of this update: %s.", ids[row], why)
        self._pending.clear()
        log_prob, frames = self.trainer.strategy.reduce(sums, reduce_op="sum").tolist()
        return log_prob, frames

    def _undo_update(self) -> None:
        self.model.zero_grad()  # The optimiser passes over parameters with no gradient.
        # A NaN would stay in the running batch statistics for good.
        for buffer, before in zip(self.model.buffers(), self._buffers_before, strict=True):
            buffer.copy_(before)

    def _skip_step(self, reason: str) -> None:
        self._undo_update()
        self.skipped_steps += 1
        self._bad_steps_in_a_row += 1
        if self.trainer.is_global_zero:
            logger.warning("Update %d is skipped: %s.", self.global_step + 1, reason)
        if self._bad_steps_in_a_row >= self.optim.max_bad_steps:
            raise InputError(
                f"{self._bad_steps_in_a_row} updates in a row were skipped, the last because "
                f"{reason}. Run `lfmmi check` on the data, or lower optim.lr."
            )

    def _progress(self) -> float:
        trainer, fractions = self.trainer, [0.0]
        if trainer.max_steps > 0:
            fractions.append(self.global_step / trainer.max_steps)
        if trainer.max_epochs is not None and trainer.max_epochs > 0:
            within = (trainer.fit_loop.batch_idx + 1) / trainer.num_training_batches
            fractions.append((self.current_epoch + min(within, 1)) / trainer.max_epochs)
        return max(fractions)
