"""A training run: prepare, fit or resume, combine, evaluate."""

from __future__ import annotations

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.utilities.exceptions import MisconfigurationException
from torch import nn

from lfmmi.data.datamodule import SpeechDataModule
from lfmmi.errors import InputError
from lfmmi.evaluation.passes.runner import Evaluation
from lfmmi.evaluation.records import read_records
from lfmmi.evaluation.report.curves import plot_curves
from lfmmi.evaluation.results import find_records, write_results
from lfmmi.evaluation.summary import compute_metrics
from lfmmi.evaluation.tables import print_table
from lfmmi.kernels.selfcheck import check_backend
from lfmmi.losses.denominator import Denominator
from lfmmi.models.base import Model
from lfmmi.models.checkpoint import (
    System,
    load_checkpoint,
    model_weights,
    read_checkpoint,
    save_checkpoint,
)
from lfmmi.runs.chunking import chunked
from lfmmi.runs.ensemble import MemberMain, joined, member_folders, train_members
from lfmmi.runs.epochs import automatic_epochs
from lfmmi.runs.folder import changed_settings, occupied, store_settings
from lfmmi.runs.ranks import running
from lfmmi.runs.trainer import make_trainer
from lfmmi.support.distributed import gathered
from lfmmi.support.settings import suggestion
from lfmmi.training import compat
from lfmmi.training.callbacks.checkpoints import Checkpointer, OutOfTime, is_sound, resumable
from lfmmi.training.callbacks.preemption import Interruptions
from lfmmi.training.combine import combine
from lfmmi.training.config import TrainConfig
from lfmmi.training.differences import model_changes
from lfmmi.training.loggers import CSVLogger, Resumable, finishing
from lfmmi.training.module import SpeechModule
from lfmmi.training.preparation import bind_data, load_data, log_size, matches_anew, new_system

logger = logging.getLogger(__name__)


def train(config: TrainConfig, member_main: MemberMain, *, tested: bool = True) -> float | None:
    """Carry the run to its end, from wherever it stands, and return its `optimized_metric`.

    A signal ends it with SystemExit, after it has been saved. A member of an ensemble is not
    `tested`.
    """
    trainer = make_trainer({"default_root_dir": config.run_dir, **config.trainer})
    run = _Run(trainer, config, ("train", "val", "test") if tested else ("train", "val"))
    with running(trainer), occupied(config.run_dir, trainer.global_rank), run.interruptions:
        try:
            with finishing(trainer.loggers):
                if trainer.fast_dev_run:  # type: ignore[attr-defined]
                    run.try_out()
                    return None
                if run.is_finished():
                    run.review()
                elif config.ensemble > 1:
                    run.complete_ensemble(member_main)
                else:
                    run.complete()
        except OutOfTime:
            logger.info("Stopped at trainer.max_time, unfinished. The same command carries on.")
            return None
        logger.info("The model is %s", run.final)
        return run.optimized_metric() if trainer.is_global_zero else None


def prepare(config: TrainConfig, device: torch.device) -> None:
    """Fill every cache that `train` reads. `device` runs the networks that this takes."""
    data = load_data(config.data, config.features)
    _prepared_module(config, new_system(config.system, data), data, device)
    logger.info("The caches in %s are ready.", config.data.cache_dir)


def _prepared_module(
    config: TrainConfig, system: System, data: SpeechDataModule, device: torch.device
) -> SpeechModule:
    bind_data(data, system)
    if config.chunks is not None:
        chunks = chunked(data.corpus, system, config, device).train
        assert chunks is not None
        data.train_on(chunks)
    _set_memory_budget(system, config)
    optim = config.system.optim_for(config.optim, system.spec)
    module = SpeechModule(system, optim, config.scheduler)
    # A fault in the search or the test data should not wait for the end of training.
    _ = module.search
    data.prepare()
    return module


def _set_memory_budget(system: System, config: TrainConfig) -> None:
    for each in system.model.modules():
        if isinstance(each, Denominator) and config.memory_budget:
            each.hmm = replace(each.hmm, memory_budget=config.memory_budget)


class _Run:
    """Every rank must make the same calls."""

    def __init__(self, trainer: pl.Trainer, config: TrainConfig, splits: Sequence[str]) -> None:
        self.trainer, self.config, self.folder = trainer, config, config.run_dir
        self.load_data = partial(load_data, config.data, config.features, splits)
        self.final = self.folder / "final.ckpt"
        self.report = self.folder / "report.html"  # The last file that a run writes.
        self.interruptions = Interruptions(trainer.global_rank)
        self.checkpointer = Checkpointer(
            self.folder / "checkpoints",
            config.save,
            self.interruptions,
            config.trainer.get("max_time"),
        )
        # A scheduler of the user's own needs no end, so -1 may leave that to a callback.
        endless = (None,) if config.scheduler.target else (None, -1)
        if config.trainer.get("max_epochs") in endless and trainer.max_steps < 0:
            raise InputError(
                "The learning rate's schedule needs an end. Set trainer.max_epochs or max_steps."
            )
        # The curves and the optimized metric are read from it, so every run has one.
        tables = [each for each in trainer.loggers if isinstance(each, CSVLogger)]
        self.csv = tables[0] if tables else CSVLogger(self.folder / "logs")
        if not (tables or trainer.fast_dev_run):  # type: ignore[attr-defined]
            trainer.loggers = [*trainer.loggers, self.csv]

    def is_finished(self) -> bool:
        """A damaged final.ckpt is made again, if there is a checkpoint to make it from."""
        if not self.final.exists():
            return False
        if changed := changed_settings(self.folder, self.config.plain):
            raise InputError(
                f"{self.folder} holds a finished run with other settings "
                f"({'; '.join(changed[:8])}). Choose another run_dir, or use `lfmmi evaluate` on "
                "its final.ckpt."
            )
        if is_sound(self.final):
            return True
        if self.config.ensemble == 1 and not self.checkpointer.last.exists():
            raise InputError(
                f"{self.final}: damaged, with no last.ckpt to make it from. Restore a copy, or "
                "delete it to train from the start."
            )
        return False

    def complete(self) -> None:
        trainer, config = self.trainer, self.config
        data = self.load_data()
        if self.checkpointer.last.exists():
            system, done = self._resume(data)
        else:
            system, done = new_system(config.system, data), {"updates": 0, "epoch": 0}
        if config.aligner is not None and trainer.strategy.launcher is not None:
            # Lightning would start the other ranks only to fit. Their devices can help to align.
            trainer.strategy.launcher.launch(lambda: None, trainer=trainer)
        module = _prepared_module(config, system, data, trainer.strategy.root_device)
        self._set_epochs(data, done["epoch"])
        self._fit(module, data, done)
        if trainer.is_global_zero:
            self._combine(system, data)
        # Lightning gives every rank the weights of rank 0 at the start of a pass.
        self._test(module, data)

    def complete_ensemble(self, member_main: MemberMain) -> None:
        trainer, config = self.trainer, self.config
        if trainer.world_size > 1:
            raise InputError("An ensemble trains on one device. Set ensemble=null to use several.")
        if self.checkpointer.last.exists():
            raise InputError(
                f"{self.folder} holds a run of one network. Set ensemble=null to resume it, or "
                "choose another run_dir."
            )
        data = self.load_data()
        system = new_system(config.system, data)
        system.model.ensemble_weights([system.model])  # One that cannot is refused now.
        search = _prepared_module(config, system, data, trainer.strategy.root_device).search
        store_settings(self.folder, config.plain)
        logger.info("Training %d networks at once. The first reports here.", config.ensemble)
        train_members(config, member_main)
        finals = [folder / "final.ckpt" for folder in member_folders(config)]
        if not all(path.exists() for path in finals):
            raise OutOfTime
        module = SpeechModule(joined(system, [load_checkpoint(path).model for path in finals]))
        module.search = search
        _set_memory_budget(module.system, config)
        self.report.unlink(missing_ok=True)
        save_checkpoint(module.system, self.final)
        if data.corpus.val is not None:
            trainer.validate(module, datamodule=data, verbose=False)
        self._test(module, data)

    def try_out(self) -> None:
        """Lightning's `fast_dev_run`. It neither reads nor writes what a run resumes from."""
        trainer, config = self.trainer, self.config
        data = self.load_data()
        system = new_system(config.system, data)
        module = _prepared_module(config, system, data, trainer.strategy.root_device)
        self._ready_model(system)
        trainer.fit(module, datamodule=data)
        logger.info("The trial has passed. With trainer.fast_dev_run, no model is saved.")

    def review(self) -> None:
        """Show a finished run's results, or make them if it was stopped before it could."""
        logger.info("%s is already trained.", self.folder)
        if not self.report.exists():
            updates = max((int(row["step"]) for row in self.csv.rows()), default=0)
            compat.set_global_step(self.trainer, updates)
            self._resume_loggers(updates)
            data = self.load_data()
            self._test(SpeechModule(load_checkpoint(self.final)), data)
        elif self.trainer.is_global_zero:
            results = map(read_records, find_records(self.folder))
            print_table([compute_metrics(result) for result in results])

    def optimized_metric(self) -> float | None:
        """Its last value. A run need not have the default, as when it does not decode."""
        name = self.config.optimized_metric
        latest = {key: cell for row in self.csv.rows() for key, cell in row.items()}
        if name not in latest and name != "val/wer":
            raise InputError(
                f"optimized_metric={name} was never logged. {suggestion(name, latest)}"
            )
        return float(latest[name]) if name in latest else None

    def _resume(self, data: SpeechDataModule) -> tuple[System, dict[str, Any]]:
        """The model, and where the newest sound checkpoint stands, if the run can go on from it."""
        last = self.checkpointer.newest_sound()
        checkpoint, wanted = read_checkpoint(last), self.config.system.resumed(last)
        system = new_system(wanted, data)
        if model_changes(checkpoint["lfmmi"], system.describe()) and self._keeps_its_units(data):
            logger.warning("The transcripts now give other units. This run keeps its own.")
            system = new_system(replace(wanted, units_from=str(last)), data)
        if changed := model_changes(checkpoint["lfmmi"], system.describe()):
            raise InputError(
                f"{last} is of another model ({'; '.join(changed[:8])}). Restore those settings "
                "and that data to resume, or choose another run_dir."
            )
        # Lightning would restore them only after a frozen encoder's outputs have been cached.
        system.model.load_state_dict(model_weights(checkpoint))
        if last != self.checkpointer.last:
            checkpoint = resumable(checkpoint)
            also = ", and the scheduler," if self.config.scheduler.target else ""
            logger.warning("%s holds only weights, so the optimiser%s starts afresh.", last, also)
        elif not {"optimizer_states", "progress"} <= checkpoint.keys():
            raise InputError(
                f"{last} holds weights, but no optimiser state to resume from. "
                "Start a new run from it, with finetune_from or init_from."
            )
        logger.info("Resuming from %s, after update %d.", last, checkpoint["global_step"])
        if changed := changed_settings(self.folder, self.config.plain):
            logger.warning("The settings have changed: %s.", "; ".join(changed))
        return system, {
            "path": last,
            "updates": checkpoint["global_step"],
            **checkpoint["progress"]["data"],
        }

    def _keeps_its_units(self, data: SpeechDataModule) -> bool:
        """Whether other units may come of matching words otherwise than the first release did."""
        assert data.corpus.train is not None
        changed = changed_settings(self.folder, self.config.plain)
        return not any(
            each.startswith(("lang", "data", "model", "features")) for each in changed
        ) and matches_anew(data.corpus.train.texts, data.options.get("normalize_text", False))

    def _set_epochs(self, data: SpeechDataModule, epochs_done: int) -> None:
        trainer = self.trainer
        if self.config.trainer.get("max_epochs") == "auto" and trainer.max_steps < 0:
            trainer.fit_loop.max_epochs = automatic_epochs(data)
        epochs = -1 if trainer.max_epochs is None else trainer.max_epochs
        if 0 <= epochs < epochs_done:
            raise InputError(
                f"{self.checkpointer.last} has had {epochs_done} epochs, more than "
                f"trainer.max_epochs={epochs}. Raise that, or choose another run_dir."
            )
        if epochs > 0 and trainer.max_steps < 0 and trainer.is_global_zero:
            steps = data.steps_per_epoch(trainer.world_size)
            logger.info("Training for %d epochs of %d batches.", epochs, steps)

    def _resume_loggers(self, updates: int) -> None:
        for each in self.trainer.loggers if self.trainer.is_global_zero else []:
            if isinstance(each, Resumable):
                each.resume(updates)

    def _fit(self, module: SpeechModule, data: SpeechDataModule, done: dict[str, Any]) -> None:
        trainer, system, updates = self.trainer, module.system, done["updates"]
        self._resume_loggers(updates)
        if trainer.is_global_zero:
            # MLflow refuses a second value for a parameter.
            for each in [] if (self.folder / "config.yaml").exists() else trainer.loggers:
                each.log_hyperparams(dict(self.config.plain))
            store_settings(self.folder, self.config.plain)
            log_size(system, data)
        self._ready_model(system)
        trainer.callbacks += [_SameStart(updates), self.checkpointer]  # type: ignore[attr-defined]
        try:
            trainer.fit(module, datamodule=data, ckpt_path=done["path"] if updates else None)
        except (MisconfigurationException, RuntimeError) as error:
            # Such as a metric to monitor that this run does not have.
            if isinstance(error, RuntimeError) and not str(error).startswith("Early stopping"):
                raise
            raise InputError(str(error)) from None
        # With no step left to take, Lightning does not enter the loop that owes a validation.
        every = trainer.check_val_every_n_epoch
        ended = updates == trainer.max_steps > 0 and not done["steps"]
        if ended and every and done["epoch"] % every == 0:
            trainer.validate(module, datamodule=data, verbose=False)

    def _ready_model(self, system: System) -> None:
        device = self.trainer.strategy.root_device
        if device.type == "cuda" and "backend" in system.spec:
            check_backend(system.spec["backend"], device)
        if self.config.compile:
            _compile(system.model)

    def _combine(self, system: System, data: SpeechDataModule) -> None:
        plot_curves(self.csv.path, self.folder / "curves.png")
        system.model.to(self.trainer.strategy.root_device)
        earlier = self.checkpointer.earlier_epochs(math.ceil(data.epochs_done))
        # With no step taken, a fine-tuned model keeps its source's batch statistics too.
        if self.trainer.global_step or self.config.system.finetune is None:
            combine(system, earlier, data.train_subset_dataloader(rank=0, world_size=1))
        self.report.unlink(missing_ok=True)
        save_checkpoint(system, self.final)

    def _test(self, module: SpeechModule, data: SpeechDataModule) -> None:
        bind_data(data, module.system)
        _set_memory_budget(module.system, self.config)
        evaluation = Evaluation(self.trainer, module, data, str(self.final))
        results = [evaluation.run(name) for name in data.corpus.tests]
        if results and self.trainer.is_global_zero:
            print_table(write_results(results, self.folder))


class _SameStart(pl.Callback):
    def __init__(self, updates: int) -> None:
        self._updates = updates

    def setup(self, *_: Any, **__: Any) -> None:
        if len(set(gathered([self._updates]))) > 1:
            raise InputError("Only some ranks find last.ckpt. Put run_dir on a shared file system.")


def _compile(model: Model) -> None:
    """Compile the encoder's repeated blocks, or all of an encoder that has none.

    The blocks share their compiled code, and do most of the work. Inductor fails on the strides
    of the subsampling convolutions before them when the number of frames varies.
    """
    encoder = model.encoder if model.takes_audio else model
    stacks = (child for child in encoder.children() if isinstance(child, nn.ModuleList))
    for part in [block for stack in stacks for block in stack] or [encoder]:
        part.compile(dynamic=True)
