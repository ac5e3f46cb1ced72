"""What is made ahead of a run, and what a large run does less of."""

from contextlib import ExitStack, chdir
from unittest import mock

import pytest

from lfmmi.kernels import cpu
from lfmmi.metrics import WordErrorRate
from lfmmi.training.loggers import CSVLogger
from tests.commands import BRIEF, SMALL_ENCODER, lfmmi, refusal

QUICK = [*SMALL_ENCODER, *BRIEF, "trainer.limit_train_batches=1"]
MAKERS = [
    "lfmmi.data.shards.write_shard",
    "lfmmi.training.state_cache.write_checkpoint",
    "lfmmi.decoding.graph.builder.build_look_ahead",
]


def train_making_nothing(*settings):
    with ExitStack() as stack:
        for name in MAKERS:
            stack.enter_context(mock.patch(name, side_effect=AssertionError(name)))
        lfmmi("train", *settings)


@pytest.mark.slow
def test_training_makes_nothing_that_prepare_has_made(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("LFMMI_CACHE_DIR", str(tmp_path / "user"))
    settings = ["data.train_utterances=8", "data.test_utterances=2", *QUICK]
    with chdir(tmp_path):
        lfmmi("prepare", *settings)
        (run,) = (tmp_path / "runs").iterdir()
        assert [each.name for each in run.iterdir()] == ["cache"]
        # As an interruption, and a damaged disk, would leave it.
        made = {path: path.read_bytes() for path in run.glob("cache/*/*.shard")}
        next(iter(made)).unlink()
        (graph,) = tmp_path.glob("user/*/graph-*")
        graph.write_bytes(graph.read_bytes()[:-100])
        lfmmi("prepare", *settings)
        assert capsys.readouterr().err.count("is damaged") == 1
        assert made == {path: path.read_bytes() for path in run.glob("cache/*/*.shard")}
        train_making_nothing(*settings)
        assert (run / "final.ckpt").exists()
        lfmmi("prepare", *settings, "decode.lm_order=1", f"cache_dir={run}/cache")
        assert len(list(tmp_path.glob("user/*/graph-*"))) == 2


@pytest.mark.slow
def test_validation_decodes_a_fixed_subset_and_scores_all(tiny, tmp_path):
    def validate(subset):
        run, update = tmp_path / subset, WordErrorRate.update
        settings = [f"loader.decode_subset={subset}", "data.val_fraction=0.3", f"run_dir={run}"]
        with mock.patch.object(WordErrorRate, "update", autospec=True, side_effect=update) as spy:
            lfmmi("train", *tiny, *QUICK, *settings)
        rows = [row for row in CSVLogger(run / "logs").rows() if "val/wer" in row]
        return [call.args[2] for call in spy.call_args_list], float(rows[-1]["val/log_prob"])

    (first, second, test), log_prob = validate("2")
    assert len(first) == 2 and first == second and len(test) == 4
    batches, whole = validate("null")
    assert sum(map(len, batches)) > 2 * 4 + 4 and log_prob == pytest.approx(whole, rel=1e-5)


def test_a_trial_leaves_no_run_and_the_kernels_get_the_budget(tiny, tmp_path, capsys):
    settings = [*tiny, *QUICK, f"run_dir={tmp_path}"]
    with mock.patch.object(cpu, "denominator_sums", side_effect=cpu.denominator_sums) as spy:
        lfmmi("train", *settings, "trainer.fast_dev_run=true", "memory_budget=2e6")
    assert {call.args[2].memory_budget for call in spy.call_args_list} == {2_000_000}
    left = {each.name for each in tmp_path.rglob("*") if each.is_file()}
    assert left == {"train.log", ".lock"}
    assert "memory_budget" in refusal(capsys, "train", *settings, "memory_budget=2GB")
