"""The backend's launchers against float64, whatever runs their kernels."""

from functools import partial
from unittest.mock import patch

import torch
from torch.testing import assert_close

import lfmmi
from lfmmi.kernels import reference
from lfmmi.kernels import triton as backend
from lfmmi.kernels.interface import LeakyHmm
from tests.losses.transducer_cases import nan_past, random, with_gradients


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


def on_triton():
    """Send the public losses' CPU tensors to the Triton backend."""
    return patch("lfmmi.kernels.resolve_backend", lambda *_: "triton")


def check_rnnt_loss(logits, targets, lengths, counts):
    def losses(x, backend="auto"):
        return lfmmi.rnnt_loss(x, targets, lengths, counts, 0, reduction="none", backend=backend)

    upstream = torch.linspace(-1, 2, len(logits)) + 0.25
    want = with_gradients(partial(losses, backend="reference"), logits.double(), upstream=upstream)
    with on_triton():
        got = with_gradients(losses, logits, upstream=upstream)
        assert_close(losses(logits).double(), got[0], rtol=0, atol=0, equal_nan=True)
    assert_close(got[0], want[0], rtol=1e-6, atol=2e-6, equal_nan=True)
    assert_close(got[1], want[1], rtol=torch.finfo(logits.dtype).eps, atol=2e-5)
    assert not got[1][logits.isnan()].any()
    return got


def check_pruned_loss(device="cpu"):
    lengths, counts = [5, 1, 2], [4, 3, 0]
    targets = torch.tensor([[1, 2, 2, 3], [3, 1, 1, 0], [0, 0, 0, 0]])
    am = nan_past(random(3, 5, 4), lengths).to(device)
    lm = nan_past(random(3, 5, 4, seed=1), [count + 1 for count in counts]).to(device)

    def loss(am, lm, backend="auto"):
        pruned = lfmmi.PrunedTransducerLoss(2, backend=backend)
        return pruned(am, lm, lengths, targets, counts, joiner=torch.mul, am=am, lm=lm).loss

    want = with_gradients(partial(loss, backend="reference"), am.double(), lm.double())
    with on_triton():
        got = with_gradients(loss, am, lm)
    assert_close(got, want, rtol=1e-6, atol=2e-5)
    return got
