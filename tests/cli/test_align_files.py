import gzip
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile

from tests import commands
from tests.data.makers import RATE, noise

CHECKPOINT = Path(__file__).parents[1] / "fixtures" / "checkpoint-v1.ckpt"
ALIGN = ["align", "checkpoint=final.ckpt", "out_dir=out"]
TALK = [*ALIGN, "audio=talk.wav", "forced=true"]


@pytest.fixture(autouse=True)
def recording(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(CHECKPOINT, "final.ckpt")
    soundfile.write("talk.wav", np.stack([noise(2)] * 2, 1), RATE)


def write_lhotse(*parts):
    """Supervisions of (id, channel, start) in out/."""
    source = {"type": "file", "channels": [0, 1], "source": "talk.wav"}
    sizes = {"sampling_rate": RATE, "num_samples": 2 * RATE, "duration": 2}
    common = {"recording_id": "talk", "duration": 0.9, "text": "ONE TWO"}
    manifests = {
        "recordings": [{"id": "talk", "sources": [source], "channel_ids": [0, 1], **sizes}],
        "supervisions": [{"id": i, "channel": c, "start": s, **common} for i, c, s in parts],
    }
    Path("out").mkdir()
    for name, entries in manifests.items():
        with gzip.open(f"out/{name}.jsonl.gz", "wt") as file:
            file.writelines(json.dumps(entry) + "\n" for entry in entries)


@pytest.mark.parametrize("name", ["words.ctm", "subtitles/talk.vtt", "textgrids/talk.TextGrid"])
def test_an_edited_output_is_replaced_only_when_told(capsys, monkeypatch, name):
    commands.lfmmi(*TALK, "text=ONE")
    commands.lfmmi(*TALK, "text=TWO")
    Path("out", name).write_text("Corrected by hand")
    with monkeypatch.context() as patch:
        patch.setattr("lfmmi.runs.alignment.corpus._align", None)  # The work must not start.
        assert "overwrite=true" in commands.refusal(capsys, *TALK, "text=SIX")
    assert Path("out", name).read_text() == "Corrected by hand"
    commands.lfmmi(*TALK, "text=SIX", "overwrite=true")
    assert "SIX" in Path("out", name).read_text()


def test_a_failure_deletes_its_own_stale_files_and_no_others():
    commands.lfmmi(*TALK, "text=ONE")
    Path("out/subtitles/talk.srt").write_text("Corrected by hand")
    commands.lfmmi(*TALK, "text=unspeakable", "overwrite=true", status=1)
    assert [path.read_text() for path in Path("out/subtitles").iterdir()] == ["Corrected by hand"]


@pytest.mark.parametrize("test_set", ["out", "out/supervisions.jsonl.gz"])
def test_an_input_manifest_is_never_replaced(capsys, test_set):
    write_lhotse(("a", 0, 0))
    given = [*ALIGN, "data=lhotse", f"data.test={test_set}", "overwrite=true"]
    assert "is also an input" in commands.refusal(capsys, *given)


def test_its_own_subtitles_are_an_input_too(capsys):
    commands.lfmmi(*TALK, "text=ONE")
    again = [*TALK, "text_file=out/subtitles/talk.srt"]
    assert "is also an input" in commands.refusal(capsys, *again)
    commands.lfmmi(*again, "out_dir=other")
    assert Path("other/words.ctm").read_text() == Path("out/words.ctm").read_text()


def test_the_ctm_of_recordings_is_sorted_by_channel_then_time():
    write_lhotse(("a", 1, 0), ("b", 0, 1), ("c", 1, 1), ("d", 0, 0))
    commands.lfmmi(*ALIGN, "data=lhotse", "data.test=out", "out_dir=other")
    rows = map(str.split, Path("other/recordings/words.ctm").read_text().splitlines())
    places = [(row[1], float(row[2])) for row in rows]
    assert places == sorted(places) and [channel for channel, _ in places] == [*"11112222"]


def test_a_text_that_does_not_fit_fails_and_gives_no_cut():
    text = "text=Sophie went into the garden and picked two red apples."
    commands.lfmmi(*ALIGN, "audio=talk.wav", text, "cuts=true", status=1)
    assert not gzip.decompress(Path("out/cuts.jsonl.gz").read_bytes())
