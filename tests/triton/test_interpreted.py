"""Every kernel in Triton's interpreter, where shadow memory finds races that no one order shows.

`test_simulated` has the other cases, since it is much quicker.
"""

from unittest.mock import patch

import pytest
import torch
from torch.testing import assert_close

import lfmmi
from lfmmi.graphs.ctc import ctc_graphs
from tests.losses.given import INITIALS, check_given
from tests.triton import cases
from tests.triton.compare import check_paths, check_pruned_loss, check_rnnt_loss, check_sums
from tests.triton.workers import interpreted


@pytest.mark.parametrize("name", ["arbitrary", "hubs", "faults", "simplified", "ctc faults"])
@interpreted
@pytest.mark.slow
def test_graph_sums(name):
    check_sums(*cases.graph_case(name))


@interpreted
def test_viterbi():
    check_paths(*cases.graph_case("arbitrary"))


@interpreted
def test_ctc_over_several_tiles():
    import triton.language as tl

    from lfmmi.kernels.triton import columns, ctc

    # Filling the real tiles takes hundreds of frames, and the interpreter minutes.
    with (
        patch.multiple(ctc, _STATES=tl.constexpr(4), _LABELS=tl.constexpr(2)),
        patch.object(columns, "_BLOCK", tl.constexpr(2)),
    ):
        check_sums(*cases.graph_case("standard"))
        scores, lengths = cases.random_scores([5], 4)
        scores[0, 4, 3] = torch.nan
        check_sums(scores, lengths, ctc_graphs([[1, 2, 3]]))


@pytest.mark.parametrize("name", ["two blocks", "several parts", "tiny leak", "underflow"])
@interpreted
def test_denominator(name):
    check_sums(*cases.denominator_case(name))


@pytest.mark.parametrize("name", ["awkward sizes", "faults"])
@interpreted
@pytest.mark.slow
def test_rnnt_loss_over_several_tiles(name):
    import triton.language as tl

    from lfmmi.kernels.triton import transducer

    with patch.multiple(transducer, _CLASSES=tl.constexpr(4), _POSITIONS=tl.constexpr(2)):
        check_rnnt_loss(*cases.transducer_case(name))


@interpreted
def test_the_pruned_transducer_loss():
    check_pruned_loss()


@interpreted
def test_the_public_losses_reach_the_kernels():
    from tests.triton import shadow

    scores, lengths = cases.random_scores([3, 2], 8)
    denominator = cases.chain_denominator(6, 20, 8)
    numerators = [cases.left_to_right(3, 8, seed) for seed in range(2)]

    def run(name):
        x = scores.clone().requires_grad_()
        chain = lfmmi.ChainLoss(lfmmi.Denominator(denominator, backend=name), xent_regularize=0.1)
        loss = chain(x, lengths, numerators, xent_scores=-x.abs()).loss
        loss += lfmmi.CtcLoss(backend=name)(x, lengths, [[1, 2], [3]]).loss
        return loss, torch.autograd.grad(loss, x)[0].nan_to_num()

    shadow.launches.clear()
    assert_close(run("triton"), run("reference"))
    assert {"step", "posteriors", "ctc_add_occupancy"} <= shadow.launches.keys()


@interpreted
def test_given_initial_probabilities_start_and_take_the_leak():
    for initial in INITIALS:
        check_given("triton", initial, 0.1)
