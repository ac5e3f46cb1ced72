"""Keeps a job's folder, `run_dir` or `out_dir`, and Hydra's output directory the same.

Whichever of the two the user sets, the other follows. With both set, each is as given. Hydra's
`run.dir`, `sweep.dir`, `sweep.subdir` and `output_subdir` arrive here missing unless they were set.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from lfmmi.cli.hydra.overrides import task_overrides

FOLDER_KEYS = {"train": "run_dir", "prepare": "run_dir", "evaluate": "out_dir", "align": "out_dir"}

_RUN_DIR = "outputs/${now:%Y-%m-%d}/${now:%H-%M-%S}"
_SWEEP_DIR = "runs/sweeps/${now:%Y-%m-%d_%H-%M-%S}"
_OUTPUT_DIR = "${hydra:runtime.output_dir}"
# The job number keeps identical trials apart; the hash keeps studies apart.
_TRIAL = "${hydra:job.num}-${overrides_digest:}"


@contextmanager
def current(config: DictConfig) -> Iterator[None]:
    """Let `${hydra:...}` refer to this config, as it does while its job runs."""
    holder = HydraConfig.instance()
    before = holder.cfg
    holder.set_config(config)
    try:
        yield
    finally:
        holder.cfg = before
        OmegaConf.set_readonly(config.hydra, False)


def is_grid(config: DictConfig) -> bool:
    """Whether all the jobs of a sweep are known at its start, unlike Optuna's trials."""
    return config.hydra.sweeper._target_.endswith(".BasicSweeper")


def absolute_path(path: object) -> str:
    return os.path.abspath(
        os.path.join(HydraConfig.get().runtime.cwd, os.path.expanduser(f"{path}"))
    )


def place_run(config: DictConfig, key: str | None) -> None:
    hydra = config.hydra
    named = _fill(config, {"run.dir": _RUN_DIR})
    _fill(config, {"sweep.dir": _SWEEP_DIR, "sweep.subdir": "${hydra.job.num}"})
    _fill_output_subdir(config, named)
    # Whatever cannot be resolved is reported with the rest of the settings, and `--cfg` shows it.
    with suppress(OmegaConfBaseException):
        if key is None or key not in config:
            hydra.run.dir = _raw(hydra.run, "dir") if named else "."
        elif named:
            if _is_default(config, key):
                config[key] = _OUTPUT_DIR
        elif not _follows_hydra(config, key):
            with current(config):
                folder = os.path.expanduser(str(config[key]))
            hydra.run.dir = folder.replace("${", r"\${")
        with current(config):
            output_dir = os.path.abspath(str(hydra.run.dir))
        hydra.runtime.output_dir = output_dir


def place_sweep(config: DictConfig, key: str | None) -> None:
    """A study keeps its results beside its trials."""
    study = key is not None and key in config and not is_grid(config)
    unnamed = OmegaConf.is_missing(config.hydra.sweep, "dir")
    _fill(
        config, {"run.dir": _RUN_DIR, "sweep.dir": _SWEEP_DIR, "sweep.subdir": "${hydra.job.num}"}
    )
    if key and study and unnamed and not (_is_default(config, key) or _follows_hydra(config, key)):
        with current(config):
            folder = os.path.expanduser(str(config[key]))
        config.hydra.sweep.dir = folder.replace("${", r"\${")


def place_job(config: DictConfig, key: str | None, sweep: DictConfig, subfolder: str) -> None:
    """`subfolder` separates this job from others of a grid that would share its folder."""
    trial = not is_grid(config)
    defaults = {
        "sweep.dir": _raw(sweep.hydra.sweep, "dir"),
        "sweep.subdir": _TRIAL if trial else "${hydra.job.num}",
    }
    named = _fill(config, defaults)
    _fill(config, {"run.dir": _RUN_DIR})
    _fill_output_subdir(config, named)
    if key is None or key not in config or _follows_hydra(config, key):
        return
    if (named or trial) and _is_default(config, key):
        config[key] = _OUTPUT_DIR
        return
    if trial or subfolder:
        config[key] = f"{_raw(config, key)}/{_TRIAL if trial else subfolder}"
    if not named:
        config.hydra.sweep.subdir = f"${{absolute_path:${{{key}}}}}"  # So not under sweep.dir.


@contextmanager
def removed_if_empty(folder: str) -> Iterator[None]:
    """Hydra makes a job's folder first, but a job that is refused should leave nothing."""
    new = [path for path in (Path(folder), *Path(folder).parents) if not os.path.lexists(path)]
    try:
        yield
    finally:
        with suppress(OSError):
            for path in new:
                path.rmdir()


def _raw(node: DictConfig, key: str) -> Any:
    """The value with its interpolations as they were written."""
    return dict(node.items_ex(resolve=False, keys=[key]))[key]


def _fill(config: DictConfig, defaults: dict[str, str]) -> bool:
    """Set those of Hydra's paths that are missing, and tell whether any was not."""
    named = False
    for path, default in defaults.items():
        section, key = path.split(".")
        node = config.hydra[section]
        missing = OmegaConf.is_missing(node, key)
        node[key] = default if missing else os.path.expanduser(_raw(node, key))
        named |= not missing
    return named


def _fill_output_subdir(config: DictConfig, named: bool) -> None:
    # A run keeps its own config.yaml. Hydra would overwrite its copy even for a refused command.
    if OmegaConf.is_missing(config.hydra, "output_subdir"):
        config.hydra.output_subdir = ".hydra" if named or config.hydra.callbacks else None


def _is_default(config: DictConfig, key: str) -> bool:
    """Whether the folder is still the one named by a hash, and is free to follow Hydra's."""
    hydra = config.hydra
    given = any(line.lstrip("+").startswith(f"{key}=") for line in task_overrides(hydra))
    used = f"${{{key}}}" in f"{hydra.run} {hydra.sweep}"
    return "${overrides_digest:}" in str(_raw(config, key)) and not given and not used


def _follows_hydra(config: DictConfig, key: str) -> bool:
    """Whether the folder is made from Hydra's, as by `run_dir=${hydra:runtime.output_dir}`."""
    if "${hydra:" not in str(OmegaConf.to_container(config)).replace(_TRIAL, ""):
        return False
    probe = deepcopy(config)
    probe.hydra.runtime.output_dir = probe.hydra.run.dir = probe.hydra.sweep.subdir = "\0"
    with current(probe):
        return "\0" in str(probe[key])
