"""The n-grams of each order as sorted lists: the form in which a model is built and written.

Estimating, mixing and reading ARPA all produce levels, which `compile_levels` makes into the
automaton. `levels_of` goes back.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lfmmi.lm.automaton import (
    ROOT,
    Acceptor,
    Automaton,
    back_off,
    follow,
    packed_length,
    read_packed,
    write_packed,
)
from lfmmi.support.jit import kernel


class Level(NamedTuple):
    """The n-grams of one order. Weights are natural logs.

    An n-gram's key is `context * words + word`, where `context` is the position of its first n - 1
    words in the level below. The first level lists every word, so there a key is a word's id.
    """

    keys: np.ndarray  # (ngrams,) int64, increasing
    log_probs: np.ndarray  # (ngrams,) float32. NaN stands for the probability of backing off.
    backoffs: np.ndarray  # (ngrams,) float32


def ngram_ids(levels: Sequence[Level], positions: np.ndarray) -> np.ndarray:
    """Return the words (positions, n) of the n-grams at `positions` of the last level."""
    ids = np.empty((len(positions), len(levels)), np.int32)
    for column in reversed(range(len(levels))):
        positions, ids[:, column] = np.divmod(levels[column].keys[positions], len(levels[0].keys))
    return ids


def ngram_keys(levels: list[Level], ids: np.ndarray) -> np.ndarray:
    """Return the keys (ngrams,) of `ids` (ngrams, n), for the level above `levels`.

    Pruning can drop an n-gram and keep its extensions. Such a context is put back into `levels`,
    with the probability of backing off.
    """
    num_words = len(levels[0].keys)
    keys = ids[:, 0].astype(np.int64) * num_words + ids[:, 1]
    for n in range(1, len(levels)):
        contexts = _search_sorted(levels[n].keys, keys)
        if len(levels[n].keys):
            lost = np.unique(keys[levels[n].keys.take(contexts, mode="clip") != keys])
        else:
            lost = np.unique(keys)
        if len(lost):
            _insert(levels, n, lost)
            contexts += lost.searchsorted(keys)
        keys = contexts
        keys *= num_words
        keys += ids[:, n + 1]
    return keys


def _search_sorted(table: np.ndarray, keys: np.ndarray) -> np.ndarray:
    if (keys[1:] >= keys[:-1]).all():
        return table.searchsorted(keys)
    # Searching a large table in random order would miss the processor's cache at every step.
    order = keys.argsort()
    positions = np.empty(len(keys), np.int64)
    positions[order] = table.searchsorted(keys[order])
    return positions


def _insert(levels: list[Level], n: int, keys: np.ndarray) -> None:
    """Add the sorted `keys` to `levels[n]`, and renumber the contexts of the level above."""
    level = levels[n]
    positions = level.keys.searchsorted(keys)
    levels[n] = Level(
        np.insert(level.keys, positions, keys),
        np.insert(level.log_probs, positions, np.nan),
        np.insert(level.backoffs, positions, 0),
    )
    if n + 1 < len(levels):
        num_words, longer = len(levels[0].keys), levels[n + 1].keys
        longer += positions.searchsorted(longer // num_words, "right") * num_words


def compile_levels(levels: Sequence[Level], start_word: int, end_word: int) -> Automaton:
    """Build the automaton, one order at a time, in time proportional to the number of n-grams."""
    num_words = len(levels[0].keys)
    # How many arcs leave each n-gram, and which n-grams are states.
    degrees = [np.zeros(len(level.keys), np.int32) for level in levels[: max(len(levels) - 1, 1)]]
    for degree, longer in zip(degrees, levels[1:], strict=False):
        degree[:] = np.bincount(longer.keys // num_words, minlength=len(degree))
    is_state = [np.ones(num_words, bool)]
    for degree, level in zip(degrees[1:], levels[1:], strict=False):
        is_state.append((degree > 0) | (level.backoffs != 0))

    states_per_word = np.zeros(num_words, np.int64)
    for mask, level in zip(is_state, levels, strict=False):
        states_per_word += np.bincount(level.keys[mask] % num_words, minlength=num_words)
    first_states = np.append(1, 1 + states_per_word.cumsum()).astype(np.int32)
    num_states, num_arcs = int(first_states[-1]), sum(len(level.keys) for level in levels)

    # The state of each n-gram, or -1. Shorter histories get lower numbers.
    states = [np.full(len(level.keys), -1, np.int32) for level in levels]
    first_arcs = np.zeros(num_states + 1, np.int32)
    first_arcs[ROOT + 1] = num_words
    backoff_costs = np.zeros(num_states, np.float32)
    next_states = first_states.copy()
    for level, mask, degree, state in zip(levels, is_state, degrees, states, strict=False):
        _number_states(level.keys, mask, next_states, state)
        first_arcs[state[mask] + 1] = degree[mask]
        if len(levels) > 1:  # The top order has no back-off weights, whatever its file says.
            backoff_costs[state[mask]] -= level.backoffs[mask]
    del degrees, is_state
    first_arcs.cumsum(out=first_arcs)

    state_bits, arc_bits = num_states.bit_length(), num_arcs.bit_length()
    lm = Automaton(
        start=int(first_states[start_word]),
        end_word=end_word,
        state_bits=state_bits,
        arc_bits=arc_bits,
        first_states=first_states,
        first_arcs=np.zeros(packed_length(num_states + 1, arc_bits), np.uint32),
        backoff_states=np.zeros(packed_length(num_states, state_bits), np.uint32),
        backoff_costs=backoff_costs,
        targets=np.zeros(packed_length(num_arcs, state_bits), np.uint32),
        costs=np.zeros(num_arcs, np.float32),
    )
    _pack(first_arcs, arc_bits, lm.first_arcs)
    context_states = np.array([ROOT], np.int32)
    for level, state in zip(levels, states, strict=True):
        _add_arcs(lm, level.keys, level.log_probs, context_states, state)
        context_states = state
    return lm


@kernel
def _number_states(
    keys: np.ndarray, is_state: np.ndarray, next_states: np.ndarray, states: np.ndarray
) -> None:
    """Give each n-gram that is a state the next free number in its last word's range."""
    for ngram in range(len(keys)):
        if is_state[ngram]:
            word = keys[ngram] % (len(next_states) - 1)
            states[ngram] = next_states[word]
            next_states[word] += 1


@kernel
def _pack(values: np.ndarray, bits: int, packed: np.ndarray) -> None:
    for index in range(len(values)):
        write_packed(packed, bits, index, values[index])


@kernel
def _add_arcs(
    lm: Automaton,
    keys: np.ndarray,  # (ngrams,), as are log_probs and states
    log_probs: np.ndarray,
    context_states: np.ndarray,  # (ngrams one order down,)
    states: np.ndarray,
) -> None:
    """Add one order. The lower orders, which are complete, give each n-gram's longest suffix."""
    num_words = len(lm.first_states) - 1
    last_context, arc = -1, 0
    for ngram in range(len(keys)):
        context, word = keys[ngram] // num_words, keys[ngram] % num_words
        history = np.int64(context_states[context])
        if context != last_context:
            last_context, arc = context, read_packed(lm.first_arcs, lm.arc_bits, history)
        target, cost = ROOT, -np.float64(log_probs[ngram])
        if history != ROOT:
            shorter, backoff_cost = back_off(lm, history)
            target, shorter_cost = follow(lm, shorter, word)
            if cost != cost:
                cost = backoff_cost + shorter_cost
        if states[ngram] >= 0:
            write_packed(lm.backoff_states, lm.state_bits, states[ngram], target)
            target = states[ngram]
        write_packed(lm.targets, lm.state_bits, arc, target)
        lm.costs[arc] = cost
        arc += 1


def levels_of(acceptor: Acceptor) -> list[Level]:
    """List the n-grams again, by a breadth-first walk from the empty history."""
    degrees = np.bincount(acceptor.src, minlength=len(acceptor.backoff_cost))
    first_arcs = degrees.cumsum() - degrees
    reached = np.zeros(len(degrees), bool)
    levels: list[Level] = []
    contexts, states = np.zeros(1, np.int64), np.array([ROOT])
    while (counts := degrees[states]).any():
        arcs = np.repeat(first_arcs[states] - counts.cumsum() + counts, counts)
        arcs += np.arange(len(arcs))
        keys = np.repeat(contexts * degrees[ROOT], counts) + acceptor.word[arcs]
        targets = acceptor.dst[arcs]
        # An n-gram that is no state leads to a shorter one, which an earlier level has reached.
        contexts = np.flatnonzero(~reached[targets])
        states = targets[contexts]
        reached[states] = True
        backoffs = np.zeros(len(arcs), np.float32)
        backoffs[contexts] -= acceptor.backoff_cost[states]
        levels.append(Level(keys, 0 - acceptor.cost[arcs], backoffs))
    return levels
