"""Running a command once, or with `-m` as a sweep: here, or through one of Hydra's launchers."""

from __future__ import annotations

import atexit
import itertools
import logging
import os
import re
import sys
import traceback
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from hydra._internal.callbacks import Callbacks
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from lfmmi.cli import report_errors
from lfmmi.cli.config import (
    compose,
    hydra_config,
    hydra_session,
    import_modules,
    parse_arguments,
    prepare,
    quoted,
    resolved,
)
from lfmmi.errors import InputError

logger = logging.getLogger(__name__)

Work = Callable[[dict[str, Any]], None]

# A job keeps its own logs and settings, so Hydra need not.
_HYDRA_DEFAULTS = [
    "hydra/job_logging=none",
    "hydra.output_subdir=null",
    "hydra.sweep.dir='runs/sweeps/${now:%Y-%m-%d_%H-%M-%S}'",
    "hydra.sweep.subdir=.",
]


class Job(NamedTuple):
    overrides: list[str]
    settings: dict[str, Any]

    @property
    def folder_key(self) -> str:
        return "run_dir" if "run_dir" in self.settings else "out_dir"

    @property
    def folder(self) -> str:
        return self.settings[self.folder_key]


def launch(
    name: str, argv: list[str], description: str | None, conf: Path | None, work: Work
) -> int:
    """Call `work` with the settings of each job that the command line asks for."""
    arguments = parse_arguments(name, argv, description, sweeps=True)
    config_dir = arguments.config_dir
    if not arguments.multirun:
        jobs = [Job([], compose(name, arguments.overrides, conf, config_dir))]
    else:
        with hydra_session(name, conf):
            jobs, config = _plan(name, arguments.overrides, config_dir)
            if not arguments.cfg and not config.hydra.launcher._target_.endswith(".BasicLauncher"):
                return _submit(jobs, config, work)
    if arguments.cfg:
        print("---\n".join(OmegaConf.to_yaml(job.settings) for job in jobs), end="")
        return 0
    if not arguments.multirun:
        _start(work, jobs[0].settings)
        return 0
    command, statuses = sys.argv[: len(sys.argv) - len(argv)], []
    for number, job in enumerate(jobs, 1):
        logger.info("Job %d of %d: %s", number, len(jobs), job.folder)
        # Lightning starts the other ranks with this command line, and they are to run one job.
        own = [*command, *job.overrides, *(["--config-dir", config_dir] if config_dir else [])]
        original, sys.argv = sys.argv, own
        try:
            statuses.append(report_errors(partial(_start, work, job.settings)))
        finally:
            sys.argv = original
        if statuses[-1] > 128:
            return statuses[-1]  # A signal, which is meant for the whole sweep.
    return _outcome(jobs, statuses)


def _start(work: Work, settings: dict[str, Any]) -> None:
    import_modules(settings)
    work(settings)


def _plan(name: str, overrides: list[str], config_dir: str | None) -> tuple[list[Job], DictConfig]:
    """Every job, checked before any starts, and the config that holds the launcher's settings."""
    parser = OverridesParser.create(GlobalHydra.instance().config_loader())
    axes = []
    for override in parser.parse_overrides([prepare(each, sweeps=True) for each in overrides]):
        key = override.get_key_element()
        if not override.is_sweep_override():
            axes.append([str(override.input_line)])
        elif override.is_discrete_sweep() and not override.is_hydra_override():
            axes.append([f"{key}={value}" for value in override.sweep_string_iterator()])
        else:
            raise InputError(f"{override.input_line} cannot be swept. Give a list, as in seed=1,2.")
    if not all(axes):
        raise InputError("One of the sweeps has no values, so there is no job to run.")

    def job_of(line: list[str]) -> Job:
        config = hydra_config(name, line, config_dir)
        return Job(list(config.hydra.overrides.task), resolved(config))

    lines = [list(line) for line in itertools.product(*axes)]
    jobs = [job_of(line) for line in lines]
    shared = Counter(job.folder for job in jobs)
    for index, (job, line) in enumerate(zip(jobs, lines, strict=True)):
        if shared[job.folder] > 1:
            swept = [each for each, axis in zip(line, axes, strict=True) if len(axis) > 1]
            label = "_".join(re.sub(r"[^\w.-]+", "-", each).strip("-") for each in swept)
            jobs[index] = job_of([*line, f"{job.folder_key}={quoted(f'{job.folder}/{label}')}"])
    if len({job.folder for job in jobs}) < len(jobs):
        raise InputError("Two jobs of this sweep would share a folder. Give each value once.")
    config = hydra_config(name, [*_HYDRA_DEFAULTS, *lines[0]], config_dir)
    sweeper = config.hydra.sweeper
    if not sweeper._target_.endswith(".BasicSweeper") or sweeper.params:
        raise InputError("hydra.sweeper is not supported. Give the values as KEY=A,B,C.")
    return jobs, config


def _submit(jobs: list[Job], config: DictConfig, work: Work) -> int:
    options = config.hydra.launcher
    if "tasks_per_node" in options:
        jobs = [_fitted(job, options) for job in jobs]
    HydraConfig.instance().set_config(config)
    try:
        context = HydraContext(GlobalHydra.instance().config_loader(), Callbacks(config))
        launcher = Plugins.instance().instantiate_launcher(
            hydra_context=context, task_function=_Task(work, jobs), config=config
        )
        for number, job in enumerate(jobs, 1):
            logger.info("Job %d of %d: %s", number, len(jobs), job.folder)
        logs = config.hydra.sweep.dir
        logger.info("Submitting, and waiting. The jobs' output goes under %s", logs)
        try:
            results = launcher.launch([job.overrides for job in jobs], initial_job_idx=0)
        except (OSError, RuntimeError) as error:
            reason = " ".join(str(error).split())[:400]
            raise InputError(
                f"A job was not submitted, or did not finish ({reason}). See {logs}."
            ) from None
    finally:
        HydraConfig.instance().cfg = None
    return _outcome(jobs, [result.return_value for result in results])


def _fitted(job: Job, options: DictConfig) -> Job:
    """The job with a device for each task. A mismatch should not wait for its turn in the queue."""
    trainer, nodes, tasks = job.settings["trainer"], options.nodes, options.tasks_per_node
    devices, num_nodes = trainer.get("devices", "auto"), trainer.get("num_nodes", 1)
    if devices in ("auto", -1):
        devices = options.gpus_per_node or tasks
    count = len(devices) if isinstance(devices, list) else devices
    num_nodes = nodes if num_nodes == "auto" else num_nodes
    if (num_nodes, count) != (nodes, tasks):
        raise InputError(
            f"hydra.launcher has tasks_per_node={tasks} and nodes={nodes}, but trainer.devices is "
            f"{count} and trainer.num_nodes is {num_nodes}. Each device needs one task: use "
            "trainer=ddp, and make hydra.launcher.tasks_per_node the number of devices."
        )
    trainer = trainer | {"devices": devices, "num_nodes": nodes}
    return job._replace(settings=job.settings | {"trainer": trainer})


@dataclass
class _Task:
    """What a launcher runs in each task of each job."""

    work: Work
    jobs: list[Job]

    def __call__(self, _config: DictConfig) -> int:
        settings = self.jobs[HydraConfig.get().job.num].settings
        if rank := os.environ.get("SUBMITIT_LOCAL_LOCALID"):
            # Lightning knows SLURM's tasks, but not those of submitit's local executor.
            port = 15000 + int(os.environ["SUBMITIT_LOCAL_JOB_ID"]) % 10000
            os.environ.setdefault("MASTER_PORT", str(port))
            os.environ["LOCAL_RANK"] = rank
        try:
            status = report_errors(partial(_start, self.work, settings))
        except Exception:
            traceback.print_exc()
            status = 1
        if status and "SUBMITIT_FOLDER" in os.environ:
            # submitit stores the result and exits with 0. SLURM should see the failure too.
            atexit.register(os._exit, status)
        return status


def _outcome(jobs: list[Job], statuses: list[int]) -> int:
    if failed := [job.folder for job, status in zip(jobs, statuses, strict=True) if status]:
        raise InputError(f"{len(failed)} of {len(jobs)} jobs failed: {', '.join(failed)}.")
    return 0
