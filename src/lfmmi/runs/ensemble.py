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
from lfmmi.models.checkpoint import System, load_checkpoint, read_checkpoint
from lfmmi.models.specs import ensemble_spec
from lfmmi.runs.config import TrainConfig
from lfmmi.runs.folder import RunFolder
from lfmmi.training.callbacks.checkpoints import is_intact
from lfmmi.training.differences import model_changes

# Trains one member in a new process, given its settings, its index and its threads.
MemberMain = Callable[[dict[str, Any], int, int], None]


def started_member(members: Sequence[RunFolder]) -> dict[str, Any] | None:
    """A checkpoint of any member, to take the ensemble's units from. None if there is none yet."""
    for member in members:
        for path in (member.final, member.last):
            if member.holds_run() and path.exists() and is_intact(path):
                checkpoint = read_checkpoint(path)
                checkpoint["lfmmi"]["decode"]["method"] = "auto"  # Only a member does not decode.
                return checkpoint
    return None


def train_members(config: TrainConfig, members: Sequence[RunFolder], main: MemberMain) -> None:
    """Wait for all the members. If one fails, or the wait is interrupted, all save and stop."""
    threads = max(torch.get_num_threads() // config.ensemble, 1)
    context = multiprocessing.get_context("spawn")  # Neither OpenMP nor CUDA survives a fork.
    running = {}
    try:
        for index, member in enumerate(members):
            settings = _member_settings(config, index, member.path)
            process = context.Process(target=main, args=(settings, index, threads))
            process.start()
            running[process.sentinel] = process, member.path
        while running:
            process, folder = running.pop(wait(list(running))[0])  # type: ignore[arg-type]
            process.join()
            if process.exitcode:
                raise InputError(
                    f"{folder}: this member of the ensemble ended with status {process.exitcode}. "
                    "See its message above, or its logs/."
                )
    finally:
        for process, _ in running.values():
            process.terminate()
        for process, _ in running.values():
            process.join()


def joined_members(system: System, members: Sequence[RunFolder]) -> System:
    """`joined` for the members' final models, which must have the system's units and features."""
    for member in members:
        if changed := model_changes(read_checkpoint(member.final)["lfmmi"], system):
            raise InputError(
                f"{member.final} is of another model than the rest of the ensemble "
                f"({'; '.join(changed[:8])}). Choose another run_dir."
            )
    trained = [load_checkpoint(member.final) for member in members]
    ensemble = joined(system, [member.model for member in trained])
    first = trained[0].provenance
    ensemble.provenance = replace(
        system.provenance,
        train_utterances=first.train_utterances,
        train_hours=first.train_hours,
        unlabeled_hours=first.unlabeled_hours,
    )
    return ensemble


def joined(system: System, members: Sequence[Model]) -> System:
    """`system` with a model whose scores are the mean of the members' scores."""
    weights = system.model.ensemble_weights(members)
    ensemble = replace(system, spec=ensemble_spec(system.spec, len(members)))
    ensemble.model.load_state_dict(weights)
    ensemble.model.eval()
    return ensemble


def _member_settings(config: TrainConfig, index: int, folder: Path) -> dict[str, Any]:
    """A member decodes only to label audio, since each needs its own copy of the graph."""
    settings = config.settings
    run_dir = str(settings["run_dir"])

    def moved(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: moved(item) for key, item in value.items()}
        if isinstance(value, str) and f"{value}/".startswith(f"{run_dir}/"):
            return f"{folder}{value.removeprefix(run_dir)}"
        return value

    decode = {"method": "none"}
    if "lm_order" in config.system.decode:
        decode["lm_order"] = config.system.decode["lm_order"]
    if config.data.options.get("unlabeled") is not None:
        decode = dict(config.system.decode)
    outputs = settings.keys() & {"logger", "callbacks", "trainer"}
    return {
        **settings,
        **{name: moved(settings[name]) for name in outputs},
        "run_dir": str(folder),
        "seed": config.data.seed + index,
        "ensemble": None,
        "decode": decode,
        # Members do not decode, and val/wer is the only metric that may be absent.
        "optimized_metric": "val/wer",
    }
