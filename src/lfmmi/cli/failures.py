"""Failures of the machine, which are no bug and so get a message instead of a traceback."""

import errno
import re
import signal
import threading
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

_WORKER = re.compile(r"DataLoader worker \(pid.*(is killed|exited unexpectedly)")
_RANK = re.compile(
    r"Connection (closed|reset) by peer|(gloo|TCPStore).*(Broken pipe|Timed out|Read error)"
    r"|remote process exited|Watchdog caught collective operation timeout",
    re.DOTALL,
)


def is_disk_full(error: BaseException | None) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def explanation(error: BaseException | None) -> str | None:
    """What to tell the user, if this error or one that led to it is such a failure."""
    while error is not None:
        if is_disk_full(error):
            assert isinstance(error, OSError)
            name = error.filename or "A log or other output"
            return f"{name}: cannot be written ({error.strerror}). Free some space, and run again."
        if isinstance(error, ModuleNotFoundError) and _is_own_import(error):
            package = str(error.name).partition(".")[0]
            return (
                f"This needs {package}, which is not installed. The light install only runs "
                "exported models. For the rest, install lfmmi again without --no-deps."
            )
        if _is_lost_worker(error):
            return (
                "A worker process was killed, most often for lack of memory or of space in "
                "/dev/shm. Lower loader.workers or loader.prepare_jobs, and run again."
            )
        if isinstance(error, RuntimeError) and _RANK.search(str(error)):
            return (
                "Another rank has died or cannot be reached; its log may say why. Run again: "
                "training carries on from its last checkpoint."
            )
        error = error.__cause__ or error.__context__
    return None


def _is_lost_worker(error: BaseException) -> bool:
    """torch notices most deaths, but not one in the middle of handing over a batch's memory."""
    if isinstance(error, OSError | EOFError):
        return "multiprocessing.resource_sharer" in _modules_in_traceback(error)
    return isinstance(error, RuntimeError) and bool(_WORKER.search(str(error)))


def _modules_in_traceback(error: BaseException) -> list[str]:
    frames = traceback.walk_tb(error.__traceback__)
    return [frame.f_globals.get("__name__", "") for frame, _ in frames]


def _is_own_import(error: ModuleNotFoundError) -> bool:
    """Whether lfmmi asked for another package. If a user's module did, they need the traceback."""
    modules = _modules_in_traceback(error)
    importer = modules[-1] if modules else ""
    return importer.startswith("lfmmi.") and not f"{error.name}.".startswith("lfmmi.")


@contextmanager
def watching() -> Iterator[threading.Event]:
    """Yield an event that Ctrl-C sets, since libraries change or drop its exception."""
    interrupted, report = threading.Event(), threading.excepthook

    def interrupt(*_: Any) -> None:
        interrupted.set()
        raise KeyboardInterrupt

    with ExitStack() as stack:
        # TensorBoard's writer raises the same error again in the main thread.
        threading.excepthook = lambda args: is_disk_full(args.exc_value) or report(args)
        stack.callback(setattr, threading, "excepthook", report)
        ours = signal.getsignal(signal.SIGINT) is signal.default_int_handler
        if ours and threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, interrupt))
        yield interrupted
