"""Making features harder to recognise, so that a model has something to learn from its own words.

Training changes the speed of the audio. Here only the features are at hand.
"""

import numpy as np

from lfmmi.audio.features import FeatureConfig
from lfmmi.data.inputs.augment import AugmentConfig, spec_augment
from lfmmi.support.arrays import Floats

MAX_STRETCH = 0.15  # A share of the length.
MAX_WARP = 0.025  # A share of the filterbanks.
MASKS = AugmentConfig(
    freq_masks=3, freq_mask_fraction=0.25, time_masks_per_second=2, time_mask_frames=20
)


def perturbed(features: Floats, config: FeatureConfig, random: np.random.Generator) -> Floats:
    """A copy of (frames, dims) at another tempo, with other formants, and masked."""
    if config.kind == "waveform":  # A pretrained encoder masks its own frames.
        return features.copy()
    frames = round(len(features) * (1 + random.uniform(-MAX_STRETCH, MAX_STRETCH)))
    features = features[np.linspace(0, len(features) - 1, frames).round().astype(int)]
    if config.kind == "fbank":
        features = warp_frequencies(features, random.uniform(-MAX_WARP, MAX_WARP))
    spec_augment(features, MASKS, config.frame_shift, random)
    return features


def warp_frequencies(features: Floats, shift: float) -> Floats:
    """Move the filterbanks of (frames, dims) down by a share of them. Both ends stay in place."""
    dims = features.shape[1]
    places = np.linspace(0, 1, dims)
    sources = np.interp(places, [0, 0.15, 0.9, 1], [0, 0.15 + shift, 0.9 + shift, 1]) * (dims - 1)
    interpolation = np.maximum(1 - abs(np.arange(dims)[:, None] - sources), 0)
    return features @ interpolation.astype(features.dtype)
