"""Decoding through a graph, to the best path or to a lattice. `token_passing` has the search."""

from __future__ import annotations

import logging
import math
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lfmmi.decoding.graph.determinize import determinize
from lfmmi.decoding.graph.store import DecodingGraph
from lfmmi.decoding.graph.token_passing import Links, PhraseTrie, TokenPassing
from lfmmi.decoding.lattices.lattice import Lattice, LatticePath, within_beam, without_gaps
from lfmmi.errors import InputError
from lfmmi.graphs.fst_operations import ranges

logger = logging.getLogger(__name__)

Scores = NDArray[Any]

_MIN_SCORE = -1e6  # Replaces -inf, which would turn into NaN when costs are subtracted.
MAX_ARCS_PER_FRAME = 500  # Before pruning. A lattice that needs more gets a narrower beam.
_NO_PHRASES = PhraseTrie.empty()


class GraphDecoder:
    """Ranks paths by `acoustic cost + lm_weight * LM cost + insertion_penalty * words`.

    Args:
        beam: how far a hypothesis may fall behind the best, in nats.
        max_active: the most hypotheses that a frame keeps, which bounds the time.
        min_active: the fewest that it keeps, whatever the beam, if `max_active` allows.
        lattice_beam: how far a lattice's word sequences may be behind the best. At 0 it has one.
    """

    def __init__(
        self,
        graph: DecodingGraph,
        *,
        beam: float = 15.0,
        max_active: int = 2000,
        min_active: int = 200,
        lattice_beam: float = 8.0,
        lm_weight: float = 1.0,
        insertion_penalty: float = 0.0,
        phrases: PhraseTrie | None = None,
    ) -> None:
        if not (beam > 0 and isinstance(max_active, int) and 1 < max_active < 2**31):
            raise InputError(
                f"beam is {beam} and max_active is {max_active}. "
                "Give a positive beam, and a whole number of at least 2."
            )
        if not (isinstance(min_active, int) and min_active >= 0):
            raise InputError(f"min_active is {min_active}. Give a whole number, at least 0.")
        if not 0 <= lattice_beam < math.inf:
            raise InputError(f"lattice_beam is {lattice_beam}. Give a finite number, at least 0.")
        if not (0 <= lm_weight < math.inf and math.isfinite(insertion_penalty)):
            raise InputError(
                f"lm_weight is {lm_weight} and insertion_penalty is {insertion_penalty}. "
                "Give finite numbers, and a weight of at least 0."
            )
        self.graph = graph
        self.beam = beam
        self.max_active = max_active
        self.min_active = min_active
        self.lattice_beam = lattice_beam
        self.lm_weight = lm_weight
        self.insertion_penalty = insertion_penalty
        self.phrases = phrases or _NO_PHRASES

    def decode(self, scores: Scores) -> LatticePath:
        """The best path for (frames, classes) scores. With NaN in them, the costs are NaN."""
        return Stream(self, 0.0).advance(scores).lattice().best()

    def stream(self) -> Stream:
        return Stream(self, self.lattice_beam)

    def lattice(self, scores: Scores) -> Lattice:
        return self.stream().advance(scores).lattice()

    def lattices(self, utterances: Iterable[Scores], threads: int = 1) -> list[Lattice]:
        if threads == 1:
            return list(map(self.lattice, utterances))
        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(self.lattice, utterances))


class Stream:
    """An utterance that is decoded a chunk of frames at a time, with the same result as whole."""

    def __init__(self, decoder: GraphDecoder, lattice_beam: float) -> None:
        self._decoder, self._lattice_beam = decoder, lattice_beam
        self._frames, self._finite = 0, True
        self._search = TokenPassing(
            decoder.graph.table,
            decoder.phrases,
            beam=decoder.beam,
            max_active=decoder.max_active,
            min_active=decoder.min_active,
            lattice_beam=lattice_beam,
            lm_weight=decoder.lm_weight,
            insertion_penalty=decoder.insertion_penalty,
        )

    def advance(self, scores: Scores) -> Stream:
        """Read the next (frames, classes) scores."""
        scores = np.asarray(scores)
        if scores.ndim != 2:
            raise InputError(f"Scores must be (frames, classes), not {scores.shape}.")
        self._decoder.graph.check_model(scores.shape[1])
        if self._finite and scores.size and not scores.max() < np.inf:
            logger.warning("An utterance's scores hold NaN or +inf, so it has no words.")
            self._finite = False
        if self._finite:
            self._search.advance(scores.clip(_MIN_SCORE, -_MIN_SCORE, dtype=np.float32))
            self._frames += len(scores)
        return self

    def lattice(self) -> Lattice:
        """The lattice if the utterance ended here. More frames may still follow."""
        if not self._finite:
            return Lattice.empty(math.nan)
        beam, max_arcs = self._lattice_beam, MAX_ARCS_PER_FRAME * (self._frames + 100)
        if beam and (found := self._search.links()) is not None:
            links, reached_final = found
            while beam:
                if (words := determinize(links, beam, max_arcs)) is not None:
                    return self._word_lattice(links, *words, beam, reached_final)
                beam = 0.7 * beam if beam > 0.5 else 0
                kept = within_beam(links.src, links.dst, links.slack, beam)
                links = Links(*(values[kept] for values in links))
        if (path := self._search.best_path()) is None:
            return Lattice.empty(math.inf)
        states, begin, end = np.arange(len(path.frames)), path.frames[:-1], path.frames[1:]
        arcs = (states[:-1], states[1:], path.word, *path.costs, begin, end)
        return self._lattice_of(arcs, path.columns, 0.0, path.reached_final)

    def _word_lattice(
        self, links: Links, states: Any, bounds: Any, runs: Any, beam: float, reached_final: bool
    ) -> Lattice:
        begin, end = bounds
        sums = np.append(0, np.cumsum(links.slack[runs[: end.max()]]))
        kept = within_beam(states[0], states[1], sums[end] - sums[begin], beam)
        size = (end - begin)[kept]
        run = runs[ranges(begin[kept][::-1], size[::-1])[::-1]]
        last = np.cumsum(size) - 1
        first = last + 1 - size
        column = links.column[run]
        frames = np.append(0, np.cumsum(column >= 0))
        costs = (links.graph_cost, links.acoustic_cost, links.phrase_cost)
        arcs = (
            *without_gaps(states[:, kept]),
            links.word[run[last]],
            *(np.add.reduceat(cost[run], first) for cost in costs),
            frames[first],
            frames[last + 1],
        )
        return self._lattice_of(arcs, column[column >= 0], beam, reached_final)

    def _lattice_of(
        self, arcs: tuple[Any, ...], columns: NDArray[Any], beam: float, reached_final: bool
    ) -> Lattice:
        """`arcs` are the fields of `Lattice` from `src` to `end`, with labels for words."""
        decoder, graph = self._decoder, self._decoder.graph
        src, dst, labels, graph_cost, acoustic_cost, phrase_cost, begin, end = arcs
        names = [graph.words[label - 1] if label > 0 else "" for label in labels.tolist()]
        return Lattice(
            src,
            dst,
            np.array(names, object),
            graph_cost,
            acoustic_cost,
            phrase_cost,
            begin,
            end,
            columns.astype(np.min_scalar_type(graph.num_classes)),
            beam,
            reached_final,
            graph.topology,
            graph.fillers,
            decoder.lm_weight,
            decoder.insertion_penalty,
        )
