"""The recursions over graphs: one interface, three backends."""

from __future__ import annotations

import os
from importlib import import_module
from typing import cast

import torch

from lfmmi.errors import InputError
from lfmmi.kernels.interface import Backend

BACKENDS = ("auto", "cpu", "triton", "reference")


def check_backend_name(name: str) -> None:
    if name not in BACKENDS:
        raise InputError(f"Unknown backend {name!r}. Use one of {', '.join(BACKENDS)}.")


def resolve_backend(name: str, device: torch.device | str) -> str:
    """Return the name of the backend that `name` means on `device`."""
    check_backend_name(name)
    kind = torch.device(device).type
    if name == "auto":
        return {"cuda": "triton", "cpu": "cpu"}.get(kind, "reference")
    interpreted = kind == "cpu" and os.environ.get("TRITON_INTERPRET") == "1"
    if (name == "cpu" and kind != "cpu") or (
        name == "triton" and kind != "cuda" and not interpreted
    ):
        raise InputError(
            f"The {name} backend cannot run on scores that are on {kind}. "
            'Move the scores, or use backend="auto".'
        )
    return name


def get_backend(name: str, device: torch.device | str) -> Backend:
    """Return the backend for scores on `device`. numba and Triton are first imported here."""
    name = resolve_backend(name, device)
    try:
        return cast(Backend, import_module(f"lfmmi.kernels.{name}"))
    except ImportError as error:
        package = {"cpu": "numba", "triton": "triton"}.get(name)
        if package is None or (error.name or package).startswith("lfmmi"):
            raise
        raise InputError(
            f"The {name} backend needs {package}, which cannot be imported ({error}). "
            'Install it, or use backend="reference", which is much slower.'
        ) from error
