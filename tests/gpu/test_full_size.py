"""Sizes, lengths and degrees as in training, which the interpreter cannot reach."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import lfmmi
from benchmarks.losses.graphs import default_lang
from lfmmi.kernels.interface import LeakyHmm
from tests.gpu.compare import check, totals_of, with_gradient
from tests.triton import cases

STATES, ARCS, CLASSES = 8338, 94495, 3612  # A biphone denominator with a 4-gram phone LM.


def denominator(classes=CLASSES, **options):
    graph = cases.chain_denominator(STATES, ARCS, classes)
    return replace(LeakyHmm(graph, 0.1, "stationary", 30.0), **options)


def batch_of(device, batch, frames, classes, scale=2.0):
    lengths = np.random.default_rng(0).integers(frames // 2, frames, batch - 1).tolist()
    scores, lengths = cases.random_scores([*lengths, frames], classes, scale)
    return scores.to(device), lengths


def need_memory(gigabytes):
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < gigabytes * 1e9:
        pytest.skip(f"needs {gigabytes} GB of free device memory")


@pytest.mark.parametrize(
    ("batch", "frames", "classes", "options"),
    [
        (128, 150, CLASSES, {}),
        (33, 150, 84, {"leak": 1e-5, "boundary": "graph"}),
        (40, 100, CLASSES, {"memory_budget": 64 << 20}),
        (40, 100, CLASSES, {"leak": 0.0, "clamp": None, "memory_budget": 64 << 20}),
        (2, 3000, 84, {}),
    ],
)
def test_denominator(device, batch, frames, classes, options):
    need_memory(7)
    check(*batch_of(device, batch, frames, classes), denominator(classes, **options))


def test_the_denominator_that_lang_builds(device):
    graph = default_lang().denominator()
    check(*batch_of(device, 33, 400, graph.num_classes), LeakyHmm(graph, 0.1, "graph", 30.0))


@pytest.mark.parametrize("clamp", [30.0, None])
def test_denominator_with_wild_scores(device, clamp):
    check(*batch_of(device, 8, 100, CLASSES, scale=50), denominator(leak=1e-18, clamp=clamp))


def test_a_long_denominator_needs_under_a_gigabyte(device):
    need_memory(5)
    function = totals_of(denominator(), "auto")
    scores = torch.randn(32, 3000, CLASSES, device=device)
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    totals, gradient = with_gradient(function, scores, torch.full((32,), 3000))
    assert torch.cuda.max_memory_allocated() - before - gradient.nbytes < 1e9
    assert totals.isfinite().all()
    assert_close(gradient[0].sum(1), torch.ones(3000, device=device))


@pytest.mark.parametrize("kind", ["denominator", "numerator", "ctc"])
def test_offsets_beyond_32_bits(device, kind):
    need_memory(24)
    graphs = {
        "denominator": LeakyHmm(cases.chain_denominator(50, 300, 40), 0.1, "stationary", 30.0),
        "numerator": cases.left_to_right(20, 40),
        "ctc": lfmmi.ctc_graphs([[1, 2, 39]] * 40),
    }[kind]
    scores = torch.zeros(40, 60, 2**20, dtype=torch.float16, device=device)
    scores[:, :, :40].normal_()
    function, lengths = totals_of(graphs, "auto"), torch.full((40,), 60)
    totals, gradient = with_gradient(function, scores, lengths)
    want = with_gradient(function, scores[:, :, :40].contiguous(), lengths)
    assert_close((totals, gradient[:, :, :40]), want)


def test_numerators(device):
    graphs = [cases.left_to_right(20 + 2 * seed, 84, seed) for seed in range(29)]
    graphs += [cases.hub_graph(537, 84), cases.hub_graph(3000, 84), denominator(84).graph]
    scores, lengths = batch_of(device, 32, 160, 84)
    check(scores, lengths, graphs)
    got, want = (lfmmi.best_path(scores, lengths, graphs, backend=b) for b in ("auto", "reference"))
    assert_close(got.score, want.score)


@pytest.mark.parametrize("loops", [True, False])
def test_a_numerator_over_3000_frames(device, loops):
    graph = cases.left_to_right(1200 if loops else 3001, 84, loops=loops)
    check(*batch_of(device, 2, 3000, 84, scale=10), graph)


@pytest.mark.parametrize("blank_bonus", [0, 15, 100])
@pytest.mark.parametrize(
    ("batch", "frames", "classes", "labels"),
    [(32, 400, 500, 80), (32, 400, 32, 150), (2, 3000, 32, 700)],
)
def test_ctc(device, batch, frames, classes, labels, blank_bonus):
    scores, lengths = batch_of(device, batch, frames, classes)
    scores[:, :, 0] += blank_bonus
    scores[:, :, -1] = -torch.inf
    targets = np.random.default_rng(0).integers(1, classes - 1, (batch, labels)).tolist()
    check(scores.log_softmax(2), lengths, lfmmi.ctc_graphs(targets))
