import itertools

import numpy as np
import pytest
import soundfile
import torch
from lhotse import CutSet, Recording, RecordingSet
from lhotse.augmentation import ReverbWithImpulseResponse

from lfmmi.audio import features, resampling
from lfmmi.audio.features import FeatureConfig
from lfmmi.data.batching.config import LoaderConfig
from lfmmi.data.corpus import Corpus, Split
from lfmmi.data.inputs import effects
from lfmmi.data.inputs.augment import AugmentConfig
from lfmmi.data.inputs.transforms import AudioAugmenter
from lfmmi.errors import InputError
from tests.data.makers import RATE, by_id, corpus_of, cut, manifest, many_cuts, module_of, noise

SPEECH = noise(0.5)


def recording(path, samples, rate=RATE):
    soundfile.write(path, samples, rate, "FLOAT")
    return Recording.from_file(path)


def draws(folder, count=1, **settings):
    augmenter = AudioAugmenter(AugmentConfig(**settings), 0, folder)
    return [augmenter(SPEECH, RATE, "a", epoch) for epoch in range(count)]


def decibels(signal, other):
    return 10 * np.log10(np.square(signal).sum() / np.square(other).sum())


def hum(samples, sample_rate, rng):
    return samples + 0.01 * np.sin(np.arange(len(samples)) * rng.uniform(0.1, 1))


@pytest.mark.parametrize(("seconds", "rate"), [(0.1, RATE), (3, 16000)])
def test_noise_comes_as_often_and_as_loud_as_asked(tmp_path, seconds, rate):
    tone = np.sin(2 * np.pi * 1000 * np.arange(seconds * rate) / rate)
    noises = RecordingSet([recording(tmp_path / "n.wav", np.stack([tone, 1 - tone], 1), rate)])
    noises.to_file(tmp_path / "n.jsonl")
    settings = {"noise_snr": (5, 15), "noise_probability": 0.7}
    added = [each - SPEECH for each in draws(tmp_path, 60, noise=tmp_path / "n.jsonl", **settings)]
    ratios = [decibels(SPEECH, each) for each in added if each.any()]
    assert 32 < len(ratios) < 52 and 5 <= min(ratios) < 7 and 13 < max(ratios) <= 15
    assert {np.abs(np.fft.rfft(each)).argmax() * 2 for each in added if each.any()} == {1000}


def test_reverberation_is_lhotses(tmp_path):
    response = np.pad(effects.simulate_rir(RATE, np.random.default_rng(0)), (40, 0))
    rir = recording(tmp_path / "rir.wav", response)
    (found,) = draws(tmp_path, reverb=CutSet([rir.to_cut()]), reverb_probability=1)
    expected = ReverbWithImpulseResponse(rir)(SPEECH[None], RATE)[0]
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_simulated_rooms_decay_by_60_db_and_volumes_fill_their_range(tmp_path):
    tail = effects.simulate_rir(16000, np.random.default_rng(0))[1:]
    tenth = len(tail) // 10
    assert decibels(tail[:tenth], tail[-tenth:]) == pytest.approx(54, abs=2)
    first, second = draws(tmp_path, 2, reverb="simulated", reverb_probability=1)
    assert decibels(first, SPEECH) == pytest.approx(0, abs=1e-3) and (first != second).any()
    factors = [each[-1] / SPEECH[-1] for each in draws(tmp_path, 40, volume=(0.5, 2))]
    assert 0.5 <= min(factors) < 0.7 and 1.8 < max(factors) <= 2


def test_resampled_lengths_are_those_of_resampling():
    lengths = np.array([0, 1, *np.random.default_rng(0).integers(2, 9000, 8), 530_251])
    for rate, new_rate in ((90, 100), (101, 100), (44100, 16000), (8000, 8000)):
        found = resampling.resampled_lengths(lengths, np.full(len(lengths), rate), new_rate)
        made = [resampling.resample(np.zeros(n, np.float32), rate, new_rate) for n in lengths]
        assert found.tolist() == list(map(len, made))


@pytest.mark.parametrize(
    ("config", "batching"),
    [
        (FeatureConfig(), {}),
        (FeatureConfig("mfcc", 13, 11025, options={"snip_edges": True}), {}),
        (FeatureConfig(frame_shift=0.03), {"allowed_lengths": 3, "length_fit": "speed"}),
    ],
)
def test_on_the_fly_batches_are_the_cached_ones(tmp_path, config, batching):
    odd = [cut(tmp_path, "wide", "ab", 0.613, rate=22050), cut(tmp_path, "tiny", "a", 0.024)]
    corpus = corpus_of(tmp_path, [*many_cuts(tmp_path, 6), *odd], many_cuts(tmp_path, 2))
    flying, cached = (
        module_of(corpus, tmp_path, features=config, loader=LoaderConfig(200, **batching, **each))
        for each in ({"on_the_fly": True}, {})
    )
    found, test = list(flying.train_dataloader()), by_id(flying.split_dataloader("test"))
    assert not (tmp_path / "cache" / "features").exists()
    np.testing.assert_equal(test, by_id(cached.split_dataloader("test")))
    assert flying.skipped("train") == cached.skipped("train") != ()
    assert flying.training_frames == cached.training_frames
    for ours, theirs in zip(found, cached.train_dataloader(), strict=True):
        assert ours.ids == theirs.ids and ours.lengths.equal(theirs.lengths)
        # The cache holds half precision.
        torch.testing.assert_close(ours.features, theirs.features, atol=0.02, rtol=1e-3)


def test_draws_follow_the_seed_epoch_and_utterance_and_nothing_else(tmp_path):
    corpus = corpus_of(tmp_path, many_cuts(tmp_path, 8), many_cuts(tmp_path, 2))
    noises = CutSet.from_dicts([cut(tmp_path, key, "", 0.9) for key in "xy"])
    plain = {"speeds": [1], "freq_masks": 0, "time_masks_per_second": 0}
    augment = AugmentConfig(**plain, noise=noises, reverb="simulated", transforms=[hum])

    def module(seed=0, max_frames=100, workers=0):
        loader = LoaderConfig(max_frames, workers=workers)
        return module_of(corpus, tmp_path, augment=augment, loader=loader, seed=seed)

    def epoch(data, number):
        data.set_epoch(number)
        return by_id(data.train_dataloader())

    data = module()
    first, second = epoch(data, 0), epoch(data, 1)
    for other in (first, epoch(module(seed=1), 1)):
        assert all((second[key] != other[key]).any() for key in second)
    np.testing.assert_equal(epoch(module(max_frames=300, workers=2), 1), second)

    done = {}
    for batch in itertools.islice(data.train_dataloader(), 2):
        done |= by_id([batch])
        data.advance()
    resumed = module()
    resumed.load_state_dict(data.state_dict())
    rest = by_id(resumed.train_dataloader())
    assert rest and rest.keys().isdisjoint(done)
    np.testing.assert_equal(done | rest, second)

    assert not (tmp_path / "cache" / "features").exists()
    clean = module_of(corpus, tmp_path)
    np.testing.assert_equal(*(by_id(each.split_dataloader("test")) for each in (data, clean)))
    subset, unchanged = (by_id(each.train_subset_dataloader()) for each in (data, clean))
    np.testing.assert_allclose(subset["u03"], unchanged["u03"], atol=0.01)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"noise_snr": 10}, "the least and the greatest"),
        ({"volume": (2, 1)}, r"second of augment\.volume"),
        ({"transforms": [{"_target_": "x"}]}, "cannot be called"),
        ({"transforms": [lambda samples: samples]}, "cannot be called"),
        ({"transforms": [lambda samples, *_: samples[1:]]}, "as many finite samples"),
        ({"transforms": [lambda samples, *_: samples * np.nan]}, "as many finite samples"),
        ({"noise": CutSet([])}, r"augment\.noise holds no audio"),
        ({"reverb": "simulate"}, "simulate"),
    ],
)
def test_bad_settings_are_refused(tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        draws(tmp_path, **settings)


def test_noises_are_vetted_before_training(tmp_path):
    entries = many_cuts(tmp_path, 2)
    source = entries[1]["recording"]["sources"][0]
    for kind, message in (("file", "no such file"), ("command", "shell command")):
        source.update(type=kind, source=f"touch {tmp_path / 'ran'}")
        with pytest.raises(InputError, match=rf"n\.jsonl:2: .*{message}"):
            draws(tmp_path, 0, noise=manifest(tmp_path / "n.jsonl", entries))


def test_what_cannot_be_computed_on_the_fly_is_refused(tmp_path, monkeypatch):
    columns = {"features": [np.ones((50, 3), np.float32)], "num_frames": np.array([50])}
    for extracted, message in ((False, "reads stored features"), (True, "Chunks are cut")):
        corpus = Corpus(Split("train", ["a"], ["ab"], ["a"], extracted=extracted, **columns))
        with pytest.raises(InputError, match=message):
            module_of(corpus, tmp_path, augment=AugmentConfig(volume=(1, 2))).prepare()
    monkeypatch.setattr(features.FEATURES, "entries", dict(features.FEATURES.entries))
    features.register_features("root", lambda _: lambda x: torch.ones(int(len(x) ** 0.5), 40))
    corpus, loader = corpus_of(tmp_path, many_cuts(tmp_path, 2)), LoaderConfig(on_the_fly=True)
    with pytest.raises(InputError, match="cannot be computed on the fly"):
        module_of(corpus, tmp_path, features=FeatureConfig("root"), loader=loader).prepare()
