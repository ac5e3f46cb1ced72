"""Augmentation of one utterance's features. Speeds are applied to the audio, in the cache."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lfmmi.data.features import Matrix
from lfmmi.errors import InputError
from lfmmi.settings import check_integer, check_number

_SILENCE_FRAMES = 10


@dataclass(frozen=True)
class AugmentConfig:
    """Speed perturbation and SpecAugment. A mask's width is uniform up to its limit.

    Attributes:
        speeds: each epoch draws one for each utterance.
        freq_mask_fraction: the limit of a frequency mask, as a share of the dimensions.
        time_masks_per_second: so that long and short utterances lose the same share.
        time_mask_frames: the limit of a time mask.
        time_mask_fraction: a second limit, as a share of the utterance, which spares short words.
    """

    speeds: Sequence[float] = (0.9, 1.0, 1.1)
    freq_masks: int = 2
    freq_mask_fraction: float = 0.15
    time_masks_per_second: float = 1.0
    time_mask_frames: int = 15
    time_mask_fraction: float = 0.1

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
        check_integer("augment.freq_masks", self.freq_masks, 0, 100)
        check_number("augment.freq_mask_fraction", self.freq_mask_fraction, 0, 1)
        check_number("augment.time_masks_per_second", self.time_masks_per_second, 0, 100)
        check_integer("augment.time_mask_frames", self.time_mask_frames, 0)
        check_number("augment.time_mask_fraction", self.time_mask_fraction, 0, 1)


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
