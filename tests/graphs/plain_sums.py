"""Sums over a graph's paths, written to be obvious."""

from collections import defaultdict

import numpy as np

from lfmmi.graphs.graph import Graph


def forward(graph, scores):
    alpha = graph.initial.astype(np.float64)
    for frame in np.asarray(scores, np.float64):
        arriving = alpha[graph.src] + graph.weight + frame[graph.label]
        alpha = np.full(graph.num_states, -np.inf)
        np.logaddexp.at(alpha, graph.dst, arriving)
    return np.logaddexp.reduce(alpha + graph.final, initial=-np.inf)


def sequences(graph, frames, epsilon=None):
    """The probability of every label sequence of that length."""
    totals = defaultdict(float)

    def walk(state, labels, weight):
        if len(labels) == frames and graph.final[state] > -np.inf:
            totals[labels] += np.exp(weight + graph.final[state])
        for arc in np.flatnonzero(graph.src == state):
            label = int(graph.label[arc])
            if label == epsilon or len(labels) < frames:
                longer = labels if label == epsilon else (*labels, label)
                walk(graph.dst[arc], longer, weight + graph.weight[arc])

    for state in np.flatnonzero(graph.initial > -np.inf):
        walk(state, (), float(graph.initial[state]))
    return dict(totals)


def random_graph(rng, states=4, arcs=9, labels=3):
    def some_weights():
        return np.where(rng.random(states) < 0.6, rng.normal(size=states), -np.inf)

    src, dst = rng.integers(states, size=(2, arcs))
    label = rng.integers(labels, size=arcs)
    return Graph(src, dst, label, rng.normal(size=arcs), some_weights(), some_weights())
