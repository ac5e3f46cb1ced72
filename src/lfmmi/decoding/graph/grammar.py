"""A word LM as an acceptor: a state for each history, and an epsilon for each back-off."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

from lfmmi.errors import InputError
from lfmmi.graphs.fst import Fst
from lfmmi.graphs.fst_operations import select_arcs
from lfmmi.lm.automaton import IMPOSSIBLE_COST, ROOT
from lfmmi.lm.ngram import EOS, ArpaLm
from lfmmi.support.arrays import Ints


def word_list_lm(words: Iterable[str]) -> ArpaLm:
    return ArpaLm.uniform(words)


def grammar(lm: ArpaLm, labels: Ints, added: Ints) -> Fst:
    """Build the acceptor.

    Args:
        labels: (vocabulary,) each word's label, or 0 to leave it out.
        added: (words,) labels to add as 1-grams, each as likely as the LM's average word.
    """
    src, word, dst, cost, backoff_state, backoff_cost = lm.acceptor()
    start, num_states = lm.automaton.start, len(backoff_state)
    moves = (labels[word] > 0) & (cost < IMPOSSIBLE_COST)
    ends = word == lm.automaton.end_word
    reachable = np.zeros(num_states, bool)
    reachable[[ROOT, start]] = True
    for _ in range(2 * lm.order):
        reachable[dst[moves & reachable[src]]] = True
        reachable[backoff_state[reachable]] = True
    moves &= reachable[src]
    is_state = np.zeros(num_states, bool)
    is_state[[ROOT, start]] = True
    is_state[src[moves | (ends & reachable[src])]] = True

    # A history that predicts nothing of its own is skipped, at the cost of backing off from it.
    target, skipped_backoff = np.arange(num_states), np.zeros(num_states, np.float32)
    final = np.full(num_states, np.nan, np.float32)
    final[src[ends]] = cost[ends]
    idle, no_end = ~is_state, np.isnan(final)
    for _ in range(lm.order):
        target[idle] = target[backoff_state[idle]]
        skipped_backoff[idle] = backoff_cost[idle] + skipped_backoff[backoff_state[idle]]
        final[no_end] = backoff_cost[no_end] + final[backoff_state[no_end]]

    states = np.flatnonzero(is_state)
    states = states[np.argsort(states != start, kind="stable")]
    number = np.zeros(num_states, np.int32)
    number[states] = np.arange(len(states))
    backs = states[states != ROOT]
    root = np.full(len(added), ROOT)
    label = np.concatenate([labels[word[moves]], np.zeros_like(backs), added])
    costs = np.concatenate(
        [
            cost[moves] + skipped_backoff[dst[moves]],
            backoff_cost[backs] + skipped_backoff[backoff_state[backs]],
            np.full(len(added), math.log(len(lm.vocabulary) - 1)),
        ]
    )
    sources = number[np.concatenate([src[moves], backs, root])]
    targets = number[np.concatenate([target[dst[moves]], target[backoff_state[backs]], root])]
    final = np.where(final[states] < IMPOSSIBLE_COST, final[states], np.inf)
    if final.min() == np.inf:
        raise InputError(f"The LM gives {EOS} no probability, so no sentence can end. Give it one.")
    fst = Fst(0, sources, targets, label, label, costs, final)
    return select_arcs(fst, costs < IMPOSSIBLE_COST)
