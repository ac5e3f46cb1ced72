"""Run one loss on two backends, through the public API."""

import torch
from torch.testing import assert_close

import lfmmi
from lfmmi.kernels.interface import LeakyHmm


def totals_of(graphs, backend):
    """Return a function from scores and lengths to (batch,) totals."""
    if not isinstance(graphs, LeakyHmm):
        return lambda scores, lengths: lfmmi.log_likelihood(
            scores, lengths, graphs, backend=backend
        )
    return lfmmi.Denominator(
        graphs.graph,
        leaky_hmm_coefficient=graphs.leak,
        boundary=graphs.boundary,
        clamp=graphs.clamp,
        memory_budget=graphs.memory_budget,
        backend=backend,
    )


def with_gradient(function, scores, lengths):
    """Return the totals, and the gradient of a weighted sum of them."""
    scores = scores.detach().requires_grad_()
    totals = function(scores, lengths)
    upstream = torch.linspace(1, -0.5, len(totals), dtype=totals.dtype, device=totals.device)
    return totals.detach(), torch.autograd.grad(totals, scores, upstream)[0]


def check(scores, lengths, graphs, backend="auto", gradient_tolerance=1e-4):
    """Against float64 on the same device; and the same input must give the same bits."""
    function = totals_of(graphs, backend)
    totals, gradient = with_gradient(function, scores, lengths)
    want = with_gradient(totals_of(graphs, "reference"), scores.double(), lengths)
    assert_close(totals.double(), want[0], rtol=1e-5, atol=1e-5, equal_nan=True)
    assert_close(gradient.double(), want[1], rtol=0, atol=gradient_tolerance)
    with torch.no_grad():
        assert_close(function(scores, lengths), totals, rtol=1e-6, atol=1e-6, equal_nan=True)
    again = with_gradient(function, scores, lengths)
    assert_close(again, (totals, gradient), rtol=0, atol=0, equal_nan=True)
