"""Loggers that keep one record of a run, however often it is killed and resumed."""

from __future__ import annotations

import csv
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pytorch_lightning import loggers
from pytorch_lightning.utilities import rank_zero_only

from lfmmi.errors import InputError
from lfmmi.evaluation.report.curves import read_log_rows
from lfmmi.files.atomic import atomic_path, write_text


class Resumable(ABC):
    @abstractmethod
    def resume(self, step: int) -> None:
        """Carry on after this update, which is 0 in a new run. Only rank 0 calls it."""


class CSVLogger(loggers.Logger, Resumable):
    """Writes each row at once. Lightning's own deletes its file on resume."""

    def __init__(self, save_dir: str | Path) -> None:
        super().__init__()
        self._save_dir = os.fspath(save_dir)
        self.path = Path(self.log_dir, "metrics.csv")
        self._columns: list[str] = []
        self._written: set[tuple[int, frozenset[str]]] = set()

    @property
    def name(self) -> str:
        return "csv"

    @property
    def version(self) -> int:
        return 0

    @property
    def save_dir(self) -> str:
        return self._save_dir

    @property
    def log_dir(self) -> str:
        return os.path.join(self._save_dir, "csv", "version_0")

    def resume(self, step: int) -> None:
        rows = [row for row in self.rows() if step and int(row["step"]) <= step]
        self._rewrite(rows)
        # What was logged around the checkpoint, such as its validation, may be logged again.
        self._written = {_key(row) for row in rows if int(row["step"]) >= step - 1}

    def log_hyperparams(self, *args: Any, **kwargs: Any) -> None:
        """Does nothing: the run's config.yaml holds them."""

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        row = {"step": step or 0} | {name: float(value) for name, value in metrics.items()}
        row |= {name: int(row[name]) for name in ("epoch", "skipped_steps") if name in row}
        if _key(row) in self._written:
            return
        if not row.keys() <= set(self._columns):
            self._rewrite([*self.rows(), row])
            return
        try:
            with self.path.open("a", encoding="utf-8", newline="") as file:
                csv.DictWriter(file, self._columns).writerow(row)
        except OSError as error:
            raise InputError(
                f"{self.path}: cannot be written ({error.strerror}). Check the free space."
            ) from None

    def rows(self) -> list[dict[str, Any]]:
        """The rows written so far, without their empty cells."""
        return read_log_rows(self.path)

    def _rewrite(self, rows: list[dict[str, Any]]) -> None:
        self._columns = list({"step": 0, "epoch": 0} | {name: 0 for row in rows for name in row})
        with atomic_path(self.path) as path, path.open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, self._columns)
            writer.writeheader()
            writer.writerows(rows)


class TensorBoardLogger(loggers.TensorBoardLogger, Resumable):
    """Has TensorBoard forget what a killed run logged after its checkpoint."""

    def __init__(self, save_dir: str | Path, **kwargs: Any) -> None:
        defaults: dict[str, Any] = {"name": "tensorboard", "version": 0, "default_hp_metric": False}
        super().__init__(save_dir, **defaults | kwargs)

    @property
    def log_dir(self) -> str:
        """Lightning's would expand a `$` in the path."""
        version = self.version if isinstance(self.version, str) else f"version_{self.version}"
        return os.path.join(self.root_dir, version, self.sub_dir or "")

    def resume(self, step: int) -> None:
        from tensorboard.compat.proto.event_pb2 import Event, SessionLog

        restart = Event(session_log=SessionLog(status=SessionLog.START))
        self.experiment.file_writer.add_event(restart, step + 1)


class WandbLogger(loggers.WandbLogger, Resumable):
    """Keeps its run's id in `save_dir`."""

    def __init__(self, save_dir: str | Path, **kwargs: Any) -> None:
        self._id_file = Path(save_dir, "wandb.id")
        with _needing_extra("wandb"):
            super().__init__(save_dir=save_dir, **_stored_id(self._id_file, "id") | kwargs)

    def resume(self, step: int) -> None:
        write_text(self._id_file, self.experiment.id)


class MLFlowLogger(loggers.MLFlowLogger, Resumable):
    """Keeps its run's id in `save_dir`, and with no `tracking_uri` its database too."""

    def __init__(self, save_dir: str | Path, tracking_uri: str | None, **kwargs: Any) -> None:
        self._id_file = Path(save_dir, "mlflow.id")
        if tracking_uri is None:
            Path(save_dir).mkdir(parents=True, exist_ok=True)
            tracking_uri = f"sqlite:///{Path(save_dir, 'mlflow.db').absolute()}"
            kwargs.setdefault("artifact_location", Path(save_dir, "mlflow").absolute().as_uri())
        kwargs = _stored_id(self._id_file, "run_id") | kwargs
        with _needing_extra("mlflow"):
            super().__init__(tracking_uri=tracking_uri, **kwargs)

    def resume(self, step: int) -> None:
        write_text(self._id_file, str(self.run_id))


@contextmanager
def finishing(run_loggers: list[loggers.Logger]) -> Iterator[None]:
    """End the process's W&B run, which the next job of a sweep would otherwise write to."""
    try:
        yield
    finally:
        if any(isinstance(logger, loggers.WandbLogger) for logger in run_loggers):
            import wandb

            wandb.finish()


def _key(row: Mapping[str, Any]) -> tuple[int, frozenset[str]]:
    return int(row["step"]), frozenset(row)


def _stored_id(path: Path, argument: str) -> dict[str, Any]:
    return {argument: path.read_text(encoding="utf-8")} if path.exists() else {}


@contextmanager
def _needing_extra(name: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError:
        raise InputError(f"logger={name} needs an extra: pip install 'lfmmi[{name}]'") from None
