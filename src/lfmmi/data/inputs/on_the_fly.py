"""Features computed from the audio for every batch.

Batches are planned before any features exist. So each utterance's number of samples is measured
once and cached, in 32 bytes, and its frames at any speed are worked out from that.
"""

from __future__ import annotations

from bisect import bisect_right
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lfmmi.audio.features import FEATURES_VERSION, Extractor, FeatureConfig, Matrix
from lfmmi.audio.resampling import resample, resampled_lengths
from lfmmi.data.batching.workers import one_thread
from lfmmi.data.columns import Lazy
from lfmmi.data.corpus import Split
from lfmmi.data.inputs.cached import Features, FeatureSource, load_samples, speed_percents
from lfmmi.data.inputs.transforms import AudioAugmenter
from lfmmi.data.shards import Records, ShardRecord
from lfmmi.errors import InputError

Integers = NDArray[np.int64]


class OnTheFlySource(FeatureSource):
    """Gives the same features as the cache would, but in full precision."""

    def __init__(
        self,
        split: Split,
        config: FeatureConfig,
        cache_dir: Path,
        jobs: int | None = None,
        augmenter: AudioAugmenter | None = None,
    ) -> None:
        super().__init__(split, config, cache_dir, jobs)
        self._augmenter = augmenter
        self._extractor = Extractor(config)
        self._measured = Records(
            self._shards.bounds,
            self._shards.paths(cache_dir / "lengths", f"{FEATURES_VERSION} samples and rate"),
            partial(_measure, split),
            jobs=jobs,
            description=f"Measuring the audio of {split.name}",
        )

    def at_speed(self, speeds: ArrayLike = 1.0, *, compact: bool = False) -> Features:
        percents = speed_percents(speeds, len(self._split))
        samples = resampled_lengths(self._measured.lengths, percents, 100)
        samples = resampled_lengths(samples, self._measured.flags, self._extractor.sample_rate)
        compute = partial(self._compute, percents)
        return Features(Lazy(len(samples), compute), self._frames(samples), augmented=compute)

    def _compute(self, percents: NDArray[np.int32], row: int, epoch: int | None = None) -> Matrix:
        new_rate = self._extractor.sample_rate
        with one_thread():
            samples, rate = load_samples(self._split, row)
            samples = resample(resample(samples, percents.item(row), 100), rate, new_rate)
            if epoch is not None and self._augmenter is not None:
                try:
                    samples = self._augmenter(samples, new_rate, self._split.ids[row], epoch)
                except InputError as error:
                    raise self._split.utterance_error(row, error) from None
            return self._extractor(samples, new_rate)

    def _frames(self, samples: Integers) -> Integers:
        """(utterances,) the frames that so many samples give."""
        step, hop, frames = self._framing
        counts = (frames + (samples - step) // hop).clip(0)
        counts[samples < self._extractor.min_samples] = 0
        if self._count_frames(int(samples.max())) != counts.max():
            raise InputError(
                f"features.kind={self._config.kind} does not make a frame for each fixed number of "
                "samples, so it cannot be computed on the fly. Unset loader.on_the_fly and the "
                "augmentation of audio."
            )
        return counts

    @cached_property
    def _framing(self) -> tuple[int, int, int]:
        """A number of samples at which a frame is added, the hop, and the frames at that number.

        It is found by trial, since a registered kind does not state it.
        """
        rate = self._extractor.sample_rate

        def next_step(start: int) -> int:
            return start + bisect_right(
                range(start, start + rate), self._count_frames(start), key=self._count_frames
            )

        step = next_step(rate)
        return step, next_step(step) - step, self._count_frames(step)

    def _count_frames(self, samples: int) -> int:
        return len(self._extractor(np.zeros(samples, np.float32), self._extractor.sample_rate))


def _measure(split: Split, row: int) -> ShardRecord:
    """A record whose length is the number of samples, and whose flag is their rate."""
    samples, rate = load_samples(split, row)
    return ShardRecord(b"", len(samples), rate)
