"""The backend's launchers against float64, whatever runs their kernels."""

import torch
from torch.testing import assert_close

from lfmmi.kernels import reference
from lfmmi.kernels import triton as backend
from lfmmi.kernels.interface import LeakyHmm


def check_sums(scores, lengths, graphs, occupancy=True):
    """Return the backend's totals, and its gradient if there is one."""
    name = "denominator_sums" if isinstance(graphs, LeakyHmm) else "graph_sums"
    got = getattr(backend, name)(scores, lengths, graphs, occupancy=occupancy)
    want = getattr(reference, name)(scores, lengths, graphs, occupancy=occupancy)
    assert_close(got.total, want.total, rtol=1e-6, atol=2e-6, equal_nan=True)
    if not occupancy:
        assert got.occupancy is None
        return [got.total]
    scale = torch.linspace(-1, 2, len(scores)) + 0.25
    gradient, expected = got.occupancy.scaled(scale), want.occupancy.scaled(scale).float()
    assert_close(gradient, expected, rtol=0, atol=1e-5)
    assert not gradient[scores.isnan() | (scores.isneginf() & (expected == 0))].any()
    return [got.total, gradient]


def check_paths(scores, lengths, graphs):
    got, want = backend.viterbi(scores, lengths, graphs), reference.viterbi(scores, lengths, graphs)
    assert_close(got.score, want.score, rtol=1e-12, atol=1e-12, equal_nan=True)
    assert_close(got.arcs, want.arcs)
    return list(got)
