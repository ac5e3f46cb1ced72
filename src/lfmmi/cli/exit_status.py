"""Turning the outcome of a command into a message and an exit status."""

import os
import sys
from collections.abc import Callable

from lfmmi.cli.console import console_logging, say
from lfmmi.cli.failures import explanation, watching
from lfmmi.errors import InputError

# As a shell reports them: 128 plus the number of the signal.
_INTERRUPTED, _BROKEN_PIPE = 130, 141


def report_errors(command: Callable[[], int | None]) -> int:
    """Run a command with its messages on the console, and return its exit status."""
    with watching() as interrupted:
        try:
            with console_logging():
                status = command() or 0
        except BrokenPipeError:
            # Python flushes stdout at exit, which would fail again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return _BROKEN_PIPE
        except BaseException as error:
            # Lightning answers Ctrl-C with exit(1).
            by_keyboard = KeyboardInterrupt in (type(error), type(error.__context__))
            if interrupted.is_set() or by_keyboard:
                return _INTERRUPTED
            message = str(error) if isinstance(error, InputError) else explanation(error)
            debugging = os.getenv("LFMMI_TRACEBACK") or os.getenv("HYDRA_FULL_ERROR") == "1"
            if message is None or debugging or not isinstance(error, Exception):
                raise
            say(f"lfmmi: error: {message}")
            return 1
        return _INTERRUPTED if interrupted.is_set() else status
