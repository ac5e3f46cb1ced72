"""The words that a graph search may write: the LM's, those of phrases, or one call's vocabulary."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from lfmmi.decoding.graph.builder import (
    build_phrase_loop,
    cached_decoding_graph,
    warn_of_missing_words,
)
from lfmmi.decoding.graph.extension import GraphExtender
from lfmmi.decoding.graph.kaldi import read_kaldi_graph
from lfmmi.decoding.graph.phrases import (
    Phrases,
    PhraseTrie,
    listed_phrases,
    listed_vocabulary,
    read_phrases,
)
from lfmmi.decoding.graph.speller import Speller
from lfmmi.decoding.graph.store import DecodingGraph
from lfmmi.errors import InputError
from lfmmi.lang.word_style import WordStyle
from lfmmi.lm.load import read_word_lm
from lfmmi.models.description import Description
from lfmmi.models.exported import ExportedModel
from lfmmi.recognizer.searches.graph_config import GraphConfig
from lfmmi.text.words import in_case


class GraphWords:
    """Makes the graph and the trie of phrases for a search. It keeps what calls can share."""

    def __init__(self, description: Description, config: GraphConfig) -> None:
        self._description, self._config, self._lang = description, config, description.lang

    def with_phrases(self, entries: Sequence[str] = ()) -> tuple[DecodingGraph, PhraseTrie]:
        """The LM's words, those of the settings' phrases and `entries`, and any that is spelt."""
        graph, spelling_cost = self._graph, self._config.spelling_cost
        phrases = self._configured_phrases
        if entries:
            phrases = phrases | listed_phrases(entries, self._config.phrase_weight, self._respell)
        # A phrase with an OOV word cannot occur, which is all that a penalty could ask for.
        rewards = {
            word: weight
            for words, weight in sorted(phrases.items(), key=lambda item: item[1])
            for word in words
            if weight >= 0 and word not in graph.labels
        }
        if rewards or spelling_cost is not None:
            source = "phrases" if entries else self._phrases_name
            if self._lang is None or graph.topology == "kaldi":
                wish = "decode.spelling_cost is set"
                if rewards:
                    wish = f"{source} has {', '.join([*rewards][:10])}"
                raise InputError(
                    f"{wish}, but Kaldi's graph takes no new words. Add them in Kaldi."
                )
            spellings = self._speller.spell_or_guess(rewards, source)
            graph = self._extender.extended(spellings, rewards, spelling_cost)
        if not phrases:
            return graph, PhraseTrie.build({}, {})
        new_labels = {word: label for label, word in enumerate(rewards, len(self._graph.words) + 1)}
        return graph, PhraseTrie.build(phrases, ChainMap(new_labels, self._graph.labels))

    def with_vocabulary(
        self, vocabulary: Sequence[str], entries: Sequence[str] = ()
    ) -> tuple[DecodingGraph, PhraseTrie]:
        """Only `vocabulary`, with no LM. The phrases in `entries` favour some of it."""
        if self._lang is None:
            raise InputError(
                "vocabulary needs the model's own spellings, and one trained on imported graphs "
                "has none. Build the grammar in Kaldi."
            )
        allowed = listed_vocabulary(vocabulary, self._in_model_case)
        words = (word for phrase in allowed for word in phrase)
        spellings = self._speller.spell_or_guess(words, "vocabulary")
        graph = build_phrase_loop(self._lang, allowed, spellings)
        phrases = listed_phrases(entries, self._config.phrase_weight, graph.vocabulary.respell)
        return graph, PhraseTrie.build(phrases, graph.labels)

    @cached_property
    def _graph(self) -> DecodingGraph:
        description, config = self._description, self._config
        if config.graph is None:
            if config.lm is None and isinstance(description, ExportedModel) and description.graph:
                return description.graph
            assert self._lang is not None
            word_lm = description.word_lm
            if config.lm is not None:
                style = WordStyle.of_lang(self._lang)
                word_lm = read_word_lm(config.lm, order=config.lm_order, style=style)
            if word_lm is None:
                raise InputError("The checkpoint holds no word LM. Give decode.lm=FILE.arpa.")
            graph = cached_decoding_graph(self._lang, word_lm)
            if config.lm is not None:
                warn_of_missing_words(graph)
            return graph
        if config.transition_model is not None:
            words = config.words or Path(config.graph).with_name("words.txt")
            graph = read_kaldi_graph(config.graph, config.transition_model, words)
        else:
            graph = DecodingGraph.load(config.graph)
        graph.check_model(description.num_classes, self._lang)
        return graph

    @cached_property
    def _configured_phrases(self) -> Phrases:
        phrases, weight = self._config.phrases, self._config.phrase_weight
        if isinstance(phrases, str):
            return read_phrases(phrases, weight, self._respell)
        return listed_phrases(phrases or [], weight, self._respell)

    @property
    def _phrases_name(self) -> str:
        return self._config.phrases if isinstance(self._config.phrases, str) else "decode.phrases"

    @cached_property
    def _speller(self) -> Speller:
        assert self._lang is not None
        return Speller(self._lang)

    @cached_property
    def _extender(self) -> GraphExtender:
        assert self._lang is not None
        return GraphExtender(self._graph, self._lang)

    def _respell(self, word: str) -> str:
        """The word as the graph has it, or else in the case of the model or of the graph."""
        if word in self._graph.labels:
            return word
        word, known = self._in_model_case(word), self._graph.vocabulary
        return known.find(word) or in_case(word, known.case)

    def _in_model_case(self, word: str) -> str:
        if self._lang is None:
            return word
        return in_case(word, self._lang.case, known=self._lang.units.ids)
