"""`lfmmi.PrunedTransducerLoss`, against enumeration and plain autograd in float64."""

import math
from functools import partial

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import lfmmi
from lfmmi.losses.transducer import band
from lfmmi.losses.transducer.lattice import checked_lattices
from lfmmi.losses.transducer.pruned import unpruned_objective
from lfmmi.losses.transducer.simple import simple_sums
from tests.losses.transducer_cases import UPSTREAM, enumerated, nan_past, random, with_gradients

BACKENDS = ["reference", "cpu"]
CLASSES, DIMS = 5, 3
# An empty target, one frame, and more tokens than two frames of a narrow band could hold.
LENGTHS, COUNTS = [6, 1, 3, 2, 5], [4, 3, 0, 5, 2]
TARGETS = torch.tensor(np.random.default_rng(0).integers(1, CLASSES, (5, 5)))
WEIGHT = random(DIMS, CLASSES, seed=9, dtype=torch.float64)


def joiner(encoded, predicted):
    return (encoded + predicted).tanh() @ WEIGHT.to(encoded)


def inputs(dtype=torch.float32):
    """encoded, predicted, am and lm, with NaN as padding."""
    sizes = [LENGTHS, [count + 1 for count in COUNTS]] * 2
    return [
        nan_past(random(5, 6, dims, seed=seed, dtype=dtype), sizes[seed])
        for seed, dims in enumerate([DIMS, DIMS, CLASSES, CLASSES])
    ]


def objective(encoded, predicted, am, lm, *, step=None, lengths=LENGTHS, joiner=joiner, **options):
    return lfmmi.PrunedTransducerLoss(**options)(
        encoded, predicted, lengths, TARGETS, COUNTS, joiner=joiner, am=am, lm=lm, step=step
    )


def lattices_of(lengths=LENGTHS, targets=TARGETS, counts=COUNTS):
    shape = (len(lengths), max(lengths), max(counts) + 1, CLASSES)
    return checked_lattices(shape, torch.device("cpu"), lengths, targets, counts, 0)


def enumerated_simple(am, lm, lm_only_scale=0.25):
    am, lm = am.nan_to_num(0)[:, :, None], lm.nan_to_num(0)[:, None]
    mixed = (1 - lm_only_scale) * (am + lm).log_softmax(3) + lm_only_scale * lm.log_softmax(3)
    return enumerated(mixed, TARGETS, LENGTHS, COUNTS)


def enumerated_within(kept, encoded, predicted):
    logits = joiner(encoded.nan_to_num(0)[:, :, None], predicted.nan_to_num(0)[:, None])
    above = torch.arange(6) - kept.starts[:, :, None]
    outside = (above < 0) | (above >= kept.widths[:, None, None])
    log_probs = logits.log_softmax(3).masked_fill(outside[..., None], -math.inf)
    return enumerated(log_probs, TARGETS, LENGTHS, COUNTS)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("lm_only_scale", [0.0, 0.25])
def test_the_simple_loss_equals_enumeration(backend, lm_only_scale):
    def simple(am, lm):
        return simple_sums(am, lm, lattices_of(), lm_only_scale, backend)[0]

    expected = partial(enumerated_simple, lm_only_scale=lm_only_scale)
    assert_close(
        with_gradients(simple, *inputs()[2:], upstream=UPSTREAM),
        with_gradients(expected, *inputs(torch.float64)[2:], upstream=UPSTREAM),
        atol=1e-5,
        rtol=1e-6,
    )


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("prune_range", "widths"), [(2, [2, 4, 1, 4, 2]), (3, [3, 4, 1, 4, 3])])
def test_the_loss_equals_enumeration_within_the_band(backend, prune_range, widths):
    _, occupancy = simple_sums(*inputs()[2:], lattices_of(), 0.25, backend)
    kept = band.best_band(occupancy, lattices_of(), prune_range)
    assert kept.widths.tolist() == widths

    def expected(encoded, predicted, am, lm):
        return -(enumerated_within(kept, encoded, predicted) + enumerated_simple(am, lm) / 2).sum()

    def found(*tensors):
        result = objective(*tensors, prune_range=prune_range, backend=backend)
        assert result.valid.all() and result.num_frames.tolist() == LENGTHS
        return result.loss

    assert_close(
        with_gradients(found, *inputs()),
        with_gradients(expected, *inputs(torch.float64)),
        atol=1e-5,
        rtol=1e-6,
    )


def test_a_wide_band_is_the_full_loss_and_a_narrow_one_a_lower_bound(monkeypatch):
    monkeypatch.setattr(band, "_VALUES_PER_CALL_ON_CPU", 7 * CLASSES)
    encoded, predicted, am, lm = inputs()
    exact = enumerated_within(band.whole_lattice(lattices_of(), 6), encoded, predicted)
    rows = []

    def counting(frames, predictions):
        rows.append(len(frames))
        return joiner(frames, predictions)

    unpruned = unpruned_objective(
        encoded, predicted, LENGTHS, TARGETS, COUNTS, joiner=counting, classes=CLASSES
    )
    assert_close(unpruned.log_prob, exact)
    assert max(rows) == 7 and sum(rows) == 30 + 4 + 3 + 12 + 15
    assert_close(objective(encoded, predicted, am, lm, prune_range=99).log_prob, exact)
    narrow = objective(encoded, predicted, am, lm, prune_range=2).log_prob
    assert (narrow <= exact + 1e-5).all() and narrow[0] < exact[0] - 0.1


@pytest.mark.parametrize("seed", range(20))
def test_any_occupancy_gives_a_band_with_a_path(seed):
    rng = np.random.default_rng(seed)
    lengths, counts = rng.integers(1, 12, 6).tolist(), rng.integers(0, 25, 6).tolist()
    lattices = lattices_of(lengths, torch.ones(6, 25, dtype=torch.int64), counts)
    occupancy = random(2, 6, max(lengths), max(counts) + 1, seed=seed).abs() * (seed > 0)
    kept = band.best_band(occupancy, lattices, int(rng.integers(2, 7)))
    for starts, width, length, count in zip(*kept, lengths, counts, strict=True):
        steps = starts[:length].diff()
        assert starts[0] == 0 and starts[length - 1] + width - 1 == count
        assert ((steps >= 0) & (steps < width)).all()


@pytest.mark.parametrize(
    ("step", "pruned", "simple"),
    [(0, 0.1, 1), (torch.tensor(1000), 0.55, 0.75), (2000, 1, 0.5), (9000, 1, 0.5), (None, 1, 0.5)],
)
def test_the_warm_up(step, pruned, simple):
    found = objective(*inputs(), step=step)
    assert_close(found.terms["simple_loss"], -enumerated_simple(*inputs()[2:]).sum())
    assert_close(found.loss, simple * found.terms["simple_loss"] - pruned * found.log_prob.sum())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_and_autocast(dtype):
    def loss(*tensors):
        return objective(*tensors, prune_range=3).loss

    tensors = inputs(dtype)
    with torch.autocast("cpu", dtype):
        found = with_gradients(loss, *tensors)
    expected = with_gradients(loss, *(tensor.double() for tensor in tensors))
    eps = torch.finfo(dtype).eps
    assert_close(found[:3], expected[:3], atol=16 * eps, rtol=eps)
    assert_close(found[3:], expected[3:], atol=1e-6, rtol=eps)  # The simple loss is float32.


@pytest.mark.parametrize("backend", BACKENDS)
def test_impossible_and_broken_utterances_are_dropped_alone(backend):
    intact = objective(*inputs(), backend=backend)
    tensors = inputs()
    tensors[2][0, 2, 1] = math.nan
    run = partial(objective, lengths=[6, 0, 3, 2, 5], backend=backend)
    found = run(*tensors)
    assert found.log_prob[0].isnan() and found.log_prob[1].isneginf()
    assert found.valid.tolist() == [False, False, True, True, True]
    assert_close(found.log_prob[2:], intact.log_prob[2:])
    for gradient in with_gradients(lambda *x: run(*x).loss, *tensors)[1:]:
        assert gradient.isfinite().all() and gradient[2:].any() and not gradient[:2].any()


def test_a_prediction_s_gradient_is_summed_over_frames_in_full_precision():
    def loss(predicted):
        encoded, targets = predicted.new_zeros(1, 2000, 2), torch.zeros(1, 0, dtype=torch.int64)
        return unpruned_objective(
            encoded, predicted, [2000], targets, [0], joiner=torch.add, classes=2
        ).loss

    _, gradient = with_gradients(loss, torch.zeros(1, 1, 2, dtype=torch.bfloat16))
    assert gradient.tolist() == [[[-1000, 1000]]]


def test_no_frames_at_all():
    encoded, predicted, am, lm = inputs()
    found = objective(encoded[:, :0], predicted, am[:, :0], lm, lengths=[0] * 5)
    assert found.log_prob.tolist() == [-math.inf, -math.inf, 0, -math.inf, -math.inf]


def test_a_simple_joiner_whose_halves_disagree_has_a_finite_gradient():
    encoded, predicted, am, lm = inputs()
    am[:, :, 1] += 300
    lm[:, :, 2] += 300
    found = with_gradients(lambda *x: objective(*x).loss, encoded, predicted, am, lm)
    assert found[0] > 0 and all(tensor.isfinite().all() for tensor in found)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prune_range": 1}, "prune_range"),
        ({"warmup_steps": -1}, "warmup_steps"),
        ({"lm_only_scale": 1}, "lm_only_scale"),
        ({"simple_loss_scale": -1}, "simple_loss_scale"),
        ({"am": random(5, 7, CLASSES)}, "am must be"),
        ({"lm": random(5, 6, CLASSES + 1)}, "lm must be"),
        ({"encoded": random(6, 5, DIMS)}, "first axis"),
        ({"predicted": random(5, 5, DIMS)}, "5 predictions"),
        ({"joiner": torch.add}, "joiner's output"),
    ],
)
def test_bad_arguments_are_named(options, message):
    tensors = dict(zip(["encoded", "predicted", "am", "lm"], inputs(), strict=True))
    with pytest.raises(lfmmi.InputError, match=message):
        objective(**tensors | options)
