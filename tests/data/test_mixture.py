"""Several training sets, and their weights."""

import json
from collections import Counter
from itertools import islice

import numpy as np
import pytest
import soundfile
import torch

from lfmmi.audio.features import FeatureConfig
from lfmmi.data.batching.config import LoaderConfig
from lfmmi.data.batching.weighted import WeightedSlots
from lfmmi.data.corpus import Problems
from lfmmi.data.fingerprint import split_fingerprint
from lfmmi.data.inputs.augment import AugmentConfig
from lfmmi.data.inspection import inspect_split
from lfmmi.data.sources.load import load_corpus
from lfmmi.errors import InputError
from tests.data.makers import RATE, cut, manifest, module_of, noise


def write_set(folder, kind, count, text="ab", *, prefix="u", rate=RATE, speaker=None, seconds=0.3):
    folder.mkdir(parents=True)
    keys = [f"{prefix}{n:02d}" for n in range(count)]
    if kind == "lhotse":
        return manifest(folder / "cuts.jsonl", [cut(folder, key, text) for key in keys])
    for n, key in enumerate(keys):
        soundfile.write(folder / f"{key}.wav", noise(seconds + 0.02 * n, n, rate), rate, "PCM_16")
    if kind == "nemo":
        lines = [{"audio_filepath": f"{key}.wav", "text": text} for key in keys]
        (folder / "set.json").write_text("".join(json.dumps(line) + "\n" for line in lines))
        return folder / "set.json"
    (folder / "wav.scp").write_text("".join(f"{key} {key}.wav\n" for key in keys))
    (folder / "text").write_text("".join(f"{key} {text}\n" for key in keys))
    (folder / "utt2spk").write_text("".join(f"{key} {speaker or key}\n" for key in keys))
    return folder


def read(tmp_path, train, weights=None, problems=None, **options):
    options = {"kind": "auto", "train": train, "weights": weights, "val_fraction": 0, **options}
    return load_corpus(options, cache_dir=tmp_path / "cache", problems=problems)


@pytest.fixture
def mixture(tmp_path):
    sets = [
        write_set(tmp_path / "a", "kaldi", 4, prefix="a"),
        write_set(tmp_path / "b", "nemo", 12, prefix="b"),
        write_set(tmp_path / "c", "lhotse", 2, prefix="c"),
    ]
    return read(tmp_path, sets, [2, 0.25, 0])


@pytest.mark.parametrize("seed", range(20))
def test_slots_take_turns_and_bound_their_lengths(seed):
    random = np.random.default_rng(seed)
    size = random.integers(1, 60)
    lengths = random.integers(1, 500, (size, 3))
    weights = random.choice([0.01, 1 / 6, 0.4, 1, 1.5, 3], size)
    slots, seen = WeightedSlots(lengths, weights, seed), np.zeros(size, int)
    for epoch in range(15):
        utterances, repeats = slots.draw(epoch)
        assert (lengths[utterances] <= slots.lengths).all()
        assert len(set(zip(utterances, repeats, strict=True))) == len(utterances)
        np.add.at(seen, utterances, 1)
        for weight in set(weights):
            counts = seen[weights == weight]
            assert counts.sum() == (epoch + 1) * max(1, round(weight * len(counts)))
            assert np.ptp(counts) <= 1


@pytest.mark.parametrize("allowed_lengths", [None, 3])
def test_each_set_is_seen_as_often_as_its_weight_says(mixture, tmp_path, allowed_lengths):
    loader = LoaderConfig(max_frames=150, allowed_lengths=allowed_lengths)
    data, seen = module_of(mixture, tmp_path, loader=loader), Counter()
    for epoch in range(4):
        data.set_epoch(epoch)
        for rank in range(2):
            batches = list(data.train_dataloader(rank, 2))
            assert len(batches) == data.steps_per_epoch(2)
            assert all(batch.features.shape[:2].numel() <= 150 for batch in batches)
            seen.update(key for batch in batches if not batch.filler for key in batch.ids)
    assert seen == {f"a{n:02d}": 8 for n in range(4)} | {f"b{n:02d}": 1 for n in range(12)}
    lengths = {
        key: length
        for batch in data.split_dataloader("train")
        for key, length in zip(batch.ids, batch.lengths.tolist(), strict=True)
    }
    assert data.training_frames == round(sum(lengths[key] * seen[key] for key in seen) / 4)


def test_a_weighted_epoch_resumes_exactly(mixture, tmp_path):
    first, second = (
        module_of(mixture, tmp_path, loader=LoaderConfig(max_frames=120)) for _ in range(2)
    )
    first.set_epoch(3)
    whole = list(first.train_dataloader())
    for _ in islice(first.train_dataloader(), 2):
        first.advance()
    second.prepare("train")
    second.load_state_dict(first.state_dict())
    rest = list(second.train_dataloader())
    assert len(rest) > 1
    for found, expected in zip(rest, whole[2:], strict=True):
        assert found.ids == expected.ids and torch.equal(found.features, expected.features)


def test_an_utterance_that_comes_twice_is_masked_differently(mixture, tmp_path):
    data = module_of(mixture, tmp_path, augment=AugmentConfig(speeds=(1.0,)))
    one, other = (
        matrix[:length]
        for batch in data.train_dataloader()
        for key, matrix, length in zip(batch.ids, batch.features, batch.lengths, strict=True)
        if key == "a03"
    )
    assert one.shape == other.shape and not torch.equal(one, other)


def test_the_subset_behind_the_final_batch_statistics_follows_the_weights(tmp_path):
    sets = [write_set(tmp_path / key, "kaldi", 10, prefix=key) for key in "ab"]
    corpus = read(tmp_path, sets, [0.001, 1])
    data = module_of(corpus, tmp_path, loader=LoaderConfig(train_subset=6))
    assert [key[0] for batch in data.train_subset_dataloader() for key in batch.ids] == ["b"] * 6


@pytest.mark.parametrize("weights", [None, [1, 2]])
@pytest.mark.parametrize("kinds", ["kaldi kaldi", "kaldi nemo", "lhotse lhotse"])
def test_sets_may_share_ids_but_none_may_be_listed_twice(tmp_path, kinds, weights):
    first, second = kinds.split()
    sets = [write_set(tmp_path / "a", first, 2, "a"), write_set(tmp_path / "b", second, 3, "b")]
    train = read(tmp_path, sets, weights).train
    assert dict(zip(train.ids, train.texts, strict=True)) == {
        **dict.fromkeys(["u00", "u01"], "a"),
        **dict.fromkeys(["u00-2", "u01-2", "u02"], "b"),
    }
    with pytest.raises(InputError, match="duplicate id u00"):
        read(tmp_path, [sets[0], sets[0]], weights)


def test_a_set_in_capitals_follows_the_others_into_lower_case(tmp_path):
    upper = write_set(tmp_path / "a", "kaldi", 1, "AB <UNK>", prefix="a")
    tagged = write_set(tmp_path / "b", "kaldi", 1, "BA <unk>", prefix="b")
    cased = write_set(tmp_path / "c", "nemo", 1, "Ab ba", prefix="c")
    assert list(read(tmp_path, [upper, tagged]).train.texts) == ["AB <UNK>", "BA <unk>"]
    assert list(read(tmp_path, [upper, cased]).train.texts) == ["ab <UNK>", "Ab ba"]


@pytest.mark.parametrize("rate", [8000, 16000])
def test_sets_of_two_sample_rates_get_the_same_frames(tmp_path, rate):
    sets = [write_set(tmp_path / f"{own}", "kaldi", 1, rate=own) for own in (8000, 16000)]
    features = FeatureConfig(sample_rate=rate)
    data = module_of(read(tmp_path, sets, [1, 1]), tmp_path, features=features)
    (batch,) = data.split_dataloader("train")
    assert len(batch.ids) == 2 and batch.lengths[0] == batch.lengths[1]


def test_validation_never_takes_a_whole_set_and_ignores_the_weights(tmp_path):
    large = write_set(tmp_path / "large", "kaldi", 30)
    for speaker in "abcdef":
        small = write_set(tmp_path / speaker, "kaldi", 3, prefix="new", speaker=speaker)
        corpus, other, plain = (
            read(tmp_path, [small, large], weights, val_fraction=0.4)
            for weights in ([1, 0.5], [2, 0], None)
        )
        assert speaker in corpus.train.speakers and corpus.val.weights is None
        assert list(corpus.val.ids) == list(other.val.ids) == list(plain.val.ids)
        assert not set(plain.val.speakers) & set(plain.train.speakers)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1], "one number for each entry of data.train, which has 2"),
        (0.5, "Give a list"),
        ([1, -1], "A weight in data.weights is -1"),
        ([1, float("nan")], "A weight in data.weights is nan"),
        ([1, "half"], "A weight in data.weights is 'half'"),
        ([0, 0], "nothing to train on"),
    ],
)
def test_bad_weights_are_refused(tmp_path, weights, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, ["a", "b"], weights)


def test_a_run_notices_that_two_sets_have_swapped_weights(tmp_path):
    a, b = (write_set(tmp_path / key, "kaldi", 2, prefix=key) for key in "ab")
    first, same, swapped = (
        split_fingerprint(read(tmp_path, sets, weights).train, tmp_path, jobs=1)
        for sets, weights in (([a, b], [1, 2]), ([b, a], [2, 1]), ([b, a], [1, 2]))
    )
    assert first == same != swapped


def test_check_counts_the_batches_of_a_weighted_epoch(mixture, tmp_path):
    data = module_of(mixture, tmp_path, loader=LoaderConfig(batch_size=1))
    found = inspect_split(mixture.train, data.inputs, data.loader, train=True)
    assert found.batches == data.steps_per_epoch() == 8 + 3


def test_check_collects_the_errors_of_every_set(tmp_path):
    sets = [write_set(tmp_path / key, "kaldi", 3, prefix=key) for key in "ab"]
    for folder in sets:
        (folder / "utt2spk").write_text(f"{folder.name}00 two speakers\n")
    problems = Problems(collect=True)
    read(tmp_path, sets, [1, 2], problems, val_fraction=0.2)
    assert len(problems.errors) == 2
