"""What `lfmmi transcribe` writes, may replace, and imports."""

import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from lfmmi.cli.transcribe import decode_settings
from tests import commands

FIXTURES = Path(__file__).parents[1] / "fixtures" / "checkpoints"
MODEL = FIXTURES / "format-1" / "ctc.ckpt"


@pytest.fixture
def book(tmp_path):
    for name in ("b", "a"):
        shutil.copy(FIXTURES / "tones.flac", tmp_path / f"{name}.flac")
    return tmp_path


def test_it_replaces_only_its_own_unchanged_output_unless_told(book, capsys):
    command = ["transcribe", MODEL, book, "--out-dir", book]
    (book / "b.txt").write_text("AB CA\n")  # It looks just like an output.
    with mock.patch("lfmmi.recognizer.recognizer.load") as load:
        assert "--overwrite" in commands.refusal(capsys, *command)
    assert not load.called and not (book / "a.txt").exists()
    commands.lfmmi(*command, "--overwrite")
    commands.lfmmi(*command)
    assert (book / "a.txt").read_text() == "AB CA\n"
    (book / "a.txt").write_text("corrected by hand\n")
    assert "a.txt" in commands.refusal(capsys, *command)
    assert (book / "a.txt").read_text() == "corrected by hand\n"


def test_it_never_replaces_an_input(book, capsys):
    (book / "a.txt").write_text("BC AB\n")
    command = ["transcribe", MODEL, book, "--out-dir", book, "--overwrite"]
    assert "also an input" in commands.refusal(capsys, *command, f"--decode=lm={book}/a.txt")
    assert (book / "a.txt").read_text() == "BC AB\n"


def test_a_ctm_is_sorted_by_recording(book, capsys):
    commands.lfmmi("transcribe", MODEL, book / "b.flac", book / "a.flac", "--format=ctm")
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == list("aabb")


def test_settings_are_read_as_hydra_reads_them(monkeypatch):
    monkeypatch.setenv("HOME", "/home/ann")
    given = ["beam=1e1", "decode.nbest=3", "merge=False", "spelling_cost=null", "method=graph"]
    assert list(decode_settings(given).values()) == [10.0, 3, False, None, "graph"]
    paths = decode_settings(["lm=~/a=b,c.arpa", "phrases='my names'", "rescore_lm=null"])
    assert list(paths.values()) == ["/home/ann/a=b,c.arpa", "my names", None]


@pytest.mark.slow
def test_it_imports_nothing_that_it_does_not_need():
    unneeded = ["hydra", "omegaconf", "lhotse", "pytorch_lightning", "num2words", "rapidfuzz"]
    unneeded += ["lfmmi.data", "lfmmi.decoding.alignment", "lfmmi.decoding.tokens.ctc_beam"]
    script = f"import sys; sys.modules.update(dict.fromkeys({unneeded})); import lfmmi.cli as cli"
    command = [sys.executable, "-c", f"{script}; sys.exit(cli.main())", "transcribe"]
    command += [MODEL.with_name("chain.ckpt"), FIXTURES / "tones.flac", "--decode=beam=12"]
    assert subprocess.check_output(command, text=True) == "AB CA\n"
