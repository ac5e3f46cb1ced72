"""One job, as Hydra or a launcher calls it, and the ranks that Lightning starts for it."""

import atexit
import base64
import os
import pickle
import traceback
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from hydra.conf import HydraConf
from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import configure_log, env_override
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict, read_write

from lfmmi.cli.console import hydra_logging
from lfmmi.cli.exit_status import report_errors
from lfmmi.cli.hydra.config import explained, resolved
from lfmmi.cli.hydra.folders import absolute_path
from lfmmi.cli.imports import import_modules
from lfmmi.errors import InputError

# From the settings to the value that a sweeper optimises.
Work = Callable[[dict[str, Any]], float | None]

_JOB_VARIABLE = "LFMMI_JOB"
_LIGHTNING_RANK = "hydra.job.name=train_ddp_process_"  # What Lightning adds to a rank's command.


class JobFailed(Exception):
    """A job has failed, and has said why. The argument names it."""


@dataclass
class Job:
    """Hydra's task function. A launcher may pickle it, and call it in each task of a SLURM job."""

    work: Work
    folder_key: str | None
    needs_value: bool = False

    def __call__(self, config: DictConfig) -> float | None:
        hydra = HydraConfig.get()
        with explained():
            if hydra.job.chdir and self.folder_key and self.folder_key in config:
                with read_write(config), open_dict(config):
                    config[self.folder_key] = absolute_path(config[self.folder_key])
            settings = resolved(config)
        if hydra.mode is not RunMode.MULTIRUN:
            return self.run(settings)

        if rank := os.environ.get("SUBMITIT_LOCAL_LOCALID"):
            # Lightning knows SLURM's tasks, but not those of submitit's local executor.
            port = 15000 + int(os.environ["SUBMITIT_LOCAL_JOB_ID"]) % 10000
            os.environ.setdefault("MASTER_PORT", str(port))
            os.environ["LOCAL_RANK"] = rank
        values: list[float | None] = []
        try:
            status = report_errors(
                lambda: values.append(self.run(fitted(settings, hydra.launcher)))
            )
        except Exception as error:
            if not isinstance(error, JobFailed):
                traceback.print_exc()
            status = 1
        if not status:
            return values[0]
        if "SUBMITIT_FOLDER" in os.environ:
            # submitit stores the result and exits with 0. SLURM should see the failure too.
            atexit.register(os._exit, status)
        elif status > 128:
            raise SystemExit(status)  # A signal, which is meant for the whole sweep.
        raise JobFailed(settings.get(self.folder_key or "", f"#{hydra.job.num}"))

    def run(self, settings: dict[str, Any]) -> float | None:
        hydra = HydraConfig.get()
        # A rank that composed its own settings would see another time, job name or trial.
        section = OmegaConf.to_container(hydra, enum_to_str=True)  # Plugins' classes don't pickle.
        state = pickle.dumps((settings, section, os.getcwd()))
        packed = base64.b64encode(zlib.compress(state)).decode()
        configured = hydra.job_logging.get("root") is not None
        with (
            env_override({_JOB_VARIABLE: packed}),
            hydra_logging(configured=configured, verbose=hydra.verbose),
        ):
            import_modules(settings, hydra.runtime.cwd)
            value = self.work(settings)
        # A launcher reads the result of its first task alone.
        task = os.environ.get("SUBMITIT_LOCAL_GLOBALID", os.environ.get("SLURM_PROCID", "0"))
        if value is None and self.needs_value and task == "0":
            raise InputError("The job gave the sweeper no value. Only a finished training has one.")
        return value


def is_started_rank(argv: list[str]) -> bool:
    """Whether Lightning has started this process, as a further rank of a running job."""
    return _JOB_VARIABLE in os.environ and any(word.startswith(_LIGHTNING_RANK) for word in argv)


def run_rank(work: Work) -> None:
    """Join the job of the parent process, which alone has Hydra's files and callbacks."""
    state = zlib.decompress(base64.b64decode(os.environ[_JOB_VARIABLE]))
    settings, section, folder = pickle.loads(state)
    config = OmegaConf.create(settings)
    config.hydra = HydraConf()
    with open_dict(config.hydra):
        config.hydra.merge_with(section)
    HydraConfig.instance().set_config(config)
    os.chdir(folder)
    configure_log(config.hydra.job_logging, config.hydra.verbose)
    Job(work, None).run(settings)


def fitted(settings: dict[str, Any], launcher: DictConfig) -> dict[str, Any]:
    """The settings with a device for each of the launcher's tasks."""
    if "tasks_per_node" not in launcher or "trainer" not in settings:
        return settings
    trainer, nodes, tasks = settings["trainer"], launcher.nodes, launcher.tasks_per_node
    devices, num_nodes = trainer.get("devices", "auto"), trainer.get("num_nodes", 1)
    if devices in ("auto", -1):
        devices = launcher.gpus_per_node or tasks
    count = len(devices) if isinstance(devices, list) else devices
    num_nodes = nodes if num_nodes == "auto" else num_nodes
    if (num_nodes, count) != (nodes, tasks):
        raise InputError(
            f"hydra.launcher has tasks_per_node={tasks} and nodes={nodes}, but trainer.devices is "
            f"{count} and trainer.num_nodes is {num_nodes}. Each device needs one task: use "
            "trainer=ddp, and make hydra.launcher.tasks_per_node the number of devices."
        )
    return settings | {"trainer": trainer | {"devices": devices, "num_nodes": nodes}}
