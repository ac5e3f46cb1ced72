import pickle
import sys
from dataclasses import asdict
from importlib import import_module

import numpy as np
import pytest
import torch

from lfmmi.audio import features as features_module
from lfmmi.audio.features import Extractor, FeatureConfig
from lfmmi.data import register_features
from lfmmi.data.batching.config import LoaderConfig
from lfmmi.data.inputs.augment import AugmentConfig, fit_length, spec_augment
from lfmmi.errors import InputError
from tests.data.makers import RATE, noise


def kaldi_fbank(samples, rate, dims):
    """Kaldi's recipe in float64, from its documentation, with `--snip-edges=true --dither=0`."""
    window, hop, size = rate // 40, rate // 100, 256
    frames = np.lib.stride_tricks.sliding_window_view(samples * 32768.0, window)[::hop]
    frames = frames - frames.mean(1, keepdims=True, dtype=np.float64)
    frames = frames - 0.97 * np.concatenate([frames[:, :1], frames[:, :-1]], axis=1)
    power = np.abs(np.fft.rfft(frames * np.hanning(window) ** 0.85, size)) ** 2

    def mel(hertz):
        return 1127 * np.log1p(hertz / 700)

    edges = np.linspace(mel(20), mel(rate / 2), dims + 2)
    bins = mel(np.arange(size // 2 + 1) * rate / size)
    filters = np.array([np.interp(bins, edges[n : n + 3], [0, 1, 0]) for n in range(dims)])
    return np.log(power @ filters.T)


def test_filterbanks_can_be_kaldis():
    options = {"snip_edges": True, "high_freq": 0}
    config = FeatureConfig("fbank", 23, RATE, normalize="none", dither=0, options=options)
    found = Extractor(config)(noise(0.5), RATE)
    np.testing.assert_allclose(found, kaldi_fbank(noise(0.5), RATE, 23), atol=2e-3)


@pytest.mark.parametrize("kind", ["fbank", "mfcc"])
def test_features_are_repeatable_centred_and_blind_to_gain(kind):
    extract = Extractor(FeatureConfig(kind, sample_rate=RATE, normalize="mean"))
    found = extract(noise(0.5), RATE)
    assert found.shape == (50, 40) and np.abs(found.mean(0)).max() < 1e-4
    assert np.array_equal(found, extract(torch.from_numpy(noise(0.5)), RATE))
    assert np.abs(extract(noise(0.5) / 2, RATE) - found).mean() < 0.01 * found.std()


def test_silence_is_finite_and_fifty_samples_have_no_frames():
    extract = Extractor(FeatureConfig(normalize="mean_variance"))
    assert np.isfinite(extract(np.zeros(4000, np.float32), 16000)).all()
    assert extract(noise(1)[:50], 16000).shape == extract(noise(0), RATE).shape == (0, 40)
    with pytest.raises(InputError, match="floats"):
        extract(np.zeros(4000, np.int16), 16000)


def test_a_registered_kind_is_found_by_its_name(monkeypatch):
    monkeypatch.setattr(features_module.FEATURES, "entries", dict(features_module.FEATURES.entries))
    with pytest.raises(InputError, match=r"features\.kind"):
        FeatureConfig("raw")
    register_features("raw", lambda config: lambda samples: samples.view(-1, config.dims))
    config = FeatureConfig(**asdict(FeatureConfig("raw", 80, RATE, normalize="none", dither=0)))
    found = Extractor(config)(noise(0.1), RATE)
    np.testing.assert_array_equal(found, noise(0.1).reshape(10, 80) * 32768)


@pytest.mark.parametrize("frames", [40, 270, 1500])
def test_masks_take_a_small_share_of_short_and_long_utterances(frames):
    original = np.random.default_rng(0).normal(size=(frames, 40)).astype(np.float32)
    in_time, in_frequency = [], []
    for seed in range(100):
        masked = original.copy()
        spec_augment(masked, AugmentConfig(), 0.01, np.random.default_rng(seed))
        in_time.append((masked != original).all(1).mean())
        in_frequency.append((masked != original).all(0).mean())
    assert 0.01 < np.mean(in_time) < 0.1 and max(in_time) < 0.2
    assert 0.1 < np.mean(in_frequency) < 0.2


@pytest.mark.parametrize("kind", ["fbank", "mfcc"])
def test_padding_repeats_the_quietest_stretch(kind):
    samples = noise(1)
    samples[4000:5600] /= 100
    matrix = Extractor(FeatureConfig(kind, sample_rate=RATE))(samples, RATE)
    padded = fit_length(matrix, 130)
    np.testing.assert_array_equal(padded[15:115], matrix)
    assert all((frame == matrix[50:70]).all(1).any() for frame in [*padded[:15], *padded[115:]])


@pytest.mark.parametrize(
    ("config", "key", "value"),
    [
        (FeatureConfig, "dims", 0),
        (FeatureConfig, "sample_rate", 16),
        (FeatureConfig, "frame_shift", 10),
        (FeatureConfig, "normalize", "cmvn"),
        (AugmentConfig, "speeds", [1.0371]),
        (AugmentConfig, "speeds", 1.1),
        (AugmentConfig, "time_mask_fraction", float("nan")),
        (LoaderConfig, "max_frames", 0),
        (LoaderConfig, "batch_size", "150="),
        (LoaderConfig, "allowed_lengths", []),
        (LoaderConfig, "length_fit", "speed"),
    ],
)
def test_a_bad_setting_is_named(config, key, value):
    with pytest.raises(InputError, match=rf"\.{key}"):
        config(**{key: value})


def test_another_process_unpickles_a_registered_kind(tmp_path, monkeypatch):
    monkeypatch.setattr(features_module.FEATURES, "entries", dict(features_module.FEATURES.entries))
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "own_kind.py").write_text(
        "from lfmmi.data import register_features\n"
        "register_features('own', lambda config: lambda samples: samples.view(-1, config.dims))\n"
    )
    import_module("own_kind")
    extract = Extractor(FeatureConfig("own", 80, RATE))
    pickled = pickle.dumps(extract)
    del sys.modules["own_kind"], features_module.FEATURES.entries["own"]  # As in a new process.
    np.testing.assert_array_equal(pickle.loads(pickled)(noise(1), RATE), extract(noise(1), RATE))


@pytest.mark.parametrize("kind", ["fbank", "mfcc", "waveform"])
def test_inspecting_audio_tells_what_its_features_would(kind):
    extractor, rng = Extractor(FeatureConfig(kind)), np.random.default_rng(0)
    for rate in (8000, 16_000, 44_100):
        for length in (0, 199, 200, 399, 400, 1102, 1103, *rng.integers(400, 5000, 5)):
            for gain in (0, 1, 2e4, 1e30, np.nan):
                samples = (gain * rng.uniform(-1, 1, length)).astype(np.float32)
                with np.errstate(all="ignore"):
                    matrix = extractor(samples, rate)
                    found = extractor.inspect(samples, rate)
                assert found == (len(matrix), np.isfinite(matrix).all())
