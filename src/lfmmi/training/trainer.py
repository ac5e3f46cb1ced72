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
from pytorch_lightning.strategies import DDPStrategy, SingleDeviceStrategy

from lfmmi.errors import InputError
from lfmmi.settings import suggestion
from lfmmi.training.ranks import check_ranks, cluster_environment, following_launcher
from lfmmi.training.saving import CheckpointFiles

# The sampler deals batches to the ranks itself, and has a loader for each epoch.
_FIXED = {"use_distributed_sampler": False, "reload_dataloaders_every_n_epochs": 1}
_OURS = {*_FIXED, "callbacks", "logger", "plugins", "enable_checkpointing"}


def make_trainer(settings: Mapping[str, Any]) -> pl.Trainer:
    known = inspect.signature(pl.Trainer).parameters.keys() - _OURS
    for key in settings.keys() - known:
        why = "lfmmi sets it." if key in _OURS else suggestion(key, known, "trainer.")
        raise InputError(f"There is no setting trainer.{key}. {why}")
    _quieten()
    # A log file gets one line a validation instead of a bar.
    options = {
        "enable_progress_bar": sys.stdout.isatty(),
        "enable_model_summary": False,
        # Metrics and graph layouts that were made in inference mode could not be trained with.
        "inference_mode": False,
        **settings,
        "max_time": None,  # Lightning would end the run there. The Saver only pauses it.
    }
    if options.get("max_epochs") == "auto":
        options["max_epochs"] = -1  # The run sets it, once it has seen the data.
    environment = cluster_environment()
    try:
        trainer = pl.Trainer(
            **following_launcher(options, environment),
            **_FIXED,  # type: ignore[arg-type]
            callbacks=[RichProgressBar()] if options["enable_progress_bar"] else [],
            logger=False,
            plugins=[CheckpointFiles(), *([environment] if environment else [])],
            enable_checkpointing=False,
        )
    except InputError:
        raise
    except (ImportError, MisconfigurationException, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"The trainer settings do not work here: {error}") from None
    strategy = trainer.strategy
    # With spawn or fork, the trained model would stay behind in the child processes.
    separate = type(strategy) is DDPStrategy and strategy._start_method == "popen"
    if not (separate or isinstance(strategy, SingleDeviceStrategy)):
        raise InputError(f"trainer.strategy={options.get('strategy')} is not supported. Use ddp.")
    check_ranks(trainer, environment)
    # Lightning's SIGTERM handler starts a collective in the middle of a step, and saves nothing.
    trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
    return trainer


def _quieten() -> None:
    """Drop Lightning's banners, and its advice about choices that are deliberate here."""
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", category=PossibleUserWarning)
    warnings.filterwarnings("ignore", message=".*LeafSpec.*")
