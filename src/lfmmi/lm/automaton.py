"""A back-off n-gram model as a deterministic automaton, in flat arrays that can be memory-mapped.

A state is a history. With h' the history h less its first word, the model is

    cost(w | h) = cost of the arc (h, w)                if the n-gram h w is listed,
                  back-off cost of h + cost(w | h')     otherwise,

where a cost is a negative natural log. Each n-gram is one arc. A history is a state only if it has
an arc or a back-off cost, so histories with the same future share a state, as in KenLM. An arc
leads to the longest suffix of its n-gram that is a state.

Arcs have no labels. Every word is a state, so an arc for w leads to a state that ends in w. States
are numbered by their last word, so those are a range, `first_states[w]` to `first_states[w + 1]`.
A state's arcs, sorted by word, are therefore sorted by target too, and one binary search of the
targets finds both the n-gram and the next state. Numbers of states and arcs take only the bits that
they need, and costs are float32, unquantised. A trigram model takes about 10 bytes an n-gram.

The helpers clamp every index that they read from the large arrays, since those are mapped without
being checked. A damaged model may give wrong costs, but cannot crash or hang a kernel.
"""

from typing import NamedTuple

import numpy as np

from lfmmi.support.jit import helper, kernel

ROOT = 0  # The state of the empty history. Its arc for word w is arc w.
IMPOSSIBLE_COST = 98 * float(np.log(10))  # ARPA files write -99 for the log10 of zero.


class Automaton(NamedTuple):
    """What a kernel needs of an n-gram model. `ArpaLm.automaton` gives one.

    Attributes:
        start: the state after `<s>`.
        end_word: the id of `</s>`.
        state_bits, arc_bits: the width of a packed state, and of a packed arc.
        first_states: (words + 1,) int32. The first of a word's states is that word alone.
        first_arcs: (states + 1,) packed. A state's arcs end where the next state's begin.
        backoff_states: (states,) packed. Each is lower than the state that backs off to it.
        backoff_costs: (states,) float32.
        targets: (arcs,) packed.
        costs: (arcs,) float32.
    """

    start: int
    end_word: int
    state_bits: int
    arc_bits: int
    first_states: np.ndarray
    first_arcs: np.ndarray
    backoff_states: np.ndarray
    backoff_costs: np.ndarray
    targets: np.ndarray
    costs: np.ndarray


class Acceptor(NamedTuple):
    """The automaton unpacked, for numpy. Arcs are sorted by `src`, and then by `word`."""

    src: np.ndarray  # (arcs,) int32
    word: np.ndarray  # (arcs,) int32
    dst: np.ndarray  # (arcs,) int32
    cost: np.ndarray  # (arcs,) float32
    backoff_state: np.ndarray  # (states,) int32
    backoff_cost: np.ndarray  # (states,) float32


@helper
def advance(lm: Automaton, state: int, word: int) -> tuple[int, float]:
    """Return the state after `word`, and -log P(word | state)."""
    target, cost = follow(lm, state, word)
    if target == lm.first_states[word]:
        # A word that predicts nothing is a state only to label the arcs that lead to it.
        first, end = arc_range(lm, target)
        if first == end and lm.backoff_costs[target] == 0:
            return ROOT, cost
    return target, cost


@helper
def follow(lm: Automaton, state: int, word: int) -> tuple[int, float]:
    """Back off to an arc for `word`. Return its target, which ends in `word`, and the cost."""
    lowest, limit = np.int64(lm.first_states[word]), np.int64(lm.first_states[word + 1])
    history, cost = np.int64(state), 0.0
    while history != ROOT:
        first, end = arc_range(lm, history)
        arc = first_arc_to(lm, first, end, lowest)
        if arc < end:
            target = arc_target(lm, arc)
            if lowest <= target < limit:
                return target, cost + lm.costs[arc]
        history, backoff_cost = back_off(lm, history)
        cost += backoff_cost
    return int(lowest), cost + lm.costs[word]


@helper
def back_off(lm: Automaton, state: int) -> tuple[int, float]:
    """Return the next shorter history of a state other than `ROOT`, and the cost of going there."""
    shorter = read_packed(lm.backoff_states, lm.state_bits, state)
    return min(shorter, state - 1), np.float64(lm.backoff_costs[state])


@helper
def arc_range(lm: Automaton, state: int) -> tuple[int, int]:
    """Return a state's first arc, and the one after its last."""
    end = min(read_packed(lm.first_arcs, lm.arc_bits, state + 1), len(lm.costs))
    return min(read_packed(lm.first_arcs, lm.arc_bits, state), end), end


@helper
def arc_target(lm: Automaton, arc: int) -> int:
    return min(read_packed(lm.targets, lm.state_bits, arc), len(lm.backoff_costs) - 1)


@helper
def first_arc_to(lm: Automaton, first: int, end: int, lowest: int) -> int:
    """Return the first of a state's arcs whose target is at least `lowest`, or `end`."""
    count = end - first
    while count > 0:
        half = count >> 1
        # Arithmetic in place of a branch, which the processor could not predict.
        first += (count - half) * (read_packed(lm.targets, lm.state_bits, first + half) < lowest)
        count = half
    return first


@helper
def last_word(lm: Automaton, state: int) -> int:
    """Return the word that a state other than `ROOT` ends in. It labels every arc to that state."""
    low, high = 0, len(lm.first_states) - 1
    while high - low > 1:
        middle = (low + high) >> 1
        if lm.first_states[middle] <= state:
            low = middle
        else:
            high = middle
    return low


@helper
def arc_word(lm: Automaton, arc: int) -> int:
    return last_word(lm, arc_target(lm, arc))


def packed_length(count: int, bits: int) -> int:
    """How many uint32 hold `count` numbers of `bits` bits, with a spare one for `read_packed`."""
    return count * bits // 32 + 2


@helper
def read_packed(packed: np.ndarray, bits: int, index: int) -> int:
    position = np.uint64(
        index * bits
    )  # Unsigned, so that numba does not test for negative indices.
    cell = position >> np.uint64(5)
    pair = np.int64(packed[cell]) | np.int64(packed[cell + np.uint64(1)]) << 32
    return int(pair >> np.int64(position & np.uint64(31))) & ((1 << bits) - 1)


@helper
def write_packed(packed: np.ndarray, bits: int, index: int, value: int) -> None:
    """The place must still hold zero."""
    position = index * bits
    pair = np.int64(value) << (position & 31)
    packed[position >> 5] |= pair & 0xFFFFFFFF
    packed[(position >> 5) + 1] |= pair >> 32


def unpack(lm: Automaton) -> Acceptor:
    num_states = len(lm.backoff_costs)
    src, dst = np.zeros((2, len(lm.costs)), np.int32)
    backoff_state = np.zeros(num_states, np.int32)
    _unpack(lm, src, dst, backoff_state)
    words = np.arange(-1, len(lm.first_states) - 1, dtype=np.int32)
    last_words = np.repeat(words, np.diff(lm.first_states, prepend=0))
    return Acceptor(src, last_words[dst], dst, lm.costs, backoff_state, lm.backoff_costs)


@kernel
def _unpack(lm: Automaton, src: np.ndarray, dst: np.ndarray, backoff_state: np.ndarray) -> None:
    for state in range(len(backoff_state)):
        first, end = arc_range(lm, state)
        for arc in range(first, end):
            src[arc], dst[arc] = state, arc_target(lm, arc)
        if state != ROOT:
            backoff_state[state] = back_off(lm, state)[0]


def tree_costs(lm: Automaton, state: int, parents: np.ndarray, words: np.ndarray) -> np.ndarray:
    """Return the costs (nodes,) of a tree of words.

    Args:
        parents: (nodes,) the earlier node that each follows, or -1 if it follows `state`.
        words: (nodes,) ids. A word of -1 is impossible, and what follows it has no history.
    """
    parents, words = (np.ascontiguousarray(array, np.int64) for array in (parents, words))
    assert (parents < np.arange(len(words))).all() and (words < len(lm.first_states) - 1).all()
    costs = np.empty(len(words))
    _tree_costs(lm, state, parents, words, np.empty(len(words), np.int32), costs)
    return costs


@kernel
def _tree_costs(
    lm: Automaton,
    first_state: int,
    parents: np.ndarray,
    words: np.ndarray,
    states: np.ndarray,
    costs: np.ndarray,
) -> None:
    for node in range(len(words)):
        if words[node] < 0:
            states[node], costs[node] = ROOT, np.inf
        else:
            state = states[parents[node]] if parents[node] >= 0 else first_state
            states[node], costs[node] = advance(lm, state, words[node])
