"""What a run says of its final.ckpt."""

import pytest

from tests.commands import BRIEF, SMALL_ENCODER, lfmmi, metrics


@pytest.mark.slow
def test_with_no_test_set_it_prints_the_wer_that_evaluate_gives(shared, tmp_path, capsys):
    source = shared / "faults" / "empty-audio-flatters-wer"
    said = (source / "test" / "text").read_text().splitlines()[0].split(maxsplit=1)[1]
    (tmp_path / "wav.scp").write_text(f"a {source}/u0.flac\n")
    (tmp_path / "text").write_text(f"a {said}\n")
    data = ["data=kaldi", f"data.val={tmp_path}", f"cache_dir={tmp_path}/cache"]
    train = ["train", *data, f"data.train={tmp_path}", *BRIEF, *SMALL_ENCODER]
    train.append(f"run_dir={tmp_path}/run")
    final = tmp_path / "run/final.ckpt"
    lfmmi(*train)
    first = capsys.readouterr()
    assert "per frame on a training sample" in first.err
    assert "batch statistics were computed again" in first.err

    lfmmi("evaluate", f"checkpoint={final}", *data, "splits=val", f"out_dir={tmp_path}/eval")
    wer, words = metrics(tmp_path / "eval")["wer"], len(said.split())
    line = f"{final} has a WER of {wer:.2f}% on the validation set ({words} words)."
    assert line in first.out
    lfmmi(*train)
    assert line in capsys.readouterr().out
