"""What `train` and `combine` may replace."""

import shutil
from pathlib import Path

import pytest

from lfmmi.models.checkpoint import load_checkpoint
from lfmmi.runs.migrations import migrated_settings
from tests.commands import BRIEF, SMALL_ENCODER, lfmmi, refusal

pytestmark = pytest.mark.xdist_group("run-folder")

FIXTURES = Path(__file__).parents[1] / "fixtures"
WRITTEN = [
    "config.yaml",
    "run.json",
    "final.ckpt",
    "curves.png",
    "checkpoints/last.ckpt",
    "checkpoints/epoch-0001.ckpt",
    "logs/train.log",
    "logs/csv/version_0/metrics.csv",
    "report.html",
    "hyp.txt",
]


@pytest.fixture
def train(tiny, tmp_path):
    quick = ["trainer.max_epochs=1", "trainer.limit_train_batches=1", "loader.train_subset=2"]
    return ["train", *tiny, *SMALL_ENCODER, *BRIEF, *quick, f"run_dir={tmp_path}"]


def put(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("mine: true\n")
    return path


@pytest.mark.parametrize("name", WRITTEN)
def test_a_user_s_file_stops_the_run_before_it_trains(train, tmp_path, capsys, name):
    mine = put(tmp_path / name)
    message = refusal(capsys, *train)
    assert str(mine) in message and "overwrite=true" in message
    assert mine.read_text() == "mine: true\n"
    left = {path.name for path in tmp_path.rglob("*") if path.is_file()}
    assert left <= {mine.name, "train.log", ".lock"}


def test_overwrite_replaces_them_and_no_other_file(train, tmp_path, capsys):
    for name in [*WRITTEN, "notes.txt", ".partial-draft", "checkpoints/best.ckpt"]:
        put(tmp_path / name)
    lfmmi(*train, "overwrite=true", "report_audio=false")
    kept = [path for path in tmp_path.rglob("*.*") if path.read_bytes() == b"mine: true\n"]
    assert {path.name for path in kept} == {"notes.txt", ".partial-draft", "best.ckpt"}
    assert "<audio" not in (tmp_path / "report.html").read_text()
    assert not (tmp_path / "report_audio").exists()
    lfmmi(*train, "report_audio=false")
    assert "already trained" in capsys.readouterr().err


def test_a_copy_of_a_model_or_of_settings_is_not_a_run(train, tmp_path, capsys):
    final = shutil.copy(FIXTURES / "checkpoint-v1.ckpt", tmp_path / "final.ckpt")
    assert "final.ckpt: exists" in refusal(capsys, *train)
    assert "also an input" in refusal(capsys, *train, f"init_from={final}", "overwrite=true")
    final.unlink()
    shutil.copy(FIXTURES / "run-v2/stopped/config.yaml", tmp_path)
    assert "config.yaml: exists" in refusal(capsys, *train)
    own = ["train", "-cd", tmp_path, "-cn", "config", f"run_dir={tmp_path}", "+overwrite=true"]
    assert "also an input" in refusal(capsys, *own)


def test_a_released_run_already_had_the_mean_that_its_recipe_now_names():
    stored = {"features": {"kind": "auto"}}
    named = {"features": {"kind": "auto", "normalize": "mean"}}
    assert migrated_settings(stored, 0, named) == named
    assert migrated_settings(stored, 0, stored) == migrated_settings(stored, 1, named) == stored


def test_combine_replaces_neither_an_input_nor_a_user_s_file(tiny, tmp_path, capsys):
    source = shutil.copy(FIXTURES / "checkpoint-v1.ckpt", tmp_path)
    combine = ["combine", f"checkpoints=[{source}]", *tiny, "loader.train_subset=2"]
    assert "also an input" in refusal(capsys, *combine, f"out={source}", "overwrite=true")
    out = put(tmp_path / "out.ckpt")
    assert "overwrite=true" in refusal(capsys, *combine, f"out={out}")
    lfmmi(*combine, f"out={out}", "overwrite=true")
    lfmmi(*combine, f"out={out}")
    assert load_checkpoint(out).spec["kind"] == "chain"
