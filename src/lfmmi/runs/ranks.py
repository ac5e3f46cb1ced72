"""The processes of a distributed run: who started them, and how they end."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)

from lfmmi.errors import InputError
from lfmmi.support.wording import counted
from lfmmi.training import compat


def cluster_environment() -> ClusterEnvironment | None:
    """How this process was started, or None to let Lightning tell."""
    env = os.environ
    if TorchElasticEnvironment.detect():
        return TorchElasticEnvironment()
    # Within `salloc`, Lightning assumes one process, even if `srun` has started several tasks.
    if not SLURMEnvironment.detect() and int(env.get("SLURM_STEP_NUM_TASKS", 1)) == 1:
        return None
    tasks, nodes = int(env["SLURM_NTASKS"]), int(env.get("SLURM_NNODES", 1))
    if env.get("ENVIRONMENT") == "BATCH" and "SLURM_STEP_ID" not in env:
        if tasks == 1:
            return LightningEnvironment()
        raise InputError(
            f"This SLURM job has {tasks} tasks, but the command runs in only one. "
            "Put `srun` before it."
        )
    env.setdefault("SLURM_NTASKS_PER_NODE", str(tasks // nodes))  # Lightning insists on it.
    return SLURMEnvironment(auto_requeue=False)


def started_ranks(environment: ClusterEnvironment | None) -> tuple[int, int] | None:
    """The nodes, and ranks on each, that a launcher has started."""
    if isinstance(environment, TorchElasticEnvironment):
        per_node = int(os.environ["LOCAL_WORLD_SIZE"])
        nodes = int(os.environ.get("GROUP_WORLD_SIZE", environment.world_size() // per_node))
    elif isinstance(environment, SLURMEnvironment):
        nodes = int(os.environ.get("SLURM_NNODES", 1))
        per_node = environment.world_size() // nodes
    else:
        return None
    if nodes * per_node != environment.world_size():
        raise InputError(
            f"{environment.world_size()} processes were started on {nodes} nodes. "
            "Start the same number on each."
        )
    return nodes, per_node


def following_launcher(
    options: Mapping[str, Any], environment: ClusterEnvironment | None
) -> dict[str, Any]:
    """The Trainer's options, with `auto` nodes and devices set to what the launcher started."""
    options, started = dict(options), started_ranks(environment)
    if options.get("num_nodes") == "auto":
        options["num_nodes"] = started[0] if started else 1
    gpus = options.get("accelerator") != "cpu" and torch.cuda.device_count()
    # One task on a node of eight GPUs is a mistake, which `check_ranks` then reports.
    every_gpu = gpus and isinstance(environment, SLURMEnvironment)
    if started and options.get("devices") == "auto" and not every_gpu:
        options["devices"] = started[1]
    return options


def check_ranks(trainer: pl.Trainer, environment: ClusterEnvironment | None) -> None:
    """Refuse what would otherwise hang, leave devices idle, or train several copies at once."""
    started = started_ranks(environment)
    if started is None:
        if trainer.num_nodes > 1 and "MASTER_ADDR" not in os.environ:
            raise InputError(
                f"trainer.num_nodes is {trainer.num_nodes}, but nothing says where the other nodes "
                "are. Use srun or torchrun, or set MASTER_ADDR, MASTER_PORT and NODE_RANK on each."
            )
    elif started != (trainer.num_nodes, trainer.num_devices):
        slurm = isinstance(environment, SLURMEnvironment)
        who, flag = ("SLURM", "--ntasks-per-node") if slurm else ("torchrun", "--nproc-per-node")
        raise InputError(
            f"{who} started {counted(started[1], 'task')} per node on "
            f"{counted(started[0], 'node')}, but "
            f"trainer.devices is {trainer.num_devices} and trainer.num_nodes is "
            f"{trainer.num_nodes}. Each device needs one task: use trainer=ddp, and make {flag} "
            "the number of devices."
        )


@contextmanager
def running(trainer: pl.Trainer) -> Iterator[None]:
    """Let only rank 0 print what all ranks would, and end the ranks that this process started."""

    def concerns_this_rank(record: logging.LogRecord) -> bool:
        # Only within a loop do the ranks see different data.
        in_loop = trainer.state.stage is not None
        return record.levelno >= (logging.WARNING if in_loop else logging.ERROR)

    consoles = list(logging.getLogger("lfmmi").handlers) if trainer.global_rank else []
    for console in consoles:
        console.addFilter(concerns_this_rank)
    environment, ended_together = dict(os.environ), False
    try:
        yield
        ended_together = True
    finally:
        for console in consoles:
            console.removeFilter(concerns_this_rank)
        if children := compat.take_child_ranks(trainer):
            if not ended_together:
                for child in children:
                    child.kill()
            elif torch.distributed.is_initialized():
                # The next job of a sweep starts its own ranks.
                torch.distributed.destroy_process_group()
            for child in children:
                child.wait()
            for name in os.environ.keys() - environment:
                del os.environ[name]
