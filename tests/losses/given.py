"""The boundary "given", by enumeration. Each backend's tests call `check_given`."""

from itertools import product

import numpy as np
import torch

from lfmmi import Denominator, Graph
from tests.losses.cases import assert_close, generator, with_gradient

# Spread out, with a state that only arcs reach, and not adding up to 1.
INITIALS = [[0.2, 0.5, 0.3], [0.0, 1.0, 0.0], [1.5, 0.0, 0.5]]


def enumerated(transitions, initial, leak, scores):
    """Every sequence of states and classes, with a jump allowed before and after each frame."""
    states, _, classes = transitions.shape
    jump = torch.eye(states).double() + leak * initial
    steps = torch.tensor([*product(range(states), range(classes), range(states))])
    paths, at = initial @ jump, torch.arange(states)
    for frame in scores:
        to, label, landing = steps.T
        weight = transitions[at[:, None], to, label] * frame[label].exp() * jump[to, landing]
        paths, at = (paths[:, None] * weight).flatten(), landing.repeat(len(at))
    return paths.sum().log()


def check_given(backend, initial, leak):
    transitions = torch.rand(3, 3, 2, generator=generator(), dtype=torch.float64)
    transitions[0, 1] = 0
    initial = torch.tensor(initial, dtype=torch.float64)
    graph = Graph.from_sparse(transitions.to_sparse(), initial)
    # Final weights must not count.
    graph = Graph(graph.src, graph.dst, graph.label, graph.weight, graph.initial, [-1, -np.inf, 0])
    denominator = Denominator(graph, leaky_hmm_coefficient=leak, boundary="given", backend=backend)
    scores, lengths = torch.randn(3, 3, 2, generator=generator(1)), [3, 0, 2]

    def expected(x):
        rows = zip(x.double(), lengths, strict=True)
        return torch.stack([enumerated(transitions, initial, leak, row[:n]) for row, n in rows])

    found = with_gradient(lambda x: denominator(x, lengths), scores)
    for ours, theirs in zip(found, with_gradient(expected, scores), strict=True):
        assert_close(ours, theirs, 1e-5)
