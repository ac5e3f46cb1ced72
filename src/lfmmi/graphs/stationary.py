"""Where a path through a graph is likely to be: at its start, and in the long run."""

import numpy as np
from numpy.typing import NDArray

from lfmmi.graphs.graph import Graph

_STEPS = 100  # As in Kaldi.
_LOWEST_WEIGHT = float(np.finfo(np.float32).min)


def initial_distribution(graph: Graph) -> NDArray[np.float64]:
    """(states,) the initial probabilities, scaled to add up to 1, or zeros if there are none."""
    probs = _relative_initial_probs(graph)
    return probs / max(probs.sum(), 1.0)


def stationary_distribution(graph: Graph) -> NDArray[np.float64]:
    """(states,) Kaldi's `initial_probs`: the state distribution averaged over the first steps."""
    states = graph.num_states
    # Only ratios matter, so each state's largest weight is taken out before exp can lose it.
    largest = graph.final.astype(np.float64).clip(_LOWEST_WEIGHT)
    np.maximum.at(largest, graph.src, graph.weight.astype(np.float64))
    arc_prob = np.exp(graph.weight - largest[graph.src])
    leaving = np.bincount(graph.src, arc_prob, states) + np.exp(graph.final - largest)
    arc_prob /= np.where(leaving > 0, leaving, 1)[graph.src]
    current, summed = _relative_initial_probs(graph), np.zeros(states)
    for _ in range(_STEPS):
        if not current.any():
            break
        current /= current.sum()
        summed += current
        current[:] = np.bincount(graph.dst, current[graph.src] * arc_prob, states)
    return summed / max(summed.sum(), 1.0)


def _relative_initial_probs(graph: Graph) -> NDArray[np.float64]:
    return np.exp(graph.initial.astype(np.float64) - graph.initial.max(initial=_LOWEST_WEIGHT))
