"""The CPU backend's general, CTC and Viterbi kernels, against float64."""

import numpy as np
import pytest
import torch

from lfmmi.graphs.batch import GraphBatch
from lfmmi.graphs.ctc import ctc_graphs
from lfmmi.graphs.graph import Graph
from lfmmi.kernels import cpu, reference
from tests.kernels.cpu_cases import (
    assert_matches_reference,
    left_to_right_graph,
    random_graph,
    random_scores,
    run,
)


def random_batch(seed):
    rng = np.random.default_rng(seed)
    classes = int(rng.integers(1, 12))
    graphs = [random_graph(rng, rng.integers(1, 14), rng.integers(50), classes) for _ in range(5)]
    scores, lengths = random_scores(rng, rng.integers(20, size=6), classes, 10.0 ** (seed % 4))
    scores[torch.tensor(rng.random(scores.shape) < 0.1)] = -torch.inf
    return scores, lengths, GraphBatch([*graphs, Graph.empty()] if seed % 3 else graphs[0])


@pytest.mark.parametrize("seed", range(24))
def test_arbitrary_graphs(seed):
    assert_matches_reference(*random_batch(seed), atol=2e-7)


@pytest.mark.parametrize("seed", range(24))
def test_viterbi(seed):
    scores, lengths, graphs = random_batch(seed)
    scores[0, 0, 0] = [0, torch.nan, torch.inf, 0][seed % 4]
    found = cpu.viterbi(scores, lengths, graphs)
    expected = reference.viterbi(scores, lengths, graphs)
    torch.testing.assert_close(found.score, expected.score, equal_nan=True)
    assert torch.equal(found.arcs, expected.arcs)


def test_hubs():
    rng = np.random.default_rng(0)
    spokes, hub = np.arange(1, 501), np.zeros(500, int)
    ends = np.r_[0, np.full(500, -np.inf)]
    labels, weights = rng.integers(30, size=1000), rng.normal(-3, 2, 1000)
    graph = Graph(np.r_[hub, spokes], np.r_[spokes, hub], labels, weights, ends, ends)
    total = assert_matches_reference(*random_scores(rng, [40, 7], 30), GraphBatch(graph))
    assert total.isfinite().tolist() == [True, False]


@pytest.mark.parametrize("seed", range(30))
def test_ctc(seed):
    rng = np.random.default_rng(seed)
    classes = int(rng.choice([2, 3, 9, 70]))
    blank = int(rng.integers(classes))
    sizes = rng.choice([0, 1, 2, 7, 8, 9, 15, 16, 17, 32, 41], 8)
    targets = [((blank + rng.integers(1, classes, size)) % classes).tolist() for size in sizes]
    frames = np.maximum(sizes + rng.choice([-3, -1, 0, 1, 2, 9, 30], 8), 0)
    scores, lengths = random_scores(rng, frames, classes, [1, 5, 40][seed % 3])
    if seed % 5 == 0:
        scores[torch.tensor(rng.random(scores.shape) < 0.05)] = -torch.inf
    graphs = ctc_graphs(targets, blank=blank, topology="standard" if seed % 2 else "simplified")
    assert_matches_reference(scores, lengths, graphs)


@pytest.mark.parametrize("general", [False, True])
def test_three_thousand_hard_frames(general):
    rng = np.random.default_rng(1)
    targets = rng.integers(1, 10, (4, 100))
    scores, lengths = random_scores(rng, [3000] * 4, 20)
    scores[1, :, 0] += 25  # Blank-dominated.
    scores[2, :, 10:] += 60  # Strongly against the transcript.
    scores[3] *= 0.01  # Every path counts.
    graphs = ctc_graphs(targets.tolist())
    graphs = GraphBatch([graphs[index] for index in range(4)]) if general else graphs
    assert assert_matches_reference(scores.log_softmax(2), lengths, graphs).isfinite().all()


@pytest.mark.parametrize("mask", [-1e4, -1e9, torch.finfo(torch.float32).min])
def test_ctc_with_finite_masks(mask):
    scores, lengths = random_scores(np.random.default_rng(2), [12, 12], 5)
    scores[0, :6, 1] = mask  # Some paths avoid this mask.
    scores[1, :, 1] = mask  # None avoids this one.
    graphs = ctc_graphs([[2, 1, 3]] * 2)
    expected_total, expected = run(reference, scores, lengths, graphs)
    total, occupancy = run(cpu, scores, lengths, graphs)
    torch.testing.assert_close(total, expected_total, rtol=1e-6, atol=1e-5)
    assert occupancy.isfinite().all()
    meaningful = 2 if mask > -1e12 else 1  # Beyond that, float64 rounds the other scores away.
    torch.testing.assert_close(occupancy[:meaningful], expected[:meaningful].float())


@pytest.mark.parametrize("general", [False, True])
@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_a_bad_score_spoils_only_the_utterance_that_reads_it(general, bad):
    scores, lengths = random_scores(np.random.default_rng(3), [30] * 4, 6)
    graphs = ctc_graphs([[1, 2] * 10 + [3]] * 4)
    graphs = GraphBatch(graphs[0]) if general else graphs
    scores[0, 0, 3] = scores[1, 29, 0] = scores[2, 5, 4] = bad
    total = assert_matches_reference(scores, lengths, graphs)
    assert total.isnan().tolist() == [True, True, False, False]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("order", [(1, 0, 2), (0, 2, 1)])
def test_dtypes_and_strides(dtype, order):
    rng = np.random.default_rng(4)
    scores, lengths = random_scores(rng, [9, 14, 11], 8)
    scores = scores.to(dtype).permute(order).contiguous().permute(order)[:, :, 1:]
    assert_matches_reference(scores, lengths, GraphBatch(left_to_right_graph(rng, 5, 7)))
    assert_matches_reference(scores, lengths, ctc_graphs([[1, 2], [6, 6, 3], []]))


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 0, 2), (0, 2, 1)])
def test_occupancy_is_scaled_and_added(order):
    scores, lengths = random_scores(np.random.default_rng(5), [9, 1, 11], 8)
    graphs, scale = ctc_graphs([[1, 2], [6, 6], [3]]), torch.tensor([-2.0, 3.0, 0.5])
    expected = run(reference, scores, lengths, graphs)[1].float() * scale[:, None, None]
    occupancy = cpu.graph_sums(scores, lengths, graphs, occupancy=True).occupancy
    out = torch.ones_like(scores).permute(order).contiguous().permute(order)
    occupancy.add_to(out, scale)
    torch.testing.assert_close(out, expected + 1)
    torch.testing.assert_close(occupancy.scaled(scale), expected)


def test_time_major_scores_get_a_time_major_gradient():
    scores, lengths = random_scores(np.random.default_rng(6), [9, 1, 11], 8)
    scores = scores.transpose(0, 1).contiguous().transpose(0, 1)
    assert run(cpu, scores, lengths, ctc_graphs([[1], [2], [3]]))[1].stride() == scores.stride()


@pytest.mark.parametrize("seed", range(3))
def test_dot(seed):
    scores, lengths, graphs = random_batch(seed)
    expected = (run(reference, scores, lengths, graphs)[1] * scores).nansum((1, 2))
    found = cpu.graph_sums(scores, lengths, graphs, occupancy=True).occupancy.dot(scores)
    torch.testing.assert_close(found, expected, rtol=1e-5, atol=1e-4)
