"""A run's folder: which files in it are the run's own, who may write to it, and its log."""

from __future__ import annotations

import json
import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from lfmmi.errors import InputError, check_format
from lfmmi.files.atomic import write_text
from lfmmi.files.outputs import Outputs, is_checkpoint
from lfmmi.files.text import StrPath
from lfmmi.runs.migrations import FORMAT, migrated_settings
from lfmmi.runs.record import RunRecord
from lfmmi.training.config import EPOCH_FILES, Settings

logger = logging.getLogger(__name__)

# Every release has stored these in config.yaml.
_STORED_KEYS = {"run_dir", "cache_dir", "data", "model", "trainer"}
_PARTIAL_FILES = ".partial-[0-9]*-[0-9]*-*"  # As `files.atomic` names them.


class RunFolder:
    """The files of one run, apart from its evaluation and its cache.

    Attributes:
        record: run.json, with the format of the folder and the digests of the run's inputs.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.yaml"
        self.record = path / "run.json"
        self.final = path / "final.ckpt"
        self.curves = path / "curves.png"
        self.labels = path / "model-labelled.txt"
        self.checkpoints = path / "checkpoints"
        self.last = self.checkpoints / "last.ckpt"
        self.logs = path / "logs"
        self._log = self.logs / "train.log"
        self._lock_file = self.logs / ".lock"

    def member(self, index: int) -> RunFolder:
        """That of an ensemble's member, counted from 0."""
        return RunFolder(self.path / f"member-{index + 1}")

    def holds_run(self) -> bool:
        """Whether a run of any release has started here."""
        if self._read_record() is not None:
            return True
        # Without run.json, the settings alone might be a user's copy of those of another run.
        traces = (self.logs / "csv/version_0/metrics.csv", self.member(0).config, self.last)
        return self._read_config() is not None and (
            any(path.exists() for path in traces) or is_checkpoint(self.final)
        )

    def is_finished(self) -> bool:
        return self.final.exists() and self.holds_run()

    def can_resume(self) -> bool:
        return self.last.exists() and (self.holds_run() or is_checkpoint(self.last))

    def check_outputs(
        self, inputs: Iterable[StrPath], overwrite: bool, more: Iterable[Path] = ()
    ) -> None:
        """Refuse a folder in which the run would replace an input, or a file that is not its own.

        Args:
            more: further files that the run writes.
        """
        outputs = Outputs(
            "run", inputs=inputs, overwrite=overwrite, option="overwrite=true", is_own=self.owns
        )
        paths = [self.config, self.record, self.curves, self._log, *self._checkpoint_files(), *more]
        outputs.check(*paths)

    def owns(self, path: Path) -> bool:
        """Whether a file, given with its links resolved, is the run's."""
        if path == self._log.resolve():  # A start that failed early leaves only these two.
            return self._lock_file.exists() or self.holds_run() or not path.stat().st_size
        if path == self.config.resolve():
            return self.holds_run() and self._read_config() is not None
        if path.parent == self.checkpoints.resolve() and is_checkpoint(path):
            return True
        # A link may lead out of the folder, to a file of the user's.
        is_inside = any(path.is_relative_to(root.resolve()) for root in self._folders())
        return self.holds_run() and (is_inside or path.name == "metrics.csv")

    def stored_settings(self) -> Settings | None:
        """None if no run has started here, or its settings cannot be read."""
        return self._read_config() if self.holds_run() else None

    def stored_record(self, current: Settings) -> RunRecord | None:
        """The run's record, fit to be compared with one of the `current` settings."""
        if (settings := self.stored_settings()) is None:
            return None
        record = self._read_record() or {"lfmmi_run": 0, "digests": {}}
        check_format(self.record, record["lfmmi_run"], FORMAT)
        settings = migrated_settings(settings, record["lfmmi_run"], current)
        return RunRecord(settings, record["digests"])

    def store(self, record: RunRecord) -> None:
        """Make this the folder of a run. `check_outputs` must have allowed that."""
        if not self.holds_run() and not self.can_resume():
            for path in self._checkpoint_files():  # From now on they would pass for the run's.
                path.unlink(missing_ok=True)
        elif not self.holds_run():
            self.final.unlink(missing_ok=True)
        stored = {"lfmmi_run": FORMAT, "digests": dict(record.digests)}
        write_text(self.record, json.dumps(stored, indent=1) + "\n")
        write_text(self.config, yaml.safe_dump(dict(record.settings), sort_keys=False))

    @contextmanager
    def locked(self, rank: int) -> Iterator[None]:
        """Keep other runs out, and copy messages to a file, with details that the console omits."""
        with ExitStack() as stack:
            try:
                self.logs.mkdir(parents=True, exist_ok=True)
                if rank == 0:
                    self._lock(stack)
                    # What a killed run was writing. The cache is left, since runs may share it.
                    for folder in (self.path, self.checkpoints):
                        for partial in folder.glob(_PARTIAL_FILES):
                            partial.unlink()
                log = self.logs / f"train.rank{rank}.log" if rank else self._log
                handler = stack.enter_context(closing(_RunLog(log, "a", "utf-8")))
            except OSError as error:
                raise InputError(
                    f"{self.path}: cannot be written ({error.strerror}). Choose another run_dir."
                ) from None
            handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
            logging.getLogger("lfmmi").addHandler(handler)
            stack.callback(logging.getLogger("lfmmi").removeHandler, handler)
            yield

    def _lock(self, stack: ExitStack) -> None:
        try:
            stack.enter_context(FileLock(self._lock_file, timeout=0))
        except Timeout:
            raise InputError(
                f"{self.path} is in use by another run. Stop that one, or choose another run_dir."
            ) from None
        except (NotImplementedError, OSError):
            pass  # A file system without locks is no reason not to train.

    def _folders(self) -> list[Path]:
        """Any of these may be a link to another disk."""
        return [self.path, self.checkpoints, self.logs]

    def _checkpoint_files(self) -> list[Path]:
        return [self.final, self.last, *self.checkpoints.glob(EPOCH_FILES)]

    def _read_config(self) -> Settings | None:
        with suppress(AttributeError, OSError, ValueError, yaml.YAMLError):
            settings: Settings = yaml.safe_load(self.config.read_text(encoding="utf-8"))
            if settings.keys() >= _STORED_KEYS:
                return settings
        return None

    def _read_record(self) -> dict[str, Any] | None:
        with suppress(LookupError, OSError, TypeError, ValueError):
            record: dict[str, Any] = json.loads(self.record.read_bytes())
            if isinstance(record["lfmmi_run"], int):
                return record
        return None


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
