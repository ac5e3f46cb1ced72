"""`hf:NAME` of one of our own checkpoints, in a local cache of the Hub."""

import shutil
from pathlib import Path

import pytest

import lfmmi

FIXTURES = Path(__file__).parents[1] / "fixtures" / "checkpoints"


def test_a_checkpoint_in_the_hubs_cache_or_a_folder_loads(tmp_path, monkeypatch):
    constants = pytest.importorskip("huggingface_hub.constants")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    repository, commit = tmp_path / "models--team--tones", "0" * 40
    snapshot = repository / "snapshots" / commit
    snapshot.mkdir(parents=True)
    shutil.copy(FIXTURES / "format-1" / "chain.ckpt", snapshot / "final.ckpt")
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    for name in ("team/tones", snapshot):
        assert lfmmi.load(f"hf:{name}").transcribe(FIXTURES / "tones.flac").text == "AB CA"
