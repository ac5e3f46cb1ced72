"""One client's recognition, from its messages to their replies. It knows nothing of sockets."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from lfmmi.errors import InputError
from lfmmi.formats.results import Transcription, joined, placed
from lfmmi.server.messages import Config, partial_reply, result_reply
from lfmmi.server.phrase_list import UNKNOWN, PhraseList

if TYPE_CHECKING:
    from lfmmi.recognizer.recognizer import Recognizer
    from lfmmi.recognizer.stream.endpoints import Endpoints
    from lfmmi.recognizer.stream.stream import Stream

BYTES_PER_SAMPLE = 2


class Session:
    """It is for one thread at a time. A reset or new settings end its stream, and `start` begins
    the next, whose times carry on from there.
    """

    def __init__(self, recognizer: Recognizer, endpoints: Endpoints | None = None) -> None:
        self.config = Config()
        self._recognizer, self._endpoints = recognizer, endpoints
        self._stream: Stream | None = None
        self._phrase_list: PhraseList | None = None
        self._unsent: list[Transcription] = []
        self._seconds = 0.0  # Of all the audio so far.
        self._stream_start = 0.0

    @property
    def is_started(self) -> bool:
        return self._stream is not None

    def configure(self, settings: Any) -> None:
        """The settings apply from the next audio on. Repeating them changes nothing."""
        config = self.config.updated(settings)
        if replace(config, words=self.config.words) != self.config:
            self._end_stream()
        self.config = config

    def start(self) -> list[str]:
        """Begin a stream. Returns the words of the phrase list that had to be left out."""
        config = self.config
        options: dict[str, Any] = {}
        self._phrase_list = None
        if config.phrase_list:
            self._phrase_list = PhraseList(config.phrase_list, self._recognizer.description.lang)
            options = self._phrase_list.stream_options
        self._stream = self._recognizer.stream(
            sample_rate=config.sample_rate,
            nbest=config.max_alternatives or None,
            endpoints=self._endpoints,
            **options,
        )
        self._stream_start = self._seconds
        return self._phrase_list.left_out if self._phrase_list else []

    def accept(self, audio: bytes) -> None:
        assert self._stream is not None
        self._seconds += len(audio) / BYTES_PER_SAMPLE / self.config.sample_rate
        self._keep(self._stream.accept(audio))

    def reply(self) -> str:
        """The sentences that have ended since the last reply, as one; or else the partial words."""
        if self._unsent:
            return self._result()
        partial = self._stream.partial if self._stream else ""
        if self._phrase_list:
            partial = self._phrase_list.rewritten_text(partial)
        return partial_reply(partial)

    def final_reply(self) -> str:
        """The reply to `eof` or `reset`, which is a result even if it has no words."""
        self._end_stream()
        return self._result()

    def _end_stream(self) -> None:
        if self._stream is not None:
            self._keep(self._stream.finish())
            self._stream = None

    def _keep(self, sentences: list[Transcription]) -> None:
        for sentence in sentences:
            if self._phrase_list:
                sentence = self._phrase_list.rewritten(sentence)
            self._unsent.append(placed(sentence, self._stream_start, math.inf))

    def _result(self) -> str:
        sentences, self._unsent = self._unsent, []
        return result_reply(joined(sentences, self.config.max_alternatives), self.config)


def warm_up(recognizer: Recognizer) -> None:
    """Load and compile what clients may ask for, so that none of them waits for it."""
    noise = np.random.default_rng(0).integers(-3000, 3000, 16000).astype("<i2").tobytes()

    def recognize(**settings: Any) -> None:
        session = Session(recognizer)
        session.configure(settings)
        session.start()
        session.accept(noise)
        session.final_reply()

    recognize()
    word_lm = recognizer.description.word_lm
    # Made-up words, so that the G2P runs. The doubled ones are in the model's own script.
    words = ["ababab", *(2 * word[:20] for word in (word_lm.vocabulary[-3:] if word_lm else []))]
    for settings in (
        {"max_alternatives": 2},
        {"phrase_list": words},
        {"phrase_list": [*words, UNKNOWN]},
    ):
        with suppress(InputError):  # This model cannot do it, as a client that asks will be told.
            recognize(**settings)
