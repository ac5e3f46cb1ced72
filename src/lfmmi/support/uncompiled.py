"""Keeping `torch.compile` out of a function, without importing torch."""

import sys
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

Args = ParamSpec("Args")
Result = TypeVar("Result")


def uncompiled(function: Callable[Args, Result]) -> Callable[Args, Result]:
    """`torch.compiler.disable`, without the seconds that it spends importing the compiler.

    It is for code that works on the host's arrays or launches its own kernels.
    """
    disabled: Callable[Args, Result] | None = None

    def call(*args: Args.args, **kwargs: Args.kwargs) -> Result:
        nonlocal disabled
        if "torch._dynamo" not in sys.modules:  # Then nothing is being compiled.
            return function(*args, **kwargs)
        if disabled is None:
            disabled = sys.modules["torch"].compiler.disable(function)
        return disabled(*args, **kwargs)

    # The compiler counts recompilations by code object, so each wrapper needs its own.
    call.__code__ = call.__code__.replace(co_name=function.__name__)
    return wraps(function)(call)
