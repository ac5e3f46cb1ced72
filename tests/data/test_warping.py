import numpy as np
import pytest

from lfmmi.data.augment import AugmentConfig, spec_augment


def augmented(features, seed, **settings):
    config = AugmentConfig(freq_masks=0, time_masks_per_second=0, **settings)
    features = features.astype(np.float32)
    spec_augment(features, config, 0.01, np.random.default_rng(seed))
    return features


@pytest.mark.parametrize("seed", range(3))
def test_a_warp_reads_every_frame_at_the_same_nearby_frequencies(seed):
    bins = np.arange(40)
    features = np.vstack([bins, np.random.default_rng(0).normal(size=(5, 40))])
    warped = augmented(features, seed, freq_warp=0.05)
    source = warped[0]
    assert 0.1 < abs(source - bins).max() <= 2 and (np.diff(source) >= 0).all()
    expected = [np.interp(source, bins, frame) for frame in features]
    np.testing.assert_allclose(warped, expected, atol=1e-4)


def test_contrast_scales_about_the_mean_within_its_limit():
    features = np.array([[4, 0], [6, 4]])
    results = np.array([augmented(features, seed, contrast=0.2) for seed in range(50)])
    np.testing.assert_allclose(results.mean(1), [[5, 2]] * 50, atol=1e-5)
    factors = results[:, 1, 0] - 5
    assert 0.8 <= factors.min() < 0.85 and 1.15 < factors.max() <= 1.2
