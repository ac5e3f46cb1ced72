"""The loader that a Trainer is given."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from torch.utils.data import DataLoader

from lfmmi.batch import Batch


class ResumableLoader:
    """Has the whole epoch's length, and workers that outlive the signal that stops a job.

    It is not a DataLoader, so that Lightning does not replace our sampler by a DistributedSampler.

    Args:
        name: what the metrics of its batches are logged under.
        loader: None if the epoch has no batches left.
        taken: the epoch's batches that came before the loader's first.
        undecodable: the references of utterances that have no speech, which count as deletions.
    """

    def __init__(
        self, name: str, loader: DataLoader | None, taken: int = 0, undecodable: Sequence[str] = ()
    ) -> None:
        self.undecodable = undecodable
        self.name, self._loader, self._taken = name, loader, taken
        if loader is not None:
            loader.worker_init_fn = _start_worker

    def __len__(self) -> int:
        return self._taken + (0 if self._loader is None else len(self._loader))

    def __iter__(self) -> Iterator[Batch]:
        with _stop_signals_blocked():
            batches = iter(() if self._loader is None else self._loader)
            first = next(batches, None)
        if first is not None:
            yield first
            yield from batches


def _stop_signals() -> list[signal.Signals]:
    """Those that a terminal or a scheduler sends to every process of a job.

    A loader also ends its workers with SIGTERM, so that is blocked only where its sender can be
    known, which is not on macOS.
    """
    signals = [signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2]
    if hasattr(signal, "sigwaitinfo"):
        signals.append(signal.SIGTERM)
    return signals


@contextmanager
def _stop_signals_blocked() -> Iterator[None]:
    """Workers that start in this block inherit the mask, and so outlive the step in progress."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _stop_signals())
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _start_worker(_worker: int) -> None:
    """Ignore the stop signals, but for SIGTERM from the process that started this worker."""
    # Again, since spawning may unblock some: it starts multiprocessing's resource tracker.
    signal.pthread_sigmask(signal.SIG_BLOCK, _stop_signals())

    def exit_on_sigterm_from(parent: int | None) -> None:
        while signal.sigwaitinfo([signal.SIGTERM]).si_pid != parent:
            pass
        os._exit(0)

    if hasattr(signal, "sigwaitinfo") and (parent := multiprocessing.parent_process()):
        threading.Thread(target=exit_on_sigterm_from, args=(parent.pid,), daemon=True).start()
