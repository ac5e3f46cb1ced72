import errno
import os
import random
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

import lfmmi
from lfmmi.models.checkpoint import load_checkpoint, read_checkpoint, write_checkpoint
from lfmmi.training.differences import differences
from tests import commands

# A tiny chain model, trained for 60 steps on the synthetic digits.
FIXTURE = Path(__file__).parents[1] / "fixtures" / "checkpoint-v1.ckpt"
# The last.ckpt of two steps on the `tiny` corpus, with these settings.
UNFINISHED = FIXTURE.with_name("checkpoint-v1-unfinished.ckpt")
UNFINISHED_RUN = [
    "model.encoder={dim:8,bottleneck:2,strides:[1],channels:2}",
    "loader.max_frames=1500",
    "augment.speeds=[1.0]",
]


def rewritten(tmp_path, change):
    contents = torch.load(FIXTURE, weights_only=True)
    change(contents)
    torch.save(contents, tmp_path / "changed.ckpt")
    return tmp_path / "changed.ckpt"


def test_format_1_gives_the_answers_that_it_gave_when_written():
    recognizer = lfmmi.load(FIXTURE)
    time = np.arange(16000) / 16000
    chirp = 0.3 * np.sin(2 * np.pi * (200 + 1500 * time) * time) * np.sin(np.pi * time) ** 2
    chirp += 0.01 * np.sin(1e4 * time**3)
    assert recognizer.score(chirp, "EIGHT", sample_rate=16000) == pytest.approx(-46.171, abs=0.02)
    assert recognizer.transcribe(chirp, sample_rate=16000).text == "FOUR EIGHT"


def test_loading_leaves_the_random_generator_alone():
    before = torch.get_rng_state()
    load_checkpoint(FIXTURE)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c["lfmmi"].update(format=99), "Upgrade lfmmi"),
        (lambda c: c.pop("lfmmi"), "not an lfmmi checkpoint"),
        (lambda c: c["lfmmi"].pop("lang"), "damaged"),
        (lambda c: c["state_dict"].popitem(), "damaged"),
        (lambda c: c["lfmmi"]["model"].update(kind="os.system"), "no model.kind"),
        (lambda c: c["lfmmi"]["denominator"]["dst"].fill_(10**6), "dst must hold"),
    ],
)
def test_a_foreign_newer_or_inconsistent_checkpoint(tmp_path, change, message):
    with pytest.raises(lfmmi.InputError, match=f"changed.ckpt.*{message}"):
        load_checkpoint(rewritten(tmp_path, change))


def test_a_checkpoint_cannot_run_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(lfmmi.InputError, match="tensors and plain values"):
        load_checkpoint(rewritten(tmp_path, lambda c: c.update(extra=Payload())))
    assert not (tmp_path / "ran").exists()


def test_damage_is_noticed_or_harmless(tmp_path):
    data, path, rng = FIXTURE.read_bytes(), tmp_path / "damaged.ckpt", random.Random(0)
    original, refused = read_checkpoint(FIXTURE), 0
    for _ in range(100):
        at = rng.randrange(len(data))
        flipped = data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :]
        path.write_bytes(rng.choice([data[:at], flipped]))
        try:
            assert not differences(original, read_checkpoint(path))
        except lfmmi.InputError:
            refused += 1
    assert refused > 60


def test_a_full_disk_leaves_the_previous_checkpoint(tmp_path):
    path = tmp_path / "last.ckpt"
    path.write_bytes(FIXTURE.read_bytes())
    full = OSError(errno.ENOSPC, "No space left on device")
    with (
        mock.patch("os.fsync", side_effect=full),
        pytest.raises(lfmmi.InputError, match="No space"),
    ):
        write_checkpoint({"other": torch.ones(3)}, path)
    assert path.read_bytes() == FIXTURE.read_bytes()
    assert list(tmp_path.iterdir()) == [path]


def test_a_run_saved_in_format_1_resumes(tiny, tmp_path, capsys):
    (tmp_path / "checkpoints").mkdir()
    shutil.copy(UNFINISHED, tmp_path / "checkpoints" / "last.ckpt")
    commands.lfmmi("train", *tiny, *UNFINISHED_RUN, "trainer.max_steps=3", f"run_dir={tmp_path}")
    assert "after update 2." in capsys.readouterr().err
    state = read_checkpoint(tmp_path / "checkpoints" / "last.ckpt")["optimizer_states"][0]["state"]
    assert {int(each["step"]) for each in state.values()} == {3}
