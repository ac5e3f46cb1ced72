"""The entry point of the commands that take Hydra's flags and overrides."""

import argparse
import logging
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, cast

from hydra.core.utils import run_job
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf

from lfmmi.cli.console import hydra_logging
from lfmmi.cli.hydra.app import (
    Callbacks,
    ConfigLoader,
    Hydra,
    failure_of,
    flags_parser,
    hydra_app,
    rerun_config,
)
from lfmmi.cli.hydra.config import explained, resolved, run_settings
from lfmmi.cli.hydra.folders import FOLDER_KEYS, current, removed_if_empty
from lfmmi.cli.hydra.job import Job, JobFailed, Work, is_started_rank, run_rank
from lfmmi.cli.hydra.overrides import prepare
from lfmmi.cli.hydra.own_files import check_job_files, hydra_outputs
from lfmmi.cli.hydra.shipped import conf_dir
from lfmmi.cli.hydra.sweep import plan, run_sweep
from lfmmi.cli.imports import import_from
from lfmmi.errors import InputError
from lfmmi.files.missing import path_advice

logger = logging.getLogger(__name__)

_USAGE = """%(prog)s [KEY=VALUE ...] [-h [SECTION]] [--cfg [job|hydra|all]]
       [--config-dir DIR] [--config-name NAME] [--multirun] [--resolve]
       [--info] [--hydra-help]"""
_PARTS = ("job", "hydra", "all")


def launch(
    name: str,
    argv: list[str],
    description: str | None,
    conf: Path | None,
    work: Work,
    *,
    config_name: str | None = None,
) -> int:
    """Call `work` with the settings of each job that the command line asks for.

    What it returns goes to the sweeper. `conf` is the folder of configs beside a script.
    """
    parser = flags_parser()
    parser.prog, parser.usage, parser.allow_abbrev = f"lfmmi {name}", _USAGE, False
    args = _parse(parser, argv)
    shipped_config = config_name or name
    args.config_name = args.config_name or shipped_config
    if conf and args.config_path and not args.config_path.startswith("pkg://"):
        args.config_path = str(conf.parent / args.config_path)
    conf = conf or conf_dir()
    with hydra_app(name, shipped_config, conf, args.config_dir, args.config_path) as app:
        try:
            if is_started_rank(argv):
                run_rank(work)
            elif args.experimental_rerun:
                Job(work, FOLDER_KEYS.get(name)).run(_stored_settings(args))
            elif args.help:
                with explained(app, args.config_name):
                    _show_help(app, parser, args, name, shipped_config, description)
                parser.exit()
            elif args.hydra_help or args.cfg or args.info or args.shell_completion:
                with explained(app, args.config_name):
                    _show(app, parser, args)
            else:
                _run(app, args, work)
        except JobFailed:
            return 1
    return 0


def launch_for_status(
    name: str,
    argv: list[str],
    description: str | None,
    work: Callable[[dict[str, Any]], int],
    *,
    config_name: str | None = None,
) -> int:
    """`launch`, for work that returns an exit status."""
    return launch(name, argv, description, None, partial(_succeed, work), config_name=config_name)


def _succeed(work: Callable[[dict[str, Any]], int], settings: dict[str, Any]) -> None:
    if work(settings):
        raise JobFailed


def _parse(parser: argparse.ArgumentParser, argv: list[str]) -> argparse.Namespace:
    # Hydra has no `--cfg` without a value. Here it shows the settings as a job would get them.
    bare = [
        word in ("--cfg", "-c") and following not in _PARTS
        for word, following in zip(argv, [*argv[1:], None], strict=False)
    ]
    words = ["--cfg=job" if alone else word for word, alone in zip(argv, bare, strict=True)]
    args = parser.parse_intermixed_args(words)
    args.settings = (any(bare) and not args.package) or (args.cfg == "job" and args.multirun)
    if args.resolve and not (args.cfg or args.help):
        parser.error("--resolve needs --cfg or --help")
    actions = [args.run, args.cfg, args.multirun and not args.cfg, args.shell_completion, args.info]
    if sum(map(bool, actions)) > 1:
        parser.error("give only one of --run, --multirun, --cfg, --info and --shell-completion")
    return args


def _show_help(
    app: Hydra,
    parser: argparse.ArgumentParser,
    args: argparse.Namespace,
    command: str,
    shipped_config: str,
    description: str | None,
) -> None:
    from lfmmi.cli.hydra.help import common_help, topic_help

    if topics := [word for word in args.overrides if "=" not in word and word[:1] != "~"]:
        print("\n\n".join(topic_help(shipped_config, topic) for topic in topics))
        return
    config = app.compose_config(args.config_name, args.overrides, RunMode.RUN)
    print(f"{parser.format_usage()}\n{description}")
    plain: Any = OmegaConf.to_container(config)
    standard: Any = OmegaConf.to_container(app.compose_config(None, [], RunMode.MULTIRUN).hydra)
    if args.resolve or plain["hydra"]["help"] != standard["help"]:  # Hydra's own page is wanted.
        app.app_help(args.config_name, parser, args)
        return
    # With nothing given, the demo's preset would pass for the defaults.
    is_given = args.overrides or args.config_path or args.config_name != shipped_config
    print(common_help(command, shipped_config, plain if is_given else None))


def _show(app: Hydra, parser: argparse.ArgumentParser, args: argparse.Namespace) -> None:
    name, overrides = args.config_name, args.overrides
    if args.hydra_help:
        app.hydra_help(name, parser, args)
    elif args.shell_completion:
        app.shell_completion(name, overrides)
    elif args.info:
        with hydra_logging(configured=True, verbose=False):
            app.show_info(args.info, name, overrides)
    elif not args.settings:
        app.show_cfg(name, overrides, args.cfg, args.package, args.resolve)
    else:
        config = _compose(app, args)
        sweep = config.hydra.mode is RunMode.MULTIRUN
        jobs = (
            plan(cast(ConfigLoader, app.config_loader), config) if sweep else [run_settings(config)]
        )
        print("---\n".join(map(OmegaConf.to_yaml, jobs)), end="")


def _compose(app: Hydra, args: argparse.Namespace) -> DictConfig:
    """The config of the run or the sweep, with `hydra.mode` saying which."""
    compose = partial(app.compose_config, args.config_name, args.overrides)
    # Only the mode tells whether `a,b` is a sweep or a string.
    ambiguous = any(prepare(line) != prepare(line, sweeps=True) for line in args.overrides)
    sweep = args.multirun or (
        ambiguous and app.get_mode(args.config_name, args.overrides) is RunMode.MULTIRUN
    )
    if not sweep:
        config = compose(RunMode.RUN, with_log_configuration=True)
        sweep = config.hydra.mode is RunMode.MULTIRUN
    if sweep:
        config = compose(RunMode.MULTIRUN, with_log_configuration=True)
    config.hydra.mode = RunMode.MULTIRUN if sweep else RunMode.RUN
    return config


def _run(app: Hydra, args: argparse.Namespace, work: Work) -> None:
    loader, name = cast(ConfigLoader, app.config_loader), args.config_name
    logging.root.setLevel(min(logging.root.level, logging.INFO))  # As in any Hydra application.
    with explained(app, name):
        config = _compose(app, args)
        sweep = config.hydra.mode is RunMode.MULTIRUN
        if sweep:
            settings = plan(loader, config, check_files=True)[0]
        else:
            settings = run_settings(config)
            with current(config):
                check_job_files(config, settings)
            _warn_of_clocks(config)
        if config.hydra.callbacks or config.hydra.sweeper.get("custom_search_space"):
            import_from(os.getcwd())
        with current(config):
            context = HydraContext(loader, Callbacks(config))
            if sweep:
                return run_sweep(context, config, work, hydra_outputs(config, settings))
            folder = str(config.hydra.run.dir)

    context.callbacks.on_run_start(config=config, config_name=name)
    try:
        with explained(), removed_if_empty(os.path.abspath(folder)):
            result = run_job(Job(work, loader.folder_key), config, "hydra.run.dir", None, context)
    except OSError as error:
        raise InputError(
            f"{error.filename or folder}: cannot be written ({error.strerror}). "
            f"Choose another {loader.folder_key or 'hydra.run.dir'}."
        ) from None
    context.callbacks.on_run_end(config=config, config_name=name, job_return=result)
    if failure := failure_of(result):
        raise failure


def _warn_of_clocks(config: DictConfig) -> None:
    ranks = os.environ.get("WORLD_SIZE", os.environ.get("SLURM_STEP_NUM_TASKS", "1"))
    if ranks != "1" and OmegaConf.get_cache(config).get("now"):
        logger.warning(
            "Each rank reads ${now:} from its own clock, so the ranks may disagree on a folder. "
            "Let the shell give the time instead, as in run_dir=runs/$(date +%F_%T)."
        )


def _stored_settings(args: argparse.Namespace) -> dict[str, Any]:
    """The settings in a config.pickle of Hydra's `PickleJobInfoCallback`."""
    path = args.experimental_rerun
    if not Path(path).is_file():
        raise InputError(f"--experimental-rerun {path}: no such file. {path_advice(path)}")
    try:
        config = rerun_config(path, args.overrides)
    except Exception as error:  # Unpickling another kind of file can raise anything.
        raise InputError(f"{path} is not the config.pickle of a Hydra job ({error}).") from None
    with explained():
        return resolved(config)
