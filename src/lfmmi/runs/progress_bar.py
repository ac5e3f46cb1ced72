"""The progress bar of the commands that run a Trainer."""

import math
import sys
import time
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.callbacks import ProgressBar
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeRemainingColumn
from rich.table import Column

_SECONDS_BETWEEN_DRAWINGS = 0.2
_SECONDS_TO_ESTIMATE_FROM = 3600  # Long enough to include validations.


class CompactProgressBar(ProgressBar):
    """A line for the whole of training, and one for a validation or test while it lasts.

    Epochs count from 1, as in the log. Lines are cut to the terminal's width, and are erased at
    the end. The bar goes to stderr, with the messages.
    """

    def __init__(self) -> None:
        super().__init__()
        self._enabled = True
        self._progress: Progress | None = None
        self._tasks: dict[str, TaskID] = {}
        self._last_drawn = -math.inf

    def disable(self) -> None:
        self._enabled = False

    def enable(self) -> None:
        self._enabled = True

    def on_train_batch_end(
        self, trainer: pl.Trainer, module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if not self._is_due("train"):
            return
        epoch = f"Epoch {trainer.current_epoch + 1}"
        if trainer.max_epochs is not None and trainer.max_epochs > 0:
            epoch += f"/{trainer.max_epochs}"
        metrics = self.get_metrics(trainer, module)
        metrics.pop("v_num", None)  # The loggers' version, which is the same in every run.
        details = [f"batch {batch_idx + 1}/{self.total_train_batches}"]
        for name, value in metrics.items():
            details.append(f"{name} {value:.3f}" if isinstance(value, float) else f"{name} {value}")
        updates = trainer.estimated_stepping_batches
        self._draw("train", epoch, trainer.global_step, updates, "  ".join(details))

    def on_validation_batch_end(
        self,
        trainer: pl.Trainer,
        module: Any,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        sizes = trainer.num_val_batches
        if trainer.sanity_checking:
            sizes = trainer.num_sanity_val_batches
        self._draw_pass("Validating", sizes, dataloader_idx, batch_idx)

    def on_test_batch_end(
        self,
        trainer: pl.Trainer,
        module: Any,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        self._draw_pass("Evaluating", trainer.num_test_batches, dataloader_idx, batch_idx)

    def on_validation_end(self, *_: Any) -> None:
        self._remove("pass")

    def on_test_end(self, *_: Any) -> None:
        self._remove("pass")

    def on_train_end(self, *_: Any) -> None:
        self._remove("train")

    def on_exception(self, *_: Any) -> None:
        self._remove("pass")
        self._remove("train")

    def _is_due(self, line: str) -> bool:
        waited = time.monotonic() - self._last_drawn
        return self._enabled and (line not in self._tasks or waited >= _SECONDS_BETWEEN_DRAWINGS)

    def _draw_pass(self, title: str, sizes: list[int | float], loader: int, batch: int) -> None:
        """`sizes` are the numbers of batches in the pass's data loaders."""
        if self._is_due("pass"):
            done, total = sum(sizes[:loader]) + batch + 1, sum(sizes)
            self._draw("pass", title, done, total, f"batch {done}/{total}")

    def _draw(self, line: str, title: str, done: float, total: float, details: str) -> None:
        if self._progress is None:
            self._progress = _new_progress()
            self._progress.start()
        if line not in self._tasks:
            # What a resumed run has done already must not count towards the speed.
            self._tasks[line] = self._progress.add_task(
                title,
                total=total if 0 < total < math.inf else None,
                completed=int(done),
                details=details,
            )
        self._progress.update(
            self._tasks[line], description=title, completed=done, details=details, refresh=True
        )
        self._last_drawn = time.monotonic()

    def _remove(self, line: str) -> None:
        if self._progress is None or line not in self._tasks:
            return
        self._progress.remove_task(self._tasks.pop(line))
        self._progress.refresh()
        if not self._tasks:
            self._progress.stop()
            self._progress = None


def _new_progress() -> Progress:
    return Progress(
        TextColumn("{task.description}"),
        BarColumn(bar_width=16),
        TimeRemainingColumn(table_column=Column(no_wrap=True)),
        TextColumn("left  {task.fields[details]}", markup=False),
        console=Console(stderr=True, soft_wrap=True),  # A message above the bar stays one line.
        transient=True,
        auto_refresh=False,  # No thread, since workers are forked while the bar shows.
        redirect_stdout=sys.stdout.isatty(),  # Or piped results would go to the terminal.
        speed_estimate_period=_SECONDS_TO_ESTIMATE_FROM,
    )
