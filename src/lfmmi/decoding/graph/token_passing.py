"""Viterbi beam search over a decoding graph, keeping every path that is close to the best.

A token is a graph state reached at a frame, and holds a, the cost of the best path to it. A link
is an arc taken between two tokens. With w the link's cost,

    w = lm_weight * arc cost + (insertion penalty + phrase cost, on a word) - score[frame, column]
    a(v) = min over links u -> v of a(u) + w.

Each frame takes three steps.

1. Choose the tokens to extend: those within `beam` of the best, but at most `max_active` and at
   least `min_active`. Where a count decides, the beam that it implies, plus a half, also bounds
   the new tokens, so few are made in vain. This is Kaldi's rule, so its beams carry over.
2. Follow their emitting arcs. Costs are kept relative to the last frame's best, so float32 is as
   exact at the end of an hour as at its start.
3. Follow epsilons. A state's height is its longest run of epsilons, so an epsilon always leads
   lower. Going from the highest tokens down, each has its final cost before it is extended. No arc
   is followed twice, and the links are listed in topological order.

A link's slack, s = a(u) + w - a(v) >= 0, is what a path loses by entering v through it. The a's
telescope, so a path costs a(its last token) plus the sum of its slacks. So the least that a path
through u loses, against the best path to the same end, is

    x(u) = min over links u -> v of s + x(v),

which is one backward sweep over the list. A link with s + x(v) > lattice_beam is on no path within
that beam, and is dropped. Before the last frame any live token may yet win, so each has x = 0.
That drops nothing that the last sweep would keep: the result does not depend on when sweeps
happen, or on how the frames are cut into chunks. One runs whenever the buffers are full.

With phrases, a token is a pair of a graph state and a node of the phrases' trie.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lfmmi.decoding.graph.arc_table import LABEL_BITS, LABEL_MASK, MAX_HEIGHT, ArcTable
from lfmmi.support.jit import helper, kernel
from lfmmi.support.jit.vector_math import prefetch
from lfmmi.support.jit.vectors import scalars

Array = NDArray[Any]

# `cost` is a(src) + w.
_LINK = np.dtype(
    [("src", "u4"), ("dst", "u4"), ("arc", "u4"), ("cost", "f4"), ("score", "f4")], align=True
)
_TOKEN = np.dtype([("state", "u4"), ("node", "u4")], align=True)
_FIRST_LINKS, _FIRST_SLOTS = 1 << 18, 1 << 15
_BEAM_MARGIN = 0.5
_AHEAD = 12  # Tokens. The graph is far larger than the cache, so its arcs are asked for early.


class PhraseTrie(NamedTuple):
    """An Aho-Corasick automaton over words. Going from node p to node q costs
    `credit[p] - credit[q] - reward[q]`, and the end of the sentence leads to node 0.
    """

    keys: Array  # (nodes,) int64, increasing: parent << 32 | word. -1 for node 0.
    suffix: Array  # (nodes,) uint32, the longest proper suffix that is a node.
    credit: Array  # (nodes,) float32, lent to an unfinished phrase to keep it in the beam.
    reward: Array  # (nodes,) float32, earned by the phrases that end here.

    @classmethod
    def empty(cls) -> PhraseTrie:
        return cls(np.array([-1]), np.zeros(1, np.uint32), *np.zeros((2, 1), np.float32))

    def cost(self, old: Array, new: Array | int) -> Array:
        return self.credit[old] - self.credit[new] - self.reward[new]


class Links(NamedTuple):
    """Paths from token 0 to the last token, as (links,) arrays in topological order."""

    src: Array
    dst: Array
    slack: Array
    word: Array  # 0 for none, and -1 for the end of the sentence.
    column: Array  # -1 for an epsilon.
    graph_cost: Array
    acoustic_cost: Array
    phrase_cost: Array


class WordPath(NamedTuple):
    """One path, cut after each word's label. The last piece ends the sentence."""

    word: Array  # (pieces,) 0 for the last.
    costs: Array  # (3, pieces) the graph's, the acoustic and the phrases'.
    frames: Array  # (pieces + 1,) those read before each piece, and by the end.
    columns: Array  # (frames,)
    reached_final: bool


class TokenPassing:
    """One utterance's search. `advance` takes any number of frames, and `links` changes nothing."""

    def __init__(
        self,
        table: ArcTable,
        phrases: PhraseTrie,
        *,
        beam: float,
        max_active: int,
        min_active: int,
        lattice_beam: float,
        lm_weight: float,
        insertion_penalty: float,
    ) -> None:
        self._table, self._phrases = table, phrases
        self._lattice_beam, self._lm_weight = np.float32(lattice_beam), np.float32(lm_weight)
        self._settings = (
            *(np.float32(beam), max_active, min(min_active, max_active - 1)),
            *(self._lattice_beam, self._lm_weight, np.float32(insertion_penalty)),
        )
        # The buffers grow as needed. Large ones would cost a narrow search more than its arcs do.
        slots = min(_FIRST_SLOTS, 128 << min(min_active, max_active).bit_length())
        links = min(_FIRST_LINKS, 8 * slots)
        self._links = np.empty(links, _LINK)
        self._tokens = np.empty(links + 1, _TOKEN)  # All but the first have a link.
        self._costs = np.empty(links + 1, np.float32)
        self._slots = np.empty(slots, np.uint32)
        self._tokens[0], self._costs[0] = (table.start, 0), 0
        self._sizes = np.array([0, 1, 0])  # The first live token, all tokens, and all links.
        self._run(np.zeros((0, 1), np.float32), -1)

    def advance(self, scores: Array) -> None:
        """Read finite `scores` (frames, classes)."""
        costs = np.full((len(scores), scores.shape[1] + 1), np.inf, np.float32)
        np.negative(scores, out=costs[:, 1:])
        self._run(costs, 0)

    def _run(self, costs: Array, frame: int) -> None:
        while frame < len(costs):
            self._slots[:] = 0
            work = np.empty((3, len(self._slots)), np.uint32)
            stopped, crowded = _advance(
                *(self._table.first, self._table.arcs, self._table.arcs.view(np.uint32)),
                *(*self._phrases, costs, frame),
                *(self._tokens, self._costs, self._links, self._sizes, self._slots),
                *(*work, *self._settings),
            )
            if crowded:
                self._slots = np.empty(2 * len(self._slots), np.uint32)
            elif stopped < len(costs):
                before = self._sizes[2]
                self._sweep()
                if 2 * self._sizes[2] > min(len(self._links), 2 * before - 1):
                    size = 2 * len(self._links)
                    self._links = np.resize(self._links, size)
                    self._tokens = np.resize(self._tokens, size + 1)
                    self._costs = np.resize(self._costs, size + 1)
            frame = stopped

    def _sweep(self) -> None:
        extra = np.full(self._sizes[1], np.inf, np.float32)
        extra[self._sizes[0] :] = 0
        _prune(self._tokens, self._costs, self._links, self._sizes, extra, self._lattice_beam)

    def best_path(self) -> WordPath | None:
        """The best path so far, for far less work than `links`. None if there is no path."""
        live, count, _ = self._sizes.tolist()
        if live == count:
            return None
        (back, word, frames, columns), costs = np.empty((4, count + 1), int), np.empty((3, count))
        piece, frame, reached = _trace_back(
            *(self._table.arcs, self._table.final_cost, self._phrases.credit, self._phrases.reward),
            *(self._tokens, self._costs, self._links, self._sizes, self._lm_weight),
            *(back, word, costs, frames, columns),
        )
        return WordPath(
            word[piece:count],
            costs[:, piece:].copy(),
            frames[piece:] - frame,
            columns[frame:count],
            reached,
        )

    def links(self) -> tuple[Links, bool] | None:
        """The paths so far, and whether they end in final states. None if there is no path."""
        live, count, used = self._sizes
        if live == count:
            return None
        # Pruning is in place, and only the last sweep may use the final costs.
        self._sweep()
        live, count, used = sizes = self._sizes.copy()
        tokens, costs = self._tokens[:count].copy(), self._costs[:count].copy()
        links = self._links[:used].copy()
        reached = bool((self._table.final_cost[tokens["state"][live:]] < np.inf).any())

        def ends() -> tuple[Array, Array, Array, Array]:
            last = np.arange(sizes[0], sizes[1])
            final = self._table.final_cost[tokens["state"][last]] if reached else 0.0 * last
            last, final = last[final < np.inf], final[final < np.inf]
            refund = self._phrases.cost(tokens["node"][last], 0)
            total = costs[last] + self._lm_weight * final + refund
            return last, total - total.min(), final, refund

        last, slack, *_ = ends()
        extra = np.full(count, np.inf, np.float32)
        extra[last] = slack
        _prune(tokens, costs, links, sizes, extra, self._lattice_beam)
        last, slack, final, refund = ends()
        links = links[: sizes[2]]
        src, dst, arcs = links["src"], links["dst"], self._table.arcs[links["arc"]]
        phrase = self._phrases.cost(tokens["node"][src], tokens["node"][dst]) * (arcs["word"] > 0)

        def joined(body: Array, end: Any, dtype: type) -> Array:
            return np.concatenate([body.astype(dtype), np.full(len(last), end, dtype)])

        return Links(
            joined(src, last, np.int32),
            joined(dst, sizes[1], np.int32),
            joined(links["cost"] - costs[dst], slack, np.float64),
            joined(arcs["word"], -1, np.int32),
            joined(arcs["input"] & LABEL_MASK, 0, np.int32) - 1,
            joined(arcs["cost"], final, np.float64),
            joined(links["score"], 0, np.float64),
            joined(phrase, refund, np.float64),
        ), reached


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
def _follow(keys: Array, suffix: Array, node: Any, word: Any) -> Any:
    while True:
        key, low, high = np.int64(node) << 32 | np.int64(word), 0, len(keys)
        while high - low > 1:
            middle = (low + high) >> 1
            low, high = (middle, high) if keys[middle] <= key else (low, middle)
        if keys[low] == key:
            return np.uint32(low)
        if node == 0:
            return np.uint32(0)
        node = suffix[node]


@kernel
def _advance(
    first: Array,
    arcs: Array,
    arc_fields: Array,  # The same memory, for prefetching.
    keys: Array,
    suffix: Array,
    credit: Array,
    reward: Array,
    frames: Array,  # (frames, classes + 1) costs by input label, infinite for an epsilon.
    frame: int,  # -1 to begin with the start state's epsilons.
    tokens: Array,
    costs: Array,
    links: Array,
    sizes: Array,
    slots: Array,  # A hash table of tokens. Those of earlier frames count as empty slots.
    sources: Array,
    waiting: Array,  # This frame's tokens that have epsilons,
    heights: Array,  # and their heights.
    beam: Any,
    max_active: int,
    min_active: int,
    lattice_beam: Any,
    lm_weight: Any,
    penalty: Any,
) -> tuple[int, bool]:
    """Return the first frame that found no room, and whether it was `slots` that was full."""
    mask, biased = np.uint64(len(slots) - 1), len(keys) > 1
    infinity, zero = np.float32(np.inf), np.float32(0)
    while frame < len(frames):
        live, count, used = sizes[0], sizes[1], sizes[2]
        fresh, num_sources, num_waiting, level = count, 0, 0, 0
        best, limit, width = zero, beam, beam
        if frame < 0:
            sources[0], num_sources, level = 0, 1, MAX_HEIGHT + 1
        else:
            active = costs[live:count]
            best, worst = infinity, -infinity
            for index in range(len(active)):
                best, worst = min(best, active[index]), max(worst, active[index])
            cutoff = best + beam
            within = _count(active, cutoff)
            if len(active) <= min_active:
                cutoff = width = infinity
            elif not min_active <= within <= max_active:
                most = max_active if within > max_active else min_active
                cutoff = _cutoff(active, best, min(worst, cutoff) if within > most else worst, most)
                width = cutoff - best + np.float32(_BEAM_MARGIN)
            for token in range(live, count):
                sources[num_sources] = token
                num_sources += costs[token] <= cutoff
            num_sources, limit = min(num_sources, max_active), infinity
        row = frames[max(frame, 0)]

        while True:  # Emitting arcs at level 0, and then the epsilons of each height.
            # List the arcs first, with no branch on the beam, which could not be predicted.
            listed = used
            for index in range(-2 * _AHEAD, num_sources):
                if index + 2 * _AHEAD < num_sources:
                    prefetch(scalars(first, np.int64(tokens[sources[index + 2 * _AHEAD]].state)))
                if 0 <= index + _AHEAD < num_sources:
                    field = 4 * np.int64(first[tokens[sources[index + _AHEAD]].state])
                    prefetch(scalars(arc_fields, field))
                    prefetch(scalars(arc_fields, field + 16))
                if index < 0:
                    continue
                token = sources[index]
                state, node, cost = tokens[token].state, tokens[token].node, costs[token] - best
                begin, end = first[state], first[state + np.uint32(1)]
                if listed + (end - begin) > len(links):
                    return frame, False
                for position in range(np.uint64(begin), np.uint64(end)):
                    arc = arcs[position]
                    label = arc.input & np.uint32(LABEL_MASK)
                    if level and label:
                        break
                    score = zero if level else row[label]
                    total = cost + lm_weight * arc.cost + score + (penalty if arc.word else zero)
                    after = node
                    if biased and arc.word:
                        after = _follow(keys, suffix, node, arc.word)
                        total += credit[node] - credit[after] - reward[after]
                    link = links[np.uint64(listed)]
                    link.src, link.dst, link.arc = token, after, position
                    link.cost, link.score = total, score
                    listed += total < limit
                    if not level:
                        limit = total + width if total + width < limit else limit

            for index in range(used, listed):
                link = links[np.uint64(index)]
                total, node = link.cost, link.dst
                if total > limit:
                    continue
                arc = arcs[link.arc]
                key = np.uint64(arc.dst) | np.uint64(node) << np.uint64(27)
                slot = key * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32) & mask
                token = slots[slot]
                while token >= fresh and (
                    tokens[token].state != arc.dst or tokens[token].node != node
                ):
                    slot = slot + np.uint64(1) & mask
                    token = slots[slot]
                if token < fresh:
                    if 4 * (count - fresh) > len(slots):
                        return frame, True
                    token = slots[slot] = np.uint32(count)  # type: ignore[assignment]
                    tokens[token].state, tokens[token].node, costs[token] = arc.dst, node, total
                    count += 1
                    waiting[num_waiting], heights[num_waiting] = token, arc.input >> LABEL_BITS
                    num_waiting += arc.input > LABEL_MASK
                kept = links[np.uint64(used)]
                kept.src, kept.dst, kept.arc = link.src, token, link.arc
                kept.cost, kept.score = total, link.score
                used += total - costs[token] <= lattice_beam
                costs[token] = min(costs[token], total)

            best, level, num_sources, left = zero, 0, 0, 0
            for index in range(num_waiting):
                level = max(level, int(heights[index]))
            if not level:
                break
            for index in range(num_waiting):
                token, height = waiting[index], heights[index]
                sources[num_sources], waiting[left], heights[left] = token, token, height
                num_sources += height == level
                left += height != level
            num_waiting = left

        sizes[0], sizes[1], sizes[2] = fresh if frame >= 0 else 0, count, used
        frame += 1
    return frame, False


@kernel
def _trace_back(
    arcs: Array,
    final_cost: Array,
    credit: Array,
    reward: Array,
    tokens: Array,
    costs: Array,
    links: Array,
    sizes: Array,
    lm_weight: Any,
    back: Array,  # Room for each token's best link. Of equals, the first counts.
    word: Array,  # These four are as in `WordPath`, and are filled from their ends.
    sums: Array,
    frames: Array,
    columns: Array,
) -> tuple[int, int, bool]:
    """Return where the pieces begin, where the columns begin, and whether the path is final."""
    live, count, used = sizes[0], sizes[1], sizes[2]
    for token in range(count):
        back[token] = -1
    for index in range(used - 1, -1, -1):
        if links[index].cost == costs[links[index].dst]:
            back[links[index].dst] = index
    reached, least, at, piece, frame = False, np.inf, live, count - 1, count
    sums[0, piece] = sums[1, piece] = sums[2, piece] = np.inf
    for token in range(live, count):
        reached |= final_cost[tokens[token].state] < np.inf
    for token in range(live, count):
        final = final_cost[tokens[token].state] if reached else np.float32(0)
        refund = credit[tokens[token].node] - credit[0] - reward[0]
        total = costs[token] + lm_weight * final + refund
        if final < np.inf and total < least:
            least, at = total, token
            sums[0, piece], sums[1, piece], sums[2, piece] = final, 0, refund
    word[piece], frames[count] = 0, count
    while back[at] >= 0:
        link = links[back[at]]
        arc, old, new = arcs[link.arc], tokens[link.src].node, tokens[at].node
        if arc.word:
            frames[piece] = frame
            piece -= 1
            word[piece], sums[0, piece], sums[1, piece] = arc.word, 0, 0
            sums[2, piece] = credit[old] - credit[new] - reward[new]
        sums[0, piece] += arc.cost
        sums[1, piece] += link.score
        if arc.input & LABEL_MASK:
            frame -= 1
            columns[frame] = (arc.input & LABEL_MASK) - 1
        at = np.int64(link.src)
    frames[piece] = frame
    return piece, frame, reached


@kernel
def _prune(
    tokens: Array, costs: Array, links: Array, sizes: Array, extra: Array, beam: Any
) -> None:
    """Drop what is on no path within the beam. `extra` (tokens,) is x, given for live tokens."""
    live, count, used = sizes[0], sizes[1], sizes[2]
    top = used
    for index in range(used - 1, -1, -1):
        link = links[index]
        loss = extra[link.dst] + (link.cost - costs[link.dst])
        if loss <= beam and loss < np.inf:
            extra[link.src] = min(extra[link.src], loss)
            top -= 1
            links[top] = link
    number, kept = extra.view(np.uint32), 0  # Each x is read before a number takes its place.
    for token in range(count):
        if token == live:
            sizes[0] = kept
        if extra[token] <= beam and extra[token] < np.inf:
            tokens[kept], costs[kept], number[token] = tokens[token], costs[token], kept
            kept += 1
    for index in range(used - top):
        links[index] = links[top + index]
        links[index].src, links[index].dst = number[links[index].src], number[links[index].dst]
    sizes[1], sizes[2] = kept, used - top
    if live == count:
        sizes[0] = kept
