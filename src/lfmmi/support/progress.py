"""Progress of long steps: a bar on a terminal, and a line now and then in a job's log."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.markup import escape
from rich.progress import Progress

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 30
_SECONDS_BETWEEN_DRAWINGS = 0.2

# To be called with each amount of work that has been done. It is cheap enough for every row.
Advance = Callable[[int], None]


@contextmanager
def progress(description: str, total: int | None, unit: str) -> Iterator[Advance]:
    """Show the progress of a block. One that ends quickly shows nothing."""
    console = Console(stderr=True, soft_wrap=True)  # A message above the bar stays one line.
    if not (sys.stderr.isatty() and console.is_interactive):  # FORCE_COLOR alone is not enough.
        yield logged_progress(description, total, unit)
        return
    bar = Progress(
        console=console,
        transient=True,
        auto_refresh=False,  # No thread, since workers are forked while the bar shows.
        redirect_stdout=sys.stdout.isatty(),  # Or piped results would go to the terminal.
    )
    task = bar.add_task(escape(description), total=total)

    def draw(done: int) -> None:
        bar.start()
        bar.update(task, completed=done, refresh=True)

    try:
        yield _throttled(draw, _SECONDS_BETWEEN_DRAWINGS)
    finally:
        bar.stop()


def logged_progress(description: str, total: int | None, unit: str) -> Advance:
    """Progress as log lines alone, for code that must not take over its caller's terminal."""
    out_of = f"of {total:,} {unit}" if total else unit

    def log(done: int) -> None:
        logger.info("%s: %s %s.", description, f"{done:,}", out_of)

    return _throttled(log, _SECONDS_BETWEEN_LINES)


def _throttled(show: Callable[[int], None], seconds: float) -> Advance:
    done, last = 0, time.monotonic()

    def advance(amount: int) -> None:
        nonlocal done, last
        done += amount
        if (now := time.monotonic()) - last >= seconds:
            last = now
            show(done)

    return advance
