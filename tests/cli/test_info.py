import json
from pathlib import Path

import pytest
import torch

from lfmmi.models.checkpoint import load_checkpoint, save_checkpoint
from lfmmi.models.provenance import Provenance
from lfmmi.version import RELEASE
from tests import commands

FIXTURES = Path(__file__).parents[1] / "fixtures" / "checkpoints" / "format-1"


def info(capsys, *arguments):
    commands.lfmmi("info", *arguments)
    return capsys.readouterr().out


def test_it_shows_what_a_checkpoint_holds(capsys):
    path = FIXTURES / "ctc.ckpt"
    facts = json.loads(info(capsys, path, "--json"))
    weights = torch.load(path, weights_only=True)["state_dict"]
    learnt = [w for name, w in weights.items() if name.endswith(("weight", "bias"))]
    assert facts["parameters"] == sum(weight.numel() for weight in learnt)
    assert (facts["kind"], facts["file_bytes"]) == ("ctc", path.stat().st_size)
    assert (facts["features"]["sample_rate"], facts["frame_seconds"]) == (8000, 0.03)
    assert facts["units"]["tokens"] == ["<space>", "A", "B", "C"]
    assert (facts["lm"]["order"], facts["lm"]["words"]) == (3, 3)
    assert facts["decode"] == {"method": "beam", "beam_size": 8, "insertion_bonus": 0}
    assert facts["provenance"]["version"] is None


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("chain", "only the LM's words, with a lexicon of 3 words"),
        ("chain", "classes (2 for each of"),
        ("chain", "phones: one for its start, and one for its continuation)"),
        ("ctc", "any word that the units spell"),
        ("ctc", "5 classes (1 for each of 4 characters, and the blank)"),
        ("ensemble", "chain, on an ensemble of 2, each tdnnf"),
        ("transducer", "force_final_blank=true"),
        ("lm", "method=none"),
    ],
)
def test_each_kind_is_described(kind, text, capsys):
    assert text in info(capsys, FIXTURES / f"{kind}.ckpt")


def test_it_shows_where_a_model_came_from(tmp_path, capsys):
    system = load_checkpoint(FIXTURES / "chain.ckpt")
    system.provenance = Provenance(
        seed=0,
        parent="base/final.ckpt",
        train_utterances=1200,
        train_hours=1.5,
        metrics={"dev\x1b[2J": {"wer": 12.5}},
    )
    save_checkpoint(system, tmp_path / "final.ckpt")
    assert info(capsys, tmp_path / "final.ckpt").splitlines()[-4:] == [
        f"Trained by  lfmmi {RELEASE}, with seed 0",
        "Parent      base/final.ckpt",
        "Data        1,200 utterances, 1.50 hours, not counting the parent's training",
        "Test        dev\\x1b[2J: wer=12.5",
    ]
