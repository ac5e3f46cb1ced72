"""`lfmmi.rnnt_loss`, against enumeration and float64."""

import math
from functools import partial

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import lfmmi
from lfmmi.kernels.cpu import schedule, transducer_arcs
from tests.losses.transducer_cases import (
    COUNTS,
    LENGTHS,
    TARGETS,
    UPSTREAM,
    enumerated,
    padded_logits,
    random,
    with_gradients,
)

BACKENDS = ["reference", "cpu"]


def losses(logits, targets=TARGETS, lengths=LENGTHS, counts=COUNTS, **options):
    options = {"blank": 0, "reduction": "none"} | options
    return lfmmi.rnnt_loss(logits, targets, lengths, counts, **options)


def by_enumeration(logits):
    return -enumerated(logits.nan_to_num(0, neginf=-math.inf).log_softmax(3))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("scale", [2.0, 60.0])
@pytest.mark.parametrize("classes", [4, 16, 37])
def test_values_and_gradients_equal_enumeration(backend, scale, classes):
    logits = padded_logits(classes, scale=scale)
    found = with_gradients(partial(losses, backend=backend), logits, upstream=UPSTREAM)
    expected = with_gradients(by_enumeration, logits.double(), upstream=UPSTREAM)
    assert_close(found, expected, atol=1e-6 * scale, rtol=1e-6)
    assert not found[1][logits.isnan()].any()


@pytest.mark.parametrize("backend", BACKENDS)
def test_float64_stays_float64(backend):
    logits = padded_logits(11, dtype=torch.float64)
    found = with_gradients(partial(losses, backend=backend), logits, upstream=UPSTREAM)
    expected = with_gradients(by_enumeration, logits, upstream=UPSTREAM)
    assert_close(found, expected, atol=1e-12, rtol=0)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_summed_in_full(backend, dtype):
    logits = padded_logits(37, dtype=dtype)
    with torch.autocast("cpu"):
        assert losses(logits, backend=backend).dtype == torch.float32
        found = with_gradients(partial(losses, backend=backend), logits, upstream=UPSTREAM)
    expected = with_gradients(by_enumeration, logits.double(), upstream=UPSTREAM)
    assert_close(found[0], expected[0], atol=0, rtol=1e-6)
    assert_close(found[1], expected[1], atol=1e-6, rtol=torch.finfo(dtype).eps)


@pytest.mark.parametrize("backend", BACKENDS)
def test_given_log_probs_are_not_normalised(backend):
    scores = padded_logits()
    function = partial(losses, fused_log_softmax=False, backend=backend)
    expected = with_gradients(lambda x: -enumerated(x), scores.double(), upstream=UPSTREAM)
    assert_close(with_gradients(function, scores, upstream=UPSTREAM), expected, atol=2e-6, rtol=0)


@pytest.mark.parametrize("fused", [True, False])
def test_the_clamp_comes_before_the_upstream_gradient(fused):
    function = partial(losses, fused_log_softmax=fused)
    _, free = with_gradients(function, padded_logits(), upstream=torch.ones(5))
    _, found = with_gradients(partial(function, clamp=0.1), padded_logits(), upstream=UPSTREAM)
    assert free.abs().max() > 0.5
    assert_close(found, free.clamp(-0.1, 0.1) * UPSTREAM[:, None, None, None], atol=1e-6, rtol=0)


def test_the_defaults_are_the_last_class_and_the_mean():
    logits = padded_logits()
    expected = losses(logits)
    sizes = torch.tensor(LENGTHS, dtype=torch.int32), torch.tensor(COUNTS, dtype=torch.int32)
    found = lfmmi.rnnt_loss(logits.roll(-1, 3), (TARGETS - 1).int(), *sizes)
    assert_close(found, expected.mean())
    assert_close(losses(logits, reduction="sum"), expected.sum())


@pytest.mark.parametrize("seed", range(8))
def test_random_batches_equal_float64(seed):
    rng = np.random.default_rng(seed)
    lengths, counts = rng.integers(1, 60, 3).tolist(), rng.integers(0, 40, 3).tolist()
    classes = int(rng.integers(2, 70))
    logits = padded_logits(classes, lengths, counts, seed=seed, scale=10 ** rng.uniform(-1, 1.5))
    logits += 1000 * (seed % 2)
    targets = torch.tensor(rng.integers(1, classes, (3, max(counts))))
    function = partial(losses, targets=targets, lengths=lengths, counts=counts)
    exact = partial(function, backend="reference")
    expected = with_gradients(exact, logits.double(), upstream=UPSTREAM[:3])
    found = with_gradients(function, logits, upstream=UPSTREAM[:3])
    assert_close(found, expected, atol=5e-5, rtol=1e-6)


def test_a_long_utterance_has_the_closed_form_of_equal_logits():
    frames, tokens = 3000, 400
    targets = torch.ones(1, tokens, dtype=torch.int64)
    function = partial(losses, targets=targets, lengths=[frames], counts=[tokens], reduction="sum")
    value, gradient = with_gradients(function, torch.zeros(1, frames, tokens + 1, 2))
    paths = math.comb(frames + tokens - 1, tokens)
    assert value.item() == pytest.approx((frames + tokens) * math.log(2) - math.log(paths))
    assert gradient[..., 1].sum().item() == pytest.approx((frames - tokens) / 2)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("mask", [-math.inf, -1e30])
def test_masked_classes(backend, mask):
    logits = padded_logits(20)
    logits[:, :, :, 5:] = logits[0, 1, 1, 0] = logits[4, 0, 0, 3] = mask
    found = with_gradients(partial(losses, backend=backend), logits, upstream=UPSTREAM)
    expected = with_gradients(by_enumeration, logits.double(), upstream=UPSTREAM)
    assert_close(found, expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("backend", BACKENDS)
def test_impossible_and_broken_utterances_fail_alone(backend):
    logits = torch.zeros(6, 2, 2, 20)
    logits[3, 1, 0, 7], logits[4, 0, 1, 19], logits[5, :, :, 1] = math.nan, math.inf, -math.inf
    function = partial(
        losses,
        targets=torch.ones(6, 1, dtype=torch.int64),
        lengths=[2, 0, 0, 2, 2, 2],
        counts=[1, 0, 1, 1, 1, 1],
        backend=backend,
    )
    upstream = torch.tensor([1, 1, *[math.nan] * 4])
    value, gradient = with_gradients(function, logits, upstream=upstream)
    expected = [3 * math.log(20) - math.log(2), 0, math.inf, math.nan, math.nan, math.inf]
    assert value.tolist() == pytest.approx(expected, nan_ok=True)
    assert gradient[0].any() and not gradient[1:].any()


def test_no_frames_at_all():
    function = partial(losses, targets=torch.tensor([[1], [1]]), lengths=[0, 0], counts=[0, 1])
    value, gradient = with_gradients(function, torch.zeros(2, 0, 2, 3), upstream=torch.ones(2))
    assert value.tolist() == [0, math.inf] and gradient.shape == (2, 0, 2, 3)


def test_strides_threads_and_blocks_change_nothing(monkeypatch):
    logits = padded_logits(37)
    expected = with_gradients(losses, logits, upstream=UPSTREAM)
    monkeypatch.setattr(schedule, "_ARCS_PER_THREAD", 1)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    monkeypatch.setitem(transducer_arcs.__globals__, "_BLOCK_VALUES", 300)
    classes_first = logits.movedim(3, 0).contiguous().movedim(0, 3)
    time_major = logits.transpose(0, 1).contiguous().transpose(0, 1)
    for view in (logits, classes_first, time_major):
        assert_close(with_gradients(losses, view, upstream=UPSTREAM), expected, atol=0, rtol=0)


def test_only_the_logits_themselves_are_saved():
    logits, saved = padded_logits(37).requires_grad_(), []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        loss = losses(logits).sum()
    large = [tensor for tensor in saved if tensor.numel() > logits.numel() / 10]
    assert [tensor.data_ptr() for tensor in large] == [logits.data_ptr()]
    first, second = (torch.autograd.grad(loss, logits, retain_graph=True) for _ in range(2))
    assert_close(first, second, atol=0, rtol=0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"logits": random(5, 5, 4)}, "batch, frames, tokens . 1, classes"),
        ({"logits": torch.zeros(5, 5, 4, 4, dtype=torch.int64)}, "floating-point"),
        ({"logits": random(5, 5, 3, 4)}, "Utterance 0 has 3 tokens.*3 predictions"),
        ({"logits": random(0, 5, 4, 4)}, "at least one"),
        ({"lengths": [5, 1, 6, 2, 4]}, "Utterance 2 has 6 frames"),
        ({"lengths": [5, 1]}, "one for each"),
        ({"lengths": torch.ones(5)}, "integers"),
        ({"counts": [3, 3, -1, 1, 2]}, "Utterance 2 has -1 tokens"),
        ({"counts": [3, 3, 0, 1, 3]}, "utterance 4 holds -7 at position 2"),
        ({"targets": TARGETS[0]}, "padded to"),
        ({"targets": TARGETS + 1}, "utterance 1 holds 4"),
        ({"blank": -1}, "other than the blank, which is 3"),
        ({"blank": 4}, "4 classes"),
        ({"reduction": "total"}, "reduction"),
        ({"backend": "gpu"}, "backend"),
    ],
)
def test_bad_arguments_are_named(change, message):
    with pytest.raises(lfmmi.InputError, match=message):
        losses(**{"logits": padded_logits()} | change)
