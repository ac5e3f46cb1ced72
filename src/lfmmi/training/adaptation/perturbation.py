"""Making features harder to recognise, so that a model has something to learn from its own words.

Training changes the speed of the audio. Here only the features are at hand.
"""

from dataclasses import replace

import numpy as np

from lfmmi.audio.features import FeatureConfig
from lfmmi.data.inputs.augment import AugmentConfig, spec_augment, warped_frames
from lfmmi.data.inputs.voices import VoicePerturbation, can_change_voice
from lfmmi.training.adaptation.pseudo_labels import Segment

MAX_STRETCH = 0.15  # A share of the length.
AUGMENT = AugmentConfig(
    freq_warp=70,
    pitch_shift=4,
    time_warp=0.6,
    freq_masks=2,
    freq_mask_fraction=0.25,
    time_masks_per_second=1.5,
    time_mask_frames=20,
)


def perturbed(segment: Segment, config: FeatureConfig, random: np.random.Generator) -> Segment:
    """A copy at another tempo, in another voice, and masked."""
    if config.kind == "waveform":  # A pretrained encoder masks its own frames.
        return segment
    length = len(segment.features)
    new_length = round(length * (1 + random.uniform(-MAX_STRETCH, MAX_STRETCH)))
    stretched = np.linspace(0, length - 1, new_length).round().astype(int)
    frames = stretched[warped_frames(new_length, AUGMENT.time_warp, config.frame_shift, random)]
    features = segment.features[frames]
    if can_change_voice(config):
        VoicePerturbation(config, AUGMENT.freq_warp, AUGMENT.pitch_shift)(features, random)
    spec_augment(features, AUGMENT, config.frame_shift, random)
    return replace(segment, features=features, confidences=segment.confidences[frames])
