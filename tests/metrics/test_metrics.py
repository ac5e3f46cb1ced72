import math

import pytest
import torch

from lfmmi.errors import InputError
from lfmmi.metrics import LogProb, WordErrorRate, WordPerplexity

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("batch_size", [1, 7, 100])
@pytest.mark.parametrize(
    ("count", "count_end", "expected"), [(13, True, 20.09), (10, True, 45.52), (10, False, 66.69)]
)
def test_worked_example(batch_size, count, count_end, expected):
    # 100 sentences of 10 words and 13 tokens, at a loss of 3 for each token and end.
    metric = WordPerplexity(count_end=count_end)
    for log_prob in torch.full((100,), -3.0 * 14).split(batch_size):
        metric.update(log_prob, [count] * len(log_prob))
    assert round(metric.compute().item(), 2) == expected


def test_impossible_utterances_are_left_out_and_counted():
    metric = LogProb()
    log_prob = torch.tensor([-6.0, -math.inf, math.nan, -100.0], requires_grad=True)
    metric.update(log_prob, torch.tensor([3, 5, 7, 9]), torch.tensor([True, True, True, False]))
    assert (metric.compute(), metric.skipped) == (-2, 3)


def test_sums_stay_exact_after_a_cast_to_half_precision():
    metric = LogProb().to(torch.bfloat16)
    metric.update([-(2.0**40)], [2**40])
    metric.update(torch.tensor([-3.0], dtype=torch.bfloat16), [1])
    assert metric.compute().item() == -(2**40 + 3) / (2**40 + 1)


def test_one_very_unlikely_word_does_not_overflow():
    assert WordPerplexity(count_end=False)([-120.0], [1]).item() == pytest.approx(math.exp(120))


@pytest.mark.parametrize("kind", [LogProb, WordPerplexity, WordErrorRate])
def test_nothing_seen_is_nan(kind):
    assert kind().compute().isnan()
    assert kind()([], []).isnan()


def test_word_error_rate():
    metric = WordErrorRate()
    assert metric("noise", "").isnan()
    metric.update(["a x c", ""], ["a b c", "d e"])
    assert (metric.substitutions, metric.deletions, metric.insertions) == (1, 2, 1)
    assert metric.compute() == 80


def test_unequal_lengths_are_refused():
    with pytest.raises(InputError, match="1 hypothesis for 2"):
        WordErrorRate().update(["a"], ["a", "b"])
    with pytest.raises(InputError, match="one count for each"):
        LogProb().update(torch.zeros(3), [5])


@pytest.mark.parametrize(
    ("kind", "batches", "expected"),
    [
        (LogProb, [([-1.0], [1]), ([-9.0], [3])], -2.5),
        (WordPerplexity, [([-1.0], [1]), ([-11.0], [3])], math.exp(2)),
        (WordErrorRate, [(["x"], ["a"]), (["a b c"], ["a b c"])], 25),
    ],
)
def test_a_rank_that_saw_nothing_gets_the_sum_of_all_ranks(kind, batches, expected):
    others = [kind(), kind()]
    for metric, batch in zip(others, batches, strict=True):
        metric.update(*batch)
    gathered = zip(*(metric.metric_state.values() for metric in others), strict=True)
    idle = kind(
        distributed_available_fn=lambda: True,
        dist_sync_fn=lambda own, group: [own, *next(gathered)],
    )
    assert idle.compute().item() == pytest.approx(expected)
