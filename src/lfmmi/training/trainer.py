"""Lightning's Trainer, from the `trainer.*` settings."""

import inspect
import logging
import sys
import warnings
from collections.abc import Mapping
from typing import Any

import pytorch_lightning as pl
from lightning_fabric.utilities.exceptions import MisconfigurationException
from lightning_fabric.utilities.warnings import PossibleUserWarning
from pytorch_lightning.callbacks import RichProgressBar

from lfmmi.errors import InputError
from lfmmi.settings import suggestion
from lfmmi.training.saving import CheckpointFiles

# The sampler deals batches to the ranks itself, and has a loader for each epoch.
_FIXED = {"use_distributed_sampler": False, "reload_dataloaders_every_n_epochs": 1}
_OURS = {*_FIXED, "callbacks", "logger", "plugins", "enable_checkpointing"}


def make_trainer(
    settings: Mapping[str, Any],
    *,
    callbacks: tuple[pl.Callback, ...] = (),
    loggers: tuple[pl.loggers.Logger, ...] = (),
) -> pl.Trainer:
    known = inspect.signature(pl.Trainer).parameters.keys() - _OURS
    for key in settings.keys() - known:
        why = "lfmmi sets it." if key in _OURS else suggestion(key, known, "trainer.")
        raise InputError(f"There is no setting trainer.{key}. {why}")
    _quieten()
    # A log file gets one line a validation instead of a bar.
    options = {
        "enable_progress_bar": sys.stdout.isatty(),
        "enable_model_summary": False,
        **settings,
    }
    bar = [RichProgressBar()] if options["enable_progress_bar"] else []
    try:
        return pl.Trainer(
            **options,
            **_FIXED,  # type: ignore[arg-type]
            callbacks=[*callbacks, *bar],
            logger=list(loggers) or False,
            plugins=[CheckpointFiles()],
            enable_checkpointing=bool(callbacks),
        )
    except (MisconfigurationException, TypeError, ValueError) as error:
        raise InputError(f"The trainer settings do not work here: {error}") from None


def _quieten() -> None:
    """Drop Lightning's banners, and its advice about choices that are deliberate here."""
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", category=PossibleUserWarning)
    warnings.filterwarnings("ignore", message=".*LeafSpec.*")
