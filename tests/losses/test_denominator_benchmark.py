"""The benchmark of the denominator and the machine's limits, at toy sizes. No time is judged."""

import pytest
import torch

from benchmarks import denominator, machine_limits


@pytest.mark.slow
def test_it_prints_the_limits_and_the_distance_from_them(monkeypatch, capsys):
    monkeypatch.setattr(denominator, "CASES", [("den_wsj", 2, 4, 1)])
    monkeypatch.setattr(machine_limits, "MEMORY_BYTES", 1 << 20)
    threads = torch.get_num_threads()
    status = denominator.main(["--rounds", "1"])
    torch.set_num_threads(threads)
    lines = capsys.readouterr().out.splitlines()
    assert status == 0
    assert sum(line.endswith(" GB |") for line in lines) == 5
    assert lines[-1].startswith("| `den_wsj`, B=2, T=4 |")
    assert lines[-1].count("|") == denominator.HEADER.splitlines()[0].count("|")
