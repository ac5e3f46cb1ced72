"""Telling, without the seconds that importing Lightning takes, whether a job needs its Trainer."""

import os

from lfmmi.training.config import Settings
from lfmmi.training.hardware import usable_accelerator

# The keys that the shipped configs set. All but the first three matter only to training.
USUAL_TRAINER_KEYS = {
    "accelerator",
    "devices",
    "precision",
    "max_epochs",
    "max_steps",
    "check_val_every_n_epoch",
    "gradient_clip_val",
    "accumulate_grad_batches",
    "num_sanity_val_steps",
    "log_every_n_steps",
}
_LAUNCHER_VARIABLES = {"TORCHELASTIC_RUN_ID", "SLURM_NTASKS", "WORLD_SIZE"}


def is_one_cpu_process(settings: Settings) -> bool:
    """Whether the settings ask for nothing of a Trainer but to run a model here, on the CPU."""
    trainer = settings.get("trainer")
    if not isinstance(trainer, dict) or not trainer.keys() <= USUAL_TRAINER_KEYS:
        return False
    if settings.get("callbacks") or settings.get("logger"):
        return False
    return (
        usable_accelerator(trainer.get("accelerator", "auto")) == "cpu"
        and trainer.get("devices", 1) == 1
        and trainer.get("precision") in (None, "32-true")
        and _LAUNCHER_VARIABLES.isdisjoint(os.environ)
    )
