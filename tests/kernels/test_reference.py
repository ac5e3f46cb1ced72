"""The reference backend against enumeration, and against autograd of the plain definition."""

import numpy as np
import pytest
import torch

from lfmmi import GraphBatch
from lfmmi.kernels import reference
from lfmmi.kernels.interface import LeakyHmm
from tests.kernels.cpu_cases import random_graph, random_scores, run
from tests.losses.cases import assert_close, every_path


@pytest.mark.parametrize("seed", range(12))
def test_sums_and_best_paths_match_enumeration(seed):
    rng = np.random.default_rng(seed)
    graphs = [random_graph(rng, rng.integers(1, 5), rng.integers(9), 3) for _ in range(5)]
    scores, lengths = random_scores(rng, rng.integers(5, size=5), 3)
    scores[torch.from_numpy(rng.random(scores.shape) < 0.1)] = -torch.inf
    totals, occupancy = run(reference, scores, lengths, GraphBatch(graphs))
    best = reference.viterbi(scores, lengths, GraphBatch(graphs))
    for b, graph in enumerate(graphs):
        paths = list(every_path(graph, scores[b, : lengths[b]]))
        values = [-np.inf, *(score for score, _ in paths)]
        total = np.logaddexp.reduce(values)
        expected = np.zeros(scores.shape[1:])
        for score, arcs in paths:
            expected[range(len(arcs)), graph.label[list(arcs)]] += np.exp(score - total)
        assert_close(totals[b], total, 1e-10)
        assert_close(occupancy[b], expected, 1e-10)
        top = np.max(values)
        assert_close(best.score[b], top, 1e-10)
        found = tuple(arc for arc in best.arcs[b].tolist() if arc >= 0)
        assert (pytest.approx(top), found) in paths if paths else not found


@pytest.mark.parametrize("boundary", ["stationary", "graph"])
@pytest.mark.parametrize(("leak", "clamp"), [(0.0, None), (0.1, 2.0), (1e-5, 30.0)])
def test_the_leaky_sum_matches_its_definition(boundary, leak, clamp):
    rng = np.random.default_rng(1)
    graph = random_graph(rng, 6, 30, 4)
    hmm = LeakyHmm(graph, leak, boundary, clamp)
    scores, lengths = random_scores(rng, [7, 0, 3], 4)
    totals, occupancy = run(reference, scores, lengths, hmm)
    src, dst, label = (torch.tensor(each).long() for each in (graph.src, graph.dst, graph.label))
    pi, start, end = map(torch.tensor, (hmm.stationary, hmm.start, hmm.end))
    for b, length in enumerate(lengths):
        x = scores[b].double()
        x = (x if clamp is None else x.clamp(-clamp, clamp)).requires_grad_()
        alpha = start + leak * pi * start.sum() + x[:0].sum()
        for t in range(length):
            flow = alpha[src] * (torch.tensor(graph.weight) + x[t, label]).exp()
            alpha = torch.zeros_like(alpha).index_add(0, dst, flow)
            alpha = alpha + leak * pi * alpha.sum()
        total = (alpha * end).sum().log()
        total.backward()
        assert total.isfinite()
        assert_close(totals[b], total, 1e-10)
        assert_close(occupancy[b], x.grad, 1e-10)
