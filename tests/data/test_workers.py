"""Workers under the start methods of other platforms and newer Pythons."""

import multiprocessing
import os
import signal

import pytest

from lfmmi.data.batching.resumable import ResumableLoader
from lfmmi.data.batching.workers import TaskLoader


def signal_self(name):
    os.kill(os.getpid(), getattr(signal, name))
    return name, os.getppid()


@pytest.mark.parametrize("method", ["forkserver", pytest.param("spawn", marks=pytest.mark.slow)])
def test_workers_are_our_children_and_outlive_the_signals_that_stop_a_job(monkeypatch, method):
    monkeypatch.setattr(multiprocessing, "get_start_method", lambda allow_none=False: method)
    names = ["SIGINT", "SIGUSR1", "SIGUSR2"]
    if hasattr(signal, "sigwaitinfo"):
        names.append("SIGTERM")
    loader = ResumableLoader("train", TaskLoader(signal_self, names, workers=1))
    assert list(loader) == [(name, os.getpid()) for name in names]
