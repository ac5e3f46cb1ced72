"""One utterance's tokens and links: all the state of a search. The graph and the LM are only read.

`token_passing` defines a and w. A link's slack, s = a(u) + w - a(v) >= 0, is what a path loses by
entering v through it. The a's telescope, so a path costs a(its last token) plus the sum of its
slacks. So the least that a path through u loses, against the best path to the same end, is

    x(u) = min over links u -> v of s + x(v),

which is one backward sweep over the list. A link with s + x(v) > lattice_beam is on no path within
that beam, and is dropped. Before the last frame any live token may yet win, so each has x = 0.
That drops nothing that the last sweep would keep: the result does not depend on when sweeps
happen, or on how the frames are cut into chunks. One runs whenever the buffers are full.
"""

from __future__ import annotations

import threading
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from lfmmi.decoding.graph.arc_table import BRANCH_MASK, INNER, LABEL_MASK, LEAF
from lfmmi.decoding.graph.look_ahead import RowCache, add_end_costs
from lfmmi.decoding.graph.phrases import PhraseTrie
from lfmmi.decoding.graph.store import DecodingGraph
from lfmmi.decoding.graph.token_passing import CANDIDATE, LINK, TOKEN, Settings, pass_tokens
from lfmmi.support.jit import kernel

Array = NDArray[Any]

_FIRST_LINKS, _FIRST_COMPACT_LINKS, _FIRST_SLOTS = 1 << 17, 1 << 15, 1 << 13
_per_thread = threading.local()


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


class _Endings(NamedTuple):
    """The live tokens where a path can end: those that finish a sentence, or else all."""

    tokens: Array
    slack: Array
    graph_cost: Array
    phrase_cost: Array
    reached_final: bool


class Trellis:
    """`advance` takes any number of frames. Reading paths changes no later result."""

    def __init__(
        self, graph: DecodingGraph, phrases: PhraseTrie, settings: Settings, compact: bool = False
    ) -> None:
        self._graph, self._phrases, self._settings = graph, phrases, settings
        # The buffers grow as needed. Large ones would cost a narrow search more than its arcs do.
        slots = min(_FIRST_SLOTS, 128 << settings.min_active.bit_length())
        links = min(_FIRST_COMPACT_LINKS if compact else _FIRST_LINKS, 16 * slots)
        self._links = np.empty(links, LINK)
        self._tokens = np.empty(links + 1, TOKEN)  # All but the first have a link.
        self._costs = np.empty(links + 1, np.float32)
        self._slots = np.empty(slots, np.uint32)
        self._cached_rows = 1 if graph.lm is None else 8 * slots
        # Each token's best link, among the first `_num_indexed` links.
        self._best_links, self._num_indexed = np.empty(0, np.uint32), 0
        root_branch = max(len(graph.look_ahead.branches) - 1, 0)
        self._tokens[0] = (graph.table.start, graph.automaton.start, 0, root_branch)
        self._costs[0] = 0
        self._sizes = np.array([0, 1, 0])  # The first live token, all tokens, and all links.
        self._run(np.zeros((0, 1), np.float32), -1)

    def advance(self, scores: Array) -> None:
        """Read finite `scores` (frames, classes)."""
        costs = np.full((len(scores), scores.shape[1] + 1), np.inf, np.float32)
        np.negative(scores, out=costs[:, 1:])
        self._run(costs, 0)

    def best_path(self) -> tuple[Links, bool] | None:
        """As `links`, for only the best path and for far less work."""
        live, count, _ = self._sizes.tolist()
        if live == count:
            return None
        endings = self._endings(self._tokens, self._costs, live, count)
        best = [endings.slack.argmin()]
        endings = endings._replace(
            tokens=endings.tokens[best],
            slack=endings.slack[best],
            graph_cost=endings.graph_cost[best],
            phrase_cost=endings.phrase_cost[best],
        )
        links = self._path_to(endings.tokens[0])
        return self._described(self._tokens, self._costs, links, endings, count)

    def leading_path(self) -> tuple[Array, Array]:
        """The `word` and `column` of each link on the best path to any live token."""
        live, count, _ = self._sizes.tolist()
        token = live + self._costs[live:count].argmin() if live < count else 0
        return self._labels(self._graph.table.arcs.take(self._path_to(token)["arc"]))

    def end_cost(self) -> float:
        """What that path would lose by having to finish a sentence here."""
        live, count, _ = self._sizes.tolist()
        if live == count:
            return np.inf
        endings = self._endings(self._tokens, self._costs, live, count)
        if not endings.reached_final:
            return np.inf
        best = endings.slack.argmin()
        to_end = self._settings.lm_weight * endings.graph_cost[best] + endings.phrase_cost[best]
        return float(self._costs[endings.tokens[best]] + to_end - self._costs[live:count].min())

    def links(self) -> tuple[Links, bool] | None:
        """The paths so far, and whether they end in final states. None if there is no path."""
        if self._sizes[0] == self._sizes[1]:
            return None
        # Pruning is in place, and only the last sweep may use the final costs, so it gets copies.
        self._sweep()
        live, count, used = sizes = self._sizes.copy()
        tokens, costs = self._tokens[:count].copy(), self._costs[:count].copy()
        links = self._links[:used].copy()
        endings = self._endings(tokens, costs, live, count)
        extra = np.full(count, np.inf, np.float32)
        extra[endings.tokens] = endings.slack
        _prune(tokens, costs, links, sizes, extra, self._settings.lattice_beam)
        live, count, used = sizes
        endings = self._endings(tokens, costs, live, count)
        return self._described(tokens, costs, links[:used], endings, count)

    def _path_to(self, token: Any) -> Array:
        """The links of the best path to a token. Only links that are new since the last call are
        searched, unless a sweep has renumbered them.
        """
        _, count, used = self._sizes.tolist()
        if len(self._best_links) < count:
            self._best_links, self._num_indexed = np.empty(len(self._tokens), np.uint32), 0
        path, links = np.empty(count, np.uint32), self._links[:used]
        first = _trace_back(
            self._costs, links, self._num_indexed, self._best_links, int(token), path
        )
        self._num_indexed = used
        return links.take(path[first:])  # For records, many times quicker than indexing.

    def _labels(self, arcs: Array) -> tuple[Array, Array]:
        """The word that each arc writes, or 0, and the column that it reads, or -1."""
        word, tables = arcs["word"].copy(), self._graph.look_ahead
        word[word >= INNER] = 0
        (at_leaf,) = (word >= LEAF).nonzero()
        leaves = tables.branches["first_leaf"][word[at_leaf] & BRANCH_MASK]
        word[at_leaf] = tables.leaf_words[leaves]
        return word, (arcs["input"] & LABEL_MASK).astype(np.int32) - 1

    def _run(self, frames: Array, frame: int) -> None:
        graph = self._graph
        while frame < len(frames):
            self._slots[:] = 0
            sources, waiting, heights = np.empty((3, len(self._slots)), np.uint32)
            frame, slots_are_full = pass_tokens(
                graph.table.first,
                graph.table.arcs,
                graph.table.arcs.view(np.uint32),
                graph.automaton,
                graph.look_ahead,
                self._phrases,
                self._settings,
                frames,
                frame,
                self._tokens,
                self._costs,
                self._links,
                self._sizes,
                self._slots,
                _row_cache(graph, self._cached_rows),
                np.empty(len(self._slots), CANDIDATE),
                sources,
                waiting,
                heights,
            )
            if slots_are_full:
                self._slots = np.empty(2 * len(self._slots), np.uint32)
            elif frame < len(frames):
                self._make_room_for_links()

    def _make_room_for_links(self) -> None:
        before = self._sizes[2]
        self._sweep()
        after = self._sizes[2]
        if after == before or 2 * after > len(self._links):
            size = 2 * len(self._links)
            self._links = _grown(self._links, after, size)
            self._tokens = _grown(self._tokens, self._sizes[1], size + 1)
            self._costs = _grown(self._costs, self._sizes[1], size + 1)

    def _sweep(self) -> None:
        extra = np.full(self._sizes[1], np.inf, np.float32)
        extra[self._sizes[0] :] = 0
        beam = self._settings.lattice_beam
        _prune(self._tokens, self._costs, self._links, self._sizes, extra, beam)
        self._num_indexed = 0

    def _endings(self, tokens: Array, costs: Array, live: int, count: int) -> _Endings:
        last = np.arange(live, count)
        final_cost = self._graph.table.final_cost[tokens["state"][last]]
        if self._graph.lm is not None:
            add_end_costs(self._graph.automaton, tokens["lm_state"][last], final_cost)
        is_final = final_cost < np.inf
        reached_final = bool(is_final.any())
        if reached_final:
            last, final_cost = last[is_final], final_cost[is_final]
        else:
            final_cost[:] = 0
        phrase_cost = self._phrases.cost(tokens["node"][last], 0)
        total = costs[last] + self._settings.lm_weight * final_cost + phrase_cost
        return _Endings(last, total - total.min(), final_cost, phrase_cost, reached_final)

    def _described(
        self, tokens: Array, costs: Array, links: Array, endings: _Endings, end_token: int
    ) -> tuple[Links, bool]:
        """Look up what each link reads and writes, and add a link from each ending to the end."""
        src, dst, arcs = links["src"], links["dst"], self._graph.table.arcs.take(links["arc"])
        word, column = self._labels(arcs)
        phrase_cost = self._phrases.cost(tokens["node"][src], tokens["node"][dst]) * (word > 0)

        def joined(body: Array, end: Any, dtype: type) -> Array:
            return np.concatenate([body.astype(dtype), np.full(len(endings.tokens), end, dtype)])

        described = Links(
            src=joined(src, endings.tokens, np.int32),
            dst=joined(dst, end_token, np.int32),
            slack=joined(links["cost"] - costs[dst], endings.slack, np.float64),
            word=joined(word, -1, np.int32),
            column=joined(column, -1, np.int32),
            graph_cost=joined(arcs["cost"] + links["lm"], endings.graph_cost, np.float64),
            acoustic_cost=joined(links["score"], 0, np.float64),
            phrase_cost=joined(phrase_cost, endings.phrase_cost, np.float64),
        )
        return described, endings.reached_final


def _grown(buffer: Array, used: int, size: int) -> Array:
    larger = np.empty(size, buffer.dtype)
    larger[:used] = buffer[:used]
    return larger


def _row_cache(graph: DecodingGraph, num_rows: int) -> RowCache:
    """This thread's, which all its searches of the graph share. It never changes a result."""
    caches = vars(_per_thread).setdefault("row_caches", WeakKeyDictionary())
    if graph not in caches or len(caches[graph].rows) < num_rows:
        caches[graph] = RowCache.make(num_rows, graph.max_children)
    cache: RowCache = caches[graph]
    return cache


@kernel
def _trace_back(
    costs: Array, links: Array, num_indexed: int, best_links: Array, token: int, path: Array
) -> int:
    """Fill the end of `path` with the links of the best path to `token`. Return where they begin.

    Args:
        best_links: (tokens,) each token's best link, which is brought up to date for the links
            from `num_indexed` on. Of equals, the first counts.
    """
    for index in range(len(links) - 1, num_indexed - 1, -1):
        if links[index].cost == costs[links[index].dst]:
            best_links[links[index].dst] = index
    first = len(path)
    while token:
        first -= 1
        path[first] = best_links[token]
        token = np.int64(links[best_links[token]].src)  # type: ignore[assignment]
    return first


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
