"""A loader as Lightning is to see it."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from signal import SIGINT, SIGTERM, SIGUSR1, SIGUSR2

from torch.utils.data import DataLoader

from lfmmi.batch import Batch


class ResumableLoader:
    """Has the whole epoch's length, and workers that outlive the signal that stops a job.

    It is no DataLoader, so Lightning does not put a DistributedSampler in the place of ours.

    Args:
        name: what the metrics of its batches are logged under.
        loader: None if the epoch has no batches left.
        taken: the epoch's batches that came before the loader's first.
    """

    def __init__(self, name: str, loader: DataLoader | None, taken: int = 0) -> None:
        self.name, self._loader, self._taken = name, loader, taken
        if loader is not None:
            loader.worker_init_fn = _end_with_parent

    def __len__(self) -> int:
        return self._taken + (0 if self._loader is None else len(self._loader))

    def __iter__(self) -> Iterator[Batch]:
        with _stop_signals_blocked():
            batches = iter(() if self._loader is None else self._loader)
            first = next(batches, None)
        if first is not None:
            yield first
            yield from batches


@contextmanager
def _stop_signals_blocked() -> Iterator[None]:
    """Workers started in this block inherit that. A terminal or scheduler signals every process
    of a job, and they must outlive the step in progress.
    """
    blocked = [SIGINT, SIGUSR1, SIGUSR2, *([SIGTERM] if hasattr(signal, "sigwaitinfo") else [])]
    before = signal.pthread_sigmask(signal.SIG_BLOCK, blocked)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _end_with_parent(_worker: int) -> None:
    """Obey SIGTERM from the process that started this worker, which is how a loader ends it."""

    def wait(parent: int | None) -> None:
        while signal.sigwaitinfo([SIGTERM]).si_pid != parent:
            pass
        os._exit(0)

    if hasattr(signal, "sigwaitinfo") and (parent := multiprocessing.parent_process()):
        threading.Thread(target=wait, args=(parent.pid,), daemon=True).start()
