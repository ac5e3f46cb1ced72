"""`--multirun`: check the jobs, then hand them to Hydra's sweeper and launcher."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, cast

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import IntervalSweep, Override
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from lfmmi.cli.hydra.app import BasicSweeper, ConfigLoader, failure_of
from lfmmi.cli.hydra.config import resolved
from lfmmi.cli.hydra.folders import current, is_grid
from lfmmi.cli.hydra.job import Job, JobFailed, Work, fitted
from lfmmi.cli.hydra.overrides import task_overrides
from lfmmi.cli.hydra.own_files import check_job_files
from lfmmi.errors import InputError
from lfmmi.files.outputs import Outputs
from lfmmi.support.wording import counted


def plan(
    loader: ConfigLoader, config: DictConfig, *, check_files: bool = False
) -> list[dict[str, Any]]:
    """The settings of each job of a grid, or of one possible trial.

    A mistake is reported here, and need not wait for its job's turn in the queue.
    """
    job_settings = partial(_settings, loader, config, check_files)
    params = config.hydra.sweeper.get("params") or {}
    lines = [*(f"{key}={value}" for key, value in params.items()), *task_overrides(config.hydra)]
    overrides = OverridesParser.create(loader).parse_overrides(lines)
    if not is_grid(config):
        _check_storage(config.hydra.sweeper)
        return [job_settings(list(map(_first_value, overrides)), 0)]
    for override in overrides:
        if override.is_sweep_override() and not override.is_discrete_sweep():
            raise InputError(
                f"{override.input_line} cannot be swept on a grid. Give a list, as in seed=1,2, "
                "or add hydra/sweeper=optuna."
            )
    (grid,) = BasicSweeper.split_arguments(overrides, None)
    if not grid:
        raise InputError("One of the sweeps has no values, so there is no job to run.")
    jobs = [job_settings(line, number) for number, line in enumerate(grid)]
    if key := loader.folder_key:
        shared = Counter(job.get(key) for job in jobs)
        swept = [len(set(column)) > 1 for column in zip(*grid, strict=True)]
        for number, line in enumerate(grid):
            if shared[jobs[number].get(key)] > 1:
                values = [value for value, varies in zip(line, swept, strict=True) if varies]
                names = [re.sub(r"[^\w.-]+", "-", value).strip("-") for value in values]
                loader.subfolders[tuple(line)] = "_".join(names)
                jobs[number] = job_settings(line, number)
    outputs = [job[key or "out"] for job in jobs if (key or "out") in job]
    if len(set(outputs)) < len(outputs):
        raise InputError(
            f"Two jobs of this sweep would share a {'folder' if key else 'file'}, "
            f"{Counter(outputs).most_common(1)[0][0]}. Give each value once, and let the name vary."
        )
    return jobs


def run_sweep(context: HydraContext, config: DictConfig, work: Work, outputs: Outputs) -> None:
    loader, grid = cast(ConfigLoader, context.config_loader), is_grid(config)
    job, name = Job(work, loader.folder_key, not grid), config.hydra.job.config_name
    results: list[JobReturn] = []
    summary = Path(config.hydra.sweep.dir, "multirun.yaml" if grid else "optimization_results.yaml")
    outputs.check(summary)
    context.callbacks.on_multirun_start(config=config, config_name=name)
    try:
        sweeper = Plugins.instance().instantiate_sweeper(
            config=config, hydra_context=context, task_function=job
        )
        if grid:
            basic = cast(Any, sweeper)
            # The sweeper reports only the first failure, so keep every job's result.
            basic.launcher = _Recorder(basic.launcher, results)
            # plan() has already validated the jobs.
            basic.validate_batch_is_legal = lambda batch: None
        with outputs.writing(summary):
            sweeper.sweep(arguments=task_overrides(config.hydra))
    except JobFailed as error:
        if not grid:
            raise InputError(
                f"The trial in {error} failed, which ends the sweep. "
                "hydra.sweeper.max_failure_rate=1 lets it go on."
            ) from None
        failed = [str(failure) for failure in map(failure_of, results) if failure]
        raise InputError(
            f"{len(failed)} of {counted(len(results), 'job')} failed: {', '.join(failed)}."
        ) from None
    except InputError:
        raise
    except (OSError, RuntimeError, ValueError) as error:
        reason = " ".join(str(error).split())[:400]
        raise InputError(
            f"A job was not started, or did not finish ({reason}). See {config.hydra.sweep.dir}."
        ) from None
    finally:
        context.callbacks.on_multirun_end(config=config, config_name=name)


@dataclass
class _Recorder:
    launcher: Launcher
    results: list[JobReturn]

    def launch(self, batch: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[JobReturn]:
        results = self.launcher.launch(batch, initial_job_idx)
        self.results += results
        return results


def _settings(
    loader: ConfigLoader, sweep: DictConfig, check_files: bool, overrides: list[str], number: int
) -> dict[str, Any]:
    """A job's settings, with what the launcher will fill in."""
    config = loader.load_sweep_config(sweep, overrides)
    hydra = config.hydra
    hydra.job.num = hydra.job.id = number
    with current(config):
        output_dir = os.path.abspath(os.path.join(str(hydra.sweep.dir), str(hydra.sweep.subdir)))
    hydra.runtime.output_dir = output_dir
    with current(config):
        settings = resolved(config)
        fitted(settings, hydra.launcher)
        if check_files:
            check_job_files(config, settings)
    OmegaConf.copy_cache(config, sweep)  # So `${now:}` is one time for all jobs and their ranks.
    return settings


def _check_storage(sweeper: DictConfig) -> None:
    # Not pinned in the extra, since MLflow's database wants the later one.
    if sweeper._target_.endswith(".OptunaSweeper") and sweeper.storage:
        optuna, sqlalchemy = (int(version(name).split(".")[0]) for name in ("optuna", "sqlalchemy"))
        if optuna < 3 and sqlalchemy >= 2:
            raise InputError(
                "hydra.sweeper.storage needs an older SQLAlchemy, since Hydra's sweeper uses "
                "Optuna 2: pip install 'sqlalchemy<2'."
            )


def _first_value(override: Override) -> str:
    if not override.is_sweep_override():
        return str(override.input_line)
    if isinstance(values := override.value(), IntervalSweep):
        return f"{override.get_key_element()}={values.start}"
    for value in override.sweep_string_iterator():
        return f"{override.get_key_element()}={value}"
    raise InputError(f"{override.input_line} has no values, so there is no job to run.")
