import io
from collections import Counter
from itertools import islice

import numpy as np
import pytest
import torch

from lfmmi.data import LengthSampler
from lfmmi.data.batching.limits import BatchLimits
from lfmmi.data.batching.sampler import fixed_batches
from lfmmi.errors import InputError

RULES = "150=128,64/300=64,32/600=32,16/1200=8"


def read_speech_lengths(size, seed=0):
    """As in LibriSpeech: most from 12 to 17 s, with a tail down to 1 s."""
    random = np.random.default_rng(seed)
    long = random.normal(1450, 130, size).clip(1000, 2400)
    return np.where(random.random(size) < 0.72, long, random.uniform(130, 1250, size)).astype(int)


def with_speeds(lengths):
    return np.round(lengths[:, None] / [0.9, 1.0, 1.1]).astype(int)


def flat(batches):
    return sorted(index for batch in batches for index in batch)


@pytest.mark.parametrize("seed", range(40))
def test_every_epoch_has_each_utterance_once_within_the_limits_in_equal_steps(seed):
    random = np.random.default_rng(seed)
    size, ranks = int(random.integers(1, 300)), int(random.integers(1, 5))
    table = with_speeds(random.integers(1, random.integers(2, 900), size))[:, : seed % 3 + 1]
    equal = seed % 4 == 0
    table = -(-table // 100) * 100 if equal else table
    cap = int(table.max() * random.uniform(1, 12))
    rules = [None, 5, "100=9,4/500=3"][random.integers(3)]
    options = {"max_frames": cap, "batch_size": rules, "equal_lengths": equal, "seed": seed}
    samplers = [LengthSampler(table, rank=r, world_size=ranks, **options) for r in range(ranks)]
    steps = len(samplers[0])
    for epoch in range(4):
        batches = []
        for sampler in samplers:
            sampler.set_epoch(epoch)
            assert len(sampler) == len(list(sampler)) == steps
            batches += list(sampler)
        assert flat(batches) == list(range(size))
        assert batches.count([]) < ranks
        lengths = table[np.arange(size), samplers[0].variants]
        for batch in filter(None, batches):
            assert len(batch) * lengths[batch].max() <= cap
            assert not equal or len(set(lengths[batch])) == 1
            if rules:
                assert len(batch) <= (5 if rules == 5 else 9 if lengths[batch].max() <= 300 else 3)


def test_the_cap_holds_for_five_short_utterances_and_a_long_one():
    lengths = np.array([100] * 5 + [2000])
    batches = list(LengthSampler(lengths, max_frames=2500))
    assert sorted(map(sorted, batches)) == [[0, 1, 2, 3, 4], [5]]


def test_an_utterance_over_the_cap_is_refused_in_training_and_alone_in_evaluation():
    with pytest.raises(InputError, match="Utterance 1 has 900 frames"):
        LengthSampler([10, 900], max_frames=500)
    assert fixed_batches(np.array([10, 900, 10]), BatchLimits(500)) == [[1], [0, 2]]


@pytest.mark.parametrize("limit", [{"max_frames": 60_000}, {"batch_size": RULES}])
def test_padding_is_under_five_per_cent_with_speeds(limit):
    table = with_speeds(read_speech_lengths(20_000))
    sampler = LengthSampler(table, **limit)
    lengths = table[np.arange(len(table)), sampler.variants]
    padded = sum(len(batch) * lengths[batch].max() for batch in sampler)
    assert padded < 1.05 * lengths.sum()


def test_order_and_companions_change_with_epoch_and_seed_only():
    lengths = np.sort(read_speech_lengths(3000))

    def epoch(number, seed=0):
        np.random.seed(number + len(epochs))
        sampler = LengthSampler(lengths, batch_size=16, seed=seed)
        sampler.set_epoch(number)
        return list(sampler)

    epochs = []
    for arguments in [(0,), (0,), (1,), (0, 1)]:
        epochs.append(epoch(*arguments))
    first = epochs[0]
    assert first == epochs[1]
    for other in epochs[2:]:
        assert len(set(map(frozenset, first)) & set(map(frozenset, other))) < 0.05 * len(first)
    assert abs(np.corrcoef([batch[0] for batch in first], range(len(first)))[0, 1]) < 0.25
    assert 0.45 < np.mean(np.concatenate([np.diff(batch) > 0 for batch in first])) < 0.55


@pytest.mark.parametrize("equal", [False, True])
def test_every_variant_is_drawn_about_equally(equal):
    sampler = LengthSampler(np.tile([110, 100, 90], (30, 1)), batch_size=4, equal_lengths=equal)
    counts = np.zeros((30, 3))
    for epoch in range(150):
        sampler.set_epoch(epoch)
        counts[np.arange(30), sampler.variants] += 1
    assert counts.min() > 25


def test_kaldi_rules_pick_the_nearest_length_and_then_smaller_sizes():
    lengths = np.array([150] * 356 + [224] + [226] * 100 + [5000] * 9)
    batches = list(LengthSampler(lengths, batch_size=RULES))
    found = Counter((len(batch), int(lengths[batch].min())) for batch in batches)
    short = {(128, 150): 2, (64, 150): 1, (37, 150): 1}
    assert found == short | {(64, 226): 1, (32, 226): 1, (4, 226): 1, (8, 5000): 1, (1, 5000): 1}
    assert sorted(map(len, LengthSampler([7] * 70, batch_size="2:5,32"))) == [1, 5, 32, 32]


@pytest.mark.parametrize(
    "rules", ["", "0", "-3", "a", "150=", "8/4", "5=2/5=3", "9:3", "1.5", True]
)
def test_bad_rules_are_refused(rules):
    with pytest.raises(InputError, match="batch_size"):
        BatchLimits(batch_size=rules)


def test_ranks_have_similar_work_in_each_step():
    lengths = read_speech_lengths(4000)
    ranks = [LengthSampler(lengths, max_frames=40_000, rank=r, world_size=4) for r in range(4)]
    work = np.array([[lengths[batch].sum() for batch in rank] for rank in ranks])
    assert np.median(work.min(0) / work.max(0)) > 0.93


def saved(sampler):
    buffer = io.BytesIO()
    torch.save(sampler.state_dict(), buffer)
    buffer.seek(0)
    return torch.load(buffer, weights_only=True)


def test_a_restored_sampler_continues_exactly_from_every_step():
    table = with_speeds(read_speech_lengths(100))
    options = {"max_frames": 9000, "rank": 1, "world_size": 3}
    sampler = LengthSampler(table, **options)
    sampler.set_epoch(2)
    whole = list(sampler)
    for step in range(len(whole) + 1):
        state, sampler = saved(sampler), LengthSampler(table, **options)
        sampler.load_state_dict(state)
        assert list(sampler) == whole[step:] and len(sampler) == len(whole) - step
        assert sampler.fraction_done == step / len(whole)
        sampler.advance()


def test_resuming_on_other_ranks_and_batch_sizes_loses_and_repeats_nothing():
    lengths, seen, state = read_speech_lengths(301), [], None
    for ranks, cap, steps in [(2, 9000, 4), (3, 9000, 2), (1, 5000, 7), (4, 5000, None)]:
        for rank in range(ranks):
            sampler = LengthSampler(lengths, max_frames=cap, rank=rank, world_size=ranks)
            if state:
                sampler.load_state_dict(state)
            for batch in islice(sampler, steps):
                seen.append(batch)
                sampler.advance()
        state = saved(sampler)
    assert flat(seen) == list(range(301))
    sampler.set_epoch(1)
    assert len(sampler) == -(-sampler.num_batches // 4)


def test_the_first_state_format_loads_and_a_newer_one_is_refused():
    done = torch.tensor([0b1010_0000], dtype=torch.uint8)
    state = {"version": 1, "epoch": 3, "steps": 2, "utterances": 4, "done": done}
    sampler = LengthSampler([5, 6, 7, 8], batch_size=1)
    sampler.load_state_dict(state)
    assert (sampler.epoch, flat(sampler)) == (3, [1, 3])
    with pytest.raises(InputError, match="Upgrade"):
        sampler.load_state_dict(state | {"version": 2})


def test_the_largest_batch_has_the_longest_utterance_at_its_slowest():
    table = with_speeds(read_speech_lengths(500))
    sampler = LengthSampler(table, batch_size=8)
    rows, variants = sampler.largest_batch()
    assert len(rows) * table[rows, variants].max() == 8 * table.max()


@pytest.mark.parametrize("size", [1, 2, 101])
def test_evaluation_has_the_same_batches_on_any_number_of_ranks(size):
    lengths, limits = read_speech_lengths(size), BatchLimits(9000)
    alone = fixed_batches(lengths, limits)
    assert flat(alone) == list(range(size))
    for ranks in (2, 3):
        shares = [fixed_batches(lengths, limits, rank, ranks) for rank in range(ranks)]
        assert len(set(map(len, shares))) == 1
        assert sorted(batch for share in shares for batch in share if batch) == sorted(alone)
