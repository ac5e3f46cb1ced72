"""Every kernel, through its launcher, against float64. `workers` adds the shadow memory."""

from dataclasses import replace
from functools import partial
from unittest.mock import patch

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import lfmmi
from lfmmi.graphs.batch import GraphBatch
from lfmmi.graphs.ctc import ctc_graphs
from lfmmi.kernels import reference
from lfmmi.kernels import triton as backend
from lfmmi.kernels.interface import LeakyHmm
from tests.losses.given import INITIALS, check_given
from tests.triton import cases
from tests.triton.workers import interpreted


def check_sums(scores, lengths, graphs, occupancy=True):
    """Return the backend's totals, and how many elements each kernel wrote."""
    from tests.triton import shadow

    shadow.stores.clear()
    name = "denominator_sums" if isinstance(graphs, LeakyHmm) else "graph_sums"
    got = getattr(backend, name)(scores, lengths, graphs, occupancy=occupancy)
    want = getattr(reference, name)(scores, lengths, graphs, occupancy=occupancy)
    assert_close(got.total, want.total, rtol=1e-6, atol=2e-6, equal_nan=True)
    if occupancy:
        scale = torch.linspace(-1, 2, len(scores)) + 0.25
        gradient, expected = got.occupancy.scaled(scale), want.occupancy.scaled(scale).float()
        assert_close(gradient, expected, rtol=0, atol=1e-5)
        assert not gradient[scores.isnan() | (scores.isneginf() & (expected == 0))].any()
    else:
        assert got.occupancy is None
    return got.total, +shadow.stores


def check_paths(scores, lengths, graphs):
    got, want = backend.viterbi(scores, lengths, graphs), reference.viterbi(scores, lengths, graphs)
    assert_close(got.score, want.score, rtol=1e-12, atol=1e-12, equal_nan=True)
    assert_close(got.arcs, want.arcs)


@pytest.mark.parametrize("name", cases.GRAPH_CASES + cases.CTC_CASES)
@interpreted
def test_graph_sums(name):
    _, written = check_sums(*cases.graph_case(name))
    assert ("ctc_sweep" in written) == (name in cases.CTC_CASES)


@pytest.mark.parametrize("name", [*cases.GRAPH_CASES, "standard", "ctc faults"])
@interpreted
def test_viterbi(name):
    check_paths(*cases.graph_case(name))


@interpreted
def test_a_confident_ctc_loss_keeps_its_relative_accuracy():
    case = cases.graph_case("ctc confident")
    want = reference.graph_sums(*case, occupancy=False).total
    assert -1e-3 < want < 0
    assert_close(backend.graph_sums(*case, occupancy=False).total, want, rtol=1e-5, atol=0)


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


@pytest.mark.parametrize("name", cases.SCALED_CASES + cases.LOG_CASES + cases.MIXED_CASES)
@interpreted
def test_denominator(name):
    _, written = check_sums(*cases.denominator_case(name))
    # The log domain would hide a wrong scaled kernel, so check which of them gave the answer.
    assert ("step" in written) == (name not in cases.LOG_CASES)
    assert ("sweep" in written) == (name not in cases.SCALED_CASES)


@pytest.mark.parametrize("seed", range(4))
@interpreted
def test_random_denominators(seed):
    rng = np.random.default_rng(seed)
    graph = cases.arbitrary_graph(rng.integers(2, 8), rng.integers(8, 25), 4, seed)
    leak, scale = 10 ** rng.uniform(-12, 0), 10 ** rng.uniform(0, 2)
    hmm = LeakyHmm(graph, leak, ["graph", "stationary"][seed % 2], [None, 30.0][seed // 2])
    check_sums(*cases.random_scores(rng.integers(1, 5, 2).tolist(), 4, scale, seed), hmm)


@pytest.mark.parametrize(
    ("build", "name"),
    [
        (cases.graph_case, "arbitrary"),
        (cases.graph_case, "standard"),
        (cases.denominator_case, "several parts"),
        (cases.denominator_case, "underflow"),
    ],
)
@interpreted
def test_totals_alone_take_no_backward_work(build, name):
    total, written = check_sums(*build(name))
    alone, written_alone = check_sums(*build(name), occupancy=False)
    assert_close(alone, total, rtol=0, atol=0)
    assert not written_alone.keys() & {"occupancies", "posteriors", "ctc_add_occupancy"}
    for sweep in written.keys() & {"step", "sweep", "ctc_sweep"}:
        assert written_alone[sweep] <= 0.55 * written[sweep]


@pytest.mark.parametrize("occupancy", [True, False])
@pytest.mark.parametrize("name", ["two blocks", "tiny leak"])
@interpreted
def test_a_small_budget_splits_the_batch_and_recomputes(name, occupancy):
    from tests.triton import shadow

    hmm = replace(cases.denominator_case(name)[2], boundary="graph", memory_budget=1)
    lengths = [4, 0, 9, 1] + [0] * 29 + [3] if name == "tiny leak" else [3, 9, 4] * 11 + [0]
    shadow.launches.clear()
    _, written = check_sums(*cases.random_scores(lengths, 8), hmm, occupancy)
    assert ("sweep" in written) == (name == "tiny leak")
    assert shadow.launches["read_columns" if name == "tiny leak" else "exponentiate"] > 6


@interpreted
def test_viterbi_recomputes_past_the_budget():
    from lfmmi.kernels.triton import log_sums

    with patch.object(log_sums, "LogGraphs", partial(log_sums.LogGraphs, memory_budget=1)):
        check_paths(*cases.random_scores([9, 4, 5], 6), GraphBatch(cases.arbitrary_graph(5, 20, 6)))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
@interpreted
def test_other_dtypes_and_strides(dtype):
    scores, lengths = cases.random_scores([2, 1], 16)
    scores = scores.to(dtype).permute(2, 1, 0).contiguous().permute(2, 1, 0)[:, :, 1::2]
    check_sums(scores, lengths, ctc_graphs([[7], [2]]))
    _, written = check_sums(scores, lengths, cases.denominator_case("clamped")[2])
    assert "sweep" not in written


@pytest.mark.parametrize(
    ("function", "graphs"),
    [
        ("graph_sums", ctc_graphs([[1, 1], [2]])),
        ("graph_sums", GraphBatch(cases.arbitrary_graph(3, 12, 8))),
        ("denominator_sums", cases.denominator_case("clamped")[2]),
    ],
)
@interpreted
def test_an_occupancy_can_be_used_again_and_added_to_any_strides(function, graphs):
    sums = getattr(backend, function)(*cases.random_scores([3, 1], 8), graphs, occupancy=True)
    scale = torch.tensor([0.5, -2.0])
    first = sums.occupancy.scaled(scale)
    out = torch.ones(4, 2, 8).transpose(0, 1)
    sums.occupancy.add_to(out, scale)
    assert_close(out, first + 1, rtol=0, atol=0)


@interpreted
def test_no_frames_at_all():
    scores, lengths = cases.random_scores([0, 0], 8)
    check_sums(scores, lengths, cases.denominator_case("clamped")[2])
    check_paths(scores, lengths, GraphBatch(cases.arbitrary_graph(3, 12, 8)))


@interpreted
def test_scores_changed_before_the_denominator_is_recomputed_are_refused():
    scores, lengths, hmm = cases.denominator_case("unreachable state")
    occupancy = backend.denominator_sums(scores, lengths, hmm, occupancy=True).occupancy
    occupancy.scaled(torch.ones(1))
    scores += 1
    with pytest.raises(RuntimeError, match="changed in place"):
        occupancy.scaled(torch.ones(1))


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
