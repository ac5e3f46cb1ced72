"""The LightningModule that trains every kind of model."""

from __future__ import annotations

import logging
from typing import Any, cast

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor, nn

from lfmmi.batch import Batch
from lfmmi.checkpoint import System
from lfmmi.data.datamodule import SpeechDataModule
from lfmmi.errors import InputError
from lfmmi.models.encoders.tdnnf import SemiOrthogonal
from lfmmi.recognizer.search import Search
from lfmmi.training.optim import OptimConfig
from lfmmi.training.scoring import evaluating, naming_on_failure, score_batch
from lfmmi.training.validation import Validation

logger = logging.getLogger(__name__)

CONSTRAINT_INTERVAL = 4  # Kaldi's: updates between steps towards semi-orthogonality.
_LOSS_SCALE = 2.0**-10  # Undone exactly, with the division by the frames.
_HEADLINE = ("train/log_prob", "val/log_prob", "val/word_ppl", "val/wer")


class SpeechModule(pl.LightningModule):
    """Losses are summed on each rank, and the gradient is divided, once an update, by the frames
    of all ranks and accumulated batches. So an update does not depend on how its data was split.
    """

    def __init__(
        self, system: System, data: SpeechDataModule, search: Search, optim: OptimConfig, seed: int
    ) -> None:
        super().__init__()
        self.system = system
        self.model = system.model
        self.data = data
        self.search = search
        self.optim = optim
        self.seed = seed
        # In the order of the validation loaders: a fixed subset of the training data comes first.
        names = ["train"] if data.corpus.val is None else ["train", "val"]
        self.validations = nn.ModuleList(Validation(self.model) for _ in names)
        self.validation_names = names
        self.skipped_steps = 0
        self.dropped_utterances: set[str] = set()
        self._bad_steps_in_a_row = 0
        self._description = system.describe()
        self._pending: list[tuple[list[str], Tensor, Tensor]] = []

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self.optim.optimizer(self.model)

    def on_fit_start(self) -> None:
        """Try the largest batch, so that memory runs out now or not at all."""
        batch = self.data.largest_batch().to(self.device)
        buffers = [buffer.clone() for buffer in self.model.buffers()]
        trained = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        with naming_on_failure(batch):
            with self.trainer.precision_plugin.forward_context():
                loss = self.model(batch).loss
            torch.autograd.grad(loss, trained, allow_unused=True)
        for buffer, saved in zip(self.model.buffers(), buffers, strict=True):
            buffer.copy_(saved)

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        # Dropout depends on the position in the run alone, so a resumed run repeats it exactly.
        within_update = batch_idx % self.trainer.accumulate_grad_batches
        position = [self.seed, self.global_rank, self.global_step, within_update]
        torch.manual_seed(int(np.random.SeedSequence(position).generate_state(1)[0]))
        self._batch = batch
        with naming_on_failure(batch):
            objective = self.model(batch)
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
        rate = self.optim.rate(self._progress())
        for group in optimizer.param_groups:
            group["lr"] = rate
        if frames and norm.isfinite():
            self._bad_steps_in_a_row = 0
            self.log("log_prob", log_prob / frames, prog_bar=True, logger=False)
            if self.global_step % self.trainer.log_every_n_steps == 0:
                figures = {"log_prob": log_prob / frames, "lr": rate, "grad_norm": float(norm)}
                self._write({f"step/{name}": value for name, value in figures.items()})
        else:
            self._skip_step("a gradient is not finite" if frames else "no utterance is valid")

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        super().optimizer_step(*args, **kwargs)
        if self.global_step % CONSTRAINT_INTERVAL == 0:
            for module in self.model.modules():
                if isinstance(module, SemiOrthogonal):
                    module.constrain()

    def on_train_epoch_end(self) -> None:
        # An epoch that `limit_train_batches` cut short is over too.
        self.data.set_epoch(self.current_epoch + 1)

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
        self._write(figures | {"skipped_steps": self.skipped_steps})
        if self.trainer.is_global_zero:
            headline = "  ".join(f"{key} {figures[key]:.4g}" for key in _HEADLINE if key in figures)
            logger.info("epoch %d  %s", self.current_epoch + 1, headline)
            for line in details:
                logger.debug("%s", line)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["lfmmi"] = self._description
        checkpoint["skipped_steps"] = self.skipped_steps
        # The sampler alone knows the place in the data. To Lightning, a resumed run is at the start
        # of an epoch that happens to be short, on however many ranks it now has.
        checkpoint["epoch"] = int(self.data.epochs_done)
        checkpoint.pop("loops", None)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.skipped_steps = checkpoint["skipped_steps"]
        self.trainer.fit_loop.epoch_progress.current.processed = checkpoint["epoch"]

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

    def _skip_step(self, reason: str) -> None:
        self.model.zero_grad()  # The optimiser passes over parameters with no gradient.
        self.skipped_steps += 1
        self._bad_steps_in_a_row += 1
        if self.trainer.is_global_zero:
            logger.warning("Update %d is skipped: %s.", self.global_step, reason)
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
            fractions.append(self.data.epochs_done / trainer.max_epochs)
        return max(fractions)

    def _write(self, figures: dict[str, float]) -> None:
        for each in self.loggers:
            each.log_metrics(figures | {"epoch": self.current_epoch}, step=self.global_step)
            each.save()
