"""A Hydra application with lfmmi's defaults. Every use of Hydra's private API is in this file.

`@hydra.main` will not do: it reads only `sys.argv`, and exits with a traceback on any mistake.
"""

import argparse
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

from hydra import version
from hydra._internal.callbacks import Callbacks
from hydra._internal.config_loader_impl import ConfigLoaderImpl, get_overrides_dirname
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path, get_args_parser
from hydra.conf import HydraConf
from hydra.core.config_search_path import ConfigSearchPath, SearchPathQuery
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.utils import JobReturn, JobStatus
from hydra.main import _get_rerun_conf as rerun_config
from hydra.types import RunMode
from omegaconf import MISSING, DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from lfmmi.cli.hydra import folders
from lfmmi.cli.hydra.finetuning import is_finetuning, without_defaults
from lfmmi.cli.hydra.overrides import forced, overrides_hash, prepare, task_overrides
from lfmmi.cli.hydra.shipped import check_keys, known_keys
from lfmmi.errors import InputError
from lfmmi.files.missing import path_advice

__all__ = [
    "BasicSweeper",
    "Callbacks",
    "ConfigLoader",
    "Hydra",
    "failure_of",
    "flags_parser",
    "hydra_app",
    "rerun_config",
]

_OWN_PATH = "--config-path"
_SHIPPED = ("train", "evaluate", "align", "combine")


class ConfigLoader(ConfigLoaderImpl):
    """Takes overrides as people type them, and gives each job its folder.

    Args:
        folder_key: the setting that names a job's folder, if the command has one.
        known: the command's top-level settings.
    """

    def __init__(
        self, search_path: ConfigSearchPath, folder_key: str | None, known: Collection[str]
    ) -> None:
        super().__init__(search_path)
        self.folder_key = folder_key
        self.sweeping = False
        self.subfolders: dict[tuple[str, ...], str] = {}  # By a job's overrides.
        self._known = known
        self._finetuning_groups: Collection[str] | None = None  # Only while composing such a run.

    def load_configuration(
        self,
        config_name: str | None,
        overrides: list[str],
        run_mode: RunMode,
        from_shell: bool = True,
        validate_sweep_overrides: bool = True,
    ) -> DictConfig:
        lines = [prepare(line, sweeps=run_mode is RunMode.MULTIRUN) for line in overrides]
        strict = [forced(self._group_choice(line)) for line in lines]
        arguments = config_name, strict, run_mode, from_shell, validate_sweep_overrides
        config = super().load_configuration(*arguments)
        if "finetune_from" in self._known and is_finetuning(config):
            defaults = super().compute_defaults_list(config_name, strict, run_mode)
            self._finetuning_groups = defaults.overrides.override_choices
            try:
                config = super().load_configuration(*arguments)
            finally:
                self._finetuning_groups = None
        if run_mode is RunMode.RUN:  # A sweep is checked job by job.
            check_keys(config, self._known)
        # Folders and reports show the overrides without the `++` that nobody typed.
        parsed = OverridesParser.create().parse_overrides(lines)
        task = [override for override in parsed if not override.is_hydra_override()]
        config.hydra.overrides.task = [override.input_line for override in task]
        job = config.hydra.job
        job.override_dirname = get_overrides_dirname(task, **job.config.override_dirname)
        if run_mode is RunMode.MULTIRUN:
            folders.place_sweep(config, self.folder_key)
        elif not self.sweeping:
            folders.place_run(config, self.folder_key)
        return config

    def _group_choice(self, line: str) -> str:
        """Hydra takes `GROUP: null` in a file, but crashes on it, or a number, in an override."""
        override = OverridesParser.create().parse_override(line)
        group, value = override.key_or_group, override.value()
        if override.is_delete() or not self.repository.group_exists(group):
            return line
        key = line.partition("=")[0]
        if value is None or value is False:
            return f"{key}=[]"
        return f"{key}='{value}'" if isinstance(value, int | float) else line

    def _load_single_config(self, default: Any, repo: Any) -> Any:
        loaded = super()._load_single_config(default, repo)
        if self._finetuning_groups is None or not isinstance(loaded.config, DictConfig):
            return loaded
        name = default.config_path.removesuffix(".yaml")
        if default.primary and loaded.provider != "main":  # The user's own, whatever its name.
            return loaded
        config = without_defaults(name, loaded.config, self._finetuning_groups)
        return replace(loaded, config=config)

    def _compose_config_from_defaults_list(self, defaults: Any, repo: Any) -> DictConfig:
        config = super()._compose_config_from_defaults_list(defaults, repo)
        sweeper = config.hydra.sweeper
        if "params" in sweeper and sweeper.params is None and not sweeper.get("search_space"):
            sweeper.params = {}  # An override within a null crashes OmegaConf.
        return config

    def load_sweep_config(
        self, master_config: DictConfig, sweep_overrides: list[str]
    ) -> DictConfig:
        self.sweeping = True
        config = super().load_sweep_config(master_config, sweep_overrides)
        config.hydra.mode = RunMode.MULTIRUN
        subfolder = self.subfolders.get(tuple(sweep_overrides), "")
        folders.place_job(config, self.folder_key, master_config, subfolder)
        return config


@contextmanager
def hydra_app(
    name: str,
    shipped_config: str,
    conf: Path,
    config_dir: str | None = None,
    config_path: str | None = None,
) -> Iterator[Hydra]:
    """Hydra for `lfmmi <name>`, reading `config_path` or else `conf`, and then `config_dir`.

    The command takes the settings of `conf/<shipped_config>.yaml`.
    """
    version.setbase("1.3")
    search_path = create_config_search_path(None if config_path else str(conf.resolve()))
    for flag, path in ((_OWN_PATH, config_path), ("--config-dir", config_dir)):
        if path is not None:
            search_path.prepend(flag, _address(flag, path), SearchPathQuery(provider="schema"))
    OmegaConf.register_new_resolver("overrides_digest", _overrides_digest, replace=True)
    OmegaConf.register_new_resolver("absolute_path", folders.absolute_path, replace=True)
    loader = ConfigLoader(search_path, folders.FOLDER_KEYS.get(name), known_keys(shipped_config))
    app = Hydra(f"lfmmi-{name}", loader)

    # These defaults hold under any primary config. `folders` fills in what is missing.
    defaults = HydraConf(output_subdir=MISSING)
    changes = {"output": None, "hydra_logging": "none", "job_logging": "none"}
    defaults.defaults = [
        {group: changes.get(group, choice) for group, choice in entry.items()}
        for entry in defaults.defaults
    ]
    store = ConfigStore.instance()
    outer = GlobalHydra.instance()
    outer_config = HydraConfig.instance()
    before = outer.hydra, outer_config.cfg
    store.store("config", defaults, group="hydra", provider="hydra")
    outer.hydra = app
    try:
        yield app
    finally:
        store.store("config", HydraConf(), group="hydra", provider="hydra")
        outer.hydra, outer_config.cfg = before


def flags_parser() -> argparse.ArgumentParser:
    """Hydra's parser. One help text is a lazy object, which argparse refuses from Python 3.14."""
    with mock.patch.object(argparse.ArgumentParser, "_check_help", create=True):
        return get_args_parser()


def failure_of(result: JobReturn) -> Exception | None:
    """What a job raised. `result.return_value` would print a line of Hydra's first."""
    return result._return_value if result.status is JobStatus.FAILED else None


def _address(flag: str, path: str) -> str:
    if path.startswith("pkg://"):
        return path
    if not Path(path).is_dir():
        raise InputError(f"{flag} {path}: no such folder. {path_advice(path)}")
    return f"file://{os.path.abspath(path)}"


def _overrides_digest() -> str:
    hydra = HydraConfig.get()
    sources = hydra.runtime.config_sources
    others = [source.path for source in sources if source.provider == _OWN_PATH]
    if (name := str(hydra.job.config_name).removesuffix(".yaml")) not in _SHIPPED:
        others.append(name)
    lines, holder = task_overrides(hydra), HydraConfig.instance()
    # An interpolation counts by its value, unless that needs Hydra's config, as this hash does.
    config, holder.cfg = holder.cfg, None
    for index in range(len(lines)):
        with suppress(OmegaConfBaseException):
            lines[index] = prepare(hydra.overrides.task[index])
    holder.cfg = config
    return overrides_hash(lines, *others)
