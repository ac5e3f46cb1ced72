"""Models and encoders of a user's own."""

import csv
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from torch.nn import functional

import lfmmi
from lfmmi.models import (
    Batch,
    ChainModel,
    CtcModel,
    Encoder,
    Model,
    Outputs,
    register_encoder,
    register_model,
    scorable_targets,
)
from lfmmi.models.encoders.tdnnf import SemiOrthogonal, Tdnnf
from lfmmi.models.table import ENCODERS, MODELS, build_model
from tests import commands
from tests.commands import BRIEF, SMALL_ENCODER, metrics, refusal

EXAMPLES = Path(__file__).parents[2] / "examples"
TDNNF = {"kind": "tdnnf", "dim": 8, "bottleneck": 2, "strides": [1], "channels": 2}


@pytest.fixture(autouse=True)
def registries(monkeypatch):
    monkeypatch.setattr(sys, "path", [str(EXAMPLES), *sys.path])
    with mock.patch.dict(MODELS.entries), mock.patch.dict(ENCODERS.entries):
        yield
    sys.modules.pop("intermediate_ctc", None)


def built(description):
    torch.manual_seed(0)
    return build_model(description, input_dim=5, num_classes=4, denominator=None, imported=False)[0]


def two_utterances():
    names, scorable = ["a", "b"], torch.ones(2, dtype=torch.bool)
    labels = {"targets": torch.tensor([[1, 2], [3, 0]]), "target_lengths": torch.tensor([2, 1])}
    features, lengths = torch.randn(2, 20, 5), torch.tensor([20, 13])
    return Batch(names, names, names, features, lengths, scorable, **labels)


def test_the_example_trains_validates_decodes_and_loads(tiny, tmp_path, capsys):
    own = ["imports=[intermediate_ctc]", "model=custom", "model.kind=intermediate_ctc"]
    run, final = tmp_path / "run", tmp_path / "run" / "final.ckpt"
    commands.lfmmi("train", *tiny, *BRIEF, *own, *SMALL_ENCODER, "model.layers=1", f"run_dir={run}")
    trained = metrics(run)
    assert trained["model"] == "intermediate_ctc" and trained["word_ppl"] > 1
    rows = list(csv.DictReader(next(run.rglob("metrics.csv")).read_text().splitlines()))
    for name in ("val/wer", "train/intermediate_loss", "val/intermediate_loss"):
        values = [float(row[name]) for row in rows if row[name]]
        assert values and min(values) > 0

    out = tmp_path / "eval"
    evaluate = ["evaluate", *tiny, f"checkpoint={final}", f"out_dir={out}"]
    commands.lfmmi(*evaluate, "save_outputs=true")
    assert metrics(out)["log_prob"] == pytest.approx(trained["log_prob"])
    assert metrics(out)["wer"] == trained["wer"]

    audio = np.random.default_rng(0).uniform(-1, 1, 16000) * np.hanning(16000)
    assert lfmmi.load(final, method="beam").transcribe(audio, sample_rate=8000).alternatives
    recognizer = lfmmi.load(final, method="graph")
    assert len(recognizer.model.upper) == 1
    assert recognizer.transcribe(audio, sample_rate=8000).finished
    word = recognizer.description.word_lm.words[-1]
    assert [each.label for each in recognizer.align(audio, word, sample_rate=8000).words] == [word]

    del MODELS.entries["intermediate_ctc"]
    error = refusal(capsys, *evaluate)
    assert all(part in error for part in (str(final), "'intermediate_ctc'", "imports=["))
    with pytest.raises(lfmmi.InputError, match="register_model"):
        lfmmi.load(final)


def test_a_kind_given_as_a_config_is_told_the_way(capsys):
    error = refusal(capsys, "train", "imports=[intermediate_ctc]", "model=intermediate_ctc")
    assert "model=custom model.kind=intermediate_ctc" in error


def test_the_examples_loss_and_term_are_torchs_ctc():
    __import__("intermediate_ctc")
    model = built({"kind": "intermediate_ctc", "encoder": TDNNF, "weight": 0.25}).eval()
    batch = two_utterances()
    outputs, total = model.infer(batch), model(batch)
    rest = batch.targets, outputs.lengths, batch.target_lengths
    upper, lower = (
        functional.ctc_loss(scores.transpose(0, 1), *rest, reduction="sum")
        for scores in (outputs.scores, outputs.others["intermediate"])
    )
    torch.testing.assert_close(total.loss, 0.75 * upper + 0.25 * lower)
    torch.testing.assert_close(total.log_prob.sum(), -upper)
    torch.testing.assert_close(total.terms, {"intermediate_loss": 0.25 * lower})
    assert total.loss.requires_grad and not total.terms["intermediate_loss"].requires_grad


class Penalized(Model):
    searches = ("beam",)

    def __init__(self, encoder, num_classes):
        super().__init__(encoder)
        self.head, self.ctc = torch.nn.Linear(encoder.output_dim, num_classes), lfmmi.CtcLoss()

    def infer(self, batch):
        encoded, lengths = self.encode(batch)
        return Outputs(self.head(encoded).log_softmax(-1), lengths)

    def objectives(self, outputs, batch):
        objective = self.ctc(outputs.scores, *scorable_targets(batch, outputs.lengths))
        objective.terms["penalty"] = self.head.weight.square().sum()
        objective.loss = objective.loss + objective.terms["penalty"]
        return {"main": objective}


def test_a_direct_subclass_is_searched_as_it_declares(tiny, tmp_path):
    register_model("penalized", Penalized)
    own = ["model=custom", "model.kind=penalized", *SMALL_ENCODER, "trainer.max_epochs=1"]
    commands.lfmmi("train", *tiny, *BRIEF, *own, f"run_dir={tmp_path}")
    assert '"method": "beam"' in (tmp_path / "records.jsonl").read_text()
    with pytest.raises(lfmmi.InputError, match="Its searches are: beam"):
        lfmmi.load(tmp_path / "final.ckpt", method="graph")


class ChainWithCopy(ChainModel):
    def __init__(self, *args, share: float, **options):
        super().__init__(*args, **options)
        self.share = share

    def objectives(self, outputs, batch):
        copy = super().objectives(outputs, batch)["output"]
        copy.loss = self.share * copy.loss
        return super().objectives(outputs, batch) | {"copy": copy}


def test_a_chain_subclass_passes_settings_on_and_adds_an_objective(tiny, tmp_path, capsys):
    register_model("with_copy", ChainWithCopy)
    own = ["model=custom", "model.kind=with_copy", *SMALL_ENCODER, "trainer.max_epochs=1"]
    train = ["train", *tiny, *BRIEF, *own, f"run_dir={tmp_path}"]
    assert "model.share is not set" in refusal(capsys, *train)
    train.append("model.share=0.5")
    assert "mean model.l2_regularize?" in refusal(capsys, *train, "model.l2_regularise=0")
    assert "type float" in refusal(capsys, *train, "model.xent_regularize=no")
    commands.lfmmi(*train, "model.xent_regularize=0.25")
    assert lfmmi.load(tmp_path / "final.ckpt").model.xent_regularize == 0.25
    assert len(metrics(tmp_path)["diagnostics"]) == 2


@pytest.mark.parametrize(
    ("kind", "model", "message"),
    [
        ("ctc", Penalized, "already"),
        ("own", torch.nn.Linear, "subclass of lfmmi.models.Model"),
        ("own", Model, "no infer and no objectives"),
        ("own", type("Own", (CtcModel,), {"searches": ("viterbi",)}), "viterbi"),
        ("own", type("Own", (CtcModel,), {"supervision": "tokens"}), "Own.supervision"),
    ],
)
def test_what_cannot_work_is_not_registered(kind, model, message):
    with pytest.raises(lfmmi.InputError, match=message):
        register_model(kind, model)


@pytest.mark.parametrize("base", [Encoder, torch.nn.Module])
def test_an_encoder_without_hooks_keeps_its_constrained_layers(base):
    class Wrapper(base):
        def __init__(self, input_dim):
            super().__init__()
            self.subsampling, self.output_dim = 3, 8
            self.inner = Tdnnf(input_dim, dim=8, bottleneck=2, strides=[1, 1], channels=2)
            self.bare = SemiOrthogonal(2, 8)

        def forward(self, features, lengths):
            return self.inner(features, lengths)

    register_encoder("wrapper", Wrapper)
    model = built({"kind": "ctc", "encoder": {"kind": "wrapper"}})
    assert model.infer(two_utterances()).lengths.tolist() == [7, 5]
    with mock.patch.object(SemiOrthogonal, "constrain") as constrain:
        for step in range(1, 9):
            model.after_step(step)
    assert constrain.call_count == 3 * 2


def test_an_encoder_declares_its_lengths_and_hears_of_each_step():
    class Unpadded(Encoder):
        def __init__(self, input_dim):
            super().__init__()
            self.subsampling, self.output_dim, self.steps = 2, 8, []
            self.conv = torch.nn.Conv1d(input_dim, 8, 5, stride=2)

        def forward(self, features, lengths):
            return self.conv(features.mT).mT

        def output_lengths(self, lengths):
            return (lengths - 3) // 2

        def after_step(self, step):
            self.steps.append(step)

    register_encoder("unpadded", Unpadded)
    model = built({"kind": "ctc", "encoder": {"kind": "unpadded"}})
    assert model(two_utterances()).num_frames.tolist() == [8, 5]
    model.after_step(7)
    assert model.encoder.steps == [7]
