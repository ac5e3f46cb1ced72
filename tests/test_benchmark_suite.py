import os
import sys
import time

import pytest

from benchmarks.suite import calls, report
from benchmarks.suite.inputs import Inputs
from benchmarks.suite.measure import Command, Cost, Runner
from benchmarks.suite.rows import CALL_ROWS, COMMAND_ROWS, ROWS, Peer
from lfmmi.cli import COMMANDS


def test_every_command_has_a_row_and_every_row_a_job():
    assert COMMANDS.keys() <= COMMAND_ROWS.keys()
    for row in CALL_ROWS.values():
        assert callable(getattr(calls, *row.job.args))


def test_a_gap_is_the_time_beyond_the_peer_or_else_beyond_a_bare_start():
    results = {
        "check": report.Result([1], [Cost(9.0)], [Cost(8.0)], start=Cost(2.0)),
        "lm": report.Result([1], [Cost(6.0)], start=Cost(2.0)),
        "align": report.Result([1], [Cost(60.0, finished=False)], start=Cost(2.0)),
        "info": report.Result([1], [Cost(error="It broke.")]),
    }
    assert list(report.ranking(ROWS, results))[1:] == [
        "| `align` | over 60 | `import torch` | 2.0 | 58.0 |",
        "| `lm` | 6.0 | `import numpy` | 2.0 | 4.0 |",
        "| `check` | 9.0 | Lhotse's `validate` | 8.0 | 1.0 |",
    ]
    assert "`lmplz` is not installed" in report.table_line("lm", ROWS["lm"], results["lm"])


def filling_call(inputs, megabytes):
    return lambda: b"x" * (megabytes * 10**6)


def endless_call(inputs, size):
    def run():
        while size > 1:
            time.process_time()

    return run


def exiting_command(inputs, status):
    return Command([sys.executable, "-c", f"raise SystemExit({status})"])


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux tells a call's peak memory.")
def test_memory_failures_and_the_limit_are_measured(tmp_path, monkeypatch):
    monkeypatch.setattr("benchmarks.suite.measure._PRELOADED", [__name__])
    for name in ("PATH", "LFMMI_CACHE_DIR"):  # The runner sets them.
        monkeypatch.setenv(name, os.environ[name])
    runner = Runner(Inputs(None, None, None, tmp_path, tmp_path), [], limit=1)
    small, large = runner.measure(filling_call, [5, 50])
    assert small.megabytes < 10 and 45 < large.megabytes < 60
    assert [cost.finished for cost in runner.measure(endless_call, [1, 10])] == [True, False]
    good, bad = runner.measure(exiting_command, [0, 3])
    assert good.error is None and "status 3" in bad.error
    assert runner.python_with(Peer("absent", None, "no_such_module")) is None
    assert runner.python_with(Peer("present", None, "json")) == sys.executable
