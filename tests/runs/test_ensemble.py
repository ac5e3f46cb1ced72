from dataclasses import replace

import pytest
import torch
import yaml

import lfmmi
from lfmmi.batch import Batch
from tests import commands


@pytest.mark.slow
def test_an_ensemble_averages_the_scores_of_two_runs(tiny, tmp_path, capfd):
    arguments = ["train", *tiny, *commands.SMALL_ENCODER, *commands.BRIEF, f"run_dir={tmp_path}"]
    commands.lfmmi(*arguments, "ensemble=2", "seed=5")
    assert capfd.readouterr().err.count("epoch 2 ") == 1
    assert commands.metrics(tmp_path)["utterances"] == 4
    assert "val/wer" in (tmp_path / "logs/csv/version_0/metrics.csv").read_text()
    members = [tmp_path / "member-1", tmp_path / "member-2"]
    for seed, folder in enumerate(members, 5):
        assert yaml.safe_load((folder / "config.yaml").read_text())["seed"] == seed
        assert (folder / "logs/csv/version_0/metrics.csv").exists()

    batch = Batch.of_one(torch.randn(50, 40, generator=torch.Generator().manual_seed(0)))
    batch = replace(batch, lengths=torch.tensor([41]))
    both, first, second = (
        lfmmi.load(folder / "final.ckpt").model.infer(batch).scores
        for folder in (tmp_path, *members)
    )
    assert (first - second).abs().max() > 0.01
    torch.testing.assert_close(both, (first + second) / 2)

    assert "ensemble: 2 -> 3" in commands.refusal(capfd, *arguments, "ensemble=3", "seed=5")


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("ensemble=0", "ensemble is 0"),
        ("model=ctc", "is for chain models"),
        ("trainer=ddp trainer.devices=2 trainer.accelerator=cpu", "trains on one device"),
    ],
)
def test_an_ensemble_that_cannot_work_is_refused(tiny, tmp_path, capsys, setting, message):
    arguments = ["train", *tiny, f"run_dir={tmp_path}", "ensemble=2", *setting.split()]
    assert message in commands.refusal(capsys, *arguments)
    assert not list(tmp_path.glob("member-*"))
