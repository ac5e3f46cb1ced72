"""From a stream's samples to its sentences: by the search's endpoints, or else by loudness."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

from lfmmi.audio.feature_stream import FeatureStream
from lfmmi.audio.features import Extractor
from lfmmi.audio.pause_cutter import PauseCutter
from lfmmi.audio.samples import Samples
from lfmmi.formats.results import Transcription, placed
from lfmmi.recognizer.searches.base import Search
from lfmmi.recognizer.stream.endpoints import Endpoints
from lfmmi.recognizer.stream.scores import ScoreStream
from lfmmi.support.arrays import Floats

# The end of a pause may be the start of a word, so the next sentence reads this much of it again.
_OVERLAP_SECONDS = 0.3


class LiveSentences:
    """Searches the scores as they come, and ends a sentence where the best path pauses."""

    def __init__(
        self, extractor: Extractor, search: Search[Any], sample_rate: int, endpoints: Endpoints
    ) -> None:
        description = search.description
        assert description.traits.context is not None
        self._search, self._endpoints, self._rate = search, endpoints, sample_rate
        self._frame_seconds = description.frame_seconds
        self._features = FeatureStream(extractor, sample_rate)
        self._scores = ScoreStream(
            search.network.scores, description.subsampling, description.traits.context
        )
        self._sentence = search.start_sentence(is_first=True)
        self._first_frame = 0  # The sentence's, in the stream.
        self._num_samples = 0
        self.partial = ""

    def accept(self, samples: Samples, *, last: bool = False) -> list[Transcription]:
        self._num_samples += len(samples)
        scores = self._scores.accept(self._features.accept(samples, last=last), last=last)
        if scores is not None:
            self._sentence.advance(scores)
        if last:
            self.partial = ""
            return [self._placed(self._sentence.result())] if self._sentence.num_frames else []
        return [] if scores is None else self._end_if_due()

    def _end_if_due(self) -> list[Transcription]:
        sentence, endpoints = self._sentence, self._endpoints
        progress = sentence.progress()
        self.partial = progress.text
        seconds = sentence.num_frames * self._frame_seconds
        silence = progress.silent_frames * self._frame_seconds
        needed = endpoints.no_speech
        if progress.text:
            needed = endpoints.pause_needed(seconds, progress.end_cost)
        if silence >= needed:
            result = sentence.result()
            overlap = min(progress.silent_frames, round(_OVERLAP_SECONDS / self._frame_seconds))
            cut = sentence.num_frames - overlap
            if result.words:  # The best whole sentence need not be the best path so far.
                cut = max(cut, round(result.words[-1].end / self._frame_seconds))
        elif seconds >= endpoints.max_sentence:
            cut = self._late_gap(sentence.result())
            shorter = self._search.start_sentence(is_first=self._first_frame == 0)
            shorter.advance(sentence.scores()[:cut])
            result = shorter.result()
        else:
            return []
        result = self._placed(result)
        self._restart(sentence.scores()[cut:], cut)
        return [result]

    def _late_gap(self, result: Transcription) -> int:
        """The frame in the widest gap between words in the sentence's last quarter, or its end."""
        frames = self._sentence.num_frames
        gaps = []
        for before, after in pairwise(result.words):
            end, start = (round(time / self._frame_seconds) for time in (before.end, after.start))
            if end >= 0.75 * frames:
                gaps.append((start - end, (start + end) // 2))
        return max(gaps, default=(0, frames))[1]

    def _restart(self, scores: Floats, skipped_frames: int) -> None:
        """Begin the next sentence with `scores` (frames, dims), so many frames after this one."""
        self._first_frame += skipped_frames
        self._sentence, self.partial = self._search.start_sentence(is_first=False), ""
        if len(scores):
            self._sentence.advance(scores)
            self.partial = self._sentence.progress().text

    def _placed(self, result: Transcription) -> Transcription:
        start = self._first_frame * self._frame_seconds
        return placed(result, start, self._num_samples / self._rate)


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
