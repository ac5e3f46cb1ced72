"""Importing the user's own modules, and importing large libraries quickly."""

import atexit
import gc
import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lfmmi.errors import InputError


def import_from(folder: str) -> None:
    """Put a folder on the path, as `python -m` would and an installed command does not."""
    if folder not in sys.path:
        sys.path.append(folder)


def import_modules(settings: dict[str, Any], folder: str | None = None) -> None:
    """Import the user's modules, which register their encoders and features."""
    wanted = settings.get("imports") or []
    if wanted:
        import_from(folder or os.getcwd())
    for name in map(str, wanted if isinstance(wanted, list) else [wanted]):
        advice = "Give a module's name, without .py, from this folder or PYTHONPATH."
        if name.endswith(".py") or not all(part.isidentifier() for part in name.split(".")):
            raise InputError(f"imports: {name!r} is not a module's name. {advice}")
        try:
            importlib.import_module(name)
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(f"{error.name}."):
                raise  # The module's own import failed, and its author needs the traceback.
            raise InputError(f"imports: there is no module {name}. {advice}") from None


@contextmanager
def without_collecting_garbage() -> Iterator[None]:
    """For a command's start, which makes a million objects that all live to its end.

    The collector would search them again and again as they are made.
    """
    if "torch" in sys.modules or not gc.isenabled():  # Part of a longer program.
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        atexit.register(_unfreeze_for_nanobind)


def _unfreeze_for_nanobind() -> None:
    """Libraries built with it, such as onnx and Triton, report uncollected objects as leaks.

    Without them, the process ends sooner if those objects are never searched.
    """
    if any(cls.__module__ == "nanobind" for cls in object.__subclasses__()):
        gc.unfreeze()
