import shutil
from pathlib import Path

import pytest
import soundfile

from tests import commands
from tests.data.makers import RATE, noise

CHECKPOINT = Path(__file__).parents[1] / "fixtures" / "checkpoint-v1.ckpt"
ALIGN = ["align", "checkpoint=final.ckpt", "out_dir=out"]


@pytest.fixture(autouse=True)
def corpus(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(CHECKPOINT, "final.ckpt")
    soundfile.write("talk.wav", noise(1), RATE)
    Path("wav.scp").write_text("a talk.wav\nb talk.wav\n")
    Path("text").write_text("a ONE\nb TWO\n")


def aligned_words():
    return [line.split()[4] for line in Path("out/words.ctm").read_text().splitlines()]


def test_stale_features_do_not_decide_what_is_aligned():
    Path("feats.scp").write_text("a deleted.ark:2\n")
    commands.lfmmi(*ALIGN, "data=kaldi", "data.test=.")
    assert aligned_words() == ["ONE", "TWO"]


def test_a_mistake_leaves_earlier_results(capsys):
    commands.lfmmi(*ALIGN, "audio=talk.wav", "text=SIX")
    assert "cannot be read" in commands.refusal(capsys, *ALIGN, "audio=gone.wav", "text=SIX")
    Path("text").unlink()
    assert "has no transcripts" in commands.refusal(capsys, *ALIGN, "data=kaldi", "data.test=.")
    assert aligned_words() == ["SIX"]
