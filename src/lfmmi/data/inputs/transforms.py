"""Augmentation of one utterance's audio, drawn from the seed, the epoch and its id alone."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from numpy.random import Generator

from lfmmi.audio.samples import Samples
from lfmmi.data.inputs.augment import AugmentConfig, utterance_rng
from lfmmi.data.inputs.effects import add_noise, reverberate, simulate_rir
from lfmmi.data.sources.lhotse.clips import Clips
from lfmmi.errors import InputError

# Each step has a stream of its own, so that turning one on leaves the others' draws as they were.
_FIRST_STREAM = 100
_MAX_RIR_SECONDS = 10


class AudioAugmenter:
    """Reverberation, noise, volume, and then the user's transforms."""

    def __init__(self, config: AugmentConfig, seed: int, cache_dir: Path) -> None:
        self._config, self._seed = config, seed
        self._noises = self._rirs = None
        if config.noise is not None:
            self._noises = Clips(config.noise, "augment.noise", cache_dir)
        simulated = isinstance(config.reverb, str) and config.reverb == "simulated"
        if config.reverb is not None and not simulated:
            self._rirs = Clips(config.reverb, "augment.reverb", cache_dir)

    def __call__(self, samples: Samples, rate: int, key: str, epoch: int) -> Samples:
        """Augment (samples,), keeping their number."""
        steps = (self._reverb, self._noise, self._volume, *self._config.transforms)
        for stream, step in enumerate(steps, _FIRST_STREAM):
            rng = utterance_rng(self._seed, epoch, stream, key)
            changed = np.asarray(step(samples, rate, rng), np.float32)
            if changed.shape != samples.shape or not np.isfinite(changed).all():
                raise InputError(
                    f"augment.transforms: {step!r} made shape {changed.shape} of {samples.shape}, "
                    "or NaN or infinity. Return as many finite samples as were given: batches are "
                    "planned from the lengths. augment.speeds changes the speed."
                )
            samples = changed
        return samples

    def _reverb(self, samples: Samples, rate: int, rng: Generator) -> Samples:
        if self._config.reverb is None or rng.random() >= self._config.reverb_probability:
            return samples
        if self._rirs is None:
            return reverberate(samples, simulate_rir(rate, rng))
        index = int(rng.integers(len(self._rirs)))
        rir = self._rirs.load(index, 0, _MAX_RIR_SECONDS, rate)
        if not rir.any():
            raise InputError(f"augment.reverb: response {index + 1} is silent. Remove it.")
        return reverberate(samples, rir)

    def _noise(self, samples: Samples, rate: int, rng: Generator) -> Samples:
        if self._noises is None or rng.random() >= self._config.noise_probability:
            return samples
        index, duration = int(rng.integers(len(self._noises))), len(samples) / rate
        start = rng.random() * max(self._noises.durations[index] - duration, 0)
        noise = self._noises.load(index, start, duration, rate)
        least, greatest = self._config.noise_snr
        return add_noise(samples, noise, rng.uniform(least, greatest))

    def _volume(self, samples: Samples, rate: int, rng: Generator) -> Samples:
        if self._config.volume is None:
            return samples
        least, greatest = self._config.volume
        return samples * np.float32(rng.uniform(least, greatest))
