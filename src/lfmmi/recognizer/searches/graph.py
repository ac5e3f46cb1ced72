"""Decoding through a graph of the lexicon and a word LM."""

import logging
from pathlib import Path

from torch import Tensor

from lfmmi.checkpoint import System
from lfmmi.decoding.graph_builder import build_decoding_graph
from lfmmi.decoding.graph_decoder import GraphDecoder
from lfmmi.decoding.graph_kaldi import read_kaldi_graph
from lfmmi.decoding.graph_store import DecodingGraph
from lfmmi.errors import InputError
from lfmmi.lang.word_lm import has_arpa_name, read_word_lm
from lfmmi.recognizer.results import Transcription
from lfmmi.recognizer.searches.base import Search
from lfmmi.recognizer.searches.config import SWEEPABLE, DecodeConfig

logger = logging.getLogger(__name__)

_MANY_WORDS = 5000  # From about here, building a graph is a wait.


class GraphSearch(Search):
    method = "graph"

    def __init__(self, system: System, config: DecodeConfig) -> None:
        super().__init__(system, config)
        self._graph = _graph(system, config)

    @classmethod
    def suits(cls, system: System, config: DecodeConfig) -> bool:
        return system.lang is not None or bool(config.graph)

    def _keys(self) -> list[str]:
        config = self.config
        files = ["lm"] if config.graph is None else ["graph"]
        files += ["lm_order"] if config.lm and not has_arpa_name(config.lm) else []
        files += ["transition_model", "words"] if config.graph and config.transition_model else []
        return [*(key for key in files if getattr(config, key)), *SWEEPABLE["graph"]]

    def _decode(self, scores: Tensor, lengths: Tensor) -> list[Transcription]:
        decoder = GraphDecoder(
            self._graph,
            beam=self.config.beam,
            max_active=self.config.max_active,
            lm_weight=self.config.lm_weight,
            insertion_penalty=self.config.insertion_penalty,
        )
        found = []
        for row, length in zip(scores.cpu(), lengths.tolist(), strict=True):
            path = decoder.decode(row[:length])
            words = self._intervals(path.words, path.spans)
            found.append(Transcription(" ".join(path.words), words, [], path.reached_final))
        return found


def _graph(system: System, config: DecodeConfig) -> DecodingGraph:
    if config.graph is None:
        word_lm = system.word_lm
        if config.lm is not None:
            word_lm = read_word_lm(config.lm, order=config.lm_order)
        if word_lm is None:
            raise InputError("The checkpoint holds no word LM. Give decode.lm=FILE.arpa.")
        assert system.lang is not None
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
