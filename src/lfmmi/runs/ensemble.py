"""An ensemble: runs that differ in their seed, trained at once and joined into one model.

A small network makes poor use of many threads, and on a small corpus a second network removes
more errors than a longer training of the first.
"""

import multiprocessing
from collections.abc import Callable, Sequence
from dataclasses import replace
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

import torch

from lfmmi.errors import InputError
from lfmmi.models.base import Model
from lfmmi.models.checkpoint import System
from lfmmi.training.config import TrainConfig

# Trains one member in a new process, given its settings, its index and its threads.
MemberMain = Callable[[dict[str, Any], int, int], None]


def member_folders(config: TrainConfig) -> list[Path]:
    return [config.run_dir / f"member-{index + 1}" for index in range(config.ensemble)]


def train_members(config: TrainConfig, main: MemberMain) -> None:
    """Wait for all the members. If one fails, or the wait is interrupted, all save and stop."""
    threads = max(torch.get_num_threads() // config.ensemble, 1)
    context = multiprocessing.get_context("spawn")  # Neither OpenMP nor CUDA survives a fork.
    running = {}
    try:
        for index, folder in enumerate(member_folders(config)):
            settings = _member_settings(config, index, folder)
            process = context.Process(target=main, args=(settings, index, threads))
            process.start()
            running[process.sentinel] = process, folder
        while running:
            process, folder = running.pop(wait(list(running))[0])  # type: ignore[arg-type]
            process.join()
            if process.exitcode:
                raise InputError(
                    f"{folder}: this member of the ensemble ended with status {process.exitcode}. "
                    "See its message above, or its logs/. The same command carries on."
                )
    finally:
        for process, _ in running.values():
            process.terminate()
        for process, _ in running.values():
            process.join()


def joined(system: System, members: Sequence[Model]) -> System:
    """`system` with a model whose scores are the mean of the members' scores."""
    weights = system.model.ensemble_weights(members)
    encoder = {"kind": "ensemble", "members": [system.spec["encoder"]] * len(members)}
    ensemble = replace(system, spec=system.spec | {"encoder": encoder})
    ensemble.model.load_state_dict(weights)
    ensemble.model.eval()
    return ensemble


def _member_settings(config: TrainConfig, index: int, folder: Path) -> dict[str, Any]:
    """A member does not decode, since each would need its own copy of the graph."""
    run_dir = str(config.plain["run_dir"])

    def moved(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: moved(each) for key, each in value.items()}
        if isinstance(value, str) and f"{value}/".startswith(f"{run_dir}/"):
            return f"{folder}{value.removeprefix(run_dir)}"
        return value

    outputs = config.plain.keys() & {"logger", "callbacks", "trainer"}
    return {
        **config.plain,
        **{name: moved(config.plain[name]) for name in outputs},
        "run_dir": str(folder),
        "seed": config.data.seed + index,
        "ensemble": None,
        "decode": {"method": "none"},
        "optimized_metric": "val/wer",  # The one that a run need not have.
    }
