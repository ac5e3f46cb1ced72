"""From a stream's samples to its sentences: by the search's endpoints, or else by loudness."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise
from typing import Any

from lfmmi.audio.background import BackgroundDetector
from lfmmi.audio.feature_stream import FeatureStream
from lfmmi.audio.features import Extractor
from lfmmi.audio.pause_cutter import PauseCutter
from lfmmi.audio.samples import Samples
from lfmmi.formats.results import Transcription, placed
from lfmmi.recognizer.searches.base import Search
from lfmmi.recognizer.searches.sentence import Progress
from lfmmi.recognizer.stream.endpoints import Endpoints
from lfmmi.recognizer.stream.scores import ScoreStream
from lfmmi.support.arrays import Floats

# The end of a pause may be the start of a word, so the next sentence reads this much of it again.
_OVERLAP_SECONDS = 0.3
_NO_PROGRESS = Progress("", 0, None)


class LiveSentences:
    """Searches the scores as they come, and ends a sentence where the best path pauses.

    The middle of a long, steady pause is kept from the search, so a sentence's frames need not be
    consecutive in the stream.
    """

    def __init__(
        self,
        extractor: Extractor,
        search: Search[Any],
        sample_rate: int,
        endpoints: Endpoints,
        step: float,
    ) -> None:
        description = search.description
        context = description.traits.context
        assert context is not None
        self._search, self._endpoints, self._rate = search, endpoints, sample_rate
        self._frame_seconds = description.frame_seconds
        self._features = FeatureStream(extractor, sample_rate)
        # Over a long stream, the search's rounded frame length would drift from the clock.
        self._true_frame_seconds = self._features.frame_shift * description.subsampling
        self._scores = ScoreStream(
            search.network.continued_scores, description.subsampling, context
        )
        look_ahead = context[1] * description.features.frame_shift
        self._background = BackgroundDetector(sample_rate, step + look_ahead)
        self._num_samples = 0
        self._is_first = True
        self._sentence = search.start_sentence(is_first=True)
        self._frames: list[int] = []  # The stream's number for each of the sentence's frames.
        self._progress = _NO_PROGRESS

    @property
    def partial(self) -> str:
        return self._progress.text

    def accept(self, samples: Samples, *, last: bool = False) -> list[Transcription]:
        self._num_samples += len(samples)
        features, first = self._features.accept(samples, last=last), self._scores.num_frames
        scores = self._scores.accept(
            features, last=last, skip=self._background.is_background(samples)
        )
        if scores is not None:
            self._read(scores, range(first, first + len(scores)))
        if not self._frames:
            return []
        if last:
            result, self._progress = self._result(), _NO_PROGRESS
            return [self._placed(result)]
        return self._end_if_due()

    def _read(self, scores: Floats, frames: Iterable[int]) -> None:
        self._sentence.advance(scores)
        self._frames += frames
        self._progress = self._sentence.progress()

    def _result(self) -> Transcription:
        """Silence has no words, though an LM that knows no empty sentence would put one there."""
        if not self._progress.text and self._progress.silent_frames >= len(self._frames):
            return Transcription("", [], [])
        return self._sentence.result()

    def _end_if_due(self) -> list[Transcription]:
        sentence, frames, endpoints = self._sentence, self._frames, self._endpoints
        text, silent_frames, end_cost = self._progress
        now, spoken = self._scores.num_frames, frames[: len(frames) - silent_frames]
        speech_end = spoken[-1] + 1 if spoken else frames[0]
        seconds = (now - frames[0]) * self._frame_seconds
        silence = (now - speech_end) * self._frame_seconds
        if silence >= (endpoints.pause_needed(seconds, end_cost) if text else endpoints.no_speech):
            result = self._result()
            again = _OVERLAP_SECONDS
            if end_cost is None:
                # A search over tokens counts silence from where the last one began. It may have
                # lasted some frames more, and would be written a second time.
                again = min(again, silence / 2)
            overlap = bisect_left(frames, now - self._in_frames(again))
            # The best whole sentence may end later than the best path so far does.
            words_end = self._in_frames(result.words[-1].end) if result.words else 0
            cut = max(overlap, len(spoken), words_end)
        elif seconds >= endpoints.max_sentence:
            result = self._result()
            cut = self._late_gap(result)
            result = self._up_to(cut, result)
        else:
            return []
        result = self._placed(result)
        self._is_first, self._frames, self._progress = False, [], _NO_PROGRESS
        self._sentence = self._search.start_sentence(is_first=False)
        if cut < len(frames):
            self._read(sentence.scores()[cut:], frames[cut:])
        return [result]

    def _late_gap(self, result: Transcription) -> int:
        """The frame in the widest gap between words in the sentence's last quarter, or its end."""
        gaps = []
        for before, after in pairwise(result.words):
            end, start = self._in_frames(before.end), self._in_frames(after.start)
            if end >= 0.75 * len(self._frames):
                gaps.append((start - end, (start + end) // 2))
        return max(gaps, default=(0, len(self._frames)))[1]

    def _up_to(self, cut: int, result: Transcription) -> Transcription:
        """The part of the sentence's result that lies before a gap between its words."""
        if cut == len(self._frames):
            return result
        if result.alternatives:  # They have no times to be cut by, so search that part again.
            shorter = self._search.start_sentence(is_first=self._is_first)
            shorter.advance(self._sentence.scores()[:cut])
            return shorter.result()
        words = [word for word in result.words if self._in_frames(word.end) <= cut]
        return Transcription(" ".join(word.label for word in words), words, [])

    def _in_frames(self, seconds: float) -> int:
        return round(seconds / self._frame_seconds)

    def _placed(self, result: Transcription) -> Transcription:
        """With the stream's times in place of the sentence's own."""
        frames, words = self._frames, []
        for word in result.words:
            first = min(self._in_frames(word.start), len(frames) - 1)
            last = max(self._in_frames(word.end) - 1, first)
            start, end = frames[first], frames[last] + 1
            seconds = self._true_frame_seconds
            words.append(replace(word, start=start * seconds, end=end * seconds))
        return placed(replace(result, words=words), 0, self._num_samples / self._rate)


class WholeSentences:
    """For a model that needs whole utterances: decodes each stretch of sound once it has ended."""

    partial = ""

    def __init__(
        self, extractor: Extractor, search: Search[Any], sample_rate: int, endpoints: Endpoints
    ) -> None:
        self._extractor, self._search, self._rate = extractor, search, sample_rate
        self._cutter = PauseCutter(sample_rate, endpoints.pause, endpoints.max_sentence)

    def accept(self, samples: Samples, *, last: bool = False) -> list[Transcription]:
        sentences = []
        for start, piece in self._cutter.accept(samples, last=last):
            scores = self._search.network.scores(self._extractor(piece, self._rate))
            end = start + len(piece) / self._rate
            sentences.append(placed(self._search.decode_one(scores), start, end))
        return sentences
