"""Viterbi beam search over a decoding graph and its LM, keeping every path close to the best.

A token is a state of the graph, of the LM and of the phrases' trie, reached at a frame. It holds a,
the cost of the best path to it. A link is an arc taken between two tokens. With w the link's cost,

    w = lm_weight * (arc cost + LM cost) + (insertion penalty + phrase cost, on a word)
        - score[frame, column]
    a(v) = min over links u -> v of a(u) + w.

`look_ahead` derives the LM cost. It is 0 for a graph that has its LM compiled in, as Kaldi's has.
Each frame takes three steps.

1. Choose the tokens to extend: those within `beam` of the best, but at most `max_active` and at
   least `min_active`. Where a count decides, the beam that it implies, plus a half, also bounds
   the new tokens, so few are made in vain. This is Kaldi's rule, so its beams carry over.
2. Follow their emitting arcs. The end of a word is first pruned by its look-ahead, and only then
   looked up in the LM. Costs are kept relative to the last frame's best, so float32 is as exact at
   the end of an hour as at its start.
3. Follow epsilons. A state's height is its longest run of epsilons, so an epsilon always leads
   lower. Going from the highest tokens down, each has its final cost before it is extended. No arc
   is followed twice, and the links are listed in topological order.

`trellis` owns the tokens and links, prunes them, and reads paths from them.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lfmmi.decoding.graph.arc_table import (
    BRANCH_MASK,
    INNER,
    LABEL_BITS,
    LABEL_MASK,
    LEAF,
    MAX_HEIGHT,
)
from lfmmi.decoding.graph.look_ahead import (
    LookAhead,
    RowCache,
    end_word,
    find_row,
    prefetch_cells,
    prefetch_row,
)
from lfmmi.decoding.graph.phrases import PhraseTrie
from lfmmi.lm.automaton import Automaton
from lfmmi.support.jit import helper, kernel
from lfmmi.support.jit.vector_math import prefetch
from lfmmi.support.jit.vectors import scalars

Array = NDArray[Any]

# `cost` is a(src) + w.
LINK = np.dtype(
    [("src", "u4"), ("dst", "u4"), ("arc", "u4"), ("cost", "f4"), ("score", "f4"), ("lm", "f4")],
    align=True,
)
# `node` is of the phrases' trie. `branch` follows from `state`, and is 0 where no LM applies.
TOKEN = np.dtype(
    [("state", "u4"), ("lm_state", "u4"), ("node", "u4"), ("branch", "u4")], align=True
)
# An arc that may become a link. `lm_state` and `ahead` are from its cell, and `paid` from its row.
CANDIDATE = np.dtype(
    [
        ("src", "u4"),
        ("arc", "u4"),
        ("lm_state", "u4"),
        ("node", "u4"),
        ("cost", "f4"),
        ("score", "f4"),
        ("ahead", "f4"),
        ("paid", "f4"),
    ],
    align=True,
)
_BEAM_MARGIN = 0.5
_PREFETCH_DISTANCE = 12  # In tokens. The graph is larger than the processor's cache.


class Settings(NamedTuple):
    """As in `GraphDecoder`."""

    beam: np.float32
    max_active: int
    min_active: int
    lattice_beam: np.float32
    lm_weight: np.float32
    insertion_penalty: np.float32


@kernel
def pass_tokens(
    first: Array,
    arcs: Array,
    arc_fields: Array,  # The same memory, for prefetching.
    lm: Automaton,
    look_ahead: LookAhead,
    phrases: PhraseTrie,
    settings: Settings,
    frames: Array,  # (frames, classes + 1) costs by input label, infinite for an epsilon.
    frame: int,  # -1 to begin with the start state's epsilons.
    tokens: Array,
    costs: Array,
    links: Array,
    sizes: Array,  # The first live token, the number of tokens, and the number of links.
    slots: Array,  # A hash table of tokens. Those of earlier frames count as empty slots.
    row_cache: RowCache,
    candidates: Array,
    sources: Array,  # The tokens to extend.
    waiting: Array,  # This frame's tokens that have epsilons,
    heights: Array,  # and their heights.
) -> tuple[int, bool]:
    """Return the first frame that found no room, and whether it was not `links` that was full."""
    root_branch, has_phrases = max(len(look_ahead.branches) - 1, 0), len(phrases.keys) > 1
    lm_weight, penalty = settings.lm_weight, settings.insertion_penalty
    infinity, zero = np.float32(np.inf), np.float32(0)
    last_cell = np.uint64(len(row_cache.costs) - 1)
    while frame < len(frames):
        live, count, used = sizes[0], sizes[1], sizes[2]
        fresh, num_waiting = count, 0
        if frame < 0:
            sources[0], num_sources, level = 0, 1, MAX_HEIGHT + 1
            best, limit, width = zero, settings.beam, settings.beam
        else:
            num_sources, best, width = _choose_sources(costs, live, count, settings, sources)
            level, limit = 0, infinity
        frame_costs = frames[max(frame, 0)]

        while True:  # Emitting arcs at level 0, and then the epsilons of each height.
            # List the arcs first, so that the limit is tight before any token is made.
            listed = 0
            for index in range(-2 * _PREFETCH_DISTANCE, num_sources):
                _prefetch(first, arc_fields, row_cache, tokens, sources, num_sources, index)
                if index < 0:
                    continue
                token = sources[index]
                source, cost = tokens[token], costs[token] - best
                lm_state, node = source.lm_state, source.node
                begin, end = first[source.state], first[source.state + np.uint32(1)]
                if listed + (end - begin) > len(candidates):
                    return frame, True
                cell_of_branch_0, paid, max_gain = 0, zero, phrases.max_gain[node]
                if source.branch:
                    row = find_row(lm, look_ahead, row_cache, lm_state, source.branch)
                    first_cell, paid = np.int64(row.first_cell), row.paid
                    cell_of_branch_0 = int(first_cell - np.int64(row.first_child))
                for position in range(np.uint64(begin), np.uint64(end)):
                    arc = arcs[position]
                    label = arc.input & np.uint32(LABEL_MASK)
                    if level and label:
                        break
                    score = zero if level else frame_costs[label]
                    is_branch, is_word = arc.word >= LEAF, (arc.word > 0) & (arc.word < INNER)
                    cell, ahead = last_cell, paid
                    if is_branch:
                        cell = np.uint64(cell_of_branch_0 + (arc.word & BRANCH_MASK))
                        cell = min(cell, last_cell)  # In case a stored graph is damaged.
                        ahead = row_cache.costs[cell]
                    total = cost + lm_weight * (arc.cost + (ahead - paid)) + score
                    total += penalty if is_word else zero
                    after = node
                    if has_phrases and is_word:
                        if not total - max_gain < limit:
                            continue
                        after = _next_node(phrases, node, _word_label(look_ahead, arc.word))
                        total += phrases.credit[node] - phrases.credit[after]
                        total -= phrases.reward[after]
                    if not total < limit:
                        continue
                    candidate = candidates[np.uint64(listed)]
                    candidate.src, candidate.arc, candidate.node = token, position, after
                    candidate.lm_state = row_cache.states[cell] if is_branch else lm_state
                    candidate.cost, candidate.score = total, score
                    candidate.ahead, candidate.paid = ahead, paid
                    listed += 1
                    # A leaf's cost may yet rise, so it bounds no other.
                    if total + width < limit and not level and not (is_branch and is_word):
                        limit = total + width

            if used + listed > len(links):
                return frame, False
            for index in range(listed):
                candidate = candidates[np.uint64(index)]
                total, lm_state, ahead = candidate.cost, candidate.lm_state, candidate.ahead
                if total > limit:
                    continue
                arc, source = arcs[candidate.arc], tokens[candidate.src]
                branch = arc.word & BRANCH_MASK if arc.word >= INNER else root_branch
                branch = branch if arc.word else source.branch
                if LEAF <= arc.word < INNER:
                    leaf = look_ahead.branches[arc.word & BRANCH_MASK].first_leaf
                    word = look_ahead.leaf_lm_words[leaf]
                    next_state, word_cost = end_word(lm, source.lm_state, lm_state, word)
                    total += lm_weight * (np.float32(word_cost) - ahead)
                    lm_state, ahead = np.uint32(next_state), np.float32(word_cost)
                    if not total < limit:  # An impossible word may make NaN.
                        continue
                    if not level:
                        limit = min(limit, total + width)
                slot = _find_slot(slots, tokens, fresh, arc.dst, lm_state, candidate.node)
                token = slots[slot]
                if token < fresh:
                    if 4 * (count - fresh) > len(slots):
                        return frame, True
                    token = slots[slot] = np.uint32(count)
                    new, costs[token] = tokens[token], total
                    new.state, new.lm_state = arc.dst, lm_state
                    new.node, new.branch = candidate.node, branch
                    count += 1
                    waiting[num_waiting], heights[num_waiting] = token, arc.input >> LABEL_BITS
                    num_waiting += arc.input > LABEL_MASK
                link = links[np.uint64(used)]
                link.src, link.dst, link.arc = candidate.src, token, candidate.arc
                link.cost, link.score, link.lm = total, candidate.score, ahead - candidate.paid
                used += total - costs[token] <= settings.lattice_beam
                costs[token] = min(costs[token], total)

            if not num_waiting:
                break
            level, num_sources = _take_highest(waiting, heights, num_waiting, sources)
            best, num_waiting = zero, num_waiting - num_sources

        sizes[0], sizes[1], sizes[2] = fresh if frame >= 0 else 0, count, used
        frame += 1
    return frame, False


@helper
def _word_label(look_ahead: LookAhead, label: Any) -> Any:
    if label < LEAF:
        return label
    return look_ahead.leaf_words[look_ahead.branches[label & BRANCH_MASK].first_leaf]


@helper
def _choose_sources(
    costs: Array, live: int, count: int, settings: Settings, sources: Array
) -> tuple[int, Any, Any]:
    """Fill `sources`. Return their number, the best cost, and the beam for the new tokens."""
    active, infinity = costs[live:count], np.float32(np.inf)
    best, worst = infinity, -infinity
    for index in range(len(active)):
        best, worst = min(best, active[index]), max(worst, active[index])
    cutoff, width = best + settings.beam, settings.beam
    within = _count(active, cutoff)
    if len(active) <= settings.min_active:
        cutoff = width = infinity
    elif not settings.min_active <= within <= settings.max_active:
        most = settings.max_active if within > settings.max_active else settings.min_active
        cutoff = _cutoff(active, best, min(worst, cutoff) if within > most else worst, most)
        width = cutoff - best + np.float32(_BEAM_MARGIN)
    num_sources = 0
    for token in range(live, count):
        sources[num_sources] = token
        num_sources += costs[token] <= cutoff
    return min(num_sources, settings.max_active), best, width


@helper
def _count(costs: Array, limit: float) -> int:
    count = 0
    for index in range(len(costs)):
        count += costs[index] <= limit
    return count


@helper
def _cutoff(costs: Array, low: Any, high: Any, most: int) -> Any:
    """A limit between `low` and `high` that `most` costs are within. Counting is vectorised, so
    bisection beats selection.
    """
    for _ in range(48):
        middle = np.float32(0.5) * (low + high)
        count = _count(costs, middle)
        if count == most or middle in (low, high):
            return middle if count <= most else low
        low, high = (middle, high) if count < most else (low, middle)
    return low


@helper
def _prefetch(
    first: Array,
    arc_fields: Array,
    row_cache: RowCache,
    tokens: Array,
    sources: Array,
    num_sources: int,
    index: int,
) -> None:
    """Ask for the arcs and LM costs of a later source, and for where a still later one's lie."""
    near, far = index + _PREFETCH_DISTANCE, index + 2 * _PREFETCH_DISTANCE
    if far < num_sources:
        token = tokens[sources[far]]
        prefetch(scalars(first, np.int64(token.state)))
        prefetch_row(row_cache, token.lm_state, token.branch)
    if 0 <= near < num_sources:
        token = tokens[sources[near]]
        field = 4 * np.int64(first[token.state])
        prefetch(scalars(arc_fields, field))
        prefetch(scalars(arc_fields, field + 16))
        prefetch_cells(row_cache, token.lm_state, token.branch)


@helper
def _find_slot(
    slots: Array, tokens: Array, fresh: int, state: Any, lm_state: Any, node: Any
) -> Any:
    """The slot of this frame's token with these states, or else the empty slot for it."""
    mask = np.uint64(len(slots) - 1)
    key = np.uint64(state) ^ np.uint64(lm_state) << np.uint64(24) ^ np.uint64(node) << np.uint64(12)
    slot = key * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(36) & mask
    while slots[slot] >= fresh:
        token = tokens[slots[slot]]
        if token.state == state and token.lm_state == lm_state and token.node == node:
            break
        slot = slot + np.uint64(1) & mask
    return slot


@helper
def _take_highest(
    waiting: Array, heights: Array, num_waiting: int, sources: Array
) -> tuple[int, int]:
    """Move the highest waiting tokens to `sources`. Return their height and their number."""
    level, num_sources, left = 0, 0, 0
    for index in range(num_waiting):
        level = max(level, int(heights[index]))
    for index in range(num_waiting):
        token, height = waiting[index], heights[index]
        sources[num_sources], waiting[left], heights[left] = token, token, height
        num_sources += height == level
        left += height != level
    return level, num_sources


@helper
def _next_node(phrases: PhraseTrie, node: Any, word: Any) -> Any:
    if word >= len(phrases.is_listed) or not phrases.is_listed[word]:
        return np.uint32(0)
    while True:
        key, low, high = np.int64(node) << 32 | np.int64(word), 0, len(phrases.keys)
        while high - low > 1:
            middle = (low + high) >> 1
            low, high = (middle, high) if phrases.keys[middle] <= key else (low, middle)
        if phrases.keys[low] == key:
            return np.uint32(low)
        if node == 0:
            return np.uint32(0)
        node = phrases.suffix[node]
