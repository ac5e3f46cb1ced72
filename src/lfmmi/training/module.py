"""The LightningModule that trains, validates and tests every kind of model."""

from __future__ import annotations

import logging
import sys
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

import pytorch_lightning as pl
import torch
from torch import Tensor

from lfmmi.batch import Batch, naming_on_failure
from lfmmi.data.batching.workers import search_threads
from lfmmi.data.datamodule import SpeechDataModule
from lfmmi.errors import InputError
from lfmmi.evaluation.passes.split_metrics import SplitMetrics
from lfmmi.evaluation.passes.step import ScoredBatch, score_batch
from lfmmi.files.text import StrPath
from lfmmi.losses.objective import Objective
from lfmmi.models.checkpoint import System, model_weights, read_checkpoint
from lfmmi.models.migrations import migrate
from lfmmi.recognizer.searches import Search, make_search
from lfmmi.support.distributed import gathered
from lfmmi.support.settings import check_integer
from lfmmi.support.torch_compat import foreach
from lfmmi.training import compat
from lfmmi.training.callbacks.averaging import EpochAveraging
from lfmmi.training.callbacks.labelling import Labelling
from lfmmi.training.callbacks.memory_probe import MemoryProbe
from lfmmi.training.callbacks.non_finite import NonFiniteGuard
from lfmmi.training.callbacks.position import DataPosition
from lfmmi.training.callbacks.schedule import EncoderFreeze, LearningRateSchedule
from lfmmi.training.config import SystemConfig
from lfmmi.training.differences import model_changes
from lfmmi.training.optim import OptimConfig, SchedulerConfig, can_fuse, clip_gradients
from lfmmi.training.preparation import bind_data, new_system
from lfmmi.training.trainer import prepare_trainer
from lfmmi.training.update import Update, UpdateStats

logger = logging.getLogger(__name__)

_LOSS_SCALE = 2.0**-10  # fp16 expects a loss near 1. It is undone exactly.
_DEFAULT_CLIP = 5.0  # As in conf/trainer/default.yaml.
_ARGUMENTS = ("system", "optim", "scheduler", "keep_epochs")
_CALLBACKS = (
    DataPosition
    | NonFiniteGuard
    | LearningRateSchedule
    | Labelling
    | MemoryProbe
    | EncoderFreeze
    | EpochAveraging
)


class SpeechModule(pl.LightningModule):
    """Any of lfmmi's models as a LightningModule, for a Trainer of your own.

    Make one with `for_data` or `load_from_checkpoint`, and fit it on a `SpeechDataModule`.

    A step's loss is a sum over its utterances. The gradient is divided, once an update, by the
    frames of all ranks and accumulated batches, so it does not depend on how the data was split.
    Its norm is clipped at 5 unless the Trainer has a `gradient_clip_val`, where 0 is no clipping.

    Attributes:
        model: the network and its criterion.
        checkpoint_system: what checkpoints describe, if not `system`. It has the same `model`.
        wants_to_stop: this rank's vote, which travels with the update's sums.
        any_rank_stops: the outcome, once the update is made.
    """

    def __init__(
        self,
        system: System,
        optim: OptimConfig | None = None,
        scheduler: SchedulerConfig | None = None,
        keep_epochs: int | None = None,
    ) -> None:
        super().__init__()
        self.system, self.model = system, system.model
        self.checkpoint_system: System | None = None
        self._optim, self._scheduler = optim or OptimConfig(), scheduler or SchedulerConfig()
        self._keep_epochs = keep_epochs
        self._guard = NonFiniteGuard(self._optim.max_bad_steps)
        self._schedule = LearningRateSchedule()
        self._freeze: EncoderFreeze | None = None
        self.diagnostics: dict[str, list[str]] = {}  # Kaldi's lines for each set last evaluated.
        self.wants_to_stop = self.any_rank_stops = False
        self._update = Update()
        self._split_metrics: list[tuple[str, SplitMetrics]] = []

    @classmethod
    def for_data(
        cls,
        data: SpeechDataModule,
        *,
        model: Mapping[str, Any] | None = None,
        lang: Mapping[str, Any] | None = None,
        decode: Mapping[str, Any] | None = None,
        optim: Mapping[str, Any] | None = None,
        scheduler: Mapping[str, Any] | None = None,
        init_from: StrPath | None = None,
        finetune_from: StrPath | None = None,
        finetune_lm_weight: float = 0.5,
        keep_epochs: int | None = 5,
        **kwargs: Any,
    ) -> Self:
        """Build the units, graphs, word LM and a new model from the training data, and its seed.

        `model`, `lang`, `decode`, `optim` and `scheduler` take the settings of those sections, as
        dictionaries.

        Args:
            init_from: a checkpoint whose encoder starts this model.
            finetune_from: a checkpoint to go on from. Its settings replace the defaults.
            finetune_lm_weight: the new transcripts' share of that checkpoint's word LM.
            keep_epochs: as `lfmmi train` does, a fit ends by averaging those of the last so many
                epochs that improve the objective, and recomputing the batch statistics. None
                leaves the last weights as they are.
            kwargs: for a subclass's constructor.
        """
        if keep_epochs is not None:
            check_integer("keep_epochs", keep_epochs, 0)
        config = SystemConfig.parse(
            {
                "model": model or {},
                "lang": lang or {},
                "decode": decode or {},
                "optim": optim or {},
                "init_from": init_from,
                "finetune_from": finetune_from,
                "finetune_lm_weight": finetune_lm_weight,
            }
        )
        config.check_can_label(data.options)
        updates, schedule = OptimConfig.parse(optim or {}), SchedulerConfig.parse(scheduler or {})
        # Any checkpoint of one's own Trainer may be the last, so each holds `decode.lm`.
        system = new_system(config, data).with_own_lm()
        bind_data(data, system)
        return cls(system, config.optim_for(updates, system.spec), schedule, keep_epochs, **kwargs)

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: StrPath,
        map_location: torch.device | str | None = None,
        *,
        strict: bool = True,
        optim: Mapping[str, Any] | None = None,
        scheduler: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> Self:
        """Rebuild the module from any lfmmi checkpoint, on the CPU by default.

        It keeps its `optim` and `scheduler` settings unless given others. A checkpoint names no
        code, so give a `_target_`, and its arguments, again.
        """
        checkpoint = read_checkpoint(checkpoint_path)
        stored = checkpoint.get("training", {})
        with torch.random.fork_rng(devices=[]):
            module = cls(
                System.from_description(checkpoint["lfmmi"]),
                OptimConfig.parse({**stored.get("optim", {}), **(optim or {})}),
                SchedulerConfig.parse({**stored.get("scheduler", {}), **(scheduler or {})}),
                stored.get("keep_epochs"),
                **checkpoint.get("hyper_parameters", {}) | kwargs,
            )
        module.load_state_dict(checkpoint["state_dict"], strict=strict)
        return module.to(map_location or "cpu")

    def save_hyperparameters(self, *args: Any, **kwargs: Any) -> None:
        """Only a subclass's own arguments. Ours would be pickled, and are stored as plain data."""
        ignore = kwargs.pop("ignore", None) or []
        if isinstance(ignore, str):
            ignore = [ignore]
        kwargs.setdefault("frame", sys._getframe(1))
        super().save_hyperparameters(*args, ignore=[*_ARGUMENTS, *ignore], **kwargs)

    @cached_property
    def search(self) -> Search[Any]:
        return make_search(self.system, self.system.network)

    def record(self, **provenance: Any) -> None:
        """Set fields of the `Provenance` that checkpoints carry."""
        for system in filter(None, (self.system, self.checkpoint_system)):
            system.provenance = replace(system.provenance, **provenance)
        vars(self).pop("_description", None)

    def setup(self, stage: str) -> None:
        trainer = self.trainer
        prepare_trainer(trainer)
        data = trainer.datamodule  # type: ignore[attr-defined]
        if not isinstance(data, SpeechDataModule):
            raise InputError(f"Call trainer.{stage}(module, datamodule=a SpeechDataModule).")
        bind_data(data, self.system)
        if stage == "fit":
            if trainer.global_step == 0:
                data.restart(reshuffle=not trainer.overfit_batches)  # type: ignore[attr-defined]
            self._record_training_data(data)
            # Ours from an earlier fit, perhaps of another module, are replaced.
            callbacks = trainer.callbacks  # type: ignore[attr-defined]
            others = [callback for callback in callbacks if not isinstance(callback, _CALLBACKS)]
            # First, so that the others see this step's learning rate.
            trainer.callbacks = [*self._training_callbacks(data), *others]  # type: ignore[attr-defined]

    def configure_optimizers(self) -> Any:
        encoder = self.model.encoder if self.model.takes_audio else None
        optimizer = self._optim.optimizer(self, encoder, can_fuse(self.trainer))
        if self._scheduler.target is not None:
            scheduler = self._scheduler.for_lightning(optimizer, self.trainer)
            return {"optimizer": optimizer, "lr_scheduler": scheduler}
        self._schedule.factor = partial(self._scheduler.factor, self._optim)
        return optimizer

    def forward(self, batch: Batch) -> Objective:
        return self.model(batch)

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        with naming_on_failure(batch):
            objective = self(batch)
        self._update.add(batch, objective)
        return objective.loss * (0 if batch.filler else 1)  # DDP needs every rank's backward pass.

    def backward(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        trainer, batch = self.trainer, self._update.last_batch
        if batch is None:  # A subclass's own step, whose loss is taken as it is.
            return super().backward(loss, *args, **kwargs)
        with naming_on_failure(batch):
            # Lightning has divided by the accumulation.
            loss = loss * (trainer.accumulate_grad_batches * _LOSS_SCALE)
            super().backward(loss, *args, **kwargs)
        if not compat.is_accumulating(trainer):
            frames = self._update.reduce(self.device, trainer.world_size, self.wants_to_stop)
            # DDP has averaged the gradients.
            scale = trainer.world_size / (frames.clamp(min=1) * _LOSS_SCALE)
            if gradients := self._gradients():
                foreach.mul_(gradients, scale.float())

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        update, self._update = self._update, Update()
        self._grad_norm = torch.nn.utils.get_total_norm(self._gradients())
        stats, counted = update.fetch(self._grad_norm), update.last_batch is not None
        self.any_rank_stops = stats.stop_votes > 0
        self._guard.report_dropped(stats.dropped)
        # Every rank has the same gradients, and so decides alike.
        if not self._guard.accepts(self, stats.grad_norm, not counted or stats.frames > 0):
            return
        step, every = self.global_step + 1, self.trainer.log_every_n_steps  # type: ignore[attr-defined]
        if counted:
            # Lightning would copy a number to the device, and the progress bar would fetch it.
            on_host = torch.tensor(stats.log_prob / stats.frames)
            self.log("log_prob", on_host, prog_bar=True, logger=False)
        if every and step % every == 0:
            metrics = _per_frame(stats) if counted else {}
            metrics |= {"lr": optimizer.param_groups[0]["lr"], "grad_norm": stats.grad_norm}
            named = {f"step/{name}": float(value) for name, value in metrics.items()}
            self._write({"epoch": self.current_epoch, **named}, step)

    def configure_gradient_clipping(
        self,
        optimizer: torch.optim.Optimizer,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: str | None = None,
    ) -> None:
        if optimizer.defaults.get("fused") and not can_fuse(self.trainer):
            raise InputError("A fused optimiser cannot be used with fp16. Use bf16-mixed.")
        limit = _DEFAULT_CLIP if gradient_clip_val is None else gradient_clip_val
        trained = [p for p in self.parameters() if p.grad is not None]
        if trained:
            clip_gradients(trained, self._grad_norm, limit, gradient_clip_algorithm)

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        super().optimizer_step(*args, **kwargs)
        if self._optim.encoder_lr_scale and not (self._freeze and self._freeze.frozen):
            self.model.after_step(self.global_step)

    def on_validation_epoch_start(self) -> None:
        self._start_evaluation(self.trainer.val_dataloaders)

    def validation_step(self, batch: Batch, batch_idx: int, dataloader_idx: int = 0) -> Any:
        # The training subset is there to compare log-probs with, and decoding takes time.
        name, data = self._split_metrics[dataloader_idx][0], self.trainer.datamodule  # type: ignore[attr-defined]
        decode = name != "train" and data.is_decoded(batch)
        return self._evaluation_step(batch, dataloader_idx, decode)

    def on_validation_epoch_end(self) -> None:
        metrics = self._finish_evaluation(skipped_steps=self._guard.skipped_steps)
        if not self.trainer.sanity_checking:
            fitting = self.trainer.state.fn == "fit"
            title = f"epoch {self.current_epoch + 1}" if fitting else "validation"
            logger.info("%s  %s", title, _headline(metrics))
            for name, lines in self.diagnostics.items():
                for line in lines:
                    logger.debug("%s: %s", name, line)

    def on_test_epoch_start(self) -> None:
        self._start_evaluation(self.trainer.test_dataloaders)

    def test_step(self, batch: Batch, batch_idx: int, dataloader_idx: int = 0) -> Any:
        return self._evaluation_step(batch, dataloader_idx, decode=True)

    def on_test_epoch_end(self) -> None:
        self._finish_evaluation()

    def predict_step(self, batch: Batch, batch_idx: int, dataloader_idx: int = 0) -> dict[str, str]:
        """Transcripts by utterance id. `trainer.predict` goes over the test data."""
        if self.search.method == "none":
            raise InputError("trainer.predict needs a search, and decode.method is none.")
        with naming_on_failure(batch), torch.autocast(self.device.type, enabled=False):
            texts = [found.text for found in self.search(self.model.infer(batch))]
        return {} if batch.filler else dict(zip(batch.ids, texts, strict=True))

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint.pop("loops", None)  # See `DataPosition`.
        checkpoint["lfmmi"] = self._description
        checkpoint["training"] = {
            "optim": self._optim.own_settings(),
            "scheduler": self._scheduler.own_settings(),
            "keep_epochs": self._keep_epochs,
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        migrate(checkpoint)  # A Trainer of one's own reads the file itself.
        self._follow_normalization(checkpoint["lfmmi"]["features"]["normalize"])
        if changed := model_changes(checkpoint["lfmmi"], self.system):
            raise InputError(
                f"The checkpoint is of another model ({'; '.join(changed[:8])}). Use "
                "SpeechModule.load_from_checkpoint, or the settings and data that it was made with."
            )
        # `setup` has bound a frozen encoder's cache to the weights that these replace.
        self.model.load_state_dict(model_weights(checkpoint), strict=self.strict_loading)
        bind_data(self.trainer.datamodule, self.system)  # type: ignore[attr-defined]

    def _follow_normalization(self, stored: str) -> None:
        """Weights that were trained with the utterance's mean keep it, in place of the default."""
        features = self.system.features
        if (stored, features.normalize) == ("mean", "running_mean"):
            logger.warning("Using features.normalize=mean, as the checkpoint does.")
            self.system.features = replace(features, normalize="mean")
            vars(self).pop("_description", None)

    @cached_property
    def _description(self) -> dict[str, Any]:
        return (self.checkpoint_system or self.system).describe()

    def _record_training_data(self, data: SpeechDataModule) -> None:
        train = data.corpus.train
        self.record(metrics={})
        if data.labels is not None:  # A fit that goes on. Its start has counted the two sets apart.
            return
        if train is not None and train.frame_weights is None:  # Chunks overlap, and would miscount.
            left_out = len(data.skipped("train")) - len(train.skipped)
            hours = data.training_frames * data.features.frame_shift / 3600
            self.record(
                train_utterances=len(train) - left_out,
                train_hours=hours if self.model.takes_audio else None,
                unlabeled_hours=None if data.corpus.unlabeled is None else data.unlabeled_hours(),
            )

    def _training_callbacks(self, data: SpeechDataModule) -> list[pl.Callback]:
        self._guard = NonFiniteGuard(self._optim.max_bad_steps)
        self._schedule = LearningRateSchedule()
        callbacks = [DataPosition(data), self._guard, self._schedule]
        if data.corpus.unlabeled is not None:
            callbacks.append(Labelling(self.model, self.search, data))
        callbacks.append(MemoryProbe(data))
        if not self.model.takes_audio:
            if self._optim.freeze_encoder or self._optim.encoder_lr_scale != 1:
                raise InputError("This model has no encoder. Drop the optim settings for one.")
        elif self._optim.freeze_encoder:
            self._freeze = EncoderFreeze(self.model.encoder, self._optim.freeze_encoder)
            callbacks.append(self._freeze)
        if self._keep_epochs is not None and not self.trainer.fast_dev_run:  # type: ignore[attr-defined]
            callbacks.append(EpochAveraging(self.model, data, self._keep_epochs))
        return callbacks

    def _gradients(self) -> list[Tensor]:
        return [parameter.grad for parameter in self.parameters() if parameter.grad is not None]

    def _start_evaluation(self, loaders: Any) -> None:
        self._split_metrics = [
            (loader.name, SplitMetrics(self.model).to(self.device)) for loader in loaders
        ]
        if self.trainer.is_global_zero and self.search.method != "none":
            for loader, (_, metrics) in zip(loaders, self._split_metrics, strict=True):
                if references := loader.undecodable:
                    metrics.wer.update([""] * len(references), references)

    def _evaluation_step(self, batch: Batch, loader: int, decode: bool) -> ScoredBatch | None:
        if batch.filler:
            return None
        search = self.search if decode else None
        if search is not None and not self.trainer.testing:
            search = search.words_only()
        with search_threads(self.device, self.trainer.num_devices):
            scored = score_batch(self.model, batch, search)
        self._split_metrics[loader][1].update(batch, scored)
        return scored

    def _finish_evaluation(self, **counts: int) -> dict[str, float]:
        metrics: dict[str, float] = {}
        self.diagnostics = {name: split.diagnostics.lines() for name, split in self._split_metrics}
        for name, split in self._split_metrics:
            metrics |= {f"{name}/{key}": value for key, value in split.compute().items()}
        metrics |= counts
        # `trainer.test` and `trainer.validate` return only what goes to the loggers through them.
        fitting = self.trainer.state.fn == "fit"
        exact = {name: torch.tensor(value, dtype=torch.float64) for name, value in metrics.items()}
        self.log_dict(
            {k: v.to(self.device) for k, v in exact.items()},
            logger=False if fitting else None,
            sync_dist=True,
        )
        if fitting and not self.trainer.sanity_checking:
            self._write({"epoch": self.current_epoch, **metrics}, self.global_step)
        return metrics

    def _write(self, metrics: dict[str, float], step: int) -> None:
        """Within a fit, `self.log` would not count the latest update in the step."""
        if self.trainer.is_global_zero:
            for run_logger in self.loggers:
                run_logger.log_metrics(metrics, step)
                run_logger.save()


def _headline(metrics: Mapping[str, float]) -> str:
    """What fits on a line of a terminal. The loggers have the rest."""
    names = ("train/log_prob", "val/log_prob")
    parts = [f"{name} {metrics[name]:.4f}" for name in names if name in metrics]
    if "val/wer" in metrics:
        parts.append(f"val/wer {metrics['val/wer']:.2f}%")
    elif "val/word_ppl" in metrics:
        parts.append(f"val/word_ppl {metrics['val/word_ppl']:.4g}")
    return "  ".join(parts)


def _per_frame(stats: UpdateStats) -> dict[str, float]:
    """An update's log-probability and the model's further terms, over all ranks."""
    sums = Counter({"log_prob": stats.log_prob})
    for terms in gathered([stats.terms]):
        sums.update(terms)
    return {name: value / stats.frames for name, value in sums.items()}
