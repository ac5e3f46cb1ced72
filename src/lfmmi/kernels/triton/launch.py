"""Declaring and launching kernels so that each compiles once, whatever the sizes."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
import triton

# These come from the caller, so they may have any alignment.
_FOREIGN_POINTERS = ("scores_ptr", "out_ptr", "scale_ptr", "tokens_ptr")


class Kernel:
    """A Triton kernel that is never specialised on an integer's value or a caller's alignment."""

    def __init__(self, function: Callable[..., None], warps: int) -> None:
        parameters = inspect.signature(function).parameters.values()
        # Every thread of a reduction gets the sum, and any may be the one to store it. Fusing its
        # own product into that sum would give each thread another last bit.
        self.options: dict[str, Any] = {"num_warps": warps, "enable_fp_fusion": False}
        if torch.version.hip is None:
            # Left to itself, ptxas spills a few registers to get down to a round number.
            self.options["maxnreg"] = 128
        self.jit = triton.jit(
            function,
            do_not_specialize=[
                parameter.name
                for parameter in parameters
                if parameter.annotation in ("tl.int32", "tl.int64")
                or parameter.name in _FOREIGN_POINTERS
            ],
        )

    def __call__(self, grid: tuple[int, ...], device: torch.device, *args: Any) -> None:
        with _running_on(device):
            self.jit[grid](*args, **self.options)

    def repeat(
        self, count: int, grid: tuple[int, int, int], device: torch.device, *args: Any
    ) -> None:
        """Launch `count` times, at least once, with 0, 1, 2, ... as the last argument."""
        with _running_on(device):
            compiled = self.jit[grid](*args, 0, **self.options)
            if compiled is None:  # The interpreter compiles nothing.
                launch = partial(self.jit[grid], **self.options)
            else:
                # Finding the kernel and the stream anew would take longer than a frame does.
                stream = triton.runtime.driver.active.get_current_stream(device.index)
                launch = partial(compiled[grid], stream=stream)
            for index in range(1, count):
                launch(*args, index)


def kernel(*, warps: int) -> Callable[[Callable[..., None]], Kernel]:
    return lambda function: Kernel(function, warps)


@contextmanager
def _running_on(device: torch.device) -> Iterator[None]:
    # Triton launches on the current device. Its interpreter computes with numpy, which would
    # warn of the infinities that the kernels rely on.
    with torch.cuda.device(device) if device.type == "cuda" else np.errstate(all="ignore"):
        yield
