import pytest
import torch

from lfmmi.batch import Batch
from lfmmi.graphs.batch import GraphBatch
from lfmmi.lang.lang import Lang
from lfmmi.models import total_objective
from lfmmi.models.table import build_model
from lfmmi.models.totals import recompute_batch_statistics

TEXTS = ["ab a", "b", "ba ab"]
ENCODER = {"kind": "tdnnf", "dim": 8, "bottleneck": 2, "strides": [1], "channels": 2}


def chain_model(**options):
    torch.manual_seed(0)
    lang = Lang.build(TEXTS)
    model, _ = build_model(
        {"kind": "chain", "encoder": ENCODER, "backend": "reference", **options},
        input_dim=5,
        num_classes=lang.num_classes,
        denominator=lang.denominator(),
        imported=False,
    )
    for head in model.heads.values():
        torch.nn.init.normal_(head[1].weight)
    return model, lang


def batch_of(lang, lengths, **fields):
    features = torch.randn(len(lengths), max(lengths), 5) * 2 + 1
    graphs = GraphBatch([lang.numerator(text) for text in TEXTS])
    scorable = torch.ones(3, dtype=torch.bool)
    return Batch(TEXTS, TEXTS, TEXTS, features, torch.tensor(lengths), scorable, graphs, **fields)


@pytest.mark.parametrize("chunks", [False, True])
def test_the_gradient_is_the_derivative_of_the_value(chunks):
    model, lang = chain_model(l2_regularize=0.05, outputs={"main": 1.0, "extra": 0.5})
    weights = torch.rand(3, 10) if chunks else None
    batches = [batch_of(lang, lengths, frame_weights=weights) for lengths in ([30, 9, 3], [30] * 3)]
    total = total_objective(model, batches, gradient=True)
    assert total.weight == 2 * (10 + 3 + 30)  # Three frames are too few for "ba ab".
    assert not total.gradient["heads.main-xent.1.weight"].any()
    assert model.training and all(p.grad is None for p in model.parameters())

    name, step = "heads.extra.1.weight", 1e-2
    parameter = model.get_parameter(name)
    direction = torch.randn_like(parameter)
    values = []
    for move in (step, -2 * step):
        parameter.data += move * direction
        values.append(total_objective(model, batches).value)
    slope = (total.gradient[name] * direction).sum().item()
    assert (values[0] - values[1]) / (2 * step) == pytest.approx(slope, rel=2e-3)


def test_the_loss_is_the_weighted_sum_of_the_outputs():
    model, lang = chain_model(outputs={"main": 1.0, "extra": 0.25})
    model.eval()
    batch = batch_of(lang, [30, 20, 25])
    parts = [
        -(each.log_prob.sum() + each.terms["l2"] + 0.1 * each.terms["xent"])
        for each in model.objectives(model.infer(batch), batch).values()
    ]
    torch.testing.assert_close(model(batch).loss, parts[0] + 0.25 * parts[1])


def test_batch_statistics_are_recomputed_even_for_an_unweighted_xent_branch():
    model, lang = chain_model(xent_regularize=0.0)
    for name, buffer in model.named_buffers():
        if "running" in name:
            buffer.fill_(100)
    batches = [batch_of(lang, [30, 9, 12]), batch_of(lang, [60, 60, 45])]
    recompute_batch_statistics(model, batches)
    frames = torch.cat([b.features[i, :n] for b in batches for i, n in enumerate(b.lengths)])
    torch.testing.assert_close(model.encoder.input_norm.running_mean, frames.mean(0))
    xent, main = model.heads["output-xent"][0], model.heads["output"][0]
    assert xent.running_mean.abs().max() < 1
    torch.testing.assert_close(xent.running_var, main.running_var)
    assert xent.momentum == 0.1
