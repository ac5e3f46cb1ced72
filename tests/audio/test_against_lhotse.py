"""Stored models were trained on Lhotse's features and resampling, so ours must equal those."""

import numpy as np
import pytest
import torch
from lhotse.augmentation.torchaudio import get_or_create_resampler
from lhotse.features.kaldi.layers import Wav2LogFilterBank, Wav2MFCC

from lfmmi import InputError
from lfmmi.audio.features import Extractor, FeatureConfig
from lfmmi.audio.filterbank import Filterbank, FilterbankOptions
from lfmmi.audio.resampling import resample, resampled_lengths

pytestmark = pytest.mark.filterwarnings("ignore:.*snip_edges", "ignore:__array_wrap__")

OPTIONS = {
    "frame_length": [0.025, 0.02, 0.032],
    "snip_edges": [False, True],
    "remove_dc_offset": [True, False],
    "preemph_coeff": [0.97, 0.0, 0.5],
    "window_type": ["povey", "hanning", "hamming", "rectangular", "blackman"],
    "round_to_power_of_two": [True, False],
    "use_energy": [False, True],
    "raw_energy": [True, False],
    "energy_floor": [1e-10, 0.0, 1e9],
    "use_fft_mag": [False, True],
    "low_freq": [20, 0, 300.5],
    "high_freq": [-400, 0, 3400],
    "torchaudio_compatible_mel_scale": [True, False],
    "norm_filters": [False, True],
}


def sound(samples, seed=0):
    """Noise that swells, with an offset."""
    noise = np.random.default_rng(seed).standard_normal(samples)
    return (0.01 + noise * np.linspace(0.001, 0.1, samples)).astype(np.float32)


def compare(kind, dims, rate, shift, options, samples):
    arguments = {"num_filters": dims, **({"num_ceps": dims} if kind == "mfcc" else {}), **options}
    layer = (Wav2MFCC if kind == "mfcc" else Wav2LogFilterBank)(
        rate, frame_shift=shift, **arguments
    )
    expected = layer(torch.from_numpy(samples * 32768)[None])[0].numpy()
    config = FeatureConfig(kind, dims, rate, shift, "none", 0, options)
    found = Extractor(config)(samples, rate)
    assert found.dtype == np.float32
    # The lifter multiplies a cepstrum, and its rounding error, by up to 12.
    np.testing.assert_allclose(found, expected, atol=1e-2 if kind == "mfcc" else 1e-3)


@pytest.mark.parametrize("kind", ["fbank", "mfcc"])
@pytest.mark.parametrize("rate", [8000, 11025, 16000, 22050, 44100])
@pytest.mark.parametrize("shift", [0.01, 0.0125, 0.025])
def test_default_features_at_any_rate_and_length(kind, rate, shift):
    for samples in (rate // 40 + 1, rate // 10 + 37, 3 * rate):
        compare(kind, 40, rate, shift, {}, sound(samples))


@pytest.mark.parametrize("seed", range(40))
def test_random_options(seed):
    random = np.random.default_rng(seed)
    options = {name: values[random.integers(len(values))] for name, values in OPTIONS.items()}
    kind, dims = "fbank", 23 + options["use_energy"]
    if seed % 2:
        kind, dims = "mfcc", 13
        # Lhotse's MFCC layer fails on use_energy, and on a lifter of 0.
        options |= {"use_energy": False, "cepstral_lifter": int(random.integers(1, 23))}
    samples = sound(int(random.integers(600, 30_000)), seed)
    compare(kind, dims, 16000, 0.01, options | {"num_filters": 23}, samples)


def test_the_energy_replaces_the_first_cepstrum():
    def features(kind, dims, **options):
        config = FeatureConfig(kind, dims, normalize="mean", options=options)
        return Extractor(config)(sound(4000), 16000)

    found = features("mfcc", 13, use_energy=True)
    np.testing.assert_array_equal(found[:, 1:], features("mfcc", 13)[:, 1:])
    energy = features("fbank", 14, num_filters=13, use_energy=True)[:, 0]
    np.testing.assert_allclose(found[:, 0], energy, atol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"snip_edge": True}, "Did you mean features.options.snip_edges"),
        ({"num_ceps": 13}, "no setting features.options.num_ceps"),
        ({"dither": 1}, "directly under"),
        ({"window_type": "kaiser"}, "povey"),
        ({"high_freq": 9000}, "half the sample rate"),
        ({"low_freq": "low"}, "low_freq"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(InputError, match=message):
        Extractor(FeatureConfig("fbank", options=options))


@pytest.mark.parametrize("length", [4000, 600_000])
def test_dither_is_one_fixed_sequence_at_any_length(length):
    noise = np.random.default_rng(0).standard_normal(length, np.float32)
    found = Extractor(FeatureConfig(normalize="none"))(np.zeros(length), 16000)
    np.testing.assert_array_equal(found, Filterbank(16000, 0.01, FilterbankOptions(40))(noise))


@pytest.mark.parametrize(
    ("rate", "new_rate"),
    [(rate, 16000) for rate in (1000, 8000, 11025, 22050, 44100, 48000, 96000)]
    + [(44100, 8000), (90, 100), (110, 100), (103, 100)],
)
def test_resampling(rate, new_rate):
    for length in (1, 2, 13, 441, 442, 5000, 100_003):
        samples = sound(length)
        expected = get_or_create_resampler(rate, new_rate)(torch.from_numpy(samples)[None])[0]
        np.testing.assert_allclose(resample(samples, rate, new_rate), expected, atol=3e-7)
        assert resampled_lengths(np.array([length]), np.array([rate]), new_rate) == len(expected)
