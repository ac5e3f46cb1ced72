"""Decoding through a graph of the lexicon and a word LM, into lattices."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from torch import Tensor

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
from lfmmi.lm.load import has_arpa_name, read_word_lm
from lfmmi.models.base import Outputs
from lfmmi.models.checkpoint import System
from lfmmi.recognizer.searches.base import Search, sound_lengths
from lfmmi.recognizer.searches.config import DecodeConfig
from lfmmi.recognizer.searches.graph_cache import cached_decoding_graph
from lfmmi.recognizer.searches.rescoring_lm import load_rescoring_lm
from lfmmi.support.arrays import Floats
from lfmmi.text.words import letter_case

logger = logging.getLogger(__name__)

_MANY_WORDS = 5000  # From about here, building a graph is a wait.
_BEAMS = ("beam", "max_active", "min_active", "lattice_beam")
_SHAPE_LATTICES = (*_BEAMS, "silence_penalty")

_Rescored = tuple[Lattice, Floats | None]  # With the costs of `rescore_lm`, if there is one.


@dataclass(frozen=True)
class LatticeTranscription(Transcription):
    lattice: Lattice = field(kw_only=True, compare=False)


class GraphSearch(Search):
    method = "graph"

    def __init__(self, system: System, config: DecodeConfig) -> None:
        super().__init__(system, config)
        self._graph, self._phrases = _with_new_words(_graph(system, config), system, config)
        self._decoder()  # It checks the numbers.
        self._lm = None
        if config.rescore_lm is not None:
            self._lm = load_rescoring_lm(config, self._graph.words)
        self._warned = False

    @classmethod
    def suits(cls, system: System, config: DecodeConfig) -> bool:
        return system.lang is not None or bool(config.graph)

    @cached_property
    def case(self) -> str | None:
        return letter_case(self._graph.words)

    def words_only(self) -> Search:
        return self if self._lm else self.varied(lattice_beam=0.0)

    def sweep(self, outputs: Outputs, grid: Sequence[Mapping[str, float]]) -> list[list[str]]:
        """Decode once for each choice of beams. The weights only rank the lattices' paths."""
        lengths, texts = sound_lengths(outputs), []
        decoded: dict[tuple[tuple[str, float], ...], list[_Rescored]] = {}
        for point in grid:
            search = self.varied(**point)
            search._decoder()  # It checks the numbers.
            # With no lattice there is nothing to rank, so each point is decoded.
            ranked = point.keys() - _SHAPE_LATTICES if search.config.lattice_beam else ()
            own = {k: v for k, v in point.items() if k not in ranked}
            if (key := tuple(own.items())) not in decoded:
                decoded[key] = self.varied(**own)._lattices(outputs.scores, lengths)
            texts.append([search._weighted(*each).best().text for each in decoded[key]])
        return texts

    def _keys(self) -> list[str]:
        config = self.config
        files = ["lm"] if config.graph is None else ["graph"]
        files += ["lm_order"] if config.lm and not has_arpa_name(config.lm) else []
        files += ["transition_model", "words"] if config.graph and config.transition_model else []
        keys = [*(key for key in files if getattr(config, key)), *_BEAMS]
        keys += ["lm_weight", "insertion_penalty", "confidence_scale"]
        keys += ["silence_penalty"] if self._silence_starts() else []
        keys += ["rescore_lm", "rescore_weight"] if config.rescore_lm else []
        keys += ["phrases", "phrase_weight"] if config.phrases else []
        return keys + [k for k in ("spelling_cost", "nbest") if getattr(config, k) is not None]

    def _decode(self, scores: Tensor, lengths: Tensor) -> list[Transcription]:
        lattices = self._lattices(scores, lengths)
        return [self._transcription(self._weighted(*each)) for each in lattices]

    def _decoder(self) -> GraphDecoder:
        keys = (*_BEAMS, "lm_weight", "insertion_penalty")
        settings = {key: getattr(self.config, key) for key in keys}
        return GraphDecoder(self._graph, phrases=self._phrases, **settings)

    def _silence_starts(self) -> list[int]:
        """The columns that a pause's first frame reads. Only the chain topology has such."""
        lang = self.system.lang
        if lang is None or lang.topology != "chain" or lang.units.separator:
            return []
        return [column for column in self._graph.fillers if column % 2 == 0]

    def _lattices(self, scores: Tensor, lengths: Tensor) -> list[_Rescored]:
        if self.config.silence_penalty:
            # In the scores, not the graph: a stored graph takes it, and rescoring keeps it.
            scores = scores.clone()
            scores[:, :, self._silence_starts()] -= self.config.silence_penalty
        rows = zip(scores.detach().cpu().float().numpy(), lengths.tolist(), strict=True)
        lattices = self._decoder().lattices(row[:length] for row, length in rows)
        beam = min((each.beam for each in lattices if each.reached_final), default=math.inf)
        if beam < self.config.lattice_beam and not self._warned:
            logger.info("Lattices that would be too large get a narrower beam, such as %.1f.", beam)
            self._warned = True
        if self.config.spelling_cost is not None:
            assert self.system.lang is not None
            lattices = [spell_words(each, self.system.lang) for each in lattices]
        if self._lm is None:
            return [(each, None) for each in lattices]
        self._lm.to(scores.device)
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
    graph: DecodingGraph, system: System, config: DecodeConfig
) -> tuple[DecodingGraph, PhraseTrie | None]:
    """Add the phrases' words that the graph lacks, and with `spelling_cost` any OOV word."""
    path, lang, known = config.phrases, system.lang, set(graph.words)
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


def _graph(system: System, config: DecodeConfig) -> DecodingGraph:
    if config.graph is None:
        word_lm = system.word_lm
        if config.lm is not None:
            word_lm = read_word_lm(config.lm, order=config.lm_order)
        if word_lm is None:
            raise InputError("The checkpoint holds no word LM. Give decode.lm=FILE.arpa.")
        assert system.lang is not None
        if system.cache_dir is not None:
            return cached_decoding_graph(system.lang, word_lm, system.cache_dir)
        if (size := len(word_lm.words)) > _MANY_WORDS:
            logger.info("Building the graph of %d words. `lfmmi graph` stores one to reuse.", size)
        return build_decoding_graph(system.lang, word_lm)
    if config.lm is not None:
        raise InputError("decode.graph has its own LM. Drop decode.lm, or decode.graph.")
    if config.transition_model is not None:
        words = config.words or Path(config.graph).with_name("words.txt")
        graph = read_kaldi_graph(config.graph, config.transition_model, words)
    else:
        graph = DecodingGraph.load(config.graph)
    graph.check_model(system.num_classes, system.lang)
    return graph
