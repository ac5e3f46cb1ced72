"""A training run: prepare, fit or resume, combine, evaluate."""

from __future__ import annotations

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from lfmmi.data.datamodule import SpeechDataModule
from lfmmi.data.model_inputs import ModelInputs
from lfmmi.errors import InputError
from lfmmi.evaluation.folder import REPORT_FILE
from lfmmi.evaluation.report.curves import plot_curves
from lfmmi.files.atomic import write_text
from lfmmi.files.outputs import named_paths
from lfmmi.models.checkpoint import System, save_checkpoint
from lfmmi.runs.config import TrainConfig
from lfmmi.runs.devices import ready_for_device, with_device_defaults
from lfmmi.runs.ensemble import MemberMain, joined_members, started_member, train_members
from lfmmi.runs.epochs import log_plan, set_epochs
from lfmmi.runs.final_test import FinalTest
from lfmmi.runs.folder import RunFolder
from lfmmi.runs.prepare import prepared_module, set_memory_budget
from lfmmi.runs.ranks import running
from lfmmi.runs.record import RunRecord, current_record
from lfmmi.runs.resume import Start, changes_in, check_finished, check_stopped, resume_point
from lfmmi.runs.targets import trainer_arguments
from lfmmi.runs.trainer import make_trainer
from lfmmi.support.distributed import gathered
from lfmmi.support.settings import suggestion
from lfmmi.training import compat
from lfmmi.training.callbacks.checkpoints import Checkpointer, OutOfTime, is_intact
from lfmmi.training.callbacks.preemption import Interruptions
from lfmmi.training.combine import combine
from lfmmi.training.loggers import CSVLogger, Resumable, finishing
from lfmmi.training.module import SpeechModule
from lfmmi.training.preparation import log_size, new_system, read_data, restored_system

logger = logging.getLogger(__name__)


def train(
    config: TrainConfig, member_main: MemberMain, config_files: Sequence[Path] = ()
) -> float | None:
    """Carry the run to its end, from wherever it stands, and return its `optimized_metric`.

    A signal ends it with SystemExit, after it has been saved.

    Args:
        config_files: those that the settings were read from.
    """
    return _Run(with_device_defaults(config), member_main, config_files).carry_out()


def train_member(config: TrainConfig) -> None:
    """`train` for a member of an ensemble. It is not tested, and follows its ensemble's changes."""
    _Run(config, None, ()).carry_out()


class _Run:
    """Every rank must make the same calls.

    Args:
        member_main: None if the run is itself a member.
    """

    def __init__(
        self, config: TrainConfig, member_main: MemberMain | None, config_files: Sequence[Path]
    ) -> None:
        self.config, self.member_main = config, member_main
        self.has_unlabeled = config.data.options.get("unlabeled") is not None
        self.folder = folder = RunFolder(config.run_dir)
        # A run may be given its own stored settings again.
        own = folder.config.resolve() if folder.stored_settings() else None
        self.inputs = list(named_paths(config.settings))
        self.inputs += [path for path in config_files if path.resolve() != own]
        arguments = {"default_root_dir": config.run_dir, **trainer_arguments(config.settings)}
        self.trainer = trainer = make_trainer(arguments)
        self.is_trial = bool(trainer.fast_dev_run)  # type: ignore[attr-defined]
        self.interruptions = Interruptions(trainer.global_rank)
        self.checkpointer = Checkpointer(
            folder.checkpoints, config.save, self.interruptions, arguments.get("max_time")
        )
        self.final_test = FinalTest(trainer, config, folder, self.inputs)
        # A scheduler of the user's own needs no end, so -1 may leave that to a callback.
        endless = (None,) if config.scheduler.target else (None, -1)
        if arguments.get("max_epochs") in endless and trainer.max_steps < 0:
            raise InputError(
                "The learning rate's schedule needs an end. Set trainer.max_epochs or max_steps."
            )
        # The curves and the optimized metric are read from it, so every run has one.
        tables = [table for table in trainer.loggers if isinstance(table, CSVLogger)]
        self.csv = tables[0] if tables else CSVLogger(folder.logs)
        if not (tables or self.is_trial):
            trainer.loggers = [*trainer.loggers, self.csv]

    def carry_out(self) -> float | None:
        trainer, config, folder = self.trainer, self.config, self.folder
        if trainer.is_global_zero:
            more = [self.csv.path, folder.labels] if self.has_unlabeled else [self.csv.path]
            folder.check_outputs(self.inputs, config.overwrite, more)
        with running(trainer), folder.locked(trainer.global_rank), self.interruptions:
            try:
                with finishing(trainer.loggers):
                    if self.is_trial:
                        self._try_out()
                        return None
                    if self._is_finished():
                        self._review()
                    elif config.ensemble > 1:
                        self._train_ensemble()
                    else:
                        self._train()
            except OutOfTime:
                logger.info("Stopped at trainer.max_time, unfinished. The same command carries on.")
                return None
            logger.info("The model is %s", folder.final)
            if trainer.is_global_zero and self.final_test.is_done():
                logger.info("The report is %s", folder.path / REPORT_FILE)
            return self._optimized_metric() if trainer.is_global_zero else None

    def _load_data(self, *, resuming: bool = False) -> SpeechDataModule:
        config = self.config.data
        if resuming:  # The limit is for data that no run has trained on yet.
            config = replace(config, loader=replace(config.loader, max_skipped=1))
        # A member is not tested, but it too must keep the test audio out of the unlabeled set.
        reads_test = self.member_main is not None or self.has_unlabeled
        splits = ("train", "val", "test") if reads_test else ("train", "val")
        return read_data(SpeechDataModule, config, splits, ModelInputs(self.config.features))

    def _is_finished(self) -> bool:
        """A damaged final.ckpt is made again, if there is a checkpoint to make it from."""
        folder = self.folder
        if not folder.is_finished():
            return False
        try:
            record = current_record(self.config.settings, self._load_data())
        except InputError as error:
            logger.warning("The data cannot be compared with this run's. %s", error)
            record = current_record(self.config.settings, None)
        if self.member_main is None and folder.can_resume() and changes_in(folder, record):
            check_stopped(folder, record)
            folder.final.unlink()  # Or the ensemble would join it, if this start is cut short.
            return False
        check_finished(folder, record)
        if is_intact(folder.final):
            return True
        if self.config.ensemble == 1 and not folder.can_resume():
            raise InputError(
                f"{folder.final}: damaged, with no last.ckpt to make it from. Restore a copy, or "
                "delete it to train from the start."
            )
        return False

    def _train(self) -> None:
        trainer, config, folder = self.trainer, self.config, self.folder
        resuming = folder.can_resume()
        data = self._load_data(resuming=resuming)
        self.final_test.check_outputs(data)
        record = current_record(config.settings, data)
        if resuming:
            record = check_stopped(folder, record)
            start, checkpoint = resume_point(self.checkpointer, config.scheduler.target is not None)
            system = restored_system(checkpoint, config.system, data)
            del checkpoint  # Lightning reads the optimiser's state itself.
        else:
            start, system = Start(), new_system(config.system, data)
        if config.aligner is not None and trainer.strategy.launcher is not None:
            # Lightning would start the other ranks only to fit. Their devices can help to align.
            trainer.strategy.launcher.launch(lambda: None, trainer=trainer)
        module = prepared_module(config, system, data, trainer.strategy.root_device)
        set_epochs(trainer, config.settings["trainer"].get("max_epochs"), data, start)
        self._fit(module, data, start, record)
        if trainer.is_global_zero:
            self._write_labels(data)
            self._combine(system, data)
            self._save_final(module)
        if self.member_main is not None:
            # Lightning gives every rank the weights of rank 0 at the start of a pass.
            self.final_test.run(module, data)

    def _train_ensemble(self) -> None:
        trainer, config, folder = self.trainer, self.config, self.folder
        assert self.member_main is not None
        if trainer.world_size > 1:
            raise InputError("An ensemble trains on one device. Set ensemble=null to use several.")
        if folder.can_resume():
            raise InputError(
                f"{folder.path} holds a run of one network. Set ensemble=null to resume it, or "
                "choose another run_dir."
            )
        members = [folder.member(index) for index in range(config.ensemble)]
        for member in members:
            member.check_outputs(self.inputs, config.overwrite)
        checkpoint = started_member(members)
        data = self._load_data(resuming=checkpoint is not None)
        self.final_test.check_outputs(data)
        record = current_record(config.settings, data)
        if checkpoint is None:
            system = new_system(config.system, data)
        else:
            record = check_stopped(folder, record)
            system = restored_system(checkpoint, config.system, data)
        system.model.ensemble_weights([system.model])  # Refuses a model that cannot be joined.
        single = prepared_module(config, system, data, trainer.strategy.root_device)
        folder.store(record)
        logger.info("Training %d networks at once. The first reports here.", config.ensemble)
        train_members(config, members, self.member_main)
        if not all(member.is_finished() for member in members):
            raise OutOfTime
        module = SpeechModule(joined_members(single.system, members))
        module.search = single.search
        set_memory_budget(module.system, config)
        self._save_final(module)
        if data.corpus.val is not None:
            trainer.validate(module, datamodule=data, verbose=False)
        self.final_test.run(module, data)

    def _try_out(self) -> None:
        """Lightning's `fast_dev_run`. It neither reads nor writes what a run resumes from."""
        device = self.trainer.strategy.root_device
        data = self._load_data()
        system = new_system(self.config.system, data)
        module = prepared_module(self.config, system, data, device)
        ready_for_device(system, device, self.config.compile)
        self.trainer.fit(module, datamodule=data)
        logger.info("The trial has passed. With trainer.fast_dev_run, no model is saved.")

    def _review(self) -> None:
        """Show a finished run's results, or make them if it was stopped before it could."""
        logger.info("%s is already trained.", self.folder.path)
        if self.final_test.is_done():
            self.final_test.show()
        elif self.member_main is not None:
            data = self._load_data(resuming=True)
            self.final_test.check_outputs(data)
            updates = max((int(row["step"]) for row in self.csv.rows()), default=0)
            compat.set_global_step(self.trainer, updates)
            self._resume_loggers(updates)
            self.final_test.run_stored(data)

    def _optimized_metric(self) -> float | None:
        """Its last value. A run that does not decode has no val/wer, which is not an error."""
        name = self.config.optimized_metric
        latest = {key: cell for row in self.csv.rows() for key, cell in row.items()}
        if name not in latest and name != "val/wer":
            raise InputError(
                f"optimized_metric={name} was never logged. {suggestion(name, latest)}"
            )
        return float(latest[name]) if name in latest else None

    def _resume_loggers(self, updates: int) -> None:
        if self.trainer.is_global_zero:
            for run_logger in self.trainer.loggers:
                if isinstance(run_logger, Resumable):
                    run_logger.resume(updates)

    def _fit(
        self, module: SpeechModule, data: SpeechDataModule, start: Start, record: RunRecord
    ) -> None:
        trainer, system, updates = self.trainer, module.system, start.updates
        if trainer.is_global_zero:
            is_first_start = not self.folder.holds_run()
            self.folder.store(record)
            self._resume_loggers(updates)
            if is_first_start:  # MLflow refuses a second value for a parameter.
                for run_logger in trainer.loggers:
                    run_logger.log_hyperparams(dict(self.config.settings))
            log_size(system, data)
            log_plan(trainer, data)
        ready_for_device(system, trainer.strategy.root_device, self.config.compile)
        trainer.callbacks += [_SameStart(updates), self.checkpointer]  # type: ignore[attr-defined]
        try:
            trainer.fit(module, datamodule=data, ckpt_path=start.path if updates else None)
        except (MisconfigurationException, RuntimeError) as error:
            # Such as a metric to monitor that this run does not have.
            if isinstance(error, RuntimeError) and not str(error).startswith("Early stopping"):
                raise
            raise InputError(str(error)) from None
        # With no step left to take, Lightning does not enter the loop that owes a validation.
        every = trainer.check_val_every_n_epoch
        ended = updates == trainer.max_steps > 0 and not start.steps
        if ended and every and start.epochs % every == 0:
            trainer.validate(module, datamodule=data, verbose=False)

    def _write_labels(self, data: SpeechDataModule) -> None:
        if data.labels is not None:
            labels = zip(data.unlabeled_pieces.ids, data.labels, strict=True)
            lines = (f"{key} {text}".rstrip() + "\n" for key, text in labels)
            write_text(self.folder.labels, "".join(lines))

    def _combine(self, system: System, data: SpeechDataModule) -> None:
        plot_curves(self.csv.path, self.folder.curves)
        system.model.to(self.trainer.strategy.root_device)
        earlier = self.checkpointer.earlier_epochs(math.ceil(data.epochs_done))
        # With no step taken, a fine-tuned model keeps its source's batch statistics too.
        if self.trainer.global_step or self.config.system.finetune_from is None:
            combine(system, earlier, data.train_subset_dataloader(rank=0, world_size=1))

    def _save_final(self, module: SpeechModule) -> None:
        self.final_test.forget()
        save_checkpoint(module.system, self.folder.final)


class _SameStart(pl.Callback):
    def __init__(self, updates: int) -> None:
        self._updates = updates

    def setup(self, *_: Any, **__: Any) -> None:
        if len(set(gathered([self._updates]))) > 1:
            raise InputError("Only some ranks find last.ckpt. Put run_dir on a shared file system.")
