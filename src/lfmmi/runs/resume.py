"""Whether a run that has started before may go on, and from where."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lfmmi.errors import InputError
from lfmmi.models.checkpoint import read_checkpoint
from lfmmi.runs.folder import RunFolder
from lfmmi.runs.record import Change, RunRecord, is_within
from lfmmi.training.callbacks.checkpoints import Checkpointer, resumable

logger = logging.getLogger(__name__)

# What the weights, the units and the place in the epoch depend on.
_FIXED_ONCE_STARTED = (
    "model",
    "features",
    "lang",
    "data",
    "finetune_from",
    "finetune_lm_weight",
    "init_from",
    "units_from",
    "chunks.checkpoint",
)
_MAX_LISTED = 8


@dataclass(frozen=True)
class Start:
    """Where training begins.

    Attributes:
        path: the checkpoint that it resumes from, if any.
        epochs: those that are complete.
        steps: those taken in the next epoch.
    """

    path: Path | None = None
    updates: int = 0
    epochs: int = 0
    steps: int = 0


def check_finished(folder: RunFolder, record: RunRecord) -> None:
    """Refuse to show a finished run's results for other settings or inputs."""
    if changes := changes_in(folder, record):
        raise InputError(
            f"{folder.path} holds a finished run with other settings or inputs "
            f"({_listed(changes)}). Choose another run_dir, or use `lfmmi evaluate` on its "
            "final.ckpt."
        )


def check_stopped(folder: RunFolder, record: RunRecord) -> RunRecord:
    """Refuse to go on with another model or other inputs. Return the record to store."""
    changes = changes_in(folder, record)
    if fixed := [change for change in changes if _prevents_resuming(change, record)]:
        raise InputError(
            f"{folder.path} holds a stopped run with other settings or inputs ({_listed(fixed)}). "
            "Restore them to resume it, or choose another run_dir. There, finetune_from can go on "
            "from one of this run's checkpoints."
        )
    if changes:
        logger.warning("Since the run was stopped: %s.", "; ".join(text for _, text, _ in changes))
    stored = folder.stored_record(record.settings)
    return record if stored is None else record.completed_by(stored)


def changes_in(folder: RunFolder, record: RunRecord) -> list[Change]:
    """How `record` differs from that of the run in `folder`."""
    stored = folder.stored_record(record.settings)
    if stored is None:
        return [Change("", "its config.yaml cannot be read, so nothing can be compared")]
    return record.changes_since(stored)


def resume_point(checkpointer: Checkpointer, own_scheduler: bool) -> tuple[Start, dict[str, Any]]:
    """Where the newest intact checkpoint stands, and its contents."""
    path = checkpointer.newest_intact()
    checkpoint = read_checkpoint(path)
    if path != checkpointer.last:
        checkpoint = resumable(checkpoint)
        reset = "the optimiser and the scheduler start" if own_scheduler else "the optimiser starts"
        logger.warning("%s holds only weights, so %s afresh.", path, reset)
    elif not {"optimizer_states", "progress"} <= checkpoint.keys():
        raise InputError(
            f"{path} holds weights, but no optimiser state to resume from. "
            "Start a new run from it, with finetune_from or init_from."
        )
    updates, place = checkpoint["global_step"], checkpoint["progress"]["data"]
    logger.info("Resuming from %s, after update %d.", path, updates)
    return Start(path, updates, place["epoch"], place["steps"]), checkpoint


def _prevents_resuming(change: Change, record: RunRecord) -> bool:
    if change.key == "decode.lm":
        # Naming another LM is a choice. A file that has changed under its name may be an accident.
        return change.in_place
    if change.key == "init_from" and record.settings.get("init_from") is None:
        return False
    return is_within(change.key, *_FIXED_ONCE_STARTED) and not is_within(change.key, "data.test")


def _listed(changes: Sequence[Change]) -> str:
    return "; ".join(change.text for change in changes[:_MAX_LISTED])
