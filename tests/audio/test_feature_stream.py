import numpy as np
import pytest

from lfmmi.audio.feature_stream import FeatureStream
from lfmmi.audio.features import Extractor, FeatureConfig

CONFIGS = [
    FeatureConfig(),
    FeatureConfig(sample_rate=8000, dims=20, options={"snip_edges": True}),
    FeatureConfig("mfcc", 13, normalize="none", frame_shift=0.04),
]


@pytest.mark.parametrize("config", CONFIGS)
@pytest.mark.parametrize("rate", [8000, 16000, 44100, 48000, 12345])
def test_random_cuts_give_the_features_of_the_whole(config, rate):
    extractor, rng = Extractor(config), np.random.default_rng(rate)
    for seconds in (0, 0.01, 0.026, 0.041, *rng.uniform(0.05, 0.6, 4)):
        samples = rng.normal(0, 0.1, round(seconds * rate)).astype(np.float32)
        samples[len(samples) // 2 : -100] = 0  # Here only the dither is heard.
        *pieces, last = np.split(samples, np.sort(rng.integers(0, len(samples) + 1, 30)))
        stream = FeatureStream(extractor, rate)
        found = np.concatenate([*map(stream.accept, pieces), stream.accept(last, last=True)])
        expected = extractor(samples, rate)
        assert found.shape == expected.shape
        # Where a resampled band is empty, rounding in the samples is all that there is.
        np.testing.assert_allclose(found, expected, atol=1e-4 if rate == 16000 else 5e-3)
