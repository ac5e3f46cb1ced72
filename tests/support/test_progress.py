import logging
import sys
from types import SimpleNamespace

import pytest

from lfmmi.support import progress


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TERM", "xterm")


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(progress, "time", clock)
    return clock


def pretend_terminal(monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)


def test_a_log_gets_a_plain_line_now_and_then(clock, monkeypatch, capsys, caplog):
    monkeypatch.setenv("FORCE_COLOR", "1")
    with caplog.at_level(logging.INFO), progress.progress("Features", 7000, "cuts") as advance:
        for _ in range(7):
            clock.now += 10
            advance(1000)
    assert caplog.messages == ["Features: 3,000 of 7,000 cuts.", "Features: 6,000 of 7,000 cuts."]
    assert "\r" not in capsys.readouterr().err


def test_a_terminal_gets_a_bar_and_piped_results_stay_piped(clock, monkeypatch, capsys):
    pretend_terminal(monkeypatch)
    with progress.progress("Reading [clean]", 4, "cuts") as advance:
        clock.now += 1
        advance(1)
        print("a result")
        print("a long message " * 40, file=sys.stderr)
    printed = capsys.readouterr()
    assert "Reading [clean]" in printed.err and "25%" in printed.err
    assert "a long message " * 40 in printed.err
    assert printed.out == "a result\n"


def test_a_quick_step_shows_nothing(clock, monkeypatch, capsys):
    pretend_terminal(monkeypatch)
    with progress.progress("Reading", 4, "cuts") as advance:
        advance(4)
    assert capsys.readouterr().err == ""
