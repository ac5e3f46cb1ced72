"""Decoding through a graph of the lexicon and a word LM, into lattices."""

from __future__ import annotations

import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from lfmmi.decoding.graph.builder import build_decoding_graph
from lfmmi.decoding.graph.decoder import GraphDecoder
from lfmmi.decoding.graph.extension import extend_graph, spell_words
from lfmmi.decoding.graph.kaldi import read_kaldi_graph
from lfmmi.decoding.graph.phrases import phrase_trie, read_phrases, spell_new_words
from lfmmi.decoding.graph.store import DecodingGraph
from lfmmi.decoding.graph.token_passing import PhraseTrie
from lfmmi.decoding.lattices.lattice import Lattice
from lfmmi.decoding.lattices.rescoring import interpolate, rescore
from lfmmi.errors import InputError
from lfmmi.formats.results import Interval, Transcription
from lfmmi.lm.load import read_word_lm
from lfmmi.models.description import Description
from lfmmi.models.network import Network, ScoreBatch
from lfmmi.recognizer.searches.base import Search, finite_lengths
from lfmmi.recognizer.searches.graph_cache import cached_decoding_graph
from lfmmi.recognizer.searches.graph_config import BEAMS, GraphConfig
from lfmmi.recognizer.searches.tokens import unspellable_words
from lfmmi.support.arrays import Floats, Ints, as_array
from lfmmi.text.words import letter_case

if TYPE_CHECKING:
    from lfmmi.models.base import Outputs

logger = logging.getLogger(__name__)

_MANY_WORDS = 5000  # From about here, building a graph is a wait.
_SHAPE_LATTICES = (*BEAMS, "silence_penalty")

_Rescored = tuple[Lattice, Floats | None]  # With the costs of `rescore_lm`, if there is one.


@dataclass(frozen=True)
class LatticeTranscription(Transcription):
    lattice: Lattice = field(kw_only=True, compare=False)


class GraphSearch(Search[GraphConfig]):
    def __init__(self, description: Description, network: Network, config: GraphConfig) -> None:
        super().__init__(description, network, config)
        graph = _graph(description, config)
        self._graph, self._phrases = _with_new_words(graph, description, config)
        self._lm = None
        if config.rescore_lm is not None:
            from lfmmi.recognizer.searches.rescoring_lm import load_rescoring_lm

            self._lm = load_rescoring_lm(config, self._graph.words)
        self._warned = False

    @cached_property
    def case(self) -> str | None:
        return letter_case(self._graph.words)

    def unknown_words(self, words: Iterable[str]) -> set[str]:
        graph, lang = self._graph, self.description.lang
        unknown = set(words) - (set(graph.words) - set(graph.missing_words))
        if self.config.spelling_cost is not None and lang is not None:
            return unspellable_words(lang, unknown)
        return unknown

    def words_only(self) -> Self:
        return self if self._lm else self.varied(lattice_beam=0.0)

    def sweep(
        self, outputs: ScoreBatch | Outputs, grid: Sequence[Mapping[str, float]]
    ) -> list[list[str]]:
        """Decode once for each choice of beams. The weights only rank the lattices' paths."""
        lengths, texts = finite_lengths(outputs), []
        decoded: dict[tuple[tuple[str, float], ...], list[_Rescored]] = {}
        for point in grid:
            search = self.varied(**point)
            # With no lattice there is nothing to rank, so each point is decoded.
            ranked = point.keys() - _SHAPE_LATTICES if search.config.lattice_beam else ()
            own = {k: v for k, v in point.items() if k not in ranked}
            if (key := tuple(own.items())) not in decoded:
                decoded[key] = self.varied(**own)._lattices(outputs.scores, lengths)
            texts.append([search._weighted(*each).best().text for each in decoded[key]])
        return texts

    def _decode(self, scores: Any, lengths: Ints) -> list[Transcription]:
        lattices = self._lattices(scores, lengths)
        return [self._transcription(self._weighted(*each)) for each in lattices]

    def _decoder(self) -> GraphDecoder:
        keys = (*BEAMS, "lm_weight", "insertion_penalty")
        settings = {key: getattr(self.config, key) for key in keys}
        return GraphDecoder(self._graph, phrases=self._phrases, **settings)

    def _silence_starts(self) -> list[int]:
        """The columns that a pause's first frame reads. Only the chain topology has such."""
        lang = self.description.lang
        if lang is None or lang.topology != "chain" or lang.units.separator:
            return []
        return [column for column in self._graph.fillers if column % 2 == 0]

    def _lattices(self, scores: Any, lengths: Ints) -> list[_Rescored]:
        scores = as_array(scores).astype(np.float32, copy=False)
        if self.config.silence_penalty:
            # In the scores, not the graph: a stored graph takes it, and rescoring keeps it.
            scores = scores.copy()
            scores[:, :, self._silence_starts()] -= self.config.silence_penalty
        rows = zip(scores, lengths.tolist(), strict=True)
        lattices = self._decoder().lattices(
            [row[:length] for row, length in rows], self.network.threads
        )
        beam = min((each.beam for each in lattices if each.reached_final), default=math.inf)
        if beam < self.config.lattice_beam and not self._warned:
            logger.info("Lattices that would be too large get a narrower beam, such as %.1f.", beam)
            self._warned = True
        if self.config.spelling_cost is not None:
            assert self.description.lang is not None
            lattices = [spell_words(each, self.description.lang) for each in lattices]
        if self._lm is None:
            return [(each, None) for each in lattices]
        self._lm.to(self.network.device)
        return [rescore(each, self._lm) for each in lattices]

    def _weighted(self, lattice: Lattice, costs: Floats | None) -> Lattice:
        if costs is not None:
            lattice = interpolate(lattice, costs, self.config.rescore_weight)
        return lattice.rescaled(self.config.lm_weight, self.config.insertion_penalty)

    def _transcription(self, lattice: Lattice) -> Transcription:
        config = self.config
        best = lattice.best(config.confidence_scale if config.lattice_beam else None)
        words = self._intervals(best.words, best.spans)
        for index, confidence in enumerate(best.confidences):
            word, score = words[index], math.log(max(confidence, 1e-10))
            words[index] = Interval(word.label, word.start, word.end, score)
        others = lattice.nbest(config.nbest) if config.nbest else []
        alternatives = [(path.text, -path.cost) for path in others if math.isfinite(path.cost)]
        return LatticeTranscription(
            best.text, words, alternatives, best.reached_final, lattice=lattice
        )


def _with_new_words(
    graph: DecodingGraph, description: Description, config: GraphConfig
) -> tuple[DecodingGraph, PhraseTrie | None]:
    """Add the phrases' words that the graph lacks, and with `spelling_cost` any OOV word."""
    path, lang, known = config.phrases, description.lang, set(graph.words)
    phrases = {} if path is None else read_phrases(path, config.phrase_weight, graph.words)
    # A phrase with an OOV word cannot occur, which is all that a penalty could ask for.
    possible = known.union(*(words for words, weight in phrases.items() if weight >= 0))
    phrases = {words: weight for words, weight in phrases.items() if possible.issuperset(words)}
    by_weight = sorted(phrases.items(), key=lambda item: item[1])
    new = {word: weight for words, weight in by_weight for word in words if word not in known}
    if new or config.spelling_cost is not None:
        if lang is None or graph.topology == "kaldi":
            wish = f"{path} has {', '.join([*new][:10])}" if new else "decode.spelling_cost is set"
            raise InputError(f"{wish}, but Kaldi's graph takes no new words. Add them in Kaldi.")
        spellings = spell_new_words([*new], lang, path) if path else []
        graph = extend_graph(graph, lang, [*new], spellings, [*new.values()], config.spelling_cost)
    if not phrases:
        return graph, None
    logger.info("Favouring %d phrases, with %d words that the LM lacks.", len(phrases), len(new))
    return graph, phrase_trie(phrases, graph.words)


def _graph(description: Description, config: GraphConfig) -> DecodingGraph:
    if config.graph is None:
        word_lm = description.word_lm
        if config.lm is not None:
            word_lm = read_word_lm(config.lm, order=config.lm_order)
        if word_lm is None:
            raise InputError("The checkpoint holds no word LM. Give decode.lm=FILE.arpa.")
        assert description.lang is not None
        if description.cache_dir is not None:
            return cached_decoding_graph(description.lang, word_lm, description.cache_dir)
        if (size := len(word_lm.words)) > _MANY_WORDS:
            logger.info("Building the graph of %d words. `lfmmi graph` stores one to reuse.", size)
        return build_decoding_graph(description.lang, word_lm)
    if config.transition_model is not None:
        words = config.words or Path(config.graph).with_name("words.txt")
        graph = read_kaldi_graph(config.graph, config.transition_model, words)
    else:
        graph = DecodingGraph.load(config.graph)
    graph.check_model(description.num_classes, description.lang)
    return graph
