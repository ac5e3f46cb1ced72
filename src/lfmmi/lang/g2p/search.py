"""The n-gram over graphones, and a beam search for a word's likeliest ones, a letter at a time.

Graphones are numbered as symbols, from 1, and symbol 0 is the boundary of a word. In the n-gram,
symbol s has the id s + 1, so that the boundary is `</s>`, and `<s>` comes before it.
"""

from typing import NamedTuple

import numpy as np

from lfmmi.lm.automaton import ROOT, Automaton, arc_range, arc_target, back_off, first_arc_to
from lfmmi.lm.counts import BOS_ID, EOS_ID, count_ngrams, optimal_discounts, smoothed_levels
from lfmmi.lm.ngram import BOS, EOS, ArpaLm
from lfmmi.support.arrays import Floats, Ints
from lfmmi.support.jit import helper, kernel

_DISCOUNT_SCALE = 1.15  # A new word is less like the known words than they are like one another.


def graphone_lm(stream: Ints, order: int) -> ArpaLm:
    """`stream` is (symbols,): words with a boundary around each. Every symbol must occur."""
    ids = stream.astype(np.int32) + 1
    tokens = np.insert(ids, np.flatnonzero(ids == EOS_ID) + 1, BOS_ID)[1:-1]
    vocabulary = [BOS, EOS, *map(str, range(1, int(stream.max()) + 1))]
    tables = count_ngrams(tokens, len(vocabulary), order, _discounts)
    return ArpaLm.from_levels(vocabulary, smoothed_levels(tables))


def _discounts(counts_of_counts: Ints) -> Floats:
    # A stored model is estimated again when it is loaded, so these must never change.
    # One is added to each, since a small lexicon lacks some counts.
    discounts = _DISCOUNT_SCALE * optimal_discounts(counts_of_counts + 1)
    counts = np.arange(1, 4)
    return np.clip(discounts, 0.1 * counts, 0.99 * counts)


class _Beams(NamedTuple):
    """The hypotheses after each step. Each array is (steps + 1, beam), with the best first."""

    costs: Floats
    keys: Ints  # Twice the n-gram's state, plus 1 once a letter has been sounded.
    previous: Ints  # The rank, one step earlier, of the hypothesis that this one extends.
    symbols: Ints


def best_graphones(lm: ArpaLm, sounded: Ints, spans: list[tuple[int, int]], beam: int) -> list[int]:
    """The best path on which some letter is sounded, or nothing if there is none.

    Args:
        sounded: (symbols,) 1 where a graphone has phones, else 0.
        spans: for each letter, its first symbol and the one after its last.
    """
    steps = np.array([*spans, (0, 1)], np.int64)  # The last step takes the boundary.
    shape = (len(steps) + 1, beam)
    beams = _Beams(np.full(shape, np.inf), *np.zeros((3, *shape), np.int64))
    beams.costs[0, 0], beams.keys[0, 0] = 0, 2 * lm.automaton.start
    _search(lm.automaton, sounded, steps, beams, np.zeros(len(sounded), np.int64))
    if beams.costs[-1, 0] == np.inf:
        return []
    path, rank = [], beams.previous[-1, 0]
    for step in range(len(spans), 0, -1):
        path.append(int(beams.symbols[step, rank]))
        rank = beams.previous[step, rank]
    return path[::-1]


@kernel
def _search(
    lm: Automaton,
    sounded: Ints,
    steps: Ints,  # (steps, 2)
    beams: _Beams,
    visited: Ints,  # (symbols,) the last hypothesis to be extended by each
) -> None:
    beam = beams.costs.shape[1]
    first_states = lm.first_states[1:]  # By symbol.
    for step in range(len(steps)):
        first_symbol, end_symbol = steps[step, 0], steps[step, 1]
        for rank in range(beam):
            cost, key = beams.costs[step, rank], beams.keys[step, rank]
            state, hypothesis = key // 2, (step + 1) * beam + rank
            # Take all the letter's arcs from the state, and then from each shorter history.
            while cost < beams.costs[step + 1, beam - 1]:
                first, end = arc_range(lm, state)
                symbol = first_symbol
                for arc in range(first_arc_to(lm, first, end, first_states[symbol]), end):
                    target = arc_target(lm, arc)
                    if target >= first_states[end_symbol]:
                        break
                    while target >= first_states[symbol + 1]:
                        symbol += 1
                    if visited[symbol] == hypothesis:  # A longer history has scored it.
                        continue
                    visited[symbol] = hypothesis
                    heard = key % 2 | sounded[symbol]
                    if heard or symbol != 0:
                        total = cost + lm.costs[arc]
                        _insert(beams, step + 1, total, 2 * target + heard, rank, symbol)
                if state == ROOT:
                    break
                state, backoff_cost = back_off(lm, state)
                cost += backoff_cost


@helper
def _insert(beams: _Beams, step: int, cost: float, key: int, previous: int, symbol: int) -> None:
    """Add a hypothesis, if it beats the one with the same future, or else the worst."""
    costs, keys = beams.costs[step], beams.keys[step]
    if cost >= costs[-1]:
        return
    slot = 0
    while slot < len(costs) - 1 and costs[slot] < np.inf and keys[slot] != key:
        slot += 1
    if cost >= costs[slot]:
        return
    while slot and costs[slot - 1] > cost:
        costs[slot], keys[slot] = costs[slot - 1], keys[slot - 1]
        beams.previous[step, slot] = beams.previous[step, slot - 1]
        beams.symbols[step, slot] = beams.symbols[step, slot - 1]
        slot -= 1
    costs[slot], keys[slot] = cost, key
    beams.previous[step, slot], beams.symbols[step, slot] = previous, symbol
