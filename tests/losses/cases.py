"""What the tests of the losses share."""

from itertools import product

import numpy as np
import pytest
import torch

from lfmmi import Graph

on_both_backends = pytest.mark.parametrize("backend", ["cpu", "reference"])


def generator(seed=0):
    return torch.Generator().manual_seed(seed)


def randn(*shape, seed=0):
    return torch.randn(shape, generator=generator(seed))


def with_gradient(function, scores, upstream=None):
    """Return the (batch,) values of `function`, and the gradient of their weighted sum."""
    scores = scores.detach().requires_grad_()
    values = function(scores)
    values.backward(torch.ones_like(values) if upstream is None else upstream.to(values.dtype))
    return values.detach(), scores.grad


def assert_close(found, expected, atol, rtol=0.0):
    found, expected = (torch.as_tensor(each).detach().double() for each in (found, expected))
    torch.testing.assert_close(found, expected, atol=atol, rtol=rtol)


def row_graph(labels):
    """One state for each label, with a self-loop, after a start state."""
    every = np.arange(len(labels) + 1)
    initial, final = (np.where(every == end, 0, -np.inf) for end in (0, len(labels)))
    src, dst = np.r_[every[:-1], every[1:]], np.r_[every[1:], every[1:]]
    return Graph(src, dst, np.r_[labels, labels], np.full(len(src), -0.7), initial, final)


def every_path(graph, scores):
    """Yield (score, arcs) for each path through a tiny graph. The scores are (frames, classes)."""
    src, dst, label = graph.src.tolist(), graph.dst.tolist(), graph.label.tolist()
    weight, rows = graph.weight.tolist(), scores.tolist()
    paths = [(start, state, ()) for state, start in enumerate(graph.initial.tolist())]
    for row in rows:
        paths = [
            (score + weight[arc] + row[label[arc]], dst[arc], (*arcs, arc))
            for (score, state, arcs), arc in product(paths, range(len(src)))
            if src[arc] == state
        ]
    for score, state, arcs in paths:
        if (score := score + float(graph.final[state])) > -np.inf:
            yield score, arcs
