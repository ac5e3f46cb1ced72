"""A training run: prepare, fit or resume, combine, evaluate."""

from __future__ import annotations

import logging
import math
from contextlib import closing
from pathlib import Path

import pytorch_lightning as pl
from torch import nn

from lfmmi.checkpoint import System, load_checkpoint, read_checkpoint, save_checkpoint
from lfmmi.data.corpus import Corpus
from lfmmi.data.datamodule import SpeechDataModule
from lfmmi.data.sources.load import load_corpus
from lfmmi.errors import InputError
from lfmmi.evaluation.curves import plot_curves
from lfmmi.evaluation.figures import compute_figures
from lfmmi.evaluation.records import read_records
from lfmmi.evaluation.results import find_records, write_results
from lfmmi.evaluation.tables import print_table
from lfmmi.kernels.selfcheck import check_backend
from lfmmi.models.base import Model
from lfmmi.recognizer.searches import Search, decode_config, make_search
from lfmmi.settings import configured
from lfmmi.training.chunking import chunked
from lfmmi.training.combine import combine
from lfmmi.training.differences import model_changes
from lfmmi.training.epochs import automatic_epochs
from lfmmi.training.evaluation import Evaluation
from lfmmi.training.history import History
from lfmmi.training.module import SpeechModule
from lfmmi.training.optim import OptimConfig
from lfmmi.training.position import Position
from lfmmi.training.preparation import Settings, data_module, log_size, new_system
from lfmmi.training.ranks import running
from lfmmi.training.run_folder import changed_settings, occupied, store_settings
from lfmmi.training.saving import OutOfTime, SaveConfig, Saver
from lfmmi.training.signals import Interruptions
from lfmmi.training.trainer import make_trainer

logger = logging.getLogger(__name__)


def train(settings: Settings) -> None:
    """Carry the run in `settings["run_dir"]` to its end, from wherever it stands.

    A signal ends it with SystemExit, after it has been saved.
    """
    trainer = make_trainer(settings["trainer"])
    run = _Run(trainer, settings)
    with running(trainer), occupied(run.folder, trainer.global_rank), run.interruptions:
        try:
            if run.final.exists():
                run.review()
            else:
                run.complete()
        except OutOfTime:
            logger.info("Stopped at trainer.max_time, unfinished. The same command carries on.")
        else:
            logger.info("The model is %s", run.final)


class _Run:
    """Every rank must make the same calls."""

    def __init__(self, trainer: pl.Trainer, settings: Settings) -> None:
        self.trainer, self.settings = trainer, settings
        self.folder = Path(settings["run_dir"])
        self.final = self.folder / "final.ckpt"
        self.report = self.folder / "report.html"  # The last file that a run writes.
        self.optim = configured(OptimConfig, "optim", settings["optim"])
        self.interruptions = Interruptions(trainer.global_rank)
        self.history = History(self.folder / "logs")
        self.saver = Saver(
            self.folder / "checkpoints",
            configured(SaveConfig, "save", settings["save"]),
            self.interruptions,
            settings["trainer"].get("max_time"),
        )
        if settings["trainer"].get("max_epochs") in (None, -1) and trainer.max_steps < 0:
            raise InputError(
                "The learning rate's schedule needs an end. Set trainer.max_epochs or max_steps."
            )

    def complete(self) -> None:
        trainer, settings, corpus = self.trainer, self.settings, self._corpus()
        resuming = self.saver.last.exists()
        system = new_system({**settings, "init_from": None} if resuming else settings, corpus)
        position = self._position(system) if resuming else None
        corpus = chunked(corpus, system, settings, trainer.strategy.root_device)
        data = data_module(system, corpus, settings)
        search = make_search(system, decode_config(system, {}))
        # A fault in the test data should not wait for the end of training.
        data.prepare("train", *(["val"] if corpus.val else []), *corpus.tests)
        self._set_epochs(data, position)
        data.trainer = trainer
        module = SpeechModule(system, data, search, self.optim, settings["seed"], self.history)
        with closing(self.history):
            self._fit(module, position)
        if trainer.is_global_zero:
            self._combine(module)
        # Lightning gives every rank the weights of rank 0 at the start of a pass.
        self._test(Evaluation(trainer, system, data, str(self.final)), search)

    def review(self) -> None:
        """Show a finished run's results, or make them if it was stopped before it could."""
        if changed := changed_settings(self.folder, self.settings):
            raise InputError(
                f"{self.folder} holds a finished run with other settings "
                f"({'; '.join(changed[:8])}). Choose another run_dir, or use `lfmmi evaluate` on "
                "its final.ckpt."
            )
        logger.info("%s is already trained.", self.folder)
        if not self.report.exists():
            system = load_checkpoint(self.final)
            data = data_module(system, self._corpus(), self.settings)
            search = make_search(system, decode_config(system, {}))
            self._test(Evaluation(self.trainer, system, data, str(self.final)), search)
        elif self.trainer.is_global_zero:
            results = map(read_records, find_records(self.folder))
            print_table([compute_figures(result) for result in results])

    def _corpus(self) -> Corpus:
        cache_dir, kind = Path(self.settings["cache_dir"]), self.settings["features"]["kind"]
        return load_corpus(self.settings["data"], cache_dir=cache_dir, feature_kind=kind)

    def _position(self, system: System) -> Position:
        """Where `last.ckpt` stands, if this run can carry on from it."""
        last, checkpoint = self.saver.last, read_checkpoint(self.saver.last)
        if changed := model_changes(checkpoint["lfmmi"], system.describe()):
            raise InputError(
                f"{last} is of another model ({'; '.join(changed[:8])}). Restore those settings "
                "and that data to resume, or choose another run_dir."
            )
        if not {"optimizer_states", "progress"} <= checkpoint.keys():
            raise InputError(
                f"{last} holds weights, but no optimiser state to resume from. "
                "Start a new run from it, with init_from."
            )
        position = Position.of(checkpoint)
        logger.info("Resuming from %s, after update %d.", last, position.updates)
        if changed := changed_settings(self.folder, self.settings):
            logger.warning("The settings have changed: %s.", "; ".join(changed))
        return position

    def _set_epochs(self, data: SpeechDataModule, position: Position | None) -> None:
        trainer = self.trainer
        if self.settings["trainer"].get("max_epochs") == "auto" and trainer.max_steps < 0:
            trainer.fit_loop.max_epochs = automatic_epochs(data)
        epochs = -1 if trainer.max_epochs is None else trainer.max_epochs
        if position and 0 <= epochs < position.epochs:
            raise InputError(
                f"{self.saver.last} has had {position.epochs} epochs, more than "
                f"trainer.max_epochs={epochs}. Raise that, or choose another run_dir."
            )
        if epochs > 0 and trainer.max_steps < 0 and trainer.is_global_zero:
            steps = data.steps_per_epoch(trainer.world_size)
            logger.info("Training for %d epochs of %d batches.", epochs, steps)

    def _fit(self, module: SpeechModule, position: Position | None) -> None:
        trainer, system, last = self.trainer, module.system, self.saver.last
        if trainer.is_global_zero:
            store_settings(self.folder, self.settings)
            log_size(system, module.data)
            self.history.open(position.updates if position else 0)
        if trainer.strategy.root_device.type == "cuda" and "backend" in system.spec:
            check_backend(system.spec["backend"], trainer.strategy.root_device)
        if self.settings["compile"]:
            _compile(system.model)
        module.resuming = position is not None
        if position and self._validation_is_owed(position):
            trainer.validate(module, ckpt_path=last, verbose=False)
        trainer.callbacks.append(self.saver)  # type: ignore[attr-defined]
        trainer.fit(module, ckpt_path=last if position else None)
        if module.skipped_steps or module.dropped_utterances:
            logger.warning(
                "%d updates were skipped, and %d utterances were left out of at least one.",
                module.skipped_steps,
                len(module.dropped_utterances),
            )

    def _validation_is_owed(self, position: Position) -> bool:
        """Whether the run was stopped between the end of an epoch and of its validation."""
        every = self.trainer.check_val_every_n_epoch
        due = not position.batches_in_epoch and every and position.epochs % every == 0
        return bool(due) and not self.history.has_validation(position.updates)

    def _combine(self, module: SpeechModule) -> None:
        system, data = module.system, module.data
        plot_curves(self.history.table, self.folder / "curves.png")
        system.model.to(self.trainer.strategy.root_device)
        earlier = self.saver.earlier_epochs(math.ceil(data.epochs_done))
        combine(system, earlier, data.train_subset_dataloader(rank=0, world_size=1))
        self.report.unlink(missing_ok=True)
        save_checkpoint(system, self.final)

    def _test(self, evaluation: Evaluation, search: Search) -> None:
        results = [evaluation.run(name, search) for name in evaluation.data.corpus.tests]
        if results and self.trainer.is_global_zero:
            print_table(write_results(results, self.folder))


def _compile(model: Model) -> None:
    """Compile the encoder's repeated blocks, or all of an encoder that has none.

    The blocks share their compiled code, and do most of the work. Inductor fails on the strides
    of the subsampling convolutions before them when the number of frames varies.
    """
    encoder = model.encoder if model.takes_audio else model
    stacks = (child for child in encoder.children() if isinstance(child, nn.ModuleList))
    for part in [block for stack in stacks for block in stack] or [encoder]:
        part.compile(dynamic=True)
