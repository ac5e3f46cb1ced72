import math
from unittest import mock

import pytest
import torch

from lfmmi.batch import Batch
from lfmmi.decoding import transducer_beam_search, transducer_greedy_search
from lfmmi.decoding.alignment.transducer import best_emissions
from lfmmi.errors import InputError
from lfmmi.losses.transducer import band
from lfmmi.models.encoders.tdnnf import Tdnnf
from lfmmi.models.transducer import TransducerModel

PREDICTORS = [{"context": 1}, {"context": 3}, {"predictor": "lstm", "lstm_layers": 2}]
PRUNED = {"prune_range": 2, "prune_warmup": 20}


def tiny_model(**options):
    torch.manual_seed(0)
    encoder = Tdnnf(4, dim=16, bottleneck=8, strides=[1], channels=4, dropout=0.0)
    options = {"predictor_dim": 12, "joint_dim": 16, "prune_range": None} | options
    return TransducerModel(encoder, 3, **options)


def make_batch(targets, lengths, scorable=None):
    features = torch.randn(
        len(lengths), max(lengths), 4, generator=torch.Generator().manual_seed(1)
    )
    names = [str(index) for index in range(len(lengths))]
    widest = max(map(len, targets))
    return Batch(
        names,
        names,
        names,
        features * (torch.arange(max(lengths)) < torch.tensor(lengths)[:, None])[:, :, None],
        torch.tensor(lengths),
        torch.tensor(scorable or [True] * len(lengths)),
        targets=torch.tensor([t + [0] * (widest - len(t)) for t in targets], dtype=torch.int64),
        target_lengths=torch.tensor([len(target) for target in targets]),
    )


@pytest.mark.parametrize("options", [*PREDICTORS, PRUNED], ids=str)
def test_an_unpruned_search_gives_the_scores_of_the_loss_and_the_aligner(options):
    model = tiny_model(**options).eval()
    batch = make_batch([[1, 2, 2], [2], []], [10, 4, 7])
    outputs = model.infer(batch)
    objective = model.objectives(outputs, batch)["output"]
    unpruned = {"max_labels": 3, "margin": math.inf, "valid_eos_max_logit_delta": math.inf}
    summed = transducer_beam_search(
        model, outputs.scores, outputs.lengths, beam_size=15, **unpruned
    )
    single = transducer_beam_search(
        model, outputs.scores, outputs.lengths, beam_size=250, merge=False, **unpruned
    )
    for b, target in enumerate([[1, 2, 2], [2], []]):
        whole, best = (
            next(h for h in found[b] if h.tokens == target) for found in (summed, single)
        )
        assert whole.score == pytest.approx(objective.log_prob[b].item(), abs=1e-4)
        encoded = outputs.scores[b, : outputs.lengths[b]]
        frames, log_probs = best_emissions(model, encoded, target)
        assert frames == best.frames
        predicted, _ = model._predict(torch.tensor([[0, *target]]), model.initial_state(1, "cpu"))
        joint = model.join(encoded[:, None], predicted)
        expected = [joint[t, u, target[u]].item() for u, t in enumerate(frames)]
        assert log_probs == pytest.approx(expected)


@pytest.mark.parametrize(
    "options", [{}, {"predictor": "lstm"}, PRUNED | {"prune_range": 3}], ids=str
)
def test_it_learns_a_batch(options):
    model = tiny_model(**options, predictor_dropout=0.0)
    targets = [[1, 2, 1], [2, 2], [1]]
    batch = make_batch(targets, [18, 15, 9])
    optimizer = torch.optim.Adam(model.parameters(), 0.02, betas=(0.8, 0.9))

    def train(steps):
        for _ in range(steps):
            optimizer.zero_grad()
            model.train()(batch).loss.backward()
            optimizer.step()

    def search(method):
        outputs = model.eval().infer(batch)
        return method(model, outputs.scores, outputs.lengths)

    train(70)
    assert model.eval()(batch).log_prob.exp().min() > 0.9
    assert [found[0].tokens for found in search(transducer_beam_search)] == targets
    if "prune_range" in options:
        return

    # The loss may spread a token over many frames, and greedy search then misses it. The sum of
    # the alignments' cubed probabilities is greatest when one has them all.
    sum_alignments = band.sum_alignments
    with mock.patch.object(band, "sum_alignments", lambda x, *rest: sum_alignments(3 * x, *rest)):
        train(30)
    found = search(transducer_greedy_search)
    assert [best.tokens for best in found] == targets
    assert min(best.score for best in found) > math.log(0.8)  # Above a half, it cannot be missed.


def test_only_training_is_pruned_and_its_warm_up_is_stored():
    batch = make_batch([[1, 2, 2, 1], [2, 1, 1]], [18, 15])
    model = tiny_model(**PRUNED, predictor_dropout=0.0, ctc_weight=0)
    full = tiny_model(predictor_dropout=0.0, ctc_weight=0)
    assert (model(batch).log_prob < full(batch).log_prob - 0.1).all()
    torch.testing.assert_close(model.eval()(batch).log_prob, full.eval()(batch).log_prob)

    resumed = tiny_model(**PRUNED, predictor_dropout=0.0, ctc_weight=0)
    resumed.load_state_dict(model.state_dict())
    second = resumed(batch)
    expected = 0.975 * second.terms["simple_loss"] - 0.145 * second.log_prob.sum()
    torch.testing.assert_close(second.loss, expected)


def test_the_ctc_loss_is_added_with_its_weight():
    batch = make_batch([[1, 2], [2]], [12, 7])
    model = tiny_model(ctc_weight=0.25).eval()
    outputs, objective = model.infer(batch), model(batch)
    ctc = torch.nn.functional.ctc_loss(
        outputs.others["ctc"].transpose(0, 1),
        batch.targets,
        outputs.lengths,
        batch.target_lengths,
        reduction="sum",
    )
    torch.testing.assert_close(objective.loss, 0.25 * ctc - objective.log_prob.sum())
    plain = tiny_model(ctc_weight=0)
    assert list(plain.objectives(plain.infer(batch), batch)) == ["output"]


@pytest.mark.parametrize("options", [*PREDICTORS, PRUNED], ids=str)
def test_a_batch_with_nothing_to_score_still_reaches_every_parameter(options):
    model = tiny_model(**options)
    objective = model(make_batch([[], []], [9, 6], scorable=[False, False]))
    assert objective.log_prob.tolist() == [-math.inf] * 2
    assert not objective.valid.any()
    objective.loss.backward()
    assert all(p.grad is not None and not p.grad.any() for p in model.parameters())


@pytest.mark.parametrize("predictor", ["stateless", "lstm"])
def test_mixed_precision_stays_close(predictor):
    model, batch = tiny_model(predictor=predictor).eval(), make_batch([[1, 2], [2]], [12, 7])
    with torch.autocast("cpu", torch.bfloat16):
        rough = model(batch).log_prob
        outputs = model.infer(batch)
        assert transducer_beam_search(model, outputs.scores, outputs.lengths)[0][0].finished
    torch.testing.assert_close(rough, model(batch).log_prob, atol=0.1, rtol=0)


@pytest.mark.parametrize(
    "options",
    [
        {"predictor": "gru"},
        {"context": 0},
        {"predictor_dropout": 1},
        {"ctc_weight": -1},
        {"prune_range": 1},
    ],
)
def test_bad_options_are_named(options):
    with pytest.raises(InputError, match=next(iter(options))):
        tiny_model(**options)
