"""Changing a voice in its filterbanks, against synthetic vowels that were made with the change."""

import numpy as np
import pytest

from lfmmi.audio.features import Extractor, FeatureConfig
from lfmmi.data.inputs.voices import VoicePerturbation

CONFIG = FeatureConfig(kind="fbank", dims=40, sample_rate=16000, normalize="none", dither=0)


class Greatest:
    """A generator whose every draw is its upper limit."""

    def uniform(self, low, high, size=None):
        return high if size is None else np.full(size, high)


def vowel(pitch, formants=(700, 1800, 2900)):
    """(frames, 40) filterbanks, less their level."""
    harmonics = np.arange(pitch, 7900, pitch)
    gains = 0.05 + sum(1 / (1 + ((harmonics - formant) / 150) ** 2) for formant in formants)
    phases = 2 * np.pi * np.outer(np.arange(4000) / 16000, harmonics)
    features = Extractor(CONFIG)(0.01 * np.sin(phases) @ gains, 16000)[5:-5]
    return features - features.mean()


def changed(features, warp=0, pitch=0, random=None):
    result = features.copy()
    VoicePerturbation(CONFIG, warp, pitch)(result, random or Greatest())
    return result


def distance(first, second):
    return np.square(first.mean(0) - second.mean(0)).mean()


def test_a_pitch_shift_moves_toward_that_pitch_and_keeps_the_formants():
    original, higher, lower = vowel(200), vowel(200 * 2 ** (2 / 12)), vowel(200 / 2 ** (2 / 12))
    shifted = changed(original, pitch=2)
    assert distance(shifted, higher) < 0.7 * distance(original, higher)
    assert distance(shifted, lower) > distance(shifted, higher)
    np.testing.assert_allclose(shifted[:, 17:], original[:, 17:], atol=1e-4)


def test_a_warp_moves_a_formant_by_so_many_mels():
    original = vowel(100, formants=[2500])
    mels_a_filter = 67.2  # From 20 to 7600 Hz in 41 steps.
    warped = changed(original, warp=2 * mels_a_filter)
    assert warped.mean(0).argmax() == original.mean(0).argmax() - 2


@pytest.mark.parametrize("seed", range(5))
def test_the_level_stays_and_no_change_is_none(seed):
    random = np.random.default_rng(seed)
    flat = np.full((3, 40), 7, np.float32)
    np.testing.assert_allclose(changed(flat, 200, 12, random), flat, atol=1e-4)
    noise = random.standard_normal((9, 40), np.float32)
    np.testing.assert_allclose(changed(noise, random=random), noise, atol=1e-5)
