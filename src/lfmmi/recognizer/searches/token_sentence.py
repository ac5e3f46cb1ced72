"""Streaming for the searches over tokens.

A greedy search follows the scores as they come, and gives the partial words and the pauses. The
search that was asked for then runs once on each sentence, so that its result, with any LM and
n-best list, is exactly the offline one.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from lfmmi.decoding.tokens.arrays import Array
from lfmmi.decoding.tokens.greedy import transducer_greedy_search
from lfmmi.formats.results import Transcription
from lfmmi.lang.lang import Lang
from lfmmi.recognizer.searches.sentence import Progress, Sentence
from lfmmi.support.arrays import Floats

if TYPE_CHECKING:
    from lfmmi.decoding.tokens.protocols import State, TransducerScorer
    from lfmmi.recognizer.searches.base import Search


class TokenSentence(Sentence):
    def __init__(self, search: Search[Any], lang: Lang) -> None:
        super().__init__()
        self._search, self._lang = search, lang
        transducer = search.network.transducer
        self._transducer = None if transducer is None else _Resuming(transducer)
        self._tokens: list[int] = []
        self._text = ""
        self._speech_end = 0  # The frame after the last that changed the text.

    def progress(self) -> Progress:
        return Progress(self._text, self.num_frames - self._speech_end, None)

    def result(self) -> Transcription:
        return self._search.decode_one(self.scores())

    def _read(self, scores: Floats) -> None:
        if not (scores < np.inf).all():
            return  # As offline, such a sentence will have no words.
        if emitted := self._greedy(scores):
            self._tokens += [token for token, _ in emitted]
            text = " ".join(self._lang.decode(self._tokens).split())
            if text != self._text:
                self._text, self._speech_end = text, self.num_frames + emitted[-1][1] + 1

    def _greedy(self, scores: Floats) -> list[tuple[int, int]]:
        """The new tokens, each with its frame within `scores` (frames, dims)."""
        network = self._search.network
        if self._transducer is not None:
            encoded = network.as_native(scores[None])
            (best,) = transducer_greedy_search(self._transducer, encoded, [len(scores)])
            return list(zip(best.tokens, best.frames, strict=True))
        # With the frame before them, a token that goes on across the join is not taken for new.
        before = self._chunks[-1][-1:] if self._chunks else scores[:0]
        joined = np.concatenate([np.nan_to_num(before), scores])
        (best,) = network.greedy_search(joined[None], np.array([len(joined)]))
        emitted = zip(best.tokens, best.frames, strict=True)
        return [(token, frame - len(before)) for token, frame in emitted if frame >= len(before)]


class _Resuming:
    """A transducer on which each greedy search starts where the one before it ended."""

    def __init__(self, scorer: TransducerScorer) -> None:
        self._scorer = scorer
        self._latest: tuple[Array, State] | None = None

    def initial_state(self, count: int, device: Any) -> State:
        return self._scorer.initial_state(count, device)

    def step(self, tokens: Array, state: State) -> tuple[Array, State]:
        is_start = int(tokens[0]) == 0  # The blank is read only as the start symbol.
        if self._latest is None or not is_start:
            self._latest = self._scorer.step(tokens, state)
        return self._latest

    def join(self, encoded: Array, prediction: Array) -> Array:
        return self._scorer.join(encoded, prediction)
