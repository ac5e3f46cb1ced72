"""Importing the libraries of the extra `onnx`."""

import importlib
import os
from typing import Any

from lfmmi.errors import InputError


def import_onnxruntime() -> Any:
    # By default it reports its use to Microsoft, from the moment that it is imported.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    onnxruntime = _import("onnxruntime", "An exported model")
    onnxruntime.disable_telemetry_events()  # In case the program had imported it already.
    return onnxruntime


def require_exporter() -> None:
    import_onnxruntime()
    _import("onnxscript", "Exporting")


def _import(name: str, purpose: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise InputError(f"{purpose} needs {name}, an extra: pip install 'lfmmi[onnx]'.") from None
