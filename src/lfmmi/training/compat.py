"""Every use of Lightning's private state. `tests/training/test_compat.py` fails when it moves."""

from subprocess import Popen
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.strategies import DDPStrategy
from torch.nn import Module
from torch.nn.parallel import DistributedDataParallel


def set_global_step(trainer: pl.Trainer, updates: int) -> None:
    loop = trainer.fit_loop.epoch_loop
    _set(loop.automatic_optimization.optim_progress.optimizer.step.total, updates)
    loop._batches_that_stepped = updates  # The step that `self.log` gives the loggers.


def restore_loops(trainer: pl.Trainer, epochs: int, batches: int, mid_epoch: bool) -> None:
    """Place the loops after `epochs` whole epochs and `batches` in all.

    In the middle of an epoch, follow it with `resume_epoch` once training starts.
    """
    loop = trainer.fit_loop
    tracker: Any
    for tracker in (loop.epoch_progress.total, loop.epoch_progress.current):
        _set(tracker, epochs)
        tracker.ready = tracker.started = epochs + mid_epoch
    _set(loop.epoch_loop.batch_progress.total, batches)
    if mid_epoch:
        loop.restarting = True


def resume_epoch(trainer: pl.Trainer, batches: int, validated: bool) -> None:
    """Go on after an epoch's first `batches`, with the validation that is due there unless done."""
    loop = trainer.fit_loop.epoch_loop
    _set(loop.batch_progress.current, batches)
    loop.batch_progress.is_last_batch = batches >= trainer.num_training_batches
    assert trainer.fit_loop._data_fetcher is not None
    if loop._should_check_val_fx(trainer.fit_loop._data_fetcher):
        loop._batches_that_stepped -= 1  # It is counted after the validation.
        if not validated:
            total: Any = loop.val_loop.batch_progress.total
            total.ready = total.started = total.processed + 1
            loop.val_loop.update_restart_stage()


def end_restart(trainer: pl.Trainer) -> None:
    """Lightning would not step a plateau scheduler at the end of an epoch that was resumed."""
    trainer.fit_loop._restarting = False


def is_accumulating(trainer: pl.Trainer) -> bool:
    """Whether further batches come before the optimiser steps."""
    return trainer.fit_loop._should_accumulate()


def flush_step_metrics(trainer: pl.Trainer) -> None:
    """Give the loggers what this batch logged, as Lightning would after `on_train_batch_end`."""
    trainer._logger_connector.on_batch_end()
    trainer._logger_connector.update_train_step_metrics()


def disable_inference_mode(trainer: pl.Trainer) -> None:
    """Graph layouts that were cached in inference mode could not be trained with."""
    for loop in (trainer.validate_loop, trainer.test_loop, trainer.predict_loop):
        loop.inference_mode = False


def disable_signal_handlers(trainer: pl.Trainer) -> None:
    """Lightning's SIGTERM handler starts a collective in mid-step, and saves nothing."""
    trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]


def launch_as_scripts(trainer: pl.Trainer) -> bool:
    """Have DDP run the command again for each rank. Return whether it would have spawned them."""
    strategy = trainer.strategy
    if not isinstance(strategy, DDPStrategy) or strategy._start_method == "popen":
        return False
    strategy._start_method = "popen"
    strategy._configure_launcher()
    return True


def build_ddp_on_default_stream(strategy: DDPStrategy) -> None:
    """Lightning builds DDP on a side stream, which only CUDA graphs need.

    Every backward pass then has to synchronise with that stream, and torch warns of it.
    """

    def wrap(model: Module) -> DistributedDataParallel:
        devices = strategy.determine_ddp_device_ids()
        return DistributedDataParallel(model, device_ids=devices, **strategy._ddp_kwargs)

    if type(strategy)._setup_model is DDPStrategy._setup_model:  # A subclass's own is kept.
        strategy._setup_model = wrap  # type: ignore[method-assign]


def take_child_ranks(trainer: pl.Trainer) -> list[Popen]:
    """The ranks that this process started. Lightning no longer kills it for their exit status."""
    watched = getattr(trainer.strategy.launcher, "procs", [])
    children = list(watched)
    watched.clear()
    return children


def _set(tracker: Any, count: int) -> None:
    for stage in tracker.state_dict():
        setattr(tracker, stage, count)
