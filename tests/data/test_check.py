import json
import re

import pytest

from lfmmi.cli.check import main
from tests import commands
from tests.data.makers import RATE, cut, manifest, many_cuts


def check(capsys, *overrides):
    status = main([*map(str, overrides), "data.val_fraction=0"])
    return status, capsys.readouterr().out


def lines_of(label, output):
    return [line for line in output.splitlines() if line.startswith(f"{label}: ")]


def test_a_clean_set_gets_a_histogram_and_its_padding(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = manifest(tmp_path / "cuts.jsonl", many_cuts(tmp_path, 20))
    before = set(tmp_path.iterdir())
    settings = ["loader.batch_size=20", "augment.speeds=[1.0]"]
    status, output = check(capsys, "data=lhotse", f"data.train={path}", *settings)
    assert status == 0 and "Errors: 0. Utterances that would be skipped: 0." in output
    assert [line.split()[3] for line in output.splitlines() if line.endswith("#")] == ["2"] * 10
    padding = 1 - sum(range(40, 60)) / (20 * 59)
    assert f"Batches: about 1 in each epoch, of which {padding:.1%} is padding" in output
    assert set(tmp_path.iterdir()) == before


@pytest.mark.slow
@pytest.mark.parametrize("setting", ["loader.allowed_lengths=null", "loader.allowed_lengths=3"])
def test_the_batches_are_those_of_training(setting, tmp_path, capsys):
    path = manifest(tmp_path / "cuts.jsonl", many_cuts(tmp_path, 20))
    settings = ["data=lhotse", f"data.train={path}", "loader.max_frames=160", setting]
    _, output = check(capsys, *settings)
    run = [*commands.SMALL_ENCODER, "trainer.max_epochs=1", f"run_dir={tmp_path}/run"]
    commands.lfmmi("train", *settings, *run, "data.val_fraction=0")
    log = (tmp_path / "run/logs/train.log").read_text()
    (batches,) = re.findall(r"Training for 1 epoch of (\d+) batches", log)
    assert f"Batches: about {batches} in each epoch" in output


def test_every_problem_of_a_manifest_is_listed_with_its_line(tmp_path, capsys):
    keys = ["fine", "gone", "corrupt", "fine", "pipe", "unknown", "short", "tiny"]
    texts = {"unknown": "a zebra zebra", "short": "a b " * 20, "gone": "a yak"}
    cuts = [cut(tmp_path, k, texts.get(k, "a"), 50 / RATE if k == "tiny" else 0.5) for k in keys]
    cuts[4]["recording"]["sources"][0]["type"] = "command"
    (tmp_path / "gone.wav").unlink()
    (tmp_path / "corrupt.wav").write_text("not audio")
    path = tmp_path / "c.jsonl"
    path.write_text("\n".join([*map(json.dumps, cuts), "{broken", "[]"]))
    (tmp_path / "lexicon").write_text("a A\nb B\n")
    status, output = check(
        capsys, "data=lhotse", f"data.train={path}", f"lang.lexicon={tmp_path / 'lexicon'}"
    )

    def numbers(label):
        return sorted(int(line.split(":")[2]) for line in lines_of(label, output))

    assert status == 1
    assert (numbers("error"), numbers("skipped")) == ([2, 3, 4, 5, 9, 10], [2, 6, 7, 8])
    assert "zebra (2), yak (1)" in output and "has 17 output frames, and needs 40" in output
    assert "Usable utterances: 1," in output


def test_a_kaldi_directory_is_checked_even_if_its_lexicon_is_missing(tmp_path, capsys):
    for key in "ab":
        cut(tmp_path, key, "")
    (tmp_path / "wav.scp").write_text("a a.wav\nb b.wav\nc c.wav\nd d.wav\n")
    (tmp_path / "text").write_text("a x\nb x\nb y\nc x\ne x\n")
    status, output = check(capsys, "data=kaldi", f"data.train={tmp_path}", "lang.lexicon=gone.txt")
    errors = "\n".join(lines_of("error", output))
    assert status == 1 and len(lines_of("skipped", output)) == 2
    assert "text:3" in errors and "gone.txt" in errors and "c.wav" in errors


def test_imported_graphs_are_checked(shared, capsys):
    root = shared / "kaldi_exp"
    status, output = check(
        capsys,
        "data=kaldi",
        f"data.train={root}/data/train",
        f"data.numerators={root}/exp/e2e/num.scp",
        f"data.denominator={root}/exp/e2e/den.fst",
    )
    assert status == 0 and "Usable utterances: 200," in output


def test_plain_text_is_measured_in_tokens(tmp_path, capsys):
    (tmp_path / "t.txt").write_text("abc\nab\n")
    status, output = check(capsys, "data=text", f"data.train={tmp_path / 't.txt'}")
    assert status == 0 and "Usable utterances: 2, 7 tokens" in output


def test_a_missing_manifest_is_an_error(tmp_path, capsys):
    status, output = check(capsys, "data=lhotse", f"data.train={tmp_path / 'gone.jsonl'}")
    assert status == 1 and "gone.jsonl: cannot be read" in output
