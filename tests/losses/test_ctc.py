"""CTC against torch's, and best paths."""

import inspect

import numpy as np
import pytest
import torch
from torch.nn.functional import ctc_loss as torch_ctc_loss

from lfmmi import CtcLoss, Graph, best_path, ctc_graphs, ctc_loss
from tests.losses.cases import assert_close, on_both_backends, randn, with_gradient

PADDED = torch.tensor([[1, 1, 2, 0], [0, 0, 0, 0], [4, 3, 3, 1]])
FLAT = torch.tensor([1, 1, 2, 4, 3, 3, 1])
FRAMES, LABELS = torch.tensor([12, 5, 9]), torch.tensor([3, 0, 4])


def assert_as_torch(logits, *args, **kwargs):
    value, gradient = with_gradient(lambda x: ctc_loss(x.log_softmax(-1), *args, **kwargs), logits)
    expected = with_gradient(
        lambda x: torch_ctc_loss(x.log_softmax(-1), *args, **kwargs), logits.double()
    )
    assert value.dtype == logits.dtype
    assert_close(value, expected[0], 1e-5, 1e-6)
    assert_close(gradient, expected[1], 1e-5)


def test_the_signature_is_torchs():
    ours, theirs = (inspect.signature(each).parameters for each in (ctc_loss, torch_ctc_loss))
    assert [(p.name, p.default) for p in ours.values()] == [
        (p.name, p.default) for p in theirs.values()
    ]


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
@pytest.mark.parametrize(
    ("shape", "arguments"),
    [
        ((12, 3, 6), (PADDED, FRAMES, LABELS)),
        ((12, 3, 6), (FLAT.int(), FRAMES.int(), LABELS.int())),
        ((12, 3, 6), (FLAT.float(), (12, 5, 9), [3, 0, 4])),
        ((12, 3, 6), (PADDED - 1, FRAMES[:, None], LABELS[:, None], 5)),
        ((12, 3, 6), (FLAT[:0], (12, 0, 9), (0, 0, 0))),
        ((12, 6), (FLAT, torch.tensor(11), torch.tensor(7))),
        ((12, 6), (PADDED[:1], (11,), (3,))),
    ],
)
def test_each_form_of_torchs_arguments(shape, arguments, reduction):
    assert_as_torch(randn(*shape), *arguments, reduction=reduction)


@pytest.mark.parametrize("seed", range(20))
def test_random_batches(seed):
    rng = np.random.default_rng(seed)
    batch, frames, classes = rng.integers(2, (20, 50, 40)).tolist()
    blank = int(rng.integers(classes))
    targets = torch.tensor((blank + rng.integers(1, classes, (batch, 25))) % classes)
    lengths = [torch.tensor(rng.integers(limit + 1, size=batch)) for limit in (frames, 25)]
    logits = 3 * randn(frames, batch, classes, seed=seed).to([torch.float, torch.double][seed % 2])
    assert_as_torch(logits, targets, *lengths, blank, "none", True)


def test_an_impossible_utterance_is_infinite_with_zero_gradient():
    losses, gradient = with_gradient(
        lambda x: ctc_loss(x, PADDED, (3, 5, 9), LABELS, reduction="none"), randn(12, 3, 6)
    )
    assert losses.isposinf().tolist() == [True, False, False]
    assert not gradient[:, 0].any()
    assert gradient.isfinite().all()


def test_the_gradient_is_torchs_less_the_probabilities():
    log_probs, arguments = randn(12, 3, 6).log_softmax(2), (PADDED, [12] * 3, [3, 0, 4], 0, "sum")
    ours = with_gradient(lambda x: ctc_loss(x, *arguments), log_probs)[1]
    theirs = with_gradient(lambda x: torch_ctc_loss(x, *arguments), log_probs)[1]
    assert_close(ours, theirs - log_probs.exp(), 1e-5)


@on_both_backends
@pytest.mark.parametrize("column", [1, 5])
def test_the_module_drops_short_and_broken_utterances_alone(backend, column):
    scores, loss = randn(3, 4, 6).log_softmax(2), CtcLoss(backend=backend)
    scores[1, 3, column] = torch.nan
    objective = loss(scores.requires_grad_(), [3, 4, 4], [[1, 1, 2]] * 3)
    objective.loss.backward()
    assert objective.valid.tolist() == [False, False, True]
    assert objective.log_prob[0].isneginf()
    assert objective.log_prob[1].isnan()
    assert_close(objective.loss, -scores[2, range(4), [1, 0, 1, 2]].sum(), 1e-5)
    assert not scores.grad[:2].any()
    assert_close(scores.grad[2], -torch.eye(6)[[1, 0, 1, 2]], 1e-6)


@on_both_backends
def test_best_path_finds_where_each_token_starts(backend):
    frames = torch.tensor([[0, 2, 2, 0, 2, 1, 0], [3, 3, 0, 0, 0, 0, 0], [1] * 7, [0] * 7])
    scores, targets = 10 * torch.eye(4)[frames], [[2, 2, 1], [3], [1, 1], []]
    path = best_path(scores, [7, 3, 2, 1], ctc_graphs(targets), backend=backend)
    assert path.score.tolist() == [70, 30, -torch.inf, 10]
    nothing = [-1] * 7
    assert path.labels.tolist() == [
        frames[0].tolist(),
        [3, 3, 0, *nothing[3:]],
        nothing,
        [0, *nothing[1:]],
    ]
    assert path.token_starts.tolist() == [[1, 4, 5], [0, -1, -1], [-1] * 3, [-1] * 3]


@on_both_backends
def test_best_path_on_a_shared_graph_whose_start_is_not_state_zero(backend):
    graph = Graph([1, 0, 0], [0, 0, 1], [2, 0, 1], [-1, -2, -3], [-np.inf, 0], [-0.5, -np.inf])
    scores = torch.zeros(2, 3, 3)
    scores[0, 1, 1] = 9
    path = best_path(scores, [3, 2], graph, backend=backend)
    assert path.score.tolist() == [3.5, -3.5]
    assert path.labels.tolist() == [[2, 1, 2], [2, 0, -1]]
    assert path.arcs.tolist() == [[0, 2, 0], [0, 1, -1]]
    assert path.token_starts is None
    nowhere = best_path(scores, [3, 2], Graph.empty(), backend=backend)
    assert nowhere.score.isneginf().all()
    assert (nowhere.labels == -1).all()


def test_float64_passes_gradcheck_as_torchs_does():
    def loss(logits):
        return ctc_loss(logits.log_softmax(2), PADDED, FRAMES, LABELS, reduction="none")

    assert torch.autograd.gradcheck(loss, randn(12, 3, 5).double().requires_grad_())


def test_graphs_keep_their_own_copy_of_the_targets_and_lengths():
    targets, sizes = PADDED.clone(), LABELS.clone()
    graphs = ctc_graphs(targets, target_lengths=sizes)
    targets += 100
    sizes += 100
    assert graphs.targets.tolist() == PADDED.tolist()
    assert graphs.target_lengths.tolist() == LABELS.tolist()
