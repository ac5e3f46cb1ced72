"""Progress of long preparations: a bar on a terminal, and a line now and then in a job's log."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.markup import escape
from rich.progress import Progress

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 30


@contextmanager
def progress(description: str, total: int | None, unit: str) -> Iterator[Callable[[int], None]]:
    """Yield a function to call with each amount of work that has been done."""
    console = Console(stderr=True)
    if not console.is_interactive:
        yield _Lines(description, total, unit)
        return
    # With no thread to refresh it, since workers are forked while it shows.
    with Progress(console=console, transient=True, auto_refresh=False) as bar:
        task = bar.add_task(escape(description), total=total)
        yield lambda amount: bar.update(task, advance=amount, refresh=True)


class _Lines:
    def __init__(self, description: str, total: int | None, unit: str) -> None:
        self._description = description
        self._out_of = f"of {total:,} {unit}" if total else unit
        self._done, self._last = 0, time.monotonic()

    def __call__(self, amount: int) -> None:
        self._done += amount
        if time.monotonic() - self._last >= _SECONDS_BETWEEN_LINES:
            self._last = time.monotonic()
            logger.info("%s: %s %s.", self._description, f"{self._done:,}", self._out_of)
