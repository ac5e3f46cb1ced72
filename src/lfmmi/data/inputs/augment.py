"""The settings of augmentation, and the augmentation of features. Audio's is in `transforms`."""

from __future__ import annotations

import inspect
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lfmmi.audio.features import Matrix
from lfmmi.errors import InputError
from lfmmi.support.arrays import Ints
from lfmmi.support.settings import check_integer, check_number

_SILENCE_FRAMES = 10
_TEMPO_SECONDS = 0.25  # Time warping draws a new tempo about once a syllable.


@dataclass(frozen=True)
class AugmentConfig:
    """The `augment.*` settings: speed perturbation, SpecAugment and changes to the audio.

    Every draw is uniform.

    Attributes:
        speeds: In each epoch, each utterance is played at one of these speeds. `[1.0]` turns this
            off. They may have two decimals.
        freq_warp: The most that the frequency axis is warped, in mels, which imitates another
            vocal tract. Try 70. It needs `features.kind=fbank`.
        pitch_shift: The most that the pitch is moved up or down, in semitones, while the formants
            stay. Try 5. It needs `features.kind=fbank`.
        time_warp: How much faster or slower each syllable may be played, as a share of its tempo.
            Try 0.6. The utterance keeps its length. Chunks are not warped, since their numerators
            fix the times.
        freq_masks: How many bands of frequencies are hidden in each utterance (SpecAugment).
        freq_mask_fraction: The widest such band, as a share of the features.
        time_masks_per_second: How many stretches of time are hidden for each second of audio
            (SpecAugment).
        time_mask_frames: The longest such stretch, in frames.
        time_mask_fraction: A second limit on a stretch, as a share of the utterance, which spares
            short words.
        noise: Recordings of noise to mix in: a Lhotse manifest of cuts or recordings, a Shar
            folder, or in Python a `CutSet`.
        noise_snr: The least and greatest signal-to-noise ratio, in decibels.
        noise_probability: The share of utterances that get noise.
        reverb: Room impulse responses, given as `noise` is, or `simulated` for rooms with a
            reverberation time of 0.2 to 0.8 s.
        reverb_probability: The share of utterances that get reverberation.
        volume: The least and greatest factor of the amplitude, such as `[0.125,2]`. Normalising the
            features undoes nearly all of it.
        transforms: Functions of your own, each called as `transform(samples, sample_rate, rng)`
            with float32 samples and a `numpy.random.Generator`. Each returns as many samples, and
            draws only from `rng`, so that resuming is exact. Give a command each as
            `{_target_:CLASS}`.
        unlabeled_masking: The audio of `data.unlabeled` gets this many times the usual number of
            SpecAugment masks.
    """

    speeds: Sequence[float] = (0.9, 1.0, 1.1)
    freq_masks: int = 2
    freq_mask_fraction: float = 0.15
    time_masks_per_second: float = 1.0
    time_mask_frames: int = 15
    time_mask_fraction: float = 0.1
    noise: Any = None
    noise_snr: Sequence[float] = (10, 20)
    noise_probability: float = 0.5
    reverb: Any = None
    reverb_probability: float = 0.5
    volume: Sequence[float] | None = None
    transforms: Sequence[Callable[..., Any]] = ()
    unlabeled_masking: int = 2
    freq_warp: float = 0.0
    pitch_shift: float = 0.0
    time_warp: float = 0.0

    def __post_init__(self) -> None:
        if not isinstance(self.speeds, list | tuple):
            raise InputError(
                f"augment.speeds is {self.speeds!r}. Give a list, such as [0.9,1,1.1]."
            )
        for speed in self.speeds:
            check_number("A speed in augment.speeds", speed, 0.5, 2)
            if round(speed, 2) != speed:
                raise InputError(f"augment.speeds holds {speed}. Use at most two decimals.")
        object.__setattr__(self, "speeds", tuple(self.speeds) or (1.0,))
        check_number("augment.freq_warp", self.freq_warp, 0, 200)
        check_number("augment.pitch_shift", self.pitch_shift, 0, 12)
        check_number("augment.time_warp", self.time_warp, 0, 2)
        check_integer("augment.freq_masks", self.freq_masks, 0, 100)
        check_number("augment.freq_mask_fraction", self.freq_mask_fraction, 0, 1)
        check_number("augment.time_masks_per_second", self.time_masks_per_second, 0, 100)
        check_integer("augment.time_mask_frames", self.time_mask_frames, 0)
        check_number("augment.time_mask_fraction", self.time_mask_fraction, 0, 1)
        check_integer("augment.unlabeled_masking", self.unlabeled_masking, 1, 10)
        _check_range("augment.noise_snr", self.noise_snr, -100, 100)
        check_number("augment.noise_probability", self.noise_probability, 0, 1)
        check_number("augment.reverb_probability", self.reverb_probability, 0, 1)
        if self.volume is not None:
            _check_range("augment.volume", self.volume, 0.001, 1000)
        if not isinstance(self.transforms, list | tuple):
            raise InputError(f"augment.transforms is {self.transforms!r}. Give a list.")
        for transform in self.transforms:
            try:
                inspect.signature(transform).bind("samples", "sample_rate", "rng")
            except (TypeError, ValueError):
                raise InputError(
                    f"augment.transforms holds {transform!r}, which cannot be called as "
                    "transform(samples, sample_rate, rng). To a command, give {_target_: CLASS}."
                ) from None

    @property
    def changes_audio(self) -> bool:
        """Whether the audio differs from epoch to epoch, so that features cannot be cached."""
        given = (self.noise, self.reverb, self.volume)
        return bool(self.transforms) or any(setting is not None for setting in given)


def utterance_rng(seed: int, epoch: int, stream: int, key: str) -> np.random.Generator:
    """The same in any process and any batch, so neither workers nor resuming change a draw."""
    key_hash = zlib.crc32(key.encode(errors="surrogatepass"))
    return np.random.default_rng([seed, epoch, stream, key_hash])


def warped_frames(
    frames: int, warp: float, frame_shift: float, random: np.random.Generator
) -> Ints:
    """(frames,) which frame to put in each place, so that the tempo varies. See `time_warp`."""
    if frames < 2:
        return np.arange(frames)
    knots = np.linspace(0, frames - 1, max(round(frames * frame_shift / _TEMPO_SECONDS), 2))
    exponents = np.interp(np.arange(frames), knots, random.uniform(-1, 1, len(knots)))
    times = np.cumsum((1 + warp) ** exponents)
    sources = (times - times[0]) / (times[-1] - times[0]) * (frames - 1)
    return sources.round().astype(np.int64)


def spec_augment(
    features: Matrix, config: AugmentConfig, frame_shift: float, random: np.random.Generator
) -> None:
    """Mask a (frames, dims) matrix in place, with each dimension's mean."""
    frames, dims = features.shape
    mean = features.mean(0)
    for _ in range(config.freq_masks):
        band = _span(dims, round(config.freq_mask_fraction * dims), random)
        features[:, band] = mean[band]
    widest = min(config.time_mask_frames, int(config.time_mask_fraction * frames))
    for _ in range(int(config.time_masks_per_second * frames * frame_shift + random.random())):
        features[_span(frames, widest, random)] = mean


def fit_length(features: Matrix, length: int) -> Matrix:
    """Extend a (frames, dims) matrix at both ends with its own quietest stretch, or trim it."""
    missing = length - len(features)
    if missing <= 0:
        return features[:length]
    width = min(_SILENCE_FRAMES, len(features))
    start = int(np.convolve(_loudness(features), np.ones(width), "valid").argmin())
    silence = features[start + np.arange(missing) % width]
    return np.concatenate([silence[: missing // 2], features, silence[missing // 2 :]])


def _check_range(key: str, value: Any, low: float, high: float) -> None:
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise InputError(f"{key} is {value!r}. Give the least and the greatest, as in [1,2].")
    check_number(f"The first of {key}", value[0], low, high)
    check_number(f"The second of {key}", value[1], value[0], high)


def _span(size: int, widest: int, random: np.random.Generator) -> slice:
    width = int(random.random() * (widest + 1))
    start = int(random.random() * (size - width + 1))
    return slice(start, start + width)


def _loudness(features: Matrix) -> Matrix:
    """(frames,) the mean of filterbanks, or the first of cepstra.

    Stored features do not say which they are, but only neighbouring filterbanks move together.
    """
    centred = features - features.mean(0)
    together = (centred[:, 1:] * centred[:, :-1]).sum() > 0.5 * np.square(centred).sum()
    return centred.mean(1) if together else centred[:, 0]
