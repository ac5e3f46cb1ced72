"""Lightning's Trainer: built from the `trainer.*` settings."""

import logging
import re
import sys
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.callbacks import Checkpoint, ProgressBar
from pytorch_lightning.plugins import CheckpointIO, ClusterEnvironment
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from lfmmi.errors import InputError
from lfmmi.runs.progress_bar import CompactProgressBar
from lfmmi.runs.ranks import check_ranks, cluster_environment, following_launcher
from lfmmi.training import compat
from lfmmi.training.callbacks.checkpoints import CheckpointFiles
from lfmmi.training.callbacks.tf32 import TensorFloat32
from lfmmi.training.config import check_keys
from lfmmi.training.hardware import has_fast_bf16, usable_accelerator
from lfmmi.training.trainer import prepare_trainer

logger = logging.getLogger(__name__)

# Lightning's banners, and its advice about choices that are deliberate here.
_BANNERS = re.compile(
    r"[GTH]PU available|💡|Restor(ing|ed) |Loaded model weights|`Trainer[.(]|Using b?f?(loat)?16"
    r"|LOCAL_RANK|Initializing distributed|-+\ndistributed_backend|Trainer already configured"
    r"|You are using a CUDA device .* Tensor Cores"
)
_ADVICE = (
    "The number of training batches|Using `DistributedSampler`"
    "|The `srun` command|GPU available but not used|.*LeafSpec"
)


def make_trainer(settings: Mapping[str, Any]) -> pl.Trainer:
    """Callbacks, loggers and plugins are objects: one, a list, or a mapping of names."""
    check_keys("trainer", settings, pl.Trainer)
    _quieten()
    callbacks = listed(settings.get("callbacks"), pl.Callback, "callbacks")
    own_bar = any(isinstance(callback, ProgressBar) for callback in callbacks)
    # A log file gets one line a validation instead of a bar.
    bar = settings.get("enable_progress_bar", own_bar or sys.stderr.isatty())
    if bar and not own_bar:
        callbacks = [*callbacks, CompactProgressBar()]
    plugins = [*listed(settings.get("plugins"), object, "trainer.plugins")]
    if not _has(plugins, CheckpointIO):
        plugins.append(CheckpointFiles())
    if not _has(plugins, ClusterEnvironment) and (environment := cluster_environment()):
        plugins.append(environment)
    options = {
        "enable_model_summary": False,
        "enable_checkpointing": _has(callbacks, Checkpoint),
        **settings,
        "accelerator": usable_accelerator(settings.get("accelerator", "auto")),
        "callbacks": callbacks,
        "enable_progress_bar": bar,
        "logger": listed(settings.get("logger"), pl.loggers.Logger, "logger") or False,
        "plugins": plugins,
        "gradient_clip_val": settings.get("gradient_clip_val") or 0,  # None would clip at 5.
        "max_time": None,  # Lightning would end the run there. The Checkpointer only pauses it.
    }
    if options.get("max_epochs") == "auto":
        options["max_epochs"] = -1  # The run sets it, once it has seen the data.
    if options.get("precision") == "auto":
        fast = has_fast_bf16(options["accelerator"])
        options["precision"] = "bf16-mixed" if fast else "32-true"
    if any(isinstance(plugin, pl.plugins.Precision) for plugin in plugins):
        options["precision"] = None
    try:
        trainer = pl.Trainer(**following_launcher(options, environment))
    except InputError:
        raise
    except (ImportError, MisconfigurationException, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"The trainer settings do not work here: {error}") from None
    prepare_trainer(trainer)
    if trainer.strategy.root_device.type == "cuda":
        trainer.callbacks.append(TensorFloat32())  # type: ignore[attr-defined]
    # A spawned rank would take the run's state, and its signal handlers, away with it.
    if compat.launch_as_scripts(trainer) and trainer.is_global_zero:
        logger.info("The ranks are started as with trainer.strategy=ddp, so that they can resume.")
    check_ranks(trainer, environment)
    compat.disable_signal_handlers(trainer)
    return trainer


def listed(value: Any, kind: type, section: str) -> list[Any]:
    """The objects of a setting that takes none, one, a list, or a mapping of names."""
    values = list(value.values()) if isinstance(value, Mapping) else value
    if not isinstance(values, list | tuple):
        values = [values]
    found = [item for item in values if item is not None and not isinstance(item, bool)]
    for item in found:
        if not isinstance(item, kind) or isinstance(item, str | Mapping):
            raise InputError(
                f"{section} holds {item!r}, which Lightning cannot use there. Name a class, as in "
                f"+{section}.NAME._target_=CLASS."
            )
    return found


def _has(objects: Sequence[Any], kind: type) -> bool:
    return any(isinstance(item, kind) for item in objects)


def _quieten() -> None:
    for name in ("pytorch_lightning", "lightning_fabric"):
        for part in ("utilities.rank_zero", "utilities.distributed", "accelerators.cuda"):
            logging.getLogger(f"{name}.{part}").addFilter(_is_not_a_banner)
    warnings.filterwarnings("ignore", message=_ADVICE)


def _is_not_a_banner(record: logging.LogRecord) -> bool:
    return not _BANNERS.match(record.getMessage())
