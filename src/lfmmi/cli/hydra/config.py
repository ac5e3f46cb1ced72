"""From overrides to plain settings, through Hydra."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import yaml
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from lfmmi.cli.hydra.app import Hydra, hydra_app
from lfmmi.cli.hydra.folders import current
from lfmmi.cli.hydra.overrides import OPEN_SECTIONS
from lfmmi.cli.hydra.shipped import conf_dir
from lfmmi.errors import InputError
from lfmmi.support.settings import suggestion

_FLAGS = ("compile", "save_outputs", "save_graphs", "lattices", "report_audio", "overwrite")
_SOURCES = ("init_from", "units_from", "finetune_from")
_PATHS = ("run_dir", "out_dir", "out", "cache_dir", *_SOURCES)
# How a choice of launcher or sweeper begins, and the extra that brings it.
_EXTRAS = {"submitit_": "slurm", "optuna": "optuna"}


def compose(
    name: str, overrides: list[str], conf: Path | None = None, config_dir: str | None = None
) -> dict[str, Any]:
    """Return `conf/<name>.yaml` with the overrides applied, resolved into plain values."""
    with hydra_app(name, name, conf or conf_dir(), config_dir) as app, explained(app, name):
        return run_settings(app.compose_config(name, overrides, RunMode.RUN))


def run_settings(config: DictConfig) -> dict[str, Any]:
    """The settings of a job that is not part of a sweep."""
    if not config.hydra.launcher._target_.endswith(".BasicLauncher"):
        raise InputError(
            "A launcher is chosen, but without -m Hydra would ignore it and run here. "
            "Add -m, even for a single job."
        )
    with current(config):
        return resolved(config)


def resolved(config: DictConfig) -> dict[str, Any]:
    """The settings, as plain values. Hydra's config must be current."""
    settings = {}
    for key in config:
        if key != "hydra":
            value = config[key]
            if OmegaConf.is_config(value):
                value = OmegaConf.to_container(value, resolve=True, throw_on_missing=True)
            settings[str(key)] = value
    return _checked(_with_home(settings))


@contextmanager
def explained(app: Hydra | None = None, config_name: str = "") -> Iterator[None]:
    """Turn Hydra's complaints into one line. With `app`, an unknown key gets a suggestion."""
    try:
        yield
    except MissingConfigException as error:
        raise InputError(_no_such_config(error, app)) from None
    except MissingMandatoryValue as error:
        raise InputError(f"{error.full_key} is not set. Add {error.full_key}=...") from None
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        if app and (unknown := re.match(r"Could not override '([^']+)'", str(error))):
            raise InputError(_no_such_key(unknown[1], app, config_name)) from None
        if twice := re.match(r"Multiple values for (\S+)\. To", str(error)):
            raise InputError(
                f"{twice[1]} is already a default. Write {twice[1]}=... with no +, or in a "
                f"defaults list `override /{twice[1]}: ...`."
            ) from None
        reasons = [str(error)]
        if isinstance(error.__cause__, OmegaConfBaseException):
            reasons.append(str(error.__cause__).splitlines()[0])
        reason = " ".join(": ".join(filter(None, reasons)).split())
        raise InputError(f"The settings cannot be read: {reason}") from None


def _with_home(value: Any) -> Any:
    """Expand `~/`, which some shells leave as it is after `KEY=`, and all do within a list."""
    if isinstance(value, dict):
        return {key: _with_home(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_with_home, value))
    return os.path.expanduser(value) if isinstance(value, str) and value[:2] == "~/" else value


def _checked(settings: dict[str, Any]) -> dict[str, Any]:
    """Check the top-level values. Each section is checked by the class that takes it."""
    for key, value in settings.items():
        if key in _PATHS and isinstance(value, float):  # YAML's 2024.10 is 2024.1 by now.
            raise InputError(f"{key} was read as the number {value}. Put the path in quotes.")
        if key in _PATHS and isinstance(value, int | str):
            settings[key] = os.path.expanduser(str(value))  # Hydra reads `2024` as a number.
        elif key in _PATHS and (value is not None or key not in _SOURCES):
            raise InputError(f"{key} must be a path, not {value!r}.")
        elif key in _FLAGS and not isinstance(value, bool):
            raise InputError(f"{key} must be true or false, not {value!r}.")
        elif key == "seed" and not (type(value) is int and 0 <= value < 1 << 32):
            raise InputError(f"seed must be a whole number from 0 to 2^32 - 1, not {value!r}.")
        elif f"{key}." in OPEN_SECTIONS and not isinstance(value, dict):
            raise InputError(f"{key} is a section. Set its keys, as in {key}.KEY=VALUE.")
    return settings


def _no_such_config(error: MissingConfigException, app: Hydra | None) -> str:
    group, _, choice = (error.missing_cfg_file or "").rpartition("/")
    if app and "primary config" in str(error):
        names = app.config_loader.get_group_options("")
        return (
            f"There is no config {error.missing_cfg_file}. {suggestion(choice, names)} "
            "--config-dir adds a folder of your own."
        )
    options = app.config_loader.get_group_options(group) if app and group else []
    options = list(error.options or options)
    for start, extra in _EXTRAS.items():
        installed = any(option.startswith(start) for option in options)
        if group.startswith("hydra/") and choice.startswith(start) and not installed:
            return f"{group}={choice} needs an extra: pip install 'lfmmi[{extra}]'."
    advice = suggestion(choice, options, f"{group}=")
    if group == "model":
        advice += f" For a registered model of your own, give model=custom model.kind={choice}."
    if "," in choice or "(" in choice:
        advice = "To sweep over several, add -m."
    return f"There is no {group}={choice}. {advice}" if group else f"There is no config {choice}."


def _no_such_key(key: str, app: Hydra, config_name: str) -> str:
    if key.startswith("hydra.launcher."):
        return f"This launcher has no setting {key}. Is hydra/launcher=slurm given?"
    if key.startswith("hydra.sweeper."):
        return f"This sweeper has no setting {key}. Is hydra/sweeper=optuna given, or a + needed?"

    def keys(values: dict[str, Any], prefix: str, depth: int) -> Iterator[str]:
        for name, value in values.items():
            yield f"{prefix}{name}"
            if isinstance(value, dict) and depth > 1:
                yield from keys(value, f"{prefix}{name}.", depth - 1)

    config = app.compose_config(config_name, [], RunMode.MULTIRUN)
    defaults = cast(dict[str, Any], OmegaConf.to_container(config))
    hydra = defaults.pop("hydra")
    known = keys(hydra, "hydra.", 2) if key.startswith("hydra.") else keys(defaults, "", 2)
    names = {*known, *app.list_all_config_groups()} - {key}
    nested = " or ".join(sorted(name for name in names if name.endswith(f".{key}")))
    advice = f"Did you mean {nested}?" if nested else suggestion(key, names)
    if key.startswith("hydra."):
        advice += f" To add it, write +{key}=..."
    return f"There is no setting {key}. {advice}"
