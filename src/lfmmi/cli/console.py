"""A command's messages: each once on stderr, whichever library has configured logging."""

import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from lfmmi.cli.failures import is_disk_full

# The lowest level that the console shows. lfmmi's debug messages go only to a run's log file.
# Lhotse logs every step to the root logger, and Alembic, which Optuna imports, logs every plugin.
_LEVELS = {"lfmmi": logging.INFO, "root": logging.WARNING, "alembic": logging.WARNING}
_LEVELS |= dict.fromkeys(("httpx", "httpx2"), logging.WARNING)  # Each request to the Hub.


class _Console(logging.Handler):
    """Looks up `sys.stderr` each time, since a progress bar swaps it to print above itself."""

    def emit(self, record: logging.LogRecord) -> None:
        say(self.format(record))


def say(message: str) -> None:
    """Print to stderr. A job need not die because the disk under its output is full."""
    try:
        print(message, file=sys.stderr, flush=True)
    except OSError as error:
        if not is_disk_full(error):
            raise


class _Verbosity(logging.Filter):
    """Holds back what is below `_LEVELS`, except from the loggers in `verbose`."""

    verbose: Sequence[str] = ()

    def filter(self, record: logging.LogRecord) -> bool:
        if any(logging.Filter(name).filter(record) for name in self.verbose):
            return True
        return record.levelno >= _LEVELS.get(record.name.partition(".")[0], logging.NOTSET)


def _has_no_handler(record: logging.LogRecord) -> bool:
    logger = logging.getLogger(record.name)
    while logger.parent:
        if not all(isinstance(handler, logging.NullHandler) for handler in logger.handlers):
            return False
        logger = logger.parent
    return True


# One handler for lfmmi and one for other libraries. The second also keeps Lhotse's calls of
# `logging.info` from giving the root logger a handler that would repeat every message.
_VERBOSITY, _OURS, _OTHERS = _Verbosity(), _Console(), _Console()
_OURS.addFilter(_VERBOSITY)
_OURS.addFilter(lambda _: _OTHERS in logging.root.handlers)
_OTHERS.addFilter(_VERBOSITY)
_OTHERS.addFilter(_has_no_handler)


@contextmanager
def console_logging() -> Iterator[None]:
    """Print the messages of a block, and leave logging as it was."""
    package, root = logging.getLogger("lfmmi"), logging.root
    with ExitStack() as stack:
        if _OURS not in package.handlers:  # A job of a sweep has it already.
            stack.callback(setattr, root, "handlers", list(root.handlers))
            stack.callback(root.setLevel, root.level)
            stack.callback(package.removeHandler, _OURS)
            package.addHandler(_OURS)
            root.addHandler(_OTHERS)
        package.setLevel(logging.DEBUG)  # A run's log file takes the details.
        if not sys.stderr.isatty() and "TQDM_DISABLE" not in os.environ:
            os.environ["TQDM_DISABLE"] = "1"  # Lhotse's bars. tqdm reads it when first imported.
            stack.callback(os.environ.pop, "TQDM_DISABLE", None)
        yield


@contextmanager
def hydra_logging(*, configured: bool, verbose: bool | str | Sequence[str]) -> Iterator[None]:
    """Follow `hydra.verbose`. If Hydra has `configured` handlers, they do the printing."""
    root = logging.root
    handlers, level = list(root.handlers), root.level
    if configured:
        root.removeHandler(_OTHERS)
        for handler in root.handlers:
            handler.addFilter(_VERBOSITY)
    else:
        if _OTHERS not in handlers:  # hydra/hydra_logging is for Hydra's messages, not the job's.
            root.handlers = [_OTHERS]
            for logger in root.manager.loggerDict.values():
                if isinstance(logger, logging.Logger):
                    logger.disabled = False
        root.setLevel(min(level, logging.INFO))
    if isinstance(verbose, bool):
        verbose = [""] if verbose else []
    before = _VERBOSITY.verbose
    _VERBOSITY.verbose = [verbose] if isinstance(verbose, str) else list(verbose)
    try:
        yield
    finally:
        root.handlers, _VERBOSITY.verbose = handlers, before
        root.setLevel(level)
