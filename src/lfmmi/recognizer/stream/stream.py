"""One stream of audio, taken in pieces of any size."""

from __future__ import annotations

import os
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lfmmi.audio.features import Extractor
from lfmmi.audio.samples import MAX_SAMPLE_RATE, MIN_SAMPLE_RATE, Samples, as_floats
from lfmmi.errors import InputError
from lfmmi.formats.results import Transcription
from lfmmi.recognizer.searches.base import Search
from lfmmi.recognizer.stream.endpoints import Endpoints
from lfmmi.recognizer.stream.sentences import LiveSentences, WholeSentences
from lfmmi.support.settings import check_number

Piece = bytes | bytearray | memoryview | ArrayLike

_MAX_CHANNELS = 32
_PCM_STEP = np.float32(2**-15)


class Stream:
    """Recognises audio as it arrives. `Recognizer.stream` returns one, for one thread at a time.

    The results do not depend on how the audio is cut into pieces, since it is first regrouped into
    steps of a fixed length.

    Example:
        stream = recognizer.stream(sample_rate=16000)
        for samples in microphone:
            for sentence in stream.accept(samples):
                print(sentence.text)
        remaining = stream.finish()
    """

    def __init__(
        self,
        extractor: Extractor,
        search: Search[Any],
        sample_rate: int,
        endpoints: Endpoints,
        step: float,
    ) -> None:
        check_number("sample_rate", sample_rate, MIN_SAMPLE_RATE, MAX_SAMPLE_RATE)
        check_number("step", step, 0.01, 2)
        if not isinstance(endpoints, Endpoints):
            raise InputError(f"endpoints is {endpoints!r}. Give an lfmmi.Endpoints(pause=...).")
        self.sample_rate = int(sample_rate)
        is_live = extractor.can_stream and search.description.traits.context is not None
        self._sentences: LiveSentences | WholeSentences
        if is_live:
            self._sentences = LiveSentences(extractor, search, self.sample_rate, endpoints, step)
        else:
            self._sentences = WholeSentences(extractor, search, self.sample_rate, endpoints)
        self._step = np.empty(round(step * self.sample_rate), np.float32)
        self._filled = 0
        self._odd_byte = b""
        self._is_finished = False

    @property
    def partial(self) -> str:
        """The words so far of the sentence that has not ended. They may yet change."""
        return self._sentences.partial

    def accept(self, samples: Piece) -> list[Transcription]:
        """Take the next audio, and return the sentences that ended in it.

        Their words' times count from the start of the stream.

        Args:
            samples: bytes of 16-bit little-endian mono PCM; or (samples,) or (samples, channels)
                of floats in [-1, 1], int16 or int32. Channels are averaged.
        """
        self._check_open()
        rest = self._as_samples(samples)
        sentences = []
        while len(rest) >= (room := len(self._step) - self._filled):
            self._step[self._filled :], rest = rest[:room], rest[room:]
            self._filled = 0
            sentences += self._sentences.accept(self._step)
        self._step[self._filled : self._filled + len(rest)] = rest
        self._filled += len(rest)
        return _with_words(sentences)

    def finish(self) -> list[Transcription]:
        """End the audio, and return the remaining sentences. The stream then takes no more."""
        if self._is_finished:
            return []
        self._is_finished = True
        return _with_words(self._sentences.accept(self._step[: self._filled], last=True))

    def _check_open(self) -> None:
        if self._is_finished:
            raise InputError("This stream has finished. Start another with recognizer.stream().")

    def _as_samples(self, piece: Piece) -> Samples:
        if isinstance(piece, memoryview) and piece.itemsize > 1:
            piece = np.asarray(piece)
        if isinstance(piece, bytes | bytearray | memoryview):
            data = self._odd_byte + bytes(piece)
            self._odd_byte = data[len(data) // 2 * 2 :]
            return np.frombuffer(data, "<i2", len(data) // 2) * _PCM_STEP
        if isinstance(piece, str | os.PathLike):
            raise InputError("A stream takes samples or bytes. Give a file to `transcribe`.")
        samples = as_floats(piece)
        if samples.ndim == 1:
            return samples
        if not 0 < samples.shape[1] <= _MAX_CHANNELS:
            raise InputError(
                f"A piece of shape {samples.shape} is not (samples, channels). Transpose it."
            )
        return samples.mean(1)


def _with_words(sentences: list[Transcription]) -> list[Transcription]:
    return [sentence for sentence in sentences if sentence.text]
