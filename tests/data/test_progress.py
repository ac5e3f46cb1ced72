import logging
from types import SimpleNamespace

import pytest

from lfmmi.data import progress


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TERM", "xterm")


def test_a_log_gets_a_plain_line_now_and_then(monkeypatch, capsys, caplog):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(progress, "time", clock)
    with caplog.at_level(logging.INFO), progress.progress("Features", 7000, "cuts") as advance:
        for _ in range(7):
            clock.now += 10
            advance(1000)
    assert caplog.messages == ["Features: 3,000 of 7,000 cuts.", "Features: 6,000 of 7,000 cuts."]
    assert "\r" not in capsys.readouterr().err


def test_a_terminal_gets_a_bar(monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    with progress.progress("Reading [clean]", 4, "cuts") as advance:
        advance(1)
    shown = capsys.readouterr().err
    assert "Reading [clean]" in shown and "25%" in shown
