"""Features of audio that arrives bit by bit, equal to those of the whole recording."""

from __future__ import annotations

import numpy as np

from lfmmi.audio.features import Extractor, Matrix, dither_generator
from lfmmi.audio.resampling import ResamplingStream
from lfmmi.audio.running_mean import RunningMean
from lfmmi.audio.samples import Samples


class FeatureStream:
    """Each frame is returned as soon as its last sample is known. The extractor must stream.

    Attributes:
        frame_shift: the true seconds between frames. A shift is a whole number of samples, so at
            a rate such as 11,025 Hz it is not quite the configured one.
    """

    def __init__(self, extractor: Extractor, sample_rate: int) -> None:
        assert extractor.can_stream and extractor.filterbank is not None
        self._extractor, self._filterbank = extractor, extractor.filterbank
        self._resampler = ResamplingStream(sample_rate, extractor.sample_rate)
        self.frame_shift = self._filterbank.framing.shift / self._resampler.output_rate
        self._dither = dither_generator()
        self._running_mean = None
        if extractor.config.normalize == "running_mean":
            self._running_mean = RunningMean(extractor.dims)
        self._held = np.zeros(0, np.float32)  # The latest samples, resampled and scaled.
        self._num_samples = self._num_frames = 0

    def accept(self, samples: Samples, *, last: bool = False) -> Matrix:
        """The next (samples,) in [-1, 1] to the next (frames, dims). `last` ends the audio."""
        wave = self._resampler.accept(samples, last=last)
        scaled = self._extractor.scaled(wave, self._dither.standard_normal(len(wave), np.float32))
        held = self._held = np.concatenate([self._held, scaled])
        self._num_samples += len(wave)

        framing, total = self._filterbank.framing, self._num_samples
        ready = framing.count(total) if last else framing.count_complete(total)
        if total < self._extractor.min_samples or ready <= self._num_frames:
            return np.zeros((0, self._extractor.dims), np.float32)
        with np.errstate(invalid="ignore", over="ignore"):
            stretch = framing.stretch(held, total, self._num_frames, ready)
            features = self._filterbank.of_stretch(stretch)
            if self._running_mean is not None:
                features = self._running_mean(features)
        self._num_frames = ready
        # This covers the next frame's start, and what the audio's end may mirror.
        self._held = held[-2 * max(framing.length, framing.shift) :]
        return features
