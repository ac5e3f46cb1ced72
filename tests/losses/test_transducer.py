import math

import pytest
import torch

from lfmmi.errors import InputError
from lfmmi.losses.transducer import lattice_arcs, transducer_objective
from tests.decoding.toys import random_log_probs, transducer_alignments, transducer_path_score

BACKENDS = ["reference", "cpu"]
LENGTHS, COUNTS = [5, 1, 3, 2, 4], [3, 3, 0, 1, 2]
TARGETS = torch.tensor([[1, 1, 2], [3, 2, 1], [0, 0, 0], [2, 0, 0], [3, 3, 0]])


def joint(scale=2.0):
    """(batch, frames, tokens + 1, classes), with NaN as padding."""
    log_probs = random_log_probs(0, 5, 5, 4, 4, scale=scale)
    for row, length, count in zip(log_probs, LENGTHS, COUNTS, strict=True):
        row[length:], row[:, count + 1 :] = math.nan, math.nan
    return log_probs.requires_grad_()


def enumerated(log_probs):
    """For each utterance, {times: score}."""
    return [
        {
            times: transducer_path_score(length, target[:count], times, lambda t, n, r=row: r[t, n])
            for times in transducer_alignments(length, count)
        }
        for row, target, length, count in zip(
            log_probs, TARGETS.tolist(), LENGTHS, COUNTS, strict=True
        )
    ]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("scale", [2.0, 60.0])
def test_values_and_gradients_equal_enumeration(backend, scale):
    log_probs = joint(scale)
    expected = torch.stack(
        [torch.stack(list(p.values())).logsumexp(0) for p in enumerated(log_probs)]
    )
    found = transducer_objective(lattice_arcs(log_probs, TARGETS), LENGTHS, COUNTS, backend=backend)
    torch.testing.assert_close(found.log_prob, expected, atol=1e-4, rtol=1e-6)
    assert found.loss.item() == pytest.approx(-expected.sum().item(), rel=1e-5)
    assert found.num_frames.tolist() == LENGTHS
    upstream = torch.tensor([1.0, -2.0, 0.5, 3.0, 0.25], dtype=torch.float64)
    gradients = [
        torch.autograd.grad(each, log_probs, upstream) for each in (found.log_prob, expected)
    ]
    torch.testing.assert_close(*gradients, atol=2e-4, rtol=0)


@pytest.mark.parametrize("backend", BACKENDS)
def test_impossible_and_broken_utterances_are_dropped_alone(backend):
    arcs = torch.full((4, 2, 2, 2), -1.0)
    arcs[3, 1, 0, 1] = math.nan
    arcs.requires_grad_()
    found = transducer_objective(arcs, [2, 0, 0, 2], [1, 0, 1, 1], backend=backend)
    assert found.log_prob.tolist() == pytest.approx(
        [math.log(2) - 3, 0, -math.inf, math.nan], nan_ok=True
    )
    assert found.valid.tolist() == [True, True, False, False]
    found.loss.backward()
    assert arcs.grad.sum((1, 2, 3)).tolist() == pytest.approx([-3, 0, 0, 0])


def test_bad_shapes_are_named():
    with pytest.raises(InputError, match="lattice_arcs"):
        transducer_objective(torch.zeros(1, 2, 3, 4), [2], [2])
    with pytest.raises(InputError, match="target_lengths"):
        transducer_objective(torch.zeros(1, 2, 3, 2), [2], [3])
    with pytest.raises(InputError, match="length 3"):
        transducer_objective(torch.zeros(1, 2, 3, 2), [3], [2])
