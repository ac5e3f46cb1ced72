"""Graphs and checks that the tests of the CPU backend share."""

import numpy as np
import torch

from lfmmi.graphs.graph import Graph
from lfmmi.kernels import cpu, reference
from lfmmi.kernels.interface import LeakyHmm


def random_graph(rng, states, arcs, classes):
    """Any labels on any arcs, with parallel arcs, several starts and some weights of -inf."""

    def logs(size, absent):
        return np.where(rng.random(size) < absent, -np.inf, rng.normal(-1, 1, size))

    src, dst = rng.integers(states, size=(2, arcs))
    label = rng.integers(classes, size=arcs)
    return Graph(src, dst, label, logs(arcs, 0.05), logs(states, 0.5), logs(states, 0.5))


def chain_like_graph(rng, states, degree, classes):
    """As Kaldi's: each state has one label on its self-loop and one on its other entering arcs."""
    every = np.arange(states)
    src = np.repeat(every, degree)
    dst = (src + rng.integers(1, states, len(src))) % states
    dst[::degree] = (every + 1) % states
    phone = rng.integers(classes // 2, size=states)
    weight = np.log(0.5 * rng.dirichlet(np.ones(degree), states)).ravel()
    return Graph(
        np.r_[src, every],
        np.r_[dst, every],
        np.r_[2 * phone[dst], 2 * phone + 1],
        np.r_[weight, np.full(states, np.log(0.5))],
        np.where(every == 1, 0, -np.inf),
        np.where(every % 7 == 0, -2, -np.inf),
    )


def left_to_right_graph(rng, states, classes):
    every = np.arange(states)
    label = rng.integers(classes, size=states)
    dst = np.r_[every, every[1:]]
    initial, final = (np.where(every == end, 0, -np.inf) for end in (0, states - 1))
    return Graph(np.r_[every, every[:-1]], dst, label[dst], np.full(len(dst), -0.7), initial, final)


def random_scores(rng, lengths, classes, spread=2.0):
    """Scores and lengths, with NaN in the padding."""
    lengths = torch.as_tensor(lengths)
    shape = len(lengths), max(int(lengths.max()), 1), classes
    scores = torch.tensor(rng.normal(0, spread, shape), dtype=torch.float32)
    scores[torch.arange(shape[1]) >= lengths[:, None]] = torch.nan
    return scores, lengths


def run(backend, scores, lengths, graphs, occupancy=True):
    """Return the totals and the occupancy, or None for it."""
    sums = backend.denominator_sums if isinstance(graphs, LeakyHmm) else backend.graph_sums
    total, found = sums(scores, lengths, graphs, occupancy=occupancy)
    return total, found and found.scaled(torch.ones(len(lengths)))


def assert_matches_reference(scores, lengths, graphs, atol=2e-5):
    """Compare with float64, with and without the backward pass. Return the totals."""
    expected_total, expected = run(reference, scores, lengths, graphs)
    total, occupancy = run(cpu, scores, lengths, graphs)
    alone, nothing = run(cpu, scores, lengths, graphs, occupancy=False)
    assert nothing is None
    for found in total, alone:
        torch.testing.assert_close(found, expected_total, rtol=2e-6, atol=1e-5, equal_nan=True)
    torch.testing.assert_close(occupancy, expected.float(), rtol=0, atol=atol)
    assert (occupancy >= 0).all()
    assert not occupancy[~total.isfinite()].any()
    return total
