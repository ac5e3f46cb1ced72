"""The losses inside other people's training loops."""

import re
import subprocess
import sys

import numpy as np
import pytest
import torch

import lfmmi
from lfmmi import ChainLoss, CtcLoss, Denominator, Graph, InputError, best_path, log_likelihood
from lfmmi.kernels import cpu
from tests.kernels.cpu_cases import chain_like_graph
from tests.losses.cases import assert_close, on_both_backends, randn, row_graph, with_gradient

GRAPH = chain_like_graph(np.random.default_rng(0), 30, 4, 8)
TARGETS, LENGTHS = [[1, 2, 2], [5, 7, 1]], torch.tensor([10, 7])
NUMERATORS = [row_graph(labels) for labels in TARGETS]
CHAIN = ChainLoss(GRAPH, l2_regularize=0.01)
LOSSES = {
    "chain": lambda x: CHAIN(x, LENGTHS, NUMERATORS).loss,
    "denominator": lambda x: CHAIN.denominator(x, LENGTHS).sum(),
    "likelihood": lambda x: log_likelihood(x, LENGTHS, NUMERATORS).sum(),
    "ctc module": lambda x: CtcLoss()(x, LENGTHS, TARGETS).loss,
    "ctc function": lambda x: lfmmi.ctc_loss(
        x.transpose(0, 1), torch.tensor(TARGETS), LENGTHS, (3, 3)
    ),
}
each_loss = pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)


@each_loss
def test_any_strides(loss):
    views = [
        randn(10, 2, 8).transpose(0, 1),
        randn(2, 8, 10).transpose(1, 2),
        randn(2, 21, 17)[:, 1::2, 1::2],
        randn(1, 10, 8).expand(2, -1, -1),
    ]
    for view in views:
        torch.testing.assert_close(
            with_gradient(loss, view), with_gradient(loss, view.contiguous())
        )


@each_loss
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("spread", [1, 300])
def test_any_dtype_with_autocast(loss, dtype, spread):
    scores = (spread * randn(2, 10, 8)).to(dtype)
    with torch.autocast("cpu", torch.bfloat16):
        value, gradient = with_gradient(loss, scores)
    expected = with_gradient(loss, scores.float())
    assert value.dtype == torch.promote_types(dtype, torch.float32)
    assert_close(value, expected[0], 0, 1e-5)
    assert_close(gradient, expected[1], 1e-5, torch.finfo(dtype).eps + 1e-6)


@pytest.mark.filterwarnings("error:Dynamo")
@pytest.mark.slow
def test_inside_a_compiled_training_step():
    def step(weight):
        scores = (features @ weight).log_softmax(2)
        path = best_path(scores, LENGTHS, lfmmi.ctc_graphs(TARGETS))
        total = log_likelihood(scores, LENGTHS, lfmmi.GraphBatch(NUMERATORS)).sum()
        total = total + LOSSES["chain"](2 * scores) + LOSSES["denominator"](scores)
        total = total + LOSSES["ctc module"](scores) + LOSSES["ctc function"](scores)
        total.backward()
        return total, path.labels, weight.grad

    compiled = torch.compile(step, backend="aot_eager")
    for seed in range(2):
        features = randn(2, 10, 4, seed=seed)
        found, expected = (each(randn(4, 8).requires_grad_()) for each in (compiled, step))
        torch.testing.assert_close(found, expected)


@each_loss
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_no_backward_work_without_gradients(loss, mode, monkeypatch):
    asked, scores = [], randn(2, 10, 8).requires_grad_()
    expected = loss(scores)
    for name in "graph_sums", "denominator_sums":

        def watched(*args, occupancy, sums=getattr(cpu, name)):  # noqa: B008
            asked.append(occupancy)
            return sums(*args, occupancy=occupancy)

        monkeypatch.setattr(cpu, name, watched)
    with mode():
        assert_close(loss(scores), expected, 1e-5)
    assert set(asked) == {False}


def test_no_value_is_read_back_from_the_device():
    """Tensors on the meta device have no values, so whatever would wait for a GPU fails there."""
    scores = torch.empty(2, 10, 8, device="meta", requires_grad=True)
    options = {"xent_scores": scores, "weights": [1, 2], "frame_weights": torch.ones(2, 10)}
    total = CHAIN(scores, LENGTHS, NUMERATORS, **options).loss
    (total + sum(loss(scores) for loss in LOSSES.values())).backward()
    assert scores.grad.is_meta
    assert best_path(scores, LENGTHS, lfmmi.ctc_graphs(TARGETS)).token_starts.is_meta


def test_both_backends_train_the_same_model():
    def train(backend):
        weight = torch.zeros(6, 8, requires_grad=True)
        loss, history = ChainLoss(Denominator(GRAPH, backend=backend)), []
        for _ in range(15):
            value = loss(randn(2, 10, 6) @ weight, LENGTHS, NUMERATORS).loss
            weight.data -= 0.05 * torch.autograd.grad(value, weight)[0]
            history.append(value.item())
        return history

    history = train("cpu")
    assert history[-1] < history[0] - 5
    assert_close(history, train("reference"), 1e-4)


@on_both_backends
def test_no_frames_at_all(backend):
    scores = torch.zeros(2, 0, 8, requires_grad=True)
    assert CtcLoss(backend=backend)(scores, [0, 0], [[], [1]]).log_prob.tolist() == [0, -torch.inf]
    assert best_path(scores, [0, 0], GRAPH, backend=backend).labels.shape == (2, 0)
    objective = ChainLoss(Denominator(GRAPH, backend=backend))(scores, [0, 0], NUMERATORS)
    objective.loss.backward()
    assert not objective.valid.any()
    assert scores.grad.shape == scores.shape


X = torch.zeros(2, 10, 8)
FLAT = torch.tensor([1, 2, 3])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: log_likelihood(X[0], [10], GRAPH), r"\(batch, frames, classes\)"),
        (lambda: log_likelihood(X[:0], [], GRAPH), "at least one utterance"),
        (lambda: log_likelihood(X.long(), LENGTHS, GRAPH), "floating-point"),
        (lambda: log_likelihood(X.numpy(), LENGTHS, GRAPH), "not ndarray"),
        (lambda: log_likelihood(X, [10, 11], GRAPH), "Utterance 1 has length 11"),
        (lambda: log_likelihood(X, [-1, 5], GRAPH), "Utterance 0 has length -1"),
        (lambda: log_likelihood(X, None, GRAPH), "lengths must be"),
        (lambda: log_likelihood(X, [1.0, 0.7], GRAPH), "integer"),
        (lambda: log_likelihood(X.transpose(0, 1), LENGTHS, GRAPH), "order of the axes"),
        (lambda: log_likelihood(X, LENGTHS, [GRAPH]), "1 graph or target for 2 utterances"),
        (lambda: log_likelihood(X, LENGTHS, TARGETS), "ctc_graphs"),
        (lambda: log_likelihood(X, LENGTHS, GRAPH, backend="cuda"), "Unknown backend"),
        (lambda: best_path(X, LENGTHS, [GRAPH, row_graph([8])]), "utterance 1.*transition ids"),
        (lambda: CHAIN(X, LENGTHS, [row_graph([8]), GRAPH]), "utterance 0 reads score column 8"),
        (lambda: CHAIN.denominator(X[:, :, :7], LENGTHS), "denominator graph reads score column 7"),
        (lambda: CHAIN(X, LENGTHS, GRAPH, xent_scores=X[:, :9]), "xent_scores must be"),
        (lambda: CHAIN(X, LENGTHS, GRAPH, weights=[1, 2, 3]), r"weights must be \(batch,\)"),
        (lambda: CHAIN(X, LENGTHS, GRAPH, weights=[1, torch.nan]), "weight of utterance 1"),
        (lambda: CHAIN(X, LENGTHS, GRAPH, frame_weights=X[:, :9, 0]), "frame_weights must be"),
        (lambda: CHAIN(X, LENGTHS, GRAPH, frame_weights=1 / X[:, :, 0]), "utterance 0"),
        (lambda: ChainLoss(GRAPH, l2_regularize=-1), "l2_regularize"),
        (lambda: ChainLoss("den.fst"), "Graph.read"),
        (lambda: Denominator(Graph.empty()), "empty"),
        (lambda: Denominator(GRAPH, boundary="kaldi"), "stationary"),
        (lambda: Denominator(GRAPH, clamp=0), "clamp"),
        (lambda: Denominator(GRAPH, leaky_hmm_coefficient=torch.nan), "leaky_hmm_coefficient"),
        (lambda: CtcLoss(topology="modified"), "simplified"),
        (lambda: CtcLoss()(X, LENGTHS, [[1], [2, 8]]), "utterance 1 holds 8 at position 1"),
        (lambda: CtcLoss(blank=8)(X, LENGTHS, TARGETS), "blank is 8"),
        (lambda: lfmmi.ctc_loss(X[0], FLAT, (10,), (2,)), "must add up"),
        (lambda: lfmmi.ctc_loss(X[0], FLAT, (10,), (3.0,)), "integers"),
        (lambda: lfmmi.ctc_loss(X[0], FLAT - 1, (10,), (3,)), "other than the blank"),
        (lambda: lfmmi.ctc_loss(X[0], FLAT, (10,), (3,), reduction="avg"), "reduction"),
    ],
)
def test_bad_input_is_refused_before_any_kernel_runs(call, message, monkeypatch):
    for name in "graph_sums", "denominator_sums", "viterbi":
        monkeypatch.setattr(cpu, name, None)
    with pytest.raises(InputError, match=message):
        call()


IMPORT_SCRIPT = """
import sys, numpy, torch
before = set(sys.modules)
from lfmmi import ChainLoss, CtcLoss, Graph, best_path, ctc_loss, read_graphs
scores = torch.zeros(1, 2, 2, requires_grad=True)
CtcLoss(backend="reference")(scores, [2], [[1]]).loss.backward()
loaded = {name.partition(".")[0] for name in set(sys.modules) - before}
print(*loaded - sys.stdlib_module_names - {"numpy", "torch"})
"""


def test_the_losses_load_only_torch_and_numpy():
    assert subprocess.check_output([sys.executable, "-c", IMPORT_SCRIPT]).split() == [b"lfmmi"]


def test_the_examples_in_the_docs_run(pytestconfig):
    page = (pytestconfig.rootpath / "docs/losses.md").read_text()
    examples, names = re.findall(r"```python\n(.*?)```", page, re.DOTALL), {}
    with torch.random.fork_rng():
        for example in examples:
            exec(example, names)
    assert names["chain_losses"][-1] < names["chain_losses"][0] / 2
    assert names["ctc_losses"][-1] < names["ctc_losses"][0] / 2
