"""A run's folder: who may write to it, its log, and the settings that it was started with."""

from __future__ import annotations

import errno
import fcntl
import logging
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import yaml

from lfmmi.data.batching.config import LoaderConfig
from lfmmi.data.inputs.augment import AugmentConfig
from lfmmi.errors import InputError
from lfmmi.files.atomic import write_text
from lfmmi.lang.config import LangConfig
from lfmmi.models.table import with_defaults
from lfmmi.recognizer.searches import DecodeConfig
from lfmmi.training.differences import differences
from lfmmi.training.optim import OptimConfig, SchedulerConfig

logger = logging.getLogger(__name__)

# These say where and how a run is carried out, not which run it is.
_CIRCUMSTANCES = {
    "run_dir": None,
    "cache_dir": None,
    "imports": None,
    "memory_budget": None,
    "logger": None,
    "optimized_metric": None,
    "trainer": ("accelerator", "devices", "num_nodes", "strategy", "max_time", "profiler"),
    "data": ("url", "download_dir"),
    "loader": ("workers", "prepare_jobs"),
    "save": ("every_n_steps",),
}
# A key that a stored run lacks, being older than it, had its default there.
_DEFAULTS = {
    "optim": OptimConfig().own_settings(),
    "scheduler": SchedulerConfig().own_settings(),
    "lang": asdict(LangConfig()),
    "loader": asdict(LoaderConfig()),
    "augment": asdict(AugmentConfig()),
    "decode": asdict(DecodeConfig()),
    "callbacks": {},
}


class _RunLog(logging.FileHandler):
    """Says once that it cannot be written, and lets the run go on."""

    failed = False

    def handleError(self, record: logging.LogRecord) -> None:
        if not isinstance(error := sys.exception(), OSError):
            super().handleError(record)
        elif not self.failed:
            self.failed = True
            logger.warning("%s: cannot be written (%s).", self.baseFilename, error.strerror)

    def close(self) -> None:
        with suppress(OSError):
            super().close()


@contextmanager
def occupied(run_dir: Path, rank: int) -> Iterator[None]:
    """Keep other runs out, and copy messages to a file, with details that the console omits."""
    logs = run_dir / "logs"
    with ExitStack() as stack:
        try:
            logs.mkdir(parents=True, exist_ok=True)
            if rank == 0:
                _lock(stack.enter_context((logs / ".lock").open("w")), run_dir)
                # What a killed run was writing. The cache is left, since other runs may share it.
                for folder in (run_dir, run_dir / "checkpoints"):
                    for partial in folder.glob(".partial-*"):
                        partial.unlink()
            name = f"train.rank{rank}.log" if rank else "train.log"
            handler = stack.enter_context(closing(_RunLog(logs / name, "a", "utf-8")))
        except OSError as error:
            raise InputError(
                f"{run_dir}: cannot be written ({error.strerror}). Choose another run_dir."
            ) from None
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
        logging.getLogger("lfmmi").addHandler(handler)
        stack.callback(logging.getLogger("lfmmi").removeHandler, handler)
        yield


def store_settings(run_dir: Path, settings: Mapping[str, Any]) -> None:
    write_text(run_dir / "config.yaml", yaml.safe_dump(dict(settings), sort_keys=False))


def stored_settings(run_dir: Path) -> dict[str, Any] | None:
    """None if the run has not started, or they cannot be read."""
    try:
        return dict(yaml.safe_load((run_dir / "config.yaml").read_text(encoding="utf-8")))
    except (OSError, TypeError, ValueError, yaml.YAMLError):
        return None


def changed_settings(run_dir: Path, settings: Mapping[str, Any]) -> list[str]:
    """How these settings differ from the stored ones."""
    try:
        return differences(_essentials(stored_settings(run_dir) or {}), _essentials(settings))
    except (AttributeError, KeyError, TypeError, ValueError):
        return ["its config.yaml cannot be read"]


def _essentials(settings: Mapping[str, Any]) -> dict[str, Any]:
    settings = {"finetune_lm_weight": 0.5, **settings, "model": with_defaults(settings["model"])}
    settings |= {name: each | (settings.get(name) or {}) for name, each in _DEFAULTS.items()}
    kept = {}
    for name, value in settings.items():
        if name not in _CIRCUMSTANCES:
            kept[name] = value
        elif keys := _CIRCUMSTANCES[name]:
            kept[name] = {key: each for key, each in value.items() if key not in keys}
    return kept


def _lock(file: Any, run_dir: Path) -> None:
    try:
        # Not flock, which a killed run's loader workers would go on holding.
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        # Any other error is a file system without locks, which is no reason not to train.
        if error.errno in (errno.EACCES, errno.EAGAIN):
            raise InputError(
                f"{run_dir} is in use by another run. Stop that one, or choose another run_dir."
            ) from None
