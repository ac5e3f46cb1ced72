from dataclasses import replace

import numpy as np
import pytest

from lfmmi.errors import InputError
from lfmmi.graphs.algorithms import ArcIndex, intersect, remove_epsilons
from lfmmi.graphs.graph import Graph
from tests.graphs.plain_sums import random_graph, sequences


@pytest.mark.parametrize("seed", range(20))
def test_intersection_multiplies_the_probabilities_of_sequences(seed):
    rng = np.random.default_rng(seed)
    first, second = random_graph(rng), random_graph(rng)
    both = intersect(first, ArcIndex(second))
    for frames in range(4):
        a, b = sequences(first, frames), sequences(second, frames)
        expected = {labels: a[labels] * b[labels] for labels in a.keys() & b.keys()}
        assert sequences(both, frames) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("seed", range(20))
def test_removing_epsilons_adds_up_parallel_paths(seed):
    graph = random_graph(np.random.default_rng(seed), states=5, arcs=14, labels=2)
    graph = replace(graph, label=np.where(graph.src < graph.dst, graph.label, graph.label + 1))
    removed = remove_epsilons(graph)
    assert removed.label.all()
    for frames in range(3):
        expected = sequences(graph, frames, epsilon=0)
        assert sequences(removed, frames) == pytest.approx(expected, rel=1e-5)


def test_a_cycle_of_epsilons_is_refused():
    with pytest.raises(InputError, match="cycle"):
        remove_epsilons(Graph([0, 1], [1, 0], [0, 0], [0.0, 0.0], [0.0, 0.0], [0.0, 0.0]))


def test_the_empty_graph_stays_empty():
    other = random_graph(np.random.default_rng(0))
    assert intersect(remove_epsilons(Graph.empty()), ArcIndex(other)).min_frames is None
    assert intersect(other, ArcIndex(Graph.empty())).min_frames is None
