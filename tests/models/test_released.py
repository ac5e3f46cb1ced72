"""A checkpoint of each kind and format gives the answers that it gave when it was stored."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import lfmmi
from lfmmi.models.checkpoint import load_checkpoint, save_checkpoint
from lfmmi.models.migrations import FORMAT
from lfmmi.recognizer.searches import search_config
from tests.fixtures.checkpoints.make import AUDIO, KINDS, answers

FOLDER = Path(__file__).parents[1] / "fixtures" / "checkpoints"
STORED = sorted(FOLDER.glob("format-*/*.ckpt"))


def test_every_kind_and_every_format_has_a_fixture():
    assert {path.stem for path in STORED} == set(KINDS)
    assert {path.parent.name for path in STORED} == {f"format-{n + 1}" for n in range(FORMAT)}


@pytest.mark.parametrize("path", STORED, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_the_words_and_scores_are_the_same_even_after_saving_again(path, tmp_path):
    if path.stem == "pretrained":
        pytest.importorskip("transformers")
    expected = json.loads(path.with_suffix(".json").read_text())
    save_checkpoint(load_checkpoint(path), tmp_path / "again.ckpt")
    for found in map(answers, (path, tmp_path / "again.ckpt")):
        assert found.keys() == expected.keys()
        for key in found.keys() & {"scores", "log_probs"}:
            np.testing.assert_allclose(found[key], expected[key], atol=1e-3, rtol=0)
        for key in found.keys() & {"words", "aligned"}:
            assert found[key] == expected[key]


def test_format_1_loses_its_ties_to_the_machine_that_trained_it():
    assert load_checkpoint(FOLDER / "format-1/chain.ckpt").model.backend == "auto"
    pytest.importorskip("transformers")
    system = load_checkpoint(FOLDER / "format-1/pretrained.ckpt")
    assert system.spec["encoder"]["name"] == "tiny"
    assert system.provenance.version is None
    assert search_config(system, {"method": "graph"}).lattice_beam == 0
    assert search_config(system, {"method": "graph", "nbest": 2}).lattice_beam == 8


def test_a_file_that_format_1_names_is_still_used_or_its_setting_is_named(tmp_path):
    contents, names = torch.load(FOLDER / "format-1/chain.ckpt"), tmp_path / "names.txt"
    contents["lfmmi"]["decode"]["phrases"] = str(names)
    torch.save(contents, tmp_path / "old.ckpt")
    with pytest.raises(lfmmi.InputError, match=r"names it as decode\.phrases"):
        lfmmi.load(tmp_path / "old.ckpt").transcribe(AUDIO)
    names.write_text("BC :300\n")
    assert "BC" in lfmmi.load(tmp_path / "old.ckpt").transcribe(AUDIO).text


def test_format_2_keeps_its_record():
    system = load_checkpoint(FOLDER / "format-2/phrases.ckpt")
    assert (system.provenance.version, system.provenance.seed) == ("0.2.0", 0)
    assert system.provenance.metrics == {"test": {"wer": 50.0}}
    assert (system.decode["phrases"], system.left_out) == (["BC :30"], {"rescore_lm": "large.arpa"})
