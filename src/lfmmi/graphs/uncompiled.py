"""Keep torch.compile out of code that works on the host's arrays or launches its own kernels."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

import torch

Args = ParamSpec("Args")
Result = TypeVar("Result")


def uncompiled(function: Callable[Args, Result]) -> Callable[Args, Result]:
    """`torch.compiler.disable`, without the seconds that it spends importing the compiler."""
    lazily_disabled = torch._disable_dynamo(function)

    def call(*args: Args.args, **kwargs: Args.kwargs) -> Result:
        if "torch._dynamo" in sys.modules:  # Otherwise nothing is being compiled.
            return lazily_disabled(*args, **kwargs)
        return function(*args, **kwargs)

    # The compiler counts recompilations by code object, so each wrapper needs its own.
    call.__code__ = call.__code__.replace(co_name=function.__name__)
    return wraps(function)(call)
