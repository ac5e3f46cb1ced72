"""Every command that writes keeps the one rule of `files.outputs`."""

import shutil
from pathlib import Path
from typing import NamedTuple

import pytest

from lfmmi.cli import COMMANDS
from tests.commands import SMALL_ENCODER, lfmmi, refusal


class Case(NamedTuple):
    """A command line, one of its inputs, and the files that it writes."""

    line: str
    source: str
    targets: list[str]

    @property
    def overwrite(self):
        return "--overwrite" if " --" in self.line else "overwrite=true"


DATA = "data=kaldi data.train=data cache_dir=cache"
TRAINING = f"{DATA} data.val=data data.test=data trainer.max_epochs=1 augment.speeds=[1.0]"
EVALUATION = ["out/metrics.json", "out/report.html", "out/ref.txt", "out/records.jsonl"]
WRITERS = {
    "lm": Case("lm words.txt --out out/lm.arpa", "words.txt", ["out/lm.arpa"]),
    "graph": Case("graph model.ckpt out/graph --lm words.txt", "words.txt", ["out/graph"]),
    "transcribe": Case("transcribe model.ckpt a.flac --out-dir out", "a.flac", ["out/a.txt"]),
    "export": Case(
        "export model.ckpt out --lm words.txt", "words.txt", ["out/README.md", "out/lfmmi.json"]
    ),
    "score": Case("score --ref data/text --hyp hyp.txt --out out", "data/text", EVALUATION[:2]),
    "align": Case(
        "align checkpoint=model.ckpt audio=a.flac text_file=words.txt out_dir=out",
        "words.txt",
        ["out/words.ctm", "out/subtitles/a.srt", "out/textgrids/a.TextGrid", "out/scores.tsv"],
    ),
    "evaluate": Case(
        "evaluate checkpoint=model.ckpt data=kaldi data.test=data lattices=true "
        "save_outputs=true save_graphs=true out_dir=out cache_dir=cache",
        "model.ckpt",
        [*EVALUATION, "out/words.txt", "out/outputs.ark", "out/den.fst"],
    ),
    "combine": Case(
        f"combine checkpoints=[model.ckpt] {DATA} out=out/new.ckpt", "model.ckpt", ["out/new.ckpt"]
    ),
    "train": Case(
        f"train {TRAINING} {' '.join(SMALL_ENCODER)} decode.lm=words.txt run_dir=out",
        "words.txt",
        ["out/config.yaml", "out/final.ckpt", "out/curves.png", *EVALUATION],
    ),
}
# These write only caches, or nothing.
OTHERS = {"check", "prepare", "info", "g2p", "perplexity", "doctor", "serve"}
QUICK = ("lm", "score")
CASES = [
    pytest.param(case, id=name, marks=() if name in QUICK else pytest.mark.slow)
    for name, case in WRITERS.items()
]


@pytest.fixture(autouse=True)
def workspace(shared, tmp_path, monkeypatch):
    source = shared / "faults" / "empty-audio-flatters-wer"
    said = (source / "test" / "text").read_text().splitlines()[0].split(maxsplit=1)[1]
    monkeypatch.chdir(tmp_path)
    shutil.copyfile(shared / "faults" / "digits.ckpt", "model.ckpt")
    shutil.copyfile(source / "u0.flac", "a.flac")
    Path("data").mkdir()
    Path("data/wav.scp").write_text("a a.flac\nb a.flac\n")
    for name in ("data/text", "hyp.txt"):
        Path(name).write_text(f"a {said}\nb {said}\n")
    Path("words.txt").write_text(f"{said}\n")


def start_afresh(target):
    shutil.rmtree("out", ignore_errors=True)
    Path(target).parent.mkdir(parents=True)
    return Path(target)


def test_every_command_is_accounted_for():
    assert COMMANDS.keys() <= WRITERS.keys() | OTHERS


@pytest.mark.parametrize("case", CASES)
def test_a_users_file_is_kept_until_told_and_then_the_output_is_its_own(case, capsys):
    for target in case.targets:
        start_afresh(target).write_text("mine\n")
        message = refusal(capsys, *case.line.split())
        assert target in message and case.overwrite in message
        assert Path(target).read_text() == "mine\n"
        assert [path for path in case.targets if Path(path).exists()] == [target]
    lfmmi(*case.line.split(), case.overwrite)
    assert all(Path(path).read_bytes() != b"mine\n" for path in case.targets)
    lfmmi(*case.line.split())


@pytest.mark.parametrize("case", CASES)
def test_an_input_is_kept_even_when_told(case, capsys):
    before = Path(case.source).read_bytes()
    for target in case.targets:
        start_afresh(target).symlink_to(Path(case.source).absolute())
        assert "is also an input" in refusal(capsys, *case.line.split(), case.overwrite)
        assert Path(case.source).read_bytes() == before
