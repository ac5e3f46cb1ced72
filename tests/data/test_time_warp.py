"""`augment.time_warp`."""

from dataclasses import replace

import numpy as np
import pytest

from lfmmi.audio.features import FeatureConfig
from lfmmi.data.inputs.augment import AugmentConfig, warped_frames
from tests.data.makers import by_id, corpus_of, many_cuts, module_of


def sources(frames, warp, seed):
    return warped_frames(frames, warp, 0.01, np.random.default_rng(seed))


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


def features(folder, corpus, kind="fbank", **settings):
    augment = AugmentConfig(speeds=[1.0], freq_masks=0, time_masks_per_second=0, **settings)
    module = module_of(corpus, folder, augment=augment, features=FeatureConfig(kind=kind))
    return by_id(module.train_dataloader())


@pytest.mark.parametrize("are_chunks", [False, True])
def test_training_warps_utterances_and_not_chunks(are_chunks, tmp_path):
    corpus = corpus_of(tmp_path, many_cuts(tmp_path, 4))
    if are_chunks:
        corpus = replace(corpus, train=replace(corpus.train, frame_weights=[np.ones(9)] * 4))
    plain, warped = (features(tmp_path, corpus, time_warp=warp) for warp in (0, 2))
    assert all(np.array_equal(plain[key], warped[key]) for key in plain) == are_chunks
    for key, matrix in warped.items():
        assert (matrix[:, None] == plain[key]).all(2).any(1).all()


def test_other_features_go_without_a_change_of_voice(tmp_path, caplog):
    corpus = corpus_of(tmp_path, many_cuts(tmp_path, 4))
    plain, asked = (features(tmp_path, corpus, "mfcc", freq_warp=warp) for warp in (0, 70))
    assert all(np.array_equal(plain[key], asked[key]) for key in plain)
    assert "Ignoring augment.freq_warp" in caplog.text
