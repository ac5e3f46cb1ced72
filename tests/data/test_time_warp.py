"""`augment.time_warp`, on features whose value is their frame's number."""

import numpy as np
import pytest

from lfmmi.data.inputs.augment import warp_time


def sources(frames, warp, seed):
    features = np.arange(frames, dtype=np.float32)[:, None].repeat(3, 1)
    warp_time(features, warp, 0.01, np.random.default_rng(seed))
    assert (features == features[:, :1]).all()
    return features[:, 0]


@pytest.mark.parametrize("frames", [1, 2, 3, 30, 999])
@pytest.mark.parametrize("seed", range(3))
def test_the_order_and_both_ends_stay(frames, seed):
    warped = sources(frames, 2, seed)
    assert (warped[0], warped[-1]) == (0, frames - 1)
    assert (np.diff(warped) >= 0).all()
    np.testing.assert_array_equal(sources(frames, 0, seed), np.arange(frames))


def test_the_tempo_ranges_as_far_as_asked():
    tempos = np.diff(sources(20_000, 0.6, 0)[::10]) / 10
    assert 1 / 1.6 - 0.15 < tempos.min() < 0.75
    assert 1.35 < tempos.max() < 1.6 + 0.15
