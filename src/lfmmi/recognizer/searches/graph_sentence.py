"""Streaming for the graph search, whose tokens carry over from one chunk of frames to the next."""

from __future__ import annotations

import math
from typing import Any, Protocol

import numpy as np

from lfmmi.decoding.graph.decoder import GraphDecoder
from lfmmi.decoding.graph.spelling import OOV_WORD
from lfmmi.decoding.lattices.lattice import Lattice
from lfmmi.formats.results import Transcription
from lfmmi.lang.topology import continues
from lfmmi.models.description import Description
from lfmmi.recognizer.searches.sentence import Progress, Sentence
from lfmmi.support.arrays import Floats, Ints

# Kaldi's graphs do not say which columns are silence. A word ends within so long of its label.
_LONGEST_WORD_SECONDS = 1.0


class _GraphSearch(Protocol):
    """What a sentence needs of the `GraphSearch` that makes it."""

    description: Description

    def penalized(self, scores: Any) -> Floats: ...

    def transcription_of(self, lattice: Lattice, scores: Floats) -> Transcription: ...


class GraphSentence(Sentence):
    def __init__(self, search: _GraphSearch, decoder: GraphDecoder, is_first: bool) -> None:
        super().__init__()
        self._search, self._graph = search, decoder.graph
        self._stream = decoder.stream(compact=True)
        self._is_speech = np.ones(self._graph.num_classes, bool)
        self._is_speech[self._graph.fillers] = False
        lang = search.description.lang
        self._is_between_words = not is_first and lang is not None and bool(lang.units.separator)

    def progress(self) -> Progress:
        labels, columns = self._stream.leading_path()
        (word_links,) = labels.nonzero()
        words = [self._graph.words[label - 1] for label in labels[word_links].tolist()]
        is_frame = columns >= 0
        columns, label_ends = columns[is_frame], is_frame.cumsum()[word_links]
        if OOV_WORD in words:
            words = self._spelt(words, columns, label_ends)
        silent_frames = max(self.num_frames - self._speech_end(columns, label_ends), 0)
        end_cost = self._stream.end_cost() if words and silent_frames else math.inf
        return Progress(" ".join(words), silent_frames, end_cost)

    def result(self) -> Transcription:
        scores = self.scores() if self.num_frames else np.zeros((0, self._graph.num_classes))
        return self._search.transcription_of(self._stream.lattice(), scores)

    def _read(self, scores: Floats) -> None:
        if self._is_between_words and self._graph.fillers:
            scores = self._without_leading_separator(scores)
        self._stream.advance(self._search.penalized(scores))

    def _without_leading_separator(self, scores: Floats) -> Floats:
        """The network knows of no endpoint, and writes a separator after the last sentence. No
        sentence starts with one, so until speech begins, silence scores as well as it does.
        """
        is_gap = np.logical_and.accumulate(~self._is_speech[scores.argmax(1)])
        self._is_between_words = bool(is_gap.all())
        best = scores.max(1, keepdims=True)
        return np.where(is_gap[:, None] & ~self._is_speech, best, scores)

    def _speech_end(self, columns: Ints, label_ends: Ints) -> int:
        """The frame after the last of speech, given (frames,) columns and (words,) label ends."""
        if self._graph.fillers:
            (speech,) = self._is_speech[columns].nonzero()
            return int(speech[-1]) + 1 if len(speech) else 0
        word_frames = round(_LONGEST_WORD_SECONDS / self._search.description.frame_seconds)
        return int(label_ends[-1]) + word_frames if len(label_ends) else 0

    def _spelt(self, words: list[str], columns: Ints, label_ends: Ints) -> list[str]:
        """The words, with each `OOV_WORD` as its frames spell it."""
        lang = self._search.description.lang
        assert lang is not None
        tokens = lang.hmm.column_tokens[columns] * ~continues(lang.topology, columns)
        return [
            lang.units.decode(own[own > 0].tolist()) if word == OOV_WORD else word
            for word, own in zip(words, np.split(tokens, label_ends), strict=False)
        ]
