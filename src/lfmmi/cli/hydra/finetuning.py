"""Composing a run's settings when `finetune_from` is given.

The checkpoint then takes the place of the shipped defaults of `model`, `features`, `lang` and
`decode`. They are left out here, so whatever those sections hold is the user's own choice, from
a recipe or the command line. `training.finetuning` lays the choices over the checkpoint's settings.
"""

from collections.abc import Collection
from typing import Any

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from lfmmi.cli.hydra.shipped import conf_dir


def is_finetuning(config: DictConfig) -> bool:
    try:
        return bool(config.get("finetune_from"))
    except OmegaConfBaseException:  # It is set, and can be resolved only within the job.
        return True


def without_defaults(name: str, config: DictConfig, chosen_groups: Collection[str]) -> DictConfig:
    """One config file's part in a fine-tuning run.

    Args:
        name: the file's place among the configs, such as "model/encoder/tdnnf".
        chosen_groups: those for which the user has named a file. That chooses a `kind`, and none
            of the file's other values.
    """
    group = name.rpartition("/")[0]
    holds_defaults = name == "train" or group in ("model", "model/encoder", "decode", "optim")
    if not (holds_defaults and (conf_dir() / f"{name}.yaml").is_file()):
        return config
    values: Any = OmegaConf.to_container(config)
    if name == "train":
        values["lang"] = {}  # `features.kind` is `auto`, which chooses nothing.
    elif group == "decode":
        values["decode"] = {}
    elif group == "optim":
        values["optim"].pop("encoder_lr_scale", None)  # Its default depends on the encoder.
    else:
        section = values["model"] if group == "model" else values["model"]["encoder"]
        kind = section["kind"]
        section.clear()
        if group in chosen_groups:
            section["kind"] = kind
    return OmegaConf.create(values)
