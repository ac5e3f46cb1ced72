import json
import shutil

import numpy as np
import pytest
import soundfile

from lfmmi.evaluation.examples import read_examples
from lfmmi.evaluation.records import read_records
from tests.commands import lfmmi, metrics


@pytest.mark.slow
def test_what_the_decoder_never_had_a_chance_at_is_counted(shared, tmp_path):
    source = shared / "faults" / "empty-audio-flatters-wer"
    said = (source / "test" / "text").read_text().splitlines()[0].split()[1:]
    shutil.copyfile(source / "u0.flac", tmp_path / "speech.flac")
    soundfile.write(tmp_path / "empty.wav", np.zeros(0), 16000)
    (tmp_path / "wav.scp").write_text("a speech.flac\nb speech.flac\nc empty.wav\n")
    text = " ".join(said)
    (tmp_path / "text").write_text(f"a {text.lower()}\nb {text} zebra\nc ONE TWO\nd NINE\n")
    lfmmi(
        "evaluate",
        f"checkpoint={shared}/faults/digits.ckpt",
        "data=kaldi",
        f"data.test={tmp_path}",
        f"data.val={tmp_path}",
        "sweep.lm_weight=[1]",
        f"out_dir={tmp_path}/out",
    )
    found = metrics(tmp_path / "out")
    assert (found["words"], found["word_errors"]["deletions"]) == (2 * len(said) + 4, 4)
    assert (found["no_audio"], found["unreadable"], found["oov_words"]) == (2, 0, 1)
    assert json.loads((tmp_path / "out/sweep.json").read_text())["best"]["wer"] == found["wer"]
    records = read_records(tmp_path / "out/records.jsonl").records
    assert [record.oov_words for record in records] == [[], ["ZEBRA"], [], []]

    # The model is sure of this utterance, so its phones must stand out in the plot.
    example = read_examples(tmp_path / "out/examples.npz")[0]
    labels = np.array(example.labels)
    by_phone = [example.posteriors[:, labels == phone].sum(1) for phone in set(example.labels)]
    assert np.max(by_phone, axis=0).mean() > 0.8


@pytest.mark.slow
def test_audio_without_transcripts_is_decoded_and_not_called_skipped(shared, tmp_path, capsys):
    source = shared / "faults" / "empty-audio-flatters-wer"
    (tmp_path / "wav.scp").write_text(f"a {source}/u0.flac\n")
    model, out = f"checkpoint={shared}/faults/digits.ckpt", tmp_path / "out"
    lfmmi("evaluate", model, "data=kaldi", f"data.test={tmp_path}", f"out_dir={out}")
    found, printed = metrics(out), capsys.readouterr()
    assert (found["utterances"], found["skipped"], found["ser"]) == (1, 0, None)
    said = (source / "test" / "text").read_text().splitlines()[0].split()[1:]
    assert (out / "hyp.txt").read_text().split() == ["a", *said]
    page = (out / "report.html").read_text()
    assert "hyp.txt" in printed.out and " ".join(said) in page
    assert f"The report is {out / 'report.html'}" in printed.err
    for text in (printed.out, printed.err, page):
        assert "skipped" not in text and "Left out" not in text
