"""Checking Lightning's Trainer, whoever built it."""

import warnings

import pytorch_lightning as pl
from pytorch_lightning import strategies

from lfmmi.errors import InputError
from lfmmi.training import compat

_SHARDED = (strategies.DeepSpeedStrategy, strategies.FSDPStrategy, strategies.ModelParallelStrategy)


def prepare_trainer(trainer: pl.Trainer) -> None:
    """Set right, or refuse, the settings that would give wrong results."""
    if isinstance(trainer.strategy, _SHARDED):
        raise InputError(
            f"{type(trainer.strategy).__name__} shards the gradients, which lfmmi normalises and "
            "checks whole. Use trainer.strategy=ddp."
        )
    if trainer.precision != "32-true" and trainer.precision.endswith("-true"):
        raise InputError(
            f"trainer.precision={trainer.precision} would cast the graphs too. Use 32-true, "
            "bf16-mixed or 16-mixed."
        )
    if trainer.strategy.root_device.type == "mps":
        raise InputError(
            "Apple's GPU (MPS) lacks the float64 that training and evaluation use. Give the "
            "Trainer accelerator=cpu."
        )
    if isinstance(trainer.strategy, strategies.DDPStrategy):
        compat.build_ddp_on_default_stream(trainer.strategy)
    # Lightning cannot tell that the sampler resumes in mid-epoch.
    warnings.filterwarnings("ignore", message="You're resuming from a checkpoint that ended")
    # A resumed epoch is shorter than the others.
    trainer.reload_dataloaders_every_n_epochs = 1  # type: ignore[attr-defined]
    compat.disable_inference_mode(trainer)
