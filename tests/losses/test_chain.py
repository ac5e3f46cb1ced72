"""The chain loss against its definition, and what it does with broken utterances."""

import copy
import gc
import logging
import pickle
import weakref

import numpy as np
import pytest
import torch

from lfmmi import ChainLoss, Denominator, Graph, log_likelihood
from lfmmi.kernels import cpu
from tests.kernels.cpu_cases import chain_like_graph
from tests.losses.cases import (
    assert_close,
    every_path,
    on_both_backends,
    randn,
    row_graph,
    with_gradient,
)

# Classes 8 and 9 are in no graph.
GRAPH = chain_like_graph(np.random.default_rng(0), 30, 4, 8)
NUMERATORS = [row_graph([0, 3, 2]), row_graph([5, 1]), row_graph([7, 7, 4, 6])]
LENGTHS = [9, 4, 12]
LIVE = torch.arange(12) < torch.tensor(LENGTHS)[:, None]


def make_loss(backend="cpu"):
    return ChainLoss(Denominator(GRAPH, backend=backend), l2_regularize=0.01, xent_regularize=0.2)


def inputs():
    return randn(3, 12, 10), randn(3, 12, 10, seed=1).log_softmax(2)


def step(scores, xent, backend="cpu", numerators=NUMERATORS, **options):
    scores, xent = scores.detach().requires_grad_(), xent.detach().requires_grad_()
    objective = make_loss(backend)(scores, LENGTHS, numerators, xent_scores=xent, **options)
    objective.loss.backward()
    return objective, scores.grad, xent.grad


@on_both_backends
@pytest.mark.parametrize("spread", [1, 25])
def test_it_equals_its_terms_written_out(backend, spread):
    scores, xent = inputs()
    scores, weights, frame_weights = scores * spread, torch.tensor([1, 0.5, 2]), randn(3, 12).abs()
    objective, *found = step(scores, xent, backend, weights=weights, frame_weights=frame_weights)

    def numerator(x):
        return log_likelihood(x, LENGTHS, NUMERATORS, backend="reference")

    x, y = (each.double().requires_grad_() for each in (scores, xent))
    mask, occupancy = LIVE[:, :, None], with_gradient(numerator, x)[1]
    log_prob = weights * (numerator(x) - Denominator(GRAPH, backend="reference")(x, LENGTHS))
    l2 = -0.005 * weights @ (x * mask).square().sum((1, 2)).float()
    cross_entropy = weights @ (occupancy * y).sum((1, 2)).float()
    penalty = 0.005 * ((x - x.clamp(-30, 30)) * mask).square().sum()
    loss = penalty - log_prob.sum() - l2 - 0.2 * cross_entropy
    assert (penalty > 0) == (spread > 1)
    assert_close(objective.loss, loss, 1e-4, 1e-6)
    assert_close(objective.log_prob, log_prob, 1e-4, 1e-6)
    assert_close(objective.terms["l2"], l2, 1e-4, 1e-6)
    assert_close(objective.terms["xent"], cross_entropy, 1e-4, 1e-6)
    for gradient, expected in zip(found, torch.autograd.grad(loss, (x, y)), strict=True):
        assert_close(gradient, expected * frame_weights[:, :, None], 2e-5)


def enumerated(graph, scores, cost):
    """The log sum over paths, each less its labels' `cost`, and the (frames, classes) occupancy."""
    totals, labels = [], []
    for total, arcs in every_path(graph, scores):
        one_hot = torch.eye(scores.shape[1], dtype=torch.float64)[graph.label[list(arcs)].tolist()]
        totals.append(total - (one_hot * cost).sum())
        labels.append(one_hot)
    totals = torch.stack(totals)
    return totals.logsumexp(0), torch.einsum("p,pfc->fc", totals.softmax(0), torch.stack(labels))


@on_both_backends
@pytest.mark.parametrize(("training", "boost"), [(True, 0.7), (False, 0)])
def test_boosting_matches_enumeration_and_is_off_in_validation(backend, training, boost):
    src, dst = [0, 0, 0, 1, 1], [0, 1, 1, 1, 0]
    graph = Graph(src, dst, [0, 1, 2, 1, 0], [-1, -0.5, -2, -0.3, -1], [0, -np.inf], [-1, 0])
    numerators, lengths = [row_graph([0, 1]), row_graph([2, 1, 0])], [4, 5]
    exact = Denominator(graph, leaky_hmm_coefficient=0, boundary="graph", backend=backend)
    loss = ChainLoss(exact, boost=0.7).train(training)
    scores = randn(2, 5, 3)
    log_prob, gradient = with_gradient(lambda x: loss(x, lengths, numerators).log_prob, scores)
    for row, frames in enumerate(lengths):
        numerator, wanted = enumerated(numerators[row], scores[row, :frames], 0)
        denominator, competing = enumerated(graph, scores[row, :frames], boost * wanted)
        assert_close(log_prob[row], numerator - denominator, 1e-5)
        assert_close(gradient[row, :frames], wanted - competing, 1e-5)
    with torch.no_grad():
        assert_close(loss(scores, lengths, numerators).log_prob, log_prob, 1e-5)


@on_both_backends
def test_invariants(backend):
    """A numerator that keeps some of the denominator's arcs can never outscore it."""
    kept = np.where(np.arange(GRAPH.num_arcs) % 5, GRAPH.weight, -np.inf)
    part = Graph(GRAPH.src, GRAPH.dst, GRAPH.label, kept, GRAPH.initial, GRAPH.final)
    denominator, scores = Denominator(GRAPH, boundary="graph", backend=backend), 3 * inputs()[0]
    log_prob, gradient = with_gradient(
        lambda x: ChainLoss(denominator)(x, LENGTHS, part).log_prob, scores
    )
    assert ((log_prob < 0) & log_prob.isfinite()).all()
    assert gradient.abs().max() > 0.1
    assert_close(gradient.sum(2), torch.zeros(3, 12), 1e-5)
    assert_close(with_gradient(lambda x: denominator(x, LENGTHS), scores)[1].sum(2), LIVE, 1e-5)


@on_both_backends
@pytest.mark.parametrize("filler", [torch.nan, torch.inf, -torch.inf, 3e38])
def test_padding_is_never_used(backend, filler):
    scores, xent = inputs()
    frame_weights = torch.ones(3, 12)
    clean, *expected = step(scores, xent, backend)
    scores[~LIVE] = xent[~LIVE] = frame_weights[~LIVE] = filler
    objective, *found = step(scores, xent, backend, frame_weights=frame_weights)
    assert objective.loss == clean.loss
    for gradient, other in zip(found, expected, strict=True):
        assert torch.equal(gradient, other)
        assert not gradient[~LIVE].any()


@on_both_backends
@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
@pytest.mark.parametrize(("branch", "column"), [(0, 5), (0, 9), (1, 5), (1, 9)])
def test_a_nan_makes_only_its_utterance_invalid(backend, bad, branch, column):
    tensors = inputs()
    without, *expected = step(*tensors, backend, [NUMERATORS[0], Graph.empty(), NUMERATORS[2]])
    tensors[branch][1, 2, column] = bad
    objective, *found = step(*tensors, backend)
    assert objective.valid.tolist() == without.valid.tolist() == [True, False, True]
    assert objective.log_prob[1].isnan()
    assert without.log_prob[1] == -torch.inf
    assert_close(objective.loss, without.loss, 1e-5)
    torch.testing.assert_close(objective.terms, without.terms)
    for gradient, other in zip(found, expected, strict=True):
        assert not gradient[1].any()
        assert_close(gradient, other, 1e-6)


@on_both_backends
def test_a_batch_of_impossible_utterances_gives_zero(backend):
    numerators = [Graph.empty(), row_graph([1] * 5), row_graph([1] * 13)]
    objective, *gradients = step(*inputs(), backend, numerators, weights=[0, 1, 1])
    assert objective.loss == 0
    assert not objective.valid.any()
    assert objective.log_prob.isneginf().all()
    assert not any(gradient.any() for gradient in gradients)


@on_both_backends
def test_a_class_switched_off_with_minus_infinity_is_as_if_absent(backend):
    scores, xent = inputs()
    narrow, *expected = step(scores[:, :, :9], xent[:, :, :9], backend)
    scores[:, :, 9] = xent[:, :, 9] = -torch.inf
    objective, *found = step(scores, xent, backend)
    assert_close(objective.loss, narrow.loss, 1e-5)
    for gradient, other in zip(found, expected, strict=True):
        assert_close(gradient, torch.nn.functional.pad(other, (0, 1)), 1e-6)


def test_only_the_xent_branch_may_need_a_gradient():
    scores, xent = inputs()
    expected = step(scores, xent)[2]
    make_loss()(scores, LENGTHS, NUMERATORS, xent_scores=xent.requires_grad_()).loss.backward()
    assert torch.equal(xent.grad, expected)


def test_a_missing_xent_branch_is_mentioned_once(caplog):
    loss, scores = make_loss(), inputs()[0].requires_grad_()
    with caplog.at_level(logging.WARNING):
        terms = [loss(scores, LENGTHS, NUMERATORS).terms["xent"] for _ in range(2)]
    assert terms == [0, 0]
    assert caplog.text.count("pass xent_scores") == 1


def test_backward_twice_needs_retain_graph():
    scores = inputs()[0].requires_grad_()
    loss = ChainLoss(GRAPH)(scores, LENGTHS, NUMERATORS).loss
    (first,) = torch.autograd.grad(loss, scores, retain_graph=True)
    (second,) = torch.autograd.grad(3 * loss, scores)
    assert_close(second, 3 * first, 1e-6)
    with pytest.raises(RuntimeError, match="retain_graph"):
        loss.backward()


def test_a_kept_loss_does_not_keep_its_occupancy(monkeypatch):
    made, sums = [], cpu.graph_sums

    def watched(*args, **kwargs):
        result = sums(*args, **kwargs)
        made.append(weakref.ref(result.occupancy))
        return result

    monkeypatch.setattr(cpu, "graph_sums", watched)
    objective = step(*inputs())[0]
    gc.collect()
    assert objective.loss.grad_fn is not None
    assert [each() for each in made] == [None]


def test_the_memory_estimate_grows_with_the_batch_up_to_the_budget():
    denominator = Denominator(GRAPH, memory_budget=10**6)
    assert 4 * 30 * 20 <= denominator.working_memory(2, 10) < denominator.working_memory(4, 10)
    assert denominator.working_memory(2**16, 2**16) == 10**6


def test_the_default_budget_grows_with_the_batch_within_limits():
    found = [Denominator(GRAPH).working_memory(batch, 2**30) >> 20 for batch in (1, 32, 64, 999)]
    assert found == [768, 768, 1536, 3072]


@pytest.mark.parametrize("budget", [0, 0.5, -1, torch.inf, torch.nan])
def test_a_budget_must_be_a_number_of_bytes(budget):
    with pytest.raises(ValueError, match="number of bytes"):
        Denominator(GRAPH, memory_budget=budget)


def test_casting_or_copying_the_module_leaves_the_graph_alone():
    loss, scores = make_loss(), inputs()[0]
    expected = loss(scores, LENGTHS, NUMERATORS).loss
    assert not loss.state_dict()
    assert not list(loss.buffers())
    for other in copy.deepcopy(loss).bfloat16(), pickle.loads(pickle.dumps(loss)):
        assert other(scores, LENGTHS, NUMERATORS).loss == expected
