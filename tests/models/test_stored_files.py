"""What a checkpoint holds of the files that its run was given, and how large arrays are opened."""

import os
import shutil
import zipfile
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

import lfmmi
from lfmmi.lang import estimate_lm
from lfmmi.models import archive
from lfmmi.models.checkpoint import (
    load_checkpoint,
    read_checkpoint,
    save_checkpoint,
    write_checkpoint,
)
from lfmmi.models.provenance import portable_name

FIXTURES = Path(__file__).parents[1] / "fixtures" / "checkpoints"
AUDIO = FIXTURES / "tones.flac"


def system_with(kind="chain", **decode):
    system = load_checkpoint(FIXTURES / f"format-1/{kind}.ckpt")
    system.decode = {key: str(value) for key, value in decode.items()}
    return system


@pytest.fixture
def inputs(tmp_path):
    """A folder of a run's files, for a test to delete."""
    folder = tmp_path / "private-folder"
    folder.mkdir()
    (folder / "names.txt").write_text("BC :300\n")
    estimate_lm(["BC BC BC"]).write(folder / "large.arpa")
    return folder


def test_it_holds_its_phrases_and_its_lm(inputs, tmp_path):
    for key, name in {"phrases": "names.txt", "lm": "large.arpa"}.items():
        save_checkpoint(system_with(**{key: inputs / name}), tmp_path / f"{key}.ckpt")
    shutil.rmtree(inputs)
    for key in ("phrases", "lm"):
        assert b"private-folder" not in (tmp_path / f"{key}.ckpt").read_bytes()
        assert set(lfmmi.load(tmp_path / f"{key}.ckpt").transcribe(AUDIO).text.split()) == {"BC"}
    assert lfmmi.load(tmp_path / "phrases.ckpt", phrases=None).transcribe(AUDIO).text == "AB CA"


@pytest.mark.parametrize("key", ["graph", "rescore_lm", "token_lm"])
def test_other_files_are_left_out_with_a_message(key, inputs, tmp_path, caplog):
    system, path = system_with("ctc", **{key: inputs / "gone.bin"}), tmp_path / "final.ckpt"
    system.decode["method"] = "beam" if key == "token_lm" else "graph"
    save_checkpoint(system, path)
    assert f"does not hold decode.{key} (gone.bin)" in caplog.text
    assert b"private-folder" not in path.read_bytes()
    caplog.clear()
    lfmmi.load(path, **{key: None})
    lfmmi.load(path, method="greedy")
    assert "gone.bin" not in caplog.text
    assert lfmmi.load(path).transcribe(AUDIO).text == "AB CA"
    assert f"decode.{key} (gone.bin)" in caplog.text


def test_a_run_in_progress_stores_the_small_lm_and_says_so(inputs, tmp_path, caplog):
    system = system_with(lm=inputs / "large.arpa")
    weights = {f"model.{name}": weight for name, weight in system.model.state_dict().items()}
    write_checkpoint({"state_dict": weights, "lfmmi": system.describe()}, tmp_path / "last.ckpt")
    assert lfmmi.load(tmp_path / "last.ckpt", lm=inputs / "large.arpa")
    assert "small LM" not in caplog.text
    assert lfmmi.load(tmp_path / "last.ckpt").transcribe(AUDIO).text == "AB CA"
    assert "only the small LM" in caplog.text and "large.arpa" in caplog.text


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("/home/ann/lm.arpa", "lm.arpa"),
        ("/home/ann/runs/base/final.ckpt", "base/final.ckpt"),
        ("hf:/home/ann/model/", "hf:model"),
        ("hf:facebook/wav2vec2-base", "hf:facebook/wav2vec2-base"),
    ],
)
def test_a_stored_name_tells_no_folder(source, name):
    assert portable_name(source) == name


@pytest.fixture
def large(tmp_path, monkeypatch):
    """A checkpoint whose LM counts as large."""
    monkeypatch.setattr(archive, "_MAX_COPIED_BYTES", 20_000)
    monkeypatch.setattr("lfmmi.files.digest._MIN_BYTES_TO_REMEMBER", 0)
    words = np.random.default_rng(0).integers(100, size=(1000, 8))
    system = system_with()
    system.word_lm = estimate_lm([" ".join(map(str, row)) for row in words])
    save_checkpoint(system, tmp_path / "large.ckpt")
    return tmp_path / "large.ckpt", system.word_lm.automaton.costs


def test_a_large_lm_is_mapped_and_is_read_whole_only_once(large):
    path, costs = large
    load_checkpoint(path)
    with mock.patch.object(
        zipfile.ZipFile, "open", autospec=True, side_effect=zipfile.ZipFile.open
    ) as opened:
        mapped = load_checkpoint(path).word_lm.automaton.costs
    assert max(call.args[1].file_size for call in opened.call_args_list) < costs.nbytes
    np.testing.assert_array_equal(mapped, costs)
    if os.path.exists("/proc/self/maps"):
        lines = [
            line for line in Path("/proc/self/maps").read_text().splitlines() if str(path) in line
        ]
        ranges = [range(*(int(end, 16) for end in line.split()[0].split("-"))) for line in lines]
        assert any(mapped.ctypes.data in addresses for addresses in ranges)


def test_later_damage_to_a_large_lm_is_noticed(large):
    path, costs = large
    load_checkpoint(path)
    before, data = path.stat(), bytearray(path.read_bytes())
    data[data.index(costs.tobytes()) + costs.nbytes // 2] ^= 1
    path.write_bytes(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(lfmmi.InputError, match="damaged"):
        load_checkpoint(path)


def test_a_small_checkpoint_is_not_needed_once_loaded_and_may_be_compressed(tmp_path):
    source, path = FIXTURES / "format-1/chain.ckpt", tmp_path / "copy.ckpt"
    recognizer = lfmmi.load(shutil.copy(source, path))
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, old.read(name))
    assert recognizer.transcribe(AUDIO).text == "AB CA"
    torch.testing.assert_close(*(read_checkpoint(file)["state_dict"] for file in (source, path)))
