"""From a command line to plain settings, through Hydra."""

import argparse
import hashlib
import importlib.util
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import yaml
from hydra import compose as hydra_compose
from hydra import initialize_config_dir
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from lfmmi.cli.arguments import command_parser
from lfmmi.errors import InputError
from lfmmi.files.missing import path_advice
from lfmmi.settings import suggestion

# The classes that take these sections check their keys, so a key that the YAML leaves at its
# default can be set without Hydra's `+`.
OPEN_SECTIONS = (
    "data.",
    "lang.",
    "features.",
    "loader.",
    "augment.",
    "model.",
    "decode.",
    "trainer.",
    "sweep.",
    "optim.",
    "scheduler.",
    "callbacks.",
    "logger.",
)
_PATHS = ("run_dir", "out_dir", "out", "cache_dir", "init_from", "units_from")


def conf_dir() -> Path:
    """The configs of an installed package, or else of the checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / "conf" if (package / "conf").is_dir() else package.parents[1] / "conf"


def settings_from(
    name: str,
    argv: list[str],
    description: str | None,
    conf: Path | None = None,
    *,
    config_name: str | None = None,
) -> dict[str, Any]:
    """Return the settings of `lfmmi <name>`, or exit after `--help` or `--cfg`."""
    arguments = parse_arguments(name, argv, description)
    settings = compose(config_name or name, arguments.overrides, conf, arguments.config_dir)
    if arguments.cfg:
        print(OmegaConf.to_yaml(settings), end="")
        sys.exit(0)
    import_modules(settings)
    return settings


def parse_arguments(
    name: str, argv: list[str], description: str | None, *, sweeps: bool = False
) -> argparse.Namespace:
    parser = command_parser(name, description)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="Hydra overrides")
    parser.add_argument("--config-dir", "-cd", metavar="DIR", help="a folder of your own configs")
    parser.add_argument("--cfg", action="store_true", help="print the settings and stop")
    if sweeps:
        parser.add_argument(
            "--multirun",
            "-m",
            action="store_true",
            help="run a job for each combination of KEY=A,B, through hydra/launcher if it is given",
        )
    arguments = parser.parse_intermixed_args(argv)
    if arguments.cfg and "job" in arguments.overrides:
        arguments.overrides.remove("job")  # Hydra's own spelling is `--cfg job`.
    return arguments


def compose(
    name: str, overrides: list[str], conf: Path | None = None, config_dir: str | None = None
) -> dict[str, Any]:
    """Return `conf/<name>.yaml` with the overrides applied, resolved into plain values."""
    with hydra_session(name, conf):
        config = hydra_config(name, [prepare(each) for each in overrides], config_dir)
        if not config.hydra.launcher._target_.endswith(".BasicLauncher"):
            raise InputError(
                "A launcher is chosen, but without -m Hydra would ignore it and run here. "
                "Add -m to train or evaluate, even for a single job."
            )
        return resolved(config)


@contextmanager
def hydra_session(name: str, conf: Path | None) -> Iterator[None]:
    """Let Hydra read the configs, and turn its complaints into one line."""
    conf = (conf or conf_dir()).resolve()
    try:
        with initialize_config_dir(str(conf), job_name=f"lfmmi-{name}", version_base="1.3"):
            yield
    except MissingConfigException as error:
        group, _, choice = (error.missing_cfg_file or "").rpartition("/")
        advice = suggestion(choice, error.options or [], f"{group}=")
        if choice.startswith("submitit_") and not importlib.util.find_spec("submitit"):
            raise InputError("This launcher needs an extra: pip install 'lfmmi[slurm]'.") from None
        if "," in choice:
            advice = "To sweep over several, add -m."
        raise InputError(f"There is no {group}={choice}. {advice}") from None
    except MissingMandatoryValue as error:
        raise InputError(f"{error.full_key} is not set. Add {error.full_key}=...") from None
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        raise InputError(_explain(error, name, conf)) from None


def hydra_config(name: str, prepared: list[str], config_dir: str | None) -> DictConfig:
    """The config, unresolved and with Hydra's own section. Call it within `hydra_session`."""
    if config_dir is not None:
        if not Path(config_dir).is_dir():
            raise InputError(
                f"--config-dir {config_dir}: no such folder. {path_advice(config_dir)}"
            )
        address = quoted(f"file://{Path(config_dir).resolve()}")
        prepared = [*prepared, f"hydra.searchpath=[{address}]"]
    return hydra_compose(name, prepared, return_hydra_config=True)


def resolved(config: DictConfig) -> dict[str, Any]:
    """The settings, as plain values."""
    # Of the parsed values, so that a job of a sweep has the folder of the same job run alone.
    parsed = OverridesParser.create().parse_overrides(list(config.hydra.overrides.task))
    lines = sorted(f"{each.key_or_group} {each.is_delete()} {each.value()!r}" for each in parsed)
    digest = hashlib.sha256("\0".join(lines).encode()).hexdigest()[:6]
    OmegaConf.register_new_resolver("overrides_digest", lambda: digest, replace=True)
    task = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
    settings = OmegaConf.to_container(task, resolve=True, throw_on_missing=True)
    return _checked(_with_home(settings))


def _with_home(value: Any) -> Any:
    """Expand `~/`, which some shells leave as it is after `KEY=`, and all do within a list."""
    if isinstance(value, dict):
        return {key: _with_home(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_with_home, value))
    return os.path.expanduser(value) if isinstance(value, str) and value[:2] == "~/" else value


def import_modules(settings: dict[str, Any]) -> None:
    """Import the user's modules, which register their encoders and features."""
    wanted = settings.get("imports") or []
    if wanted and os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())  # As under `python -m`; an installed command lacks it.
    for name in map(str, wanted if isinstance(wanted, list) else [wanted]):
        advice = "Give a module's name, without .py, from this folder or PYTHONPATH."
        if name.endswith(".py") or not all(part.isidentifier() for part in name.split(".")):
            raise InputError(f"imports: {name!r} is not a module's name. {advice}")
        try:
            importlib.import_module(name)
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(f"{error.name}."):
                raise  # The module's own import failed, and its author needs the traceback.
            raise InputError(f"imports: there is no module {name}. {advice}") from None


def parse_values(overrides: list[str]) -> dict[str, Any]:
    """Read `KEY=VALUE` arguments as Hydra would, with no config behind them."""
    parsed = OverridesParser.create().parse_overrides([prepare(each) for each in overrides])
    return {override.key_or_group: _with_home(override.value()) for override in parsed}


def _checked(settings: dict[str, Any]) -> dict[str, Any]:
    """Check the top-level values. Each section is checked by the class that takes it."""
    for key, value in settings.items():
        if key in _PATHS and isinstance(value, int | float | str):
            settings[key] = os.path.expanduser(str(value))  # Hydra reads `2024` as a number.
        elif key in _PATHS and (value is not None or key not in ("init_from", "units_from")):
            raise InputError(f"{key} must be a path, not {value!r}.")
        elif key in ("compile", "save_outputs", "save_graphs") and not isinstance(value, bool):
            raise InputError(f"{key} must be true or false, not {value!r}.")
        elif key == "seed" and not (type(value) is int and 0 <= value < 1 << 32):
            raise InputError(f"seed must be a whole number from 0 to 2^32 - 1, not {value!r}.")
        elif f"{key}." in OPEN_SECTIONS and not isinstance(value, dict):
            raise InputError(f"{key} is a section. Set its keys, as in {key}.KEY=VALUE.")
    return settings


def prepare(override: str, *, sweeps: bool = False) -> str:
    """Quote a value that Hydra's grammar would refuse, such as `epoch=3.ckpt` or `150=128,64`."""
    key, equals, value = override.partition("=")
    if not equals:
        if key.startswith("~"):
            return override
        raise InputError(f"{override!r} is not a setting. Write it as KEY=VALUE.")
    if key.lstrip("+").startswith(OPEN_SECTIONS):
        key = "++" + key.lstrip("+")
    try:
        parsed = OverridesParser.create().parse_override(f"key={value}")
        if sweeps or not parsed.is_sweep_override():
            return f"{key}={value}"
    except HydraException:
        pass
    if value.startswith("[") and value.endswith("]"):
        return f"{key}=[{','.join(quoted(item.strip()) for item in value[1:-1].split(','))}]"
    return f"{key}={quoted(value)}"


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def _explain(error: Exception, name: str, conf: Path) -> str:
    if not (unknown := re.match(r"Could not override '([^']+)'", str(error))):
        return f"The settings cannot be read: {' '.join(str(error).split())}"
    if unknown[1].startswith("hydra.launcher."):
        return f"This launcher has no setting {unknown[1]}. Is hydra/launcher=slurm given?"
    with initialize_config_dir(str(conf), version_base="1.3"):
        defaults = cast(dict[str, Any], OmegaConf.to_container(hydra_compose(name)))
    groups = [str(path.relative_to(conf)) for path in conf.rglob("*") if path.is_dir()]
    keys = {*groups, *defaults}
    for section, values in defaults.items():
        if isinstance(values, dict):
            keys.update(f"{section}.{key}" for key in values)
    return f"There is no setting {unknown[1]}. {suggestion(unknown[1], keys - {unknown[1]})}"
