"""A run's figures, as one CSV table and one TensorBoard run however often it is resumed."""

from __future__ import annotations

import csv
from pathlib import Path
from typing import TYPE_CHECKING

from lfmmi.errors import InputError
from lfmmi.files.atomic import atomic_path

if TYPE_CHECKING:
    from torch.utils.tensorboard import SummaryWriter


class History:
    """Writes nothing until it is opened, which only rank 0 does. The folders are Lightning's."""

    def __init__(self, logs: Path) -> None:
        self.table = logs / "csv" / "version_0" / "metrics.csv"
        self._events = logs / "tensorboard" / "version_0"
        self._columns = ["step", "epoch"]
        self._board: SummaryWriter | None = None

    def open(self, step: int) -> None:
        """Carry on from this step, forgetting what a killed run wrote after it."""
        from torch.utils.tensorboard import SummaryWriter

        self._rewrite([row for row in self._rows() if int(row["step"]) <= step])
        self._board = SummaryWriter(str(self._events), purge_step=step + 1)

    def has_validation(self, step: int) -> bool:
        return any(row["step"] == str(step) and row.get("skipped_steps") for row in self._rows())

    def write(self, step: int, epoch: int, figures: dict[str, float]) -> None:
        if self._board is None:
            return
        row = {"step": step, "epoch": epoch, **figures}
        if not row.keys() <= set(self._columns):
            self._rewrite([*self._rows(), row])
        else:
            try:
                with self.table.open("a", encoding="utf-8", newline="") as file:
                    csv.DictWriter(file, self._columns).writerow(row)
            except OSError as error:
                raise InputError(
                    f"{self.table}: cannot be written ({error.strerror}). Check the free space."
                ) from None
        for name, value in figures.items():
            self._board.add_scalar(name, value, step)
        self._board.flush()

    def close(self) -> None:
        if self._board is not None:
            self._board.close()
            self._board = None

    def _rows(self) -> list[dict]:
        try:
            text = self.table.read_text(encoding="utf-8", errors="replace")
        except FileNotFoundError:
            return []
        whole_lines = text.replace("\0", "").split("\n")[:-1]  # A kill can leave half of one.
        rows = csv.DictReader(whole_lines)
        return [row for row in rows if (row.get("step") or "").isdecimal() and None not in row]

    def _rewrite(self, rows: list[dict]) -> None:
        self._columns = list({"step": 0, "epoch": 0} | {name: 0 for row in rows for name in row})
        with atomic_path(self.table) as path, path.open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, self._columns)
            writer.writeheader()
            writer.writerows(rows)
