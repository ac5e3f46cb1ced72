"""Run a test in a process of its own kind.

Triton decides between interpreting and compiling when it is imported, so neither kind of test can
share a process with the other, or with the rest of the suite, which may be using a real GPU.
"""

import functools
import importlib
import importlib.util
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

import pytest
import torch


def interpreted(test):
    """Run `test` in Triton's interpreter, with shadow memory, and with NaN in fresh tensors."""
    return _remote(test, _start_interpreter)


def compiled(test):
    """Run `test` where Triton compiles for real, and fresh tensors hold NaN."""
    return _remote(test, _start_compiler)


def _start_interpreter():
    os.environ["TRITON_INTERPRET"] = "1"
    from triton.runtime.interpreter import interpreter_builder as builder

    from tests.triton import shadow

    # Overflow tests take half of the interpreter's time, and it ignores their results.
    builder.options = replace(builder.options, sanitize_overflow=False)
    torch.set_num_threads(1)
    # This fills torch.empty with NaN, or the largest integer. The public switch also imports
    # torch's compiler, which takes seconds.
    torch._C._set_deterministic_algorithms(True)
    torch.set_flush_denormal(True)  # A GPU's exp does, and the kernels allow for it everywhere.
    shadow.install()


def _start_compiler():
    os.environ["TRITON_INTERPRET"] = "0"
    torch.set_num_threads(1)
    torch._C._set_deterministic_algorithms(True)


@functools.cache
def _worker(start):
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), start)


def _remote(test, start):
    @functools.wraps(test)
    def send(**arguments):
        if importlib.util.find_spec("triton") is None:
            pytest.skip("Triton is not installed")
        _worker(start).submit(_run, test.__module__, test.__name__, arguments).result()

    return send


def _run(module, name, arguments):
    try:
        getattr(importlib.import_module(module), name).__wrapped__(**arguments)
    except BaseException as error:
        # Not all of pytest's and Triton's errors survive pickling. Their tracebacks do.
        raise AssertionError(str(error)) from error
