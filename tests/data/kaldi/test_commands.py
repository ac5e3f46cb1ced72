"""Training and evaluating on a real experiment's directories, from another working directory."""

import pytest

from tests.commands import SMALL_ENCODER, lfmmi, metrics

BRIEF = [*SMALL_ENCODER, "trainer.max_steps=1", "augment.speeds=[1.0]", "loader.train_subset=2"]
STORED = ("feats.scp", "utt2spk", "cmvn.scp", "text")


@pytest.fixture
def part(shared, tmp_path, monkeypatch):
    """Makes a directory of some of the test set's files, with every seventh utterance."""
    monkeypatch.chdir(tmp_path)
    for name in ("feats", "wav"):
        (tmp_path / name).symlink_to(shared / "kaldi_exp" / name)

    def make(folder, *names):
        (tmp_path / folder).mkdir()
        for name in names:
            lines = (shared / "kaldi_exp/data/test" / name).read_text().splitlines(keepends=True)
            (tmp_path / folder / name).write_text("".join(lines[:: 1 if "cmvn" in name else 7]))
        return folder

    return make


def test_a_model_of_stored_features_says_so_and_takes_barer_directories(part, tmp_path, capsys):
    both = part("both", *STORED)
    (tmp_path / both / "wav.scp").write_text("george-0-00 on/another/disk.wav\n")
    lfmmi("train", "data=kaldi", f"data.train={both}", "run_dir=run", *BRIEF)
    said = capsys.readouterr().err
    assert "will not take audio" in said and "features.kind=fbank" in said
    assert "MB for the largest batch" in (tmp_path / "run/logs/train.log").read_text()

    def evaluate(folder):
        test = [f"data.test={folder}", f"out_dir={folder}/out"]
        lfmmi("evaluate", "checkpoint=run/final.ckpt", "data=kaldi", *test)
        assert len((tmp_path / folder / "out/hyp.txt").read_text().splitlines()) == 8
        return metrics(tmp_path / folder / "out")

    assert evaluate(part("bare", "feats.scp", "text"))["log_prob"] < 0
    untranscribed = evaluate(part("untranscribed", *STORED[:-1]))
    assert [untranscribed[key] for key in ("wer", "log_prob", "word_ppl")] == [None] * 3


def test_audio_is_used_when_one_set_has_no_stored_features(part, tmp_path, capsys):
    sets = [
        f"data.train={part('a', *STORED, 'wav.scp')}",
        f"data.test={part('b', 'wav.scp', 'text')}",
    ]
    lfmmi("train", "data=kaldi", *sets, "model=ctc", "run_dir=run", *BRIEF)
    assert "Computing features from the audio" in capsys.readouterr().err
    assert metrics(tmp_path / "run")["words"] == 8
