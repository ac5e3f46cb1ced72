"""The same command again, after the files that it names have changed or moved."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from lfmmi.cli.hydra.config import compose
from lfmmi.files.matrix import matrix_writer
from lfmmi.models.checkpoint import load_checkpoint, save_checkpoint
from lfmmi.runs.folder import RunFolder
from lfmmi.runs.record import RunRecord
from lfmmi.version import RELEASE
from tests.commands import SMALL_ENCODER, lfmmi, metrics, refusal

pytestmark = pytest.mark.xdist_group("changed-inputs")

DATA = ["data=kaldi", "data.train=train", "data.test=test", "data.cmvn=none", "data.val_fraction=0"]
QUICK = ["trainer.max_epochs=1", "augment.speeds=[1.0]", "loader.prepare_jobs=1", "logger=csv"]
TRAIN = ["train", *DATA, *QUICK, *SMALL_ENCODER, "lang.lexicon=lexicon", "decode.lm=lm.txt"]
TRAIN += ["run_dir=run"]
TUNE = ["train", *DATA, *QUICK, "finetune_from=source.ckpt", "run_dir=tuned"]


def write_set(name, seed=0):
    """Random features, under relative paths."""
    Path(name).mkdir(exist_ok=True)
    random = np.random.default_rng(seed)
    with matrix_writer(f"{name}/feats.ark", f"{name}/feats.scp") as write:
        for key in "uvwx":
            write(key, random.normal(size=(40, 5)).astype(np.float32))
    Path(name, "feats.scp").write_text(
        Path(name, "feats.scp").read_text().replace(f"{Path.cwd()}/", "")
    )
    Path(name, "text").write_text("u a b\nv b a\nw a\nx b\n")


def rewrite(path, old, new):
    Path(path).write_text(Path(path).read_text().replace(old, new))


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    root = tmp_path_factory.mktemp("finished")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        write_set("train")
        write_set("test", 1)
        Path("lexicon").write_text("a A\nb B\nc A B\n")
        Path("lm.txt").write_text("a b c\nb a\n")
        lfmmi(*TRAIN)
        shutil.copy("run/final.ckpt", "source.ckpt")
        lfmmi(*TUNE)
    return root


@pytest.fixture(autouse=True)
def a_copy_elsewhere(finished, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(finished, tmp_path / "copy"))


def change_source():
    system = load_checkpoint("source.ckpt")
    next(system.model.parameters()).data += 1
    save_checkpoint(system, "source.ckpt")


CHANGES = {
    "the training data": (TRAIN, lambda: rewrite("train/text", "w a", "w b")),
    "the training data (data.train)": (TRAIN, lambda: write_set("train", 7)),
    "the lexicon": (TRAIN, lambda: rewrite("lexicon", "c A B", "c B A")),
    "the LM": (TRAIN, lambda: rewrite("lm.txt", "b a", "b b")),
    "the source model": (TUNE, change_source),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_changed_input_is_refused_by_a_finished_and_a_stopped_run(name, capsys):
    command, change = CHANGES[name]
    run = RunFolder(Path(command[-1].removeprefix("run_dir=")))
    change()
    stored = run.last.read_bytes(), run.record.read_bytes()
    for state in ("finished", "stopped"):
        message = refusal(capsys, *command)
        assert f"a {state} run" in message and name in message and "another run_dir" in message
        run.final.unlink(missing_ok=True)
    assert (run.last.read_bytes(), run.record.read_bytes()) == stored


def test_other_test_data_is_refused_only_once_there_are_results(capsys):
    rewrite("test/text", "w a", "w a a a")
    assert "the test data" in refusal(capsys, *TRAIN)
    Path("run/final.ckpt").unlink()
    lfmmi(*TRAIN)
    assert "w a a a" in Path("run/ref.txt").read_text()


@pytest.mark.parametrize("release", ["this", "earlier"])
def test_moved_files_are_the_same_files(release, capsys):
    if release == "earlier":
        Path("run/run.json").unlink()
    for name in ("train", "lexicon", "lm.txt"):
        shutil.move(name, f"moved-{name}")
    rewrite("moved-train/feats.scp", "train/", "moved-train/")
    moved = ["data.train=moved-train", "lang.lexicon=moved-lexicon", "decode.lm=moved-lm.txt"]
    lfmmi(*TRAIN, *moved)
    assert "already trained" in capsys.readouterr().err


def test_what_cannot_be_compared_counts_as_unchanged(capsys):
    Path("source.ckpt").unlink()
    lfmmi(*TUNE)
    Path("run/run.json").unlink()
    rewrite("train/text", "w a", "w b")
    lfmmi(*TRAIN)
    assert "data.train: 'train' -> 'test'" in refusal(capsys, *TRAIN, "data.train=test")
    shutil.rmtree("train")
    lfmmi(*TUNE)
    assert "cannot be compared" in capsys.readouterr().err


def test_a_stopped_run_takes_another_lm_that_is_named():
    Path("run/final.ckpt").unlink()
    Path("other.txt").write_text("c c\n")
    lfmmi(*TRAIN, "decode.lm=other.txt")
    assert "a" not in load_checkpoint("run/final.ckpt").word_lm.words


def test_only_the_final_checkpoint_holds_the_lm_and_the_results():
    final, last = (load_checkpoint(f"run/{name}.ckpt") for name in ("final", "checkpoints/last"))
    assert "c" in final.word_lm.words and not final.left_out
    assert "c" not in last.word_lm.words and last.left_out == {"lm": "lm.txt"}
    record = load_checkpoint("tuned/final.ckpt").provenance
    assert (record.seed, record.parent, record.train_utterances) == (1, "source.ckpt", 4)
    assert record.train_hours == pytest.approx(4 * 0.4 / 3600)
    assert record.metrics["test"]["wer"] == metrics(Path("tuned"))["wer"]
    assert record.version == RELEASE and not last.provenance.metrics


def test_combining_with_the_final_checkpoint_keeps_its_lm():
    lfmmi("combine", "checkpoints=[run/checkpoints/last.ckpt,run/final.ckpt]", *DATA, "out=a.ckpt")
    combined = load_checkpoint("a.ckpt")
    assert "c" in combined.word_lm.words and not combined.left_out


def test_a_run_s_products_hold_no_absolute_path():
    here = Path.cwd()
    Path("phrases").write_text("a b\n")
    paths = [f"data.train={here}/train", f"data.test={here}/test", f"lang.lexicon={here}/lexicon"]
    paths += [f"decode.lm={here}/lm.txt", f"decode.phrases={here}/phrases", f"run_dir={here}/new"]
    lfmmi(*TRAIN, *paths, f"init_from={here}/source.ckpt")
    products = [*here.glob("new/*.*"), *here.glob("new/checkpoints/*")]
    assert [path.name for path in products if bytes(here) in path.read_bytes()] == ["config.yaml"]


def test_settings_that_say_only_how_a_run_is_carried_out_are_not_compared():
    earlier = compose("train", ["data=an4", "data.url=master.tar.gz", "loader.workers=2"])
    now = compose("train", ["data=an4", "model.backend=reference", "optim.lr=0.5"])
    changes = RunRecord(now).changes_since(RunRecord(earlier))
    assert [change.text for change in changes] == ["optim.lr: 0.003 -> 0.5"]


@pytest.mark.slow
def test_an_ensemble_trains_on_but_not_with_another_lexicon(capfd):
    command = [*TRAIN, "ensemble=2", "run_dir=two"]
    lfmmi(*command)
    Path("two/final.ckpt").unlink()
    rewrite("lexicon", "b B", "b Z")
    assert "the lexicon" in refusal(capfd, *command)
    rewrite("lexicon", "b Z", "b B")
    lfmmi(*command, "trainer.max_epochs=2")
    assert Path("two/member-2/checkpoints/epoch-0002.ckpt").exists()
    ensemble, member = (load_checkpoint(f"two/{name}final.ckpt") for name in ("", "member-2/"))
    torch.testing.assert_close(
        ensemble.model.encoder.members[1].state_dict(), member.model.encoder.state_dict()
    )
    assert "c" in ensemble.word_lm.words and ensemble.provenance.train_utterances == 4
