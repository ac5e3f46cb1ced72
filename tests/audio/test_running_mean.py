import numpy as np
import pytest

from lfmmi.audio.features import Extractor, FeatureConfig
from lfmmi.audio.running_mean import DECAY, PRIOR_FRAMES, RunningMean
from lfmmi.errors import InputError


def filterbanks(frames):
    rng = np.random.default_rng(0)
    return (rng.normal(12, 3, (frames, 1)) + rng.normal(0, 2, (frames, 5))).astype(np.float32)


def test_pieces_of_any_size_give_the_formula():
    features = filterbanks(5000)
    normalize = RunningMean(5)
    found = np.concatenate([normalize(piece) for piece in np.split(features, [1, 1, 40, 4500])])
    for frame in (0, 1, 39, 40, 2087, 2088, 4999):
        past = features[: frame + 1].astype(np.float64)
        weights, decay = np.exp(past.mean(1) / 2), DECAY ** np.arange(frame, -1, -1)
        mean = np.average(past, 0, weights * decay)
        count = (weights @ decay) ** 2 / (weights**2 @ decay)
        shape = (mean - mean.mean()) * count / (count + PRIOR_FRAMES)
        np.testing.assert_allclose(found[frame], past[-1] - mean.mean() - shape, atol=1e-5)


def test_the_gain_of_a_recording_changes_nothing():
    features = filterbanks(300)
    np.testing.assert_allclose(RunningMean(5)(features - 7), RunningMean(5)(features), atol=1e-5)


def test_it_is_the_default_of_filterbanks_alone():
    assert Extractor(FeatureConfig()).config.normalize == "running_mean"
    assert Extractor(FeatureConfig("mfcc")).config.normalize == "mean"
    with pytest.raises(InputError, match="for log filterbanks"):
        FeatureConfig("mfcc", normalize="running_mean")
