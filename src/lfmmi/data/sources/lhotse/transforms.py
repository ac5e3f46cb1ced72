"""Replacements for those of Lhotse's audio transforms that need torchaudio or SciPy.

Lhotse finds a transform by its class's name, so defining one here registers it.
"""

import zlib
from dataclasses import dataclass

import numpy as np
from lhotse.augmentation import Resample, ReverbWithImpulseResponse, Speed, Tempo

from lfmmi.audio.resampling import resample
from lfmmi.audio.samples import Samples
from lfmmi.data.inputs.effects import change_tempo, reverberate, simulate_rir

_FACTORS = (0.1, 10)


@dataclass
class LfmmiResample(Resample):
    """The filter that Lhotse takes when torchaudio is installed."""

    def __call__(self, samples: Samples, *_: object, **__: object) -> Samples:
        rates = self.source_sampling_rate, self.target_sampling_rate
        return np.stack([resample(channel, *rates) for channel in samples])


@dataclass
class LfmmiSpeed(Speed):
    """Lhotse's own takes half a minute on a factor such as 1.0371."""

    def __call__(self, samples: Samples, sampling_rate: int) -> Samples:
        played = round(sampling_rate * _checked(self.factor))
        return np.stack([resample(channel, played, sampling_rate) for channel in samples])


@dataclass
class LfmmiTempo(Tempo):
    """The method of SoX's `tempo`, which Lhotse calls, though not the same samples."""

    def __call__(self, samples: Samples, sampling_rate: int) -> Samples:
        factor = _checked(self.factor)
        return np.stack([change_tempo(channel, sampling_rate, factor) for channel in samples])


@dataclass
class LfmmiReverb(ReverbWithImpulseResponse):
    """Lhotse's simulated room differs at each load, which would break caches and exact resume."""

    def __call__(self, samples: Samples, sampling_rate: int) -> Samples:
        if self.rir is not None:
            return super().__call__(samples, sampling_rate)
        seed = getattr(self.rir_generator, "room_seed", None)
        random = np.random.default_rng(zlib.crc32(samples.tobytes()) if seed is None else seed)
        rir = simulate_rir(sampling_rate, random)
        return np.stack([reverberate(channel, rir) for channel in samples])


# The name of each of our classes, by the name of Lhotse's.
REPLACEMENTS = {
    ours.__bases__[0].__name__: ours.__name__
    for ours in (LfmmiResample, LfmmiSpeed, LfmmiTempo, LfmmiReverb)
}


def _checked(factor: float) -> float:
    if not _FACTORS[0] <= factor <= _FACTORS[1]:
        raise ValueError(f"a speed or tempo of {factor}, outside {_FACTORS[0]} to {_FACTORS[1]}")
    return factor
