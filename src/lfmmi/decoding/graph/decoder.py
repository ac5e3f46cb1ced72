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
from lfmmi.decoding.graph.phrases import PhraseTrie
from lfmmi.decoding.graph.store import DecodingGraph
from lfmmi.decoding.graph.token_passing import Settings
from lfmmi.decoding.graph.trellis import Links, Trellis
from lfmmi.decoding.lattices.lattice import Lattice, LatticePath, within_beam, without_gaps
from lfmmi.errors import InputError
from lfmmi.graphs.fst_operations import ranges
from lfmmi.support.arrays import Ints

logger = logging.getLogger(__name__)

Scores = NDArray[Any]

_MIN_SCORE = -1e6  # Replaces -inf, which would turn into NaN when costs are subtracted.
MAX_ARCS_PER_FRAME = 500  # Before pruning. A lattice that needs more gets a narrower beam.
# A graph with its LM compiled in follows a word from each order of back-off, side by side. Where
# the LM is applied in the search, one token does that work. It counts as this many, so that
# `max_active` means about the same accuracy with either kind of graph.
HYPOTHESES_PER_TOKEN = 4
_NO_PHRASES = PhraseTrie.build({}, {})


class GraphDecoder:
    """Ranks paths by `acoustic cost + lm_weight * LM cost + insertion_penalty * words`.

    It holds only settings, which `GraphConfig` has checked. A `DecoderStream` holds the state.

    Args:
        beam: how far a hypothesis may fall behind the best, in nats.
        max_active: the most hypotheses that a frame keeps, which bounds the time.
        min_active: the fewest tokens that it keeps, whatever the beam, if `max_active` allows.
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
        return DecoderStream(self, 0.0).advance(scores).lattice().best()

    def stream(self, *, compact: bool = False) -> DecoderStream:
        """`compact` saves memory by pruning more often, for when many are open at once."""
        return DecoderStream(self, self.lattice_beam, compact)

    def lattice(self, scores: Scores) -> Lattice:
        return self.stream().advance(scores).lattice()

    def lattices(self, utterances: Iterable[Scores], threads: int = 1) -> list[Lattice]:
        if threads == 1:
            return list(map(self.lattice, utterances))
        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(self.lattice, utterances))


class DecoderStream:
    """An utterance that is decoded a chunk of frames at a time, with the same result as whole."""

    def __init__(self, decoder: GraphDecoder, lattice_beam: float, compact: bool = False) -> None:
        self._decoder, self._lattice_beam = decoder, lattice_beam
        self._frames, self._finite = 0, True
        max_active = decoder.max_active
        if decoder.graph.lm is not None:
            max_active = max(max_active // HYPOTHESES_PER_TOKEN, 2)
        settings = Settings(
            beam=np.float32(decoder.beam),
            max_active=max_active,
            min_active=min(decoder.min_active, max_active - 1),
            lattice_beam=np.float32(lattice_beam),
            lm_weight=np.float32(decoder.lm_weight),
            insertion_penalty=np.float32(decoder.insertion_penalty),
        )
        self._trellis = Trellis(decoder.graph, decoder.phrases, settings, compact)

    def advance(self, scores: Scores) -> DecoderStream:
        """Read the next (frames, classes) scores."""
        scores = np.asarray(scores)
        if scores.ndim != 2:
            raise InputError(f"Scores must be (frames, classes), not {scores.shape}.")
        self._decoder.graph.check_model(scores.shape[1])
        if self._finite and scores.size and not scores.max() < np.inf:
            logger.warning("An utterance's scores hold NaN or +inf, so it has no words.")
            self._finite = False
        if self._finite:
            self._trellis.advance(scores.clip(_MIN_SCORE, -_MIN_SCORE, dtype=np.float32))
            self._frames += len(scores)
        return self

    def leading_path(self) -> tuple[Ints, Ints]:
        """The best path so far, wherever it ends: (links,) word labels or 0, and columns or -1."""
        return self._trellis.leading_path()

    def end_cost(self) -> float:
        """How far the best whole sentence is behind that path. Infinite if there is none."""
        return self._trellis.end_cost()

    def lattice(self) -> Lattice:
        """The lattice if the utterance ended here. More frames may still follow."""
        if not self._finite:
            return Lattice.empty(math.nan)
        beam, max_arcs = self._lattice_beam, MAX_ARCS_PER_FRAME * (self._frames + 100)
        if beam and (found := self._trellis.links()) is not None:
            links, reached_final = found
            while beam:
                if (words := determinize(links, beam, max_arcs)) is not None:
                    return self._word_lattice(links, *words, beam, reached_final)
                beam = 0.7 * beam if beam > 0.5 else 0
                kept = within_beam(links.src, links.dst, links.slack, beam)
                links = Links(*(values[kept] for values in links))
        if (found := self._trellis.best_path()) is None:
            return Lattice.empty(math.inf)
        links, reached_final = found
        sizes = np.diff(np.flatnonzero(links.word), prepend=-1)
        states = np.arange(len(sizes) + 1)
        return self._lattice_of(links, states[:-1], states[1:], sizes, 0.0, reached_final)

    def _word_lattice(
        self, links: Links, states: Any, bounds: Any, runs: Any, beam: float, reached_final: bool
    ) -> Lattice:
        """The arcs from `determinize` that lie on a path within the beam."""
        begin, end = bounds
        sums = np.append(0, np.cumsum(links.slack[runs[: end.max()]]))
        kept = within_beam(states[0], states[1], sums[end] - sums[begin], beam)
        sizes = (end - begin)[kept]
        in_order = runs[ranges(begin[kept][::-1], sizes[::-1])[::-1]]
        links = Links(*(values[in_order] for values in links))
        src, dst = without_gaps(states[:, kept])
        return self._lattice_of(links, src, dst, sizes, beam, reached_final)

    def _lattice_of(
        self, links: Links, src: Any, dst: Any, sizes: Any, beam: float, reached_final: bool
    ) -> Lattice:
        """Each arc is the next `sizes[arc]` links, of which the last bears its word."""
        decoder, graph = self._decoder, self._decoder.graph
        last = np.cumsum(sizes) - 1
        first = last + 1 - sizes
        emits = links.column >= 0
        frames = np.append(0, np.cumsum(emits))
        names = [graph.words[label - 1] if label > 0 else "" for label in links.word[last].tolist()]
        return Lattice(
            src=src,
            dst=dst,
            word=np.array(names, object),
            graph_cost=np.add.reduceat(links.graph_cost, first),
            acoustic_cost=np.add.reduceat(links.acoustic_cost, first),
            phrase_cost=np.add.reduceat(links.phrase_cost, first),
            begin=frames[first],
            end=frames[last + 1],
            columns=links.column[emits].astype(np.min_scalar_type(graph.num_classes)),
            beam=beam,
            reached_final=reached_final,
            topology=graph.topology,
            fillers=graph.fillers,
            lm_weight=decoder.lm_weight,
            insertion_penalty=decoder.insertion_penalty,
        )
