"""The CPU backend, through the public API, against float64 on the inputs that break scaling."""

import subprocess
import sys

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


def test_the_biphone_denominator_fits_3000_frames_in_a_gigabyte(shared, pytestconfig):
    command = [sys.executable, "-c", MEMORY_SCRIPT, shared / "graphs/den_biphone.fst"]
    beyond = subprocess.check_output(command, cwd=pytestconfig.rootpath, text=True).strip()
    if beyond == "unknown":
        pytest.skip("this system does not report peak memory")
    assert 0 < int(beyond) < 1e9
