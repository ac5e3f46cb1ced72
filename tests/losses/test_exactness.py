"""The CPU backend, through the public API, against float64 on the inputs that break scaling."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from lfmmi import Denominator, Graph, ctc_graphs, log_likelihood
from tests.kernels.cpu_cases import chain_like_graph, random_graph
from tests.losses.cases import assert_close, generator, randn, row_graph, with_gradient

CLASSES = 12
EXACT = {"leaky_hmm_coefficient": 0, "boundary": "graph", "clamp": None}


def assert_exact(function, scores):
    """`function(scores, backend)` is within 1e-5 in value, 1e-4 in gradient, and repeatable."""
    upstream = torch.linspace(1, -1, len(scores))
    expected = with_gradient(lambda x: function(x, "reference"), scores.double(), upstream)
    found, again = (with_gradient(lambda x: function(x, "cpu"), scores, upstream) for _ in range(2))
    assert expected[0].isfinite().all()
    assert_close(found[0], expected[0], 0, 1e-5)
    assert_close(found[1], expected[1], 1e-4)
    assert all(map(torch.equal, found, again))


def sum_over(graphs, lengths):
    return lambda x, backend: log_likelihood(x, lengths, graphs, backend=backend)


def denominator(graph, lengths, **options):
    return lambda x, backend: Denominator(graph, backend=backend, **options)(x, lengths)


def hard_scores(frames):
    """Random; blank-dominated; against labels 1 to 7; with -inf classes; and of size 100."""
    scores = 2 * randn(5, frames, CLASSES)
    scores[1, :, 0] += 25
    scores[2, :, 8:] += 40
    scores[3, :, 10:] = -torch.inf
    scores[3, ::7, 3] = -torch.inf
    scores = scores.log_softmax(2)
    scores[4] = 100 * randn(frames, CLASSES).sign()
    return scores


def hub_graph():
    """State 0 has 500 arcs out and 500 in."""
    rng, spoke = np.random.default_rng(0), np.arange(1, 501)
    src, dst = np.r_[0 * spoke, spoke, spoke], np.r_[spoke, 0 * spoke, spoke]
    initial = np.r_[0, np.full(500, -np.inf)]
    labels, weights = rng.integers(CLASSES, size=1500), rng.normal(-3, 2, 1500)
    return Graph(src, dst, labels, weights, initial, np.zeros(501))


LONG = [3000, 3000, 2500, 2999, 2000]
TARGETS = torch.randint(1, 8, (5, 100), generator=generator())


@pytest.mark.parametrize(
    "function",
    [
        sum_over(ctc_graphs(TARGETS), LONG),
        sum_over([row_graph(labels) for labels in (TARGETS - 1).tolist()], LONG),
        denominator(chain_like_graph(np.random.default_rng(0), 40, 4, CLASSES), LONG),
        denominator(ctc_graphs(TARGETS[:1, :30])[0], LONG, **EXACT),
    ],
    ids=["ctc", "numerator", "denominator", "left-to-right denominator"],
)
def test_three_thousand_hard_frames(function):
    assert_exact(function, hard_scores(3000))


@pytest.mark.parametrize(
    "graph", [hub_graph(), random_graph(np.random.default_rng(1), 60, 700, CLASSES)]
)
@pytest.mark.parametrize(
    "options", [None, {}, EXACT, {"leaky_hmm_coefficient": 1e-20, "boundary": "graph"}]
)
def test_hubs_and_arbitrary_graphs(graph, options):
    lengths = [40, 33, 40, 17, 28]
    function = (
        sum_over(graph, lengths) if options is None else denominator(graph, lengths, **options)
    )
    assert_exact(function, hard_scores(40))


@pytest.mark.parametrize("kind", ["ctc", "numerator", "denominator"])
def test_exactly_one_path(kind):
    labels, scores = [1, 2, 3, 4, 5] * 60, 20 * randn(1, 300, CLASSES) - 50
    function = {
        "ctc": sum_over(ctc_graphs([labels]), [300]),
        "numerator": sum_over(row_graph(labels), [300]),
        "denominator": denominator(row_graph(labels), [300], **EXACT),
    }[kind]
    total, gradient = with_gradient(lambda x: function(x, "cpu"), scores)
    weights = 0 if kind == "ctc" else -0.7 * 300
    assert_close(total[0], scores[0, range(300), labels].double().sum() + weights, 0, 1e-6)
    assert_close(gradient[0], torch.eye(CLASSES)[labels], 1e-5)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_at_1500_frames(dtype):
    """Only the scores are rounded, and the gradient once, at the end."""
    scores, lengths = hard_scores(1500).to(dtype), [1500] * 5
    graph = chain_like_graph(np.random.default_rng(0), 40, 4, CLASSES)
    for function in sum_over(ctc_graphs(TARGETS), lengths), denominator(graph, lengths):
        total, gradient = with_gradient(lambda x, f=function: f(x, "cpu"), scores)
        expected = with_gradient(lambda x, f=function: f(x, "cpu"), scores.float())
        assert total.isfinite().all()
        assert torch.equal(total, expected[0])
        assert torch.equal(gradient, expected[1].to(dtype))


def test_an_utterance_scores_the_same_beside_a_longer_one():
    graph, scores = (
        chain_like_graph(np.random.default_rng(0), 40, 4, CLASSES),
        randn(2, 200, CLASSES),
    )
    alone = with_gradient(lambda x: Denominator(graph)(x, [20]), scores[:1, :20])
    beside = with_gradient(lambda x: Denominator(graph)(x, [20, 200]), scores)
    assert_close(beside[0][:1], alone[0], 1e-5)
    assert_close(beside[1][:1, :20], alone[1], 1e-6)


MEMORY_SCRIPT = """
import sys, torch, lfmmi
from benchmarks.losses.measure import Step

denominator = lfmmi.Denominator(lfmmi.Graph.read(sys.argv[1]))
frames = torch.randn(32, 10, 3612)
Step("warm", lambda x: denominator(x, [10] * 32).sum(), frames).answer()
scores = frames.repeat(1, 300, 1)
peak = Step("long", lambda x: denominator(x, [3000] * 32).sum(), scores).peak_bytes()
print("unknown" if peak is None else peak - scores.nbytes)
"""


@pytest.mark.slow
def test_the_biphone_denominator_fits_3000_frames_in_a_gigabyte(shared, pytestconfig):
    command = [sys.executable, "-c", MEMORY_SCRIPT, shared / "graphs/den_biphone.fst"]
    beyond = subprocess.check_output(command, cwd=pytestconfig.rootpath, text=True).strip()
    if beyond == "unknown":
        pytest.skip("this system does not report peak memory")
    assert 0 < int(beyond) < 1e9


@pytest.mark.parametrize("topology", ["standard", "simplified"])
@pytest.mark.parametrize("margin", [8, 12, 16, 20])
def test_a_confident_ctc_loss_keeps_its_relative_accuracy(margin, topology):
    sizes, scores = [0, 1, 7, 8, 9, 90], randn(6, 400, CLASSES)
    path = torch.zeros(6, 400, 1, dtype=torch.int64)
    for row, size in zip(path, sizes, strict=True):
        row[: 4 * size : 4, 0] = TARGETS[0, :size]
    scores = scores.scatter_add(2, path, torch.full(path.shape, float(margin))).log_softmax(2)
    graphs = ctc_graphs([TARGETS[0, :size] for size in sizes], topology=topology)
    assert_exact(sum_over(graphs, [400, 1, 25, 399, 36, 400]), scores)


@pytest.mark.parametrize("swing", [-800, -730, 800])
def test_a_small_ctc_total_made_of_large_scores(swing):
    scores = torch.zeros(1, 100, 2)
    scores[0, :4, 0] = torch.tensor([swing / 2, swing / 2, -swing / 2, 0.5 - swing / 2])
    assert_exact(sum_over(ctc_graphs([[]]), [100]), scores)


def test_a_total_below_float32s_range_has_zero_gradient():
    scores = torch.full((1, 3, 2), torch.finfo(torch.float32).min)
    total, gradient = with_gradient(lambda x: log_likelihood(x, [3], ctc_graphs([[1]])), scores)
    assert total == -torch.inf
    assert not gradient.any()


@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize("shift", [-1000, 1000])
def test_graph_weights_beyond_the_range_of_exp(backend, shift):
    """A constant on every weight changes no distribution, and is paid once an arc and boundary."""
    graph, scores = row_graph([1, 2, 3]), randn(1, 5, CLASSES).double()
    graph = replace(graph, weight=np.full(graph.num_arcs, -1.0))
    moved = {name: getattr(graph, name) + shift for name in ("weight", "initial", "final")}
    plain, shifted = (
        denominator(each, [5], boundary="graph")(scores, backend)
        for each in (graph, replace(graph, **moved))
    )
    assert_close(shifted, plain + 7 * shift, 1e-9)
