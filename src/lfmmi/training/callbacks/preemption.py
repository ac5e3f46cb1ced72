"""Stopping on a signal: at a step that all ranks agree on, then requeueing or exiting."""

from __future__ import annotations

import atexit
import logging
import os
import signal
import subprocess
import sys
import threading
from signal import SIGINT, SIGTERM, SIGUSR1, SIGUSR2, Signals
from typing import Any, NoReturn

from lfmmi.errors import InputError

logger = logging.getLogger(__name__)

# Of several that arrive together, the last in this order decides what happens.
STOP_SIGNALS = (SIGINT, SIGTERM, SIGUSR1, SIGUSR2)


class Interrupted(BaseException):
    """Unwinds a run that a signal has stopped. Like KeyboardInterrupt, it is not an error."""


class Interruptions:
    """Catches the stop signals for the length of a `with` block, and exits if one came.

    Attributes:
        deferred: whether there is unsaved work. A signal is then only noted, for the training loop
            to act on; otherwise it interrupts at once.
        urgency: 0, or the place in STOP_SIGNALS, from 1, of the signal that decides.
    """

    def __init__(self, rank: int) -> None:
        self.deferred = False
        self.urgency = 0
        self._rank, self._pid = rank, os.getpid()
        self._previous: dict[Signals, Any] = {}

    def __enter__(self) -> Interruptions:
        if threading.current_thread() is threading.main_thread():
            self._previous = {
                number: signal.signal(number, self._receive) for number in STOP_SIGNALS
            }
        return self

    def __exit__(self, _type: Any, error: BaseException | None, _traceback: Any) -> None:
        self.deferred = True
        if self._previous and "SLURM_JOB_ID" in os.environ:
            # Python takes seconds to exit, and a late warning would mark a finished job as failed.
            for number in (SIGUSR1, SIGUSR2):
                atexit.register(signal.signal, number, signal.SIG_IGN)
        try:
            # An error after a signal is usually caused by it, as when another rank has left.
            if self.urgency and error is not None:
                if isinstance(error, InputError):  # A full disk is not, and it lost the save.
                    logger.error("While stopping: %s", error)
                self._leave(STOP_SIGNALS[self.urgency - 1])
        finally:
            for number, handler in self._previous.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _receive(self, number: int, _frame: Any) -> None:
        if os.getpid() != self._pid:
            return  # A forked worker, which its parent will end.
        first, again = not self.urgency, number == SIGINT and self.urgency == 1
        self.urgency = max(self.urgency, STOP_SIGNALS.index(Signals(number)) + 1)
        if again or (first and not self.deferred):
            raise Interrupted

    def _leave(self, received: Signals) -> NoReturn:
        if self._rank:
            # A launcher that sees one rank fail kills the rest, and rank 0 may still have work.
            sys.exit(0)
        logger.info("Stopped by %s. The same command carries on.", received.name)
        if received in (SIGUSR1, SIGUSR2):
            self._requeue()
        sys.exit(128 + received)

    def _requeue(self) -> None:
        if "SUBMITIT_FOLDER" in os.environ:
            # submitit's handler counts the job's restarts, requeues it and exits.
            if callable(handler := self._previous.get(SIGUSR2)):
                handler(SIGUSR2, None)
        elif job := os.environ.get("SLURM_JOB_ID"):
            if array := os.environ.get("SLURM_ARRAY_JOB_ID"):
                # One task's own id is also the array's, and would requeue every task.
                job = f"{array}_{os.environ['SLURM_ARRAY_TASK_ID']}"
            logger.info("Requeueing job %s.", job)
            try:
                subprocess.run(["scontrol", "requeue", job], check=True, timeout=60)
            except (OSError, subprocess.SubprocessError) as error:
                logger.error("Job %s was not requeued (%s). Submit it again.", job, error)
