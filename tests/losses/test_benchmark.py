"""The benchmark's own logic, at toy sizes. Nothing here judges a time."""

import json
import sys

import pytest
import torch

from benchmarks.losses import graphs, rows
from benchmarks.losses.__main__ import main
from benchmarks.losses.measure import check_agreement


@pytest.mark.parametrize("name", graphs.SIZES)
def test_generated_graphs_have_the_size_of_the_real_ones(shared, name):
    real, generated = (graphs.denominator(name, each) for each in (shared / "graphs", None))
    assert (real.num_states, real.num_arcs) == (generated.num_states, generated.num_arcs)
    assert graphs.classes(name, shared / "graphs") == generated.num_classes


@pytest.mark.parametrize(("value", "gradient"), [(1.1, 0), (1, 0.01), (1, torch.nan)])
def test_a_different_answer_stops_the_run(value, gradient):
    with pytest.raises(SystemExit, match="differ"):
        check_agreement((1, torch.zeros(1)), (value, torch.tensor([gradient])), frames=10)


def test_the_command_agrees_with_its_peers_and_reports_a_miss(monkeypatch, tmp_path, capsys):
    toys = {
        "den": rows.Row("Den", lambda setup: rows.denominator(setup, "den_wsj", 2, 4)),
        "ctc": rows.Row("CTC", lambda setup: rows.ctc(setup, 2, 9, 5, 3, times_torch=1e9)),
    }
    monkeypatch.setitem(rows.ROWS, "cpu", toys)
    threads = torch.get_num_threads()
    status = main(["--rounds", "1", "--json", str(tmp_path / "out.json")])
    torch.set_num_threads(threads)
    assert status == 1
    assert capsys.readouterr().out.count("(missed)") == 1
    found = json.loads((tmp_path / "out.json").read_text())["rows"]
    assert [row["measurements"][1]["name"] for row in found.values()] == ["torch.sparse", "torch"]
    assert all(row["differences"]["gradient"] < 1e-5 for row in found.values())


@pytest.mark.slow
def test_the_transducer_s_workers_run_and_a_different_answer_stops_them():
    sizes = {"batch": 2, "frames": 9, "tokens": 6, "classes": 7, "joint_dim": None}
    setup = rows.Setup(rounds=1, k2=sys.executable)
    same = rows.transducer(setup, "lfmmi_pruned", "k2", "lfmmi_pruned", sizes)
    assert same.differences == {"relative_value": 0, "gradient": 0}
    alone = rows.transducer(setup, "lfmmi_pruned_model", "previous", "", sizes | {"joint_dim": 4})
    assert [found.name for found in alone.measurements] == ["lfmmi"]
    with pytest.raises(SystemExit, match="differ"):
        rows.transducer(setup, "lfmmi_full", "k2", "lfmmi_pruned", sizes)
