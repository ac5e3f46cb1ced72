"""The default run, trained in full, and what the commands do with its checkpoint."""

import json
import shutil
from unittest import mock

import pytest
import torch

from lfmmi import Denominator, Graph, log_likelihood, read_graphs
from lfmmi.evaluation.records import read_records
from lfmmi.files.matrix import read_matrices
from lfmmi.models.checkpoint import load_checkpoint
from lfmmi.models.encoders.tdnnf import SemiOrthogonal, Tdnnf
from tests.commands import lfmmi, metrics, refusal

pytestmark = pytest.mark.xdist_group("demo")

FIGURES = ("wer", "log_prob", "word_ppl", "utterances", "words", "skipped")


def evaluate(demo, out_dir, *more):
    checkpoint = f"checkpoint={demo}/final.ckpt"
    lfmmi("evaluate", checkpoint, f"cache_dir={demo}/cache", f"out_dir={out_dir}", *more)
    return metrics(out_dir)


def test_it_learns_the_digits_and_leaves_its_files(demo):
    figures = metrics(demo)
    assert figures["wer"] <= 5 and figures["words"] >= 300 and figures["skipped"] == 0
    assert 1 <= figures["word_ppl"] < 1.5
    for name in ("config.yaml", "curves.png", "hyp.txt", "report.html", "logs/train.log"):
        assert (demo / name).stat().st_size
    assert list(demo.glob("logs/tensorboard/*/events.*"))
    header = next(demo.glob("logs/csv/*/metrics.csv")).read_text().splitlines()[0].split(",")
    assert {"val/wer", "val/log_prob", "val/word_ppl", "train/output/l2"} <= set(header)
    assert (
        "train: Overall log-probability for 'output-xent'" in (demo / "logs/train.log").read_text()
    )
    assert "warn" not in (demo / "console.txt").read_text().lower()


def test_every_checkpoint_loads_with_weights_only(demo):
    paths = list(demo.rglob("*.ckpt"))
    assert len(paths) == 7
    for path in paths:
        assert torch.load(path, weights_only=True)["lfmmi"]["format"] == 2


def test_the_bottlenecks_stay_semi_orthogonal(demo):
    modules = load_checkpoint(demo / "checkpoints/last.ckpt").model.modules()
    spectra = [torch.linalg.svdvals(m.weight) for m in modules if isinstance(m, SemiOrthogonal)]
    assert len(spectra) == 6
    assert max(values.max() / values.min() for values in spectra) < 1.02


def test_the_checkpoint_alone_reproduces_the_run(demo, tmp_path, monkeypatch):
    shutil.copy(demo / "final.ckpt", tmp_path / "epoch=3-é.ckpt")
    monkeypatch.chdir(tmp_path)
    lfmmi("evaluate", "checkpoint=epoch=3-é.ckpt", "out_dir=eval")
    for name in FIGURES:
        assert metrics(tmp_path / "eval")[name] == pytest.approx(metrics(demo)[name], rel=1e-6)
    assert (tmp_path / "eval/hyp.txt").read_text() == (demo / "hyp.txt").read_text()


def test_no_figure_depends_on_the_batch_size(demo, tmp_path):
    alone = evaluate(demo, tmp_path, "loader.batch_size=1")
    for name in FIGURES:
        assert alone[name] == pytest.approx(metrics(demo)[name], rel=1e-3)
    assert (tmp_path / "hyp.txt").read_text() == (demo / "hyp.txt").read_text()


def test_further_figures_and_a_sweep_cost_no_further_pass(demo, tmp_path):
    with mock.patch.object(Tdnnf, "forward", autospec=True, side_effect=Tdnnf.forward) as network:
        sweep = ["sweep.lm_weight=[300,1]", "sweep.insertion_penalty=[-300,0]"]
        evaluate(demo, tmp_path, "save_outputs=true", *sweep)
        seen = sum(len(call.args[1]) for call in network.call_args_list)
        lfmmi("score", tmp_path, "--priors", tmp_path / "priors.txt")
        lfmmi("perplexity", "--records", tmp_path)
        assert seen == sum(len(call.args[1]) for call in network.call_args_list)
    held_out = evaluate(demo, tmp_path / "val", "splits=val")["utterances"]
    assert seen == metrics(demo)["utterances"] + held_out
    swept = json.loads((tmp_path / "sweep.json").read_text())
    assert len(swept["points"]) == 4
    assert (swept["best"]["lm_weight"], swept["best"]["insertion_penalty"]) == (1, 0)


def test_lattices_are_written_with_their_oracle_wer(demo, tmp_path):
    found = evaluate(demo, tmp_path, "lattices=true", "decode.insertion_penalty=-12")
    assert found["oracle_wer"] < found["wer"] and found["confidence_auc"] > 0.5
    assert metrics(demo)["oracle_wer"] is None
    records, archive = read_records(tmp_path / "records.jsonl").records, tmp_path / "lat.ark"
    assert all(f"{record.id} ".encode() in archive.read_bytes() for record in records)
    assert set(records[0].reference.split()) < set((tmp_path / "words.txt").read_text().split())


def test_exported_outputs_and_graphs_give_the_stored_log_probs(demo, tmp_path):
    evaluate(demo, tmp_path, "save_outputs=true", "save_graphs=true")
    outputs, numerators = read_matrices(tmp_path / "outputs.scp"), read_graphs(tmp_path / "num.scp")
    denominator = Denominator(Graph.read(tmp_path / "den.fst"), boundary="graph")
    for record in read_records(tmp_path / "records.jsonl").records[:5]:
        scores, lengths = torch.tensor(outputs[record.id])[None], [record.frames]
        value = log_likelihood(scores, lengths, numerators[record.id]) - denominator(
            scores, lengths
        )
        assert value.item() == pytest.approx(record.log_prob, abs=1e-3)


def test_several_checkpoints_and_sets_make_one_table(demo, tmp_path, capsys):
    both = f"checkpoint=[{demo}/final.ckpt,{demo}/checkpoints/epoch-0006.ckpt]"
    lfmmi("evaluate", both, "splits=[val,test]", f"cache_dir={demo}/cache", f"out_dir={tmp_path}")
    rows = metrics(tmp_path)["results"]
    assert [row["data"] for row in rows] == ["val", "test", "val", "test"]
    assert rows[1]["log_prob"] == pytest.approx(metrics(demo)["log_prob"], rel=1e-6)
    assert rows[3]["log_prob"] != pytest.approx(rows[1]["log_prob"], rel=1e-3)
    assert capsys.readouterr().out.count("word ppl") == 1


def test_combining_keeps_only_what_improves_the_objective(demo, tmp_path):
    # Two equal and opposite errors: their average is the trained model, and a third does harm.
    torch.manual_seed(0)
    trained = torch.load(demo / "final.ckpt")
    key = "model.heads.output.1.weight"
    weight = trained["state_dict"][key]
    error = torch.randn_like(weight) * weight.std() * 3
    for name, scale in (("a", 1), ("b", 9), ("c", -1)):
        trained["state_dict"][key] = weight + scale * error
        torch.save(trained, tmp_path / f"{name}.ckpt")
    paths = ",".join(f"{tmp_path}/{name}.ckpt" for name in "abc")
    out = tmp_path / "out.ckpt"
    options = [f"out={out}", f"cache_dir={demo}/cache", "loader.train_subset=20"]
    lfmmi("combine", f"checkpoints=[{paths}]", *options)
    torch.testing.assert_close(torch.load(out)["state_dict"][key], weight)


def test_a_finished_run_is_neither_retrained_nor_overwritten(demo, capsys):
    before = (demo / "final.ckpt").stat().st_mtime_ns
    lfmmi("train", f"run_dir={demo}")
    assert "WER" in capsys.readouterr().out
    assert "optim.lr: 0.003 -> 0.1" in refusal(capsys, "train", f"run_dir={demo}", "optim.lr=0.1")
    assert (demo / "final.ckpt").stat().st_mtime_ns == before


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("decode.method=greedy", "does not suit this chain model"),
        ("decode.lm=absent.arpa", "absent.arpa: cannot be read"),
        ("decode.lmweight=2", "Did you mean decode.lm_weight"),
        ("sweep.beam_size=[1,2]", "does not affect"),
        ("splits=[dev]", "splits from"),
    ],
)
def test_bad_evaluation_settings(demo, tmp_path, capsys, override, message):
    arguments = [f"checkpoint={demo}/final.ckpt", f"cache_dir={demo}/cache", f"out_dir={tmp_path}"]
    assert message in refusal(capsys, "evaluate", *arguments, override)
