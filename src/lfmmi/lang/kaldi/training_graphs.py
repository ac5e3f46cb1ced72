"""Numerators from Kaldi's training graphs, weighted to agree with a stationary denominator.

The normalisation graph gives each pdf sequence the weight that the denominator gives it. A
numerator intersected with it is therefore a part of the denominator's sum.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from lfmmi.errors import InputError
from lfmmi.graphs.algorithms import ArcIndex, intersect, remove_epsilons
from lfmmi.graphs.fst import Fst
from lfmmi.graphs.graph import Graph, input_acceptor
from lfmmi.graphs.stationary import stationary_distribution
from lfmmi.lang.kaldi.transition_model import TransitionModel


def normalization_graph(denominator: Graph) -> Graph:
    """The denominator, entered from its stationary distribution and left anywhere.

    Kaldi's `normalization.fst` is slightly lighter: where first arcs coincide it keeps the best
    of them, and this adds them up.
    """
    stationary = stationary_distribution(denominator)
    start, entered = denominator.num_states, np.flatnonzero(stationary)
    graph = remove_epsilons(
        Graph(
            src=np.append(denominator.src, np.full(len(entered), start)),
            dst=np.append(denominator.dst, entered),
            label=np.append(denominator.label + 1, np.zeros_like(entered)),
            weight=np.append(denominator.weight, np.log(stationary[entered])),
            initial=np.append(np.full(start, -np.inf), 0),
            final=np.append(np.zeros(start), -np.inf),
        )
    )
    return replace(graph, label=graph.label - 1)


def training_graph_numerator(
    fst: Fst, transitions: TransitionModel, normalization: ArcIndex, where: str
) -> Graph:
    """What `chain-make-num-fst-e2e` makes of a graph whose input labels are transition ids."""
    transitions.to_pdfs(fst.ilabel[fst.ilabel != 0], where)  # Refuses ids that the model lacks.
    try:
        graph = remove_epsilons(input_acceptor(fst))
        return intersect(replace(graph, label=transitions.pdfs[graph.label]), normalization)
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
