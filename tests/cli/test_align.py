import shutil
from pathlib import Path

import pytest
import soundfile

import lfmmi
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


def test_a_weak_model_places_every_word_of_an_utterance():
    words = ["ONE", "TWO", "SIX", "TWO"]
    Path("text").write_text(f"a {' '.join(words)}\nb\n")
    commands.lfmmi(*ALIGN, "data=kaldi", "data.test=.")
    assert aligned_words() == words
    recognizer = lfmmi.load("final.ckpt")
    found = [recognizer.align("talk.wav", " ".join(words), forced=f) for f in (None, True, False)]
    assert found[0] == found[1] != found[2]


def test_a_mistake_leaves_earlier_results(capsys):
    commands.lfmmi(*ALIGN, "audio=talk.wav", "text=SIX")
    assert "cannot be read" in commands.refusal(capsys, *ALIGN, "audio=gone.wav", "text=SIX")
    Path("text").unlink()
    assert "has no transcripts" in commands.refusal(capsys, *ALIGN, "data=kaldi", "data.test=.")
    assert aligned_words() == ["SIX"]


def test_the_settings_of_the_text_take_effect(capsys):
    Path("more.dict").write_text("WON W AH N\n")
    given = [*ALIGN, "audio=talk.wav", "text=Won!"]
    commands.lfmmi(*given, status=1)
    for setting in ("lang.lexicon=more.dict", "lang.unknown_word=ONE", "lang.g2p=true"):
        commands.lfmmi(*given, setting, "forced=true")
        assert aligned_words() == ["Won!"]
    commands.lfmmi(*given, "lang.lexicon=more.dict", "data.normalize_text=true")
    assert aligned_words() == ["won"]
    Path("more.dict").write_text("WON W UH N\n")
    assert "uses 'UH'" in commands.refusal(capsys, *given, "lang.lexicon=more.dict")
    assert "lang.units" in commands.refusal(capsys, *given, "lang.units=bpe")


def test_a_folder_trains():
    for name, text in [("a", "One,\ntwo."), ("b", "Two!"), ("c", "One")]:
        Path("corpus", name).mkdir(parents=True)
        shutil.copy("talk.wav", f"corpus/{name}/1.wav")
        Path(f"corpus/{name}/1.txt").write_text(text)
    data = ["data=folder", "data.train=corpus", "data.test=corpus", "data.normalize_text=true"]
    commands.lfmmi("train", *data, *commands.SMALL_ENCODER, *commands.BRIEF, "run_dir=run")
    assert "a/1 one two\n" in Path("run/ref.txt").read_text()
