"""Every kernel's compiled code against float64, and against itself in other thread orders."""

import re
from collections import Counter
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from benchmarks.losses import graphs as benchmark_graphs
from lfmmi.graphs.batch import GraphBatch
from lfmmi.graphs.ctc import ctc_graphs
from lfmmi.kernels import reference
from lfmmi.kernels import triton as backend
from lfmmi.kernels.interface import LeakyHmm
from lfmmi.models.checkpoint import load_checkpoint
from tests.triton import cases
from tests.triton.compare import check_paths, check_pruned_loss, check_rnnt_loss, check_sums
from tests.triton.workers import compiled


def simulator(**options):
    from tests.triton.simulator import Simulator

    return Simulator(**options)


def in_each_order(check, *case, orders=3, **options):
    """Return the results, which must have the same bits in each, and the last simulator."""
    results = []
    for order in range(orders):
        last = simulator(order=order, **options)
        results.append(check(*case))
        assert_close(results[-1], results[0], rtol=0, atol=0, equal_nan=True)
    return results[0], last


@pytest.mark.parametrize("name", cases.GRAPH_CASES + cases.CTC_CASES)
@compiled
def test_graph_sums(name):
    _, run = in_each_order(check_sums, *cases.graph_case(name))
    assert bool(run.stores["ctc_sweep"]) == (name in cases.CTC_CASES)


@pytest.mark.parametrize("name", [*cases.GRAPH_CASES, "standard", "ctc faults"])
@compiled
def test_viterbi(name):
    in_each_order(check_paths, *cases.graph_case(name), orders=2)


@compiled
def test_a_confident_ctc_loss_keeps_its_relative_accuracy():
    simulator()
    case = cases.graph_case("ctc confident")
    want = reference.graph_sums(*case, occupancy=False).total
    assert -1e-3 < want < 0
    assert_close(backend.graph_sums(*case, occupancy=False).total, want, rtol=1e-5, atol=0)


@pytest.mark.parametrize("name", cases.SCALED_CASES + cases.LOG_CASES + cases.MIXED_CASES)
@compiled
def test_denominator(name):
    _, run = in_each_order(check_sums, *cases.denominator_case(name), orders=2 + (name == "hubs"))
    # The log domain would hide a wrong scaled kernel, so check which of them gave the answer.
    assert bool(run.stores["step"]) == (name not in cases.LOG_CASES)
    assert bool(run.stores["sweep"]) == (name not in cases.SCALED_CASES)


@pytest.mark.parametrize("seed", range(4))
@compiled
def test_random_denominators(seed):
    simulator(order=2 + seed)
    rng = np.random.default_rng(seed)
    graph = cases.arbitrary_graph(rng.integers(2, 8), rng.integers(8, 25), 4, seed)
    leak, scale = 10 ** rng.uniform(-12, 0), 10 ** rng.uniform(0, 2)
    hmm = LeakyHmm(graph, leak, ["graph", "stationary"][seed % 2], [None, 30.0][seed // 2])
    check_sums(*cases.random_scores(rng.integers(1, 5, 2).tolist(), 4, scale, seed), hmm)


@compiled
@pytest.mark.slow
def test_the_default_graph_s_hubs_hold_no_warp_up(shared):
    def slowest(graph):
        run, hmm = simulator(), LeakyHmm(graph, 0.1, "stationary", 30.0)
        check_sums(*cases.random_scores([1], graph.num_classes), hmm)
        return run.slowest

    kaldi = slowest(benchmark_graphs.denominator("den_biphone", shared / "graphs"))
    built = load_checkpoint(shared / "librispeech" / "baseline.ckpt").lang.denominator()
    for graph, degree in ((built, 1900), (cases.hub_graph(3500, 80), 3000)):
        assert np.bincount(graph.dst).max() > degree
        ours = slowest(graph)
        assert ours["step"] and all(ours[name] < 2 * kaldi[name] for name in ours), (ours, kaldi)


@pytest.mark.parametrize(
    ("build", "name"),
    [
        (cases.graph_case, "arbitrary"),
        (cases.graph_case, "standard"),
        (cases.denominator_case, "several parts"),
        (cases.denominator_case, "underflow"),
    ],
)
@compiled
def test_totals_alone_take_no_backward_work(build, name):
    (total, _), both = in_each_order(check_sums, *build(name), orders=1)
    (alone,), forward = in_each_order(check_sums, *build(name), False, orders=1)
    assert_close(alone, total, rtol=0, atol=0)
    assert not forward.stores.keys() & {"occupancies", "posteriors", "ctc_add_occupancy"}
    for sweep in both.stores.keys() & {"step", "sweep", "ctc_sweep"}:
        assert forward.stores[sweep] <= 0.55 * both.stores[sweep]


@pytest.mark.parametrize("occupancy", [True, False])
@pytest.mark.parametrize("name", ["two blocks", "tiny leak"])
@compiled
def test_a_small_budget_splits_the_batch_and_recomputes(name, occupancy):
    run = simulator()
    hmm = replace(cases.denominator_case(name)[2], boundary="graph", memory_budget=1)
    lengths = [4, 0, 9, 1] + [0] * 29 + [3] if name == "tiny leak" else [3, 9, 4] * 11 + [0]
    check_sums(*cases.random_scores(lengths, 8), hmm, occupancy)
    assert bool(run.stores["sweep"]) == (name == "tiny leak")
    launches = Counter(launch.name for launch in run.launches)
    assert launches["read_columns" if name == "tiny leak" else "exponentiate"] > 6


@compiled
def test_viterbi_recomputes_past_the_budget():
    from lfmmi.kernels.triton import log_sums

    simulator()
    with patch.object(log_sums, "LogGraphs", partial(log_sums.LogGraphs, memory_budget=1)):
        check_paths(*cases.random_scores([9, 4, 5], 6), GraphBatch(cases.arbitrary_graph(5, 20, 6)))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
@compiled
def test_other_dtypes_and_strides(dtype):
    scores, lengths = cases.random_scores([2, 1], 16)
    scores = scores.to(dtype).permute(2, 1, 0).contiguous().permute(2, 1, 0)[:, :, 1::2]
    in_each_order(check_sums, scores, lengths, ctc_graphs([[7], [2]]), orders=2)
    hmm = cases.denominator_case("clamped")[2]
    assert not in_each_order(check_sums, scores, lengths, hmm, orders=2)[1].stores["sweep"]


@pytest.mark.parametrize(
    ("function", "graphs"),
    [
        ("graph_sums", ctc_graphs([[1, 1], [2]])),
        ("graph_sums", GraphBatch(cases.arbitrary_graph(3, 12, 8))),
        ("denominator_sums", cases.denominator_case("clamped")[2]),
    ],
)
@compiled
def test_an_occupancy_can_be_used_again_and_added_to_any_strides(function, graphs):
    simulator()
    sums = getattr(backend, function)(*cases.random_scores([3, 1], 8), graphs, occupancy=True)
    scale = torch.tensor([0.5, -2.0])
    first = sums.occupancy.scaled(scale)
    out = torch.ones(4, 2, 8).transpose(0, 1)
    sums.occupancy.add_to(out, scale)
    assert_close(out, first + 1, rtol=0, atol=0)


@pytest.mark.parametrize("name", cases.TRANSDUCER_CASES)
@compiled
def test_rnnt_loss(name):
    _, run = in_each_order(check_rnnt_loss, *cases.transducer_case(name))
    assert run.stores["transducer_sweep"] and run.stores["transducer_write_gradient"]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@compiled
def test_rnnt_loss_in_half_precision_with_other_strides(dtype):
    logits, *rest = cases.transducer_case("awkward sizes")
    wider = torch.cat([logits, logits], 3).to(dtype)
    for view in (wider[..., 5:], wider[..., ::2]):
        in_each_order(check_rnnt_loss, view, *rest, orders=1)


@compiled
def test_the_pruned_transducer_loss():
    _, run = in_each_order(check_pruned_loss)
    assert [launch.name for launch in run.launches].count("transducer_sweep") == 2


@compiled
def test_no_frames_at_all():
    simulator()
    scores, lengths = cases.random_scores([0, 0], 8)
    check_sums(scores, lengths, cases.denominator_case("clamped")[2])
    check_paths(scores, lengths, GraphBatch(cases.arbitrary_graph(3, 12, 8)))


@compiled
def test_scores_changed_before_the_denominator_is_recomputed_are_refused():
    simulator()
    scores, lengths, hmm = cases.denominator_case("unreachable state")
    occupancy = backend.denominator_sums(scores, lengths, hmm, occupancy=True).occupancy
    occupancy.scaled(torch.ones(1))
    scores += 1
    with pytest.raises(RuntimeError, match="changed in place"):
        occupancy.scaled(torch.ones(1))


@compiled
def test_the_simulator_catches_missing_barriers():
    def edit(ptx):
        return re.sub(r"bar\.sync\s+0;", "", ptx) if ".entry ctc_sweep(" in ptx else ptx

    # Addresses may pass through shared memory too.
    with pytest.raises((AssertionError, RuntimeError), match=r"not (close|equal)|out of bounds"):
        in_each_order(check_sums, *cases.graph_case("standard"), edit=edit)


@compiled
def test_the_transducer_s_sweep_needs_its_barriers():
    def edit(ptx):
        return re.sub(r"bar\.sync\s+0;", "", ptx) if ".entry transducer_sweep(" in ptx else ptx

    with pytest.raises(AssertionError, match=r"not (close|equal)"):
        in_each_order(check_rnnt_loss, *cases.transducer_case("several tiles of tokens"), edit=edit)


@pytest.mark.parametrize(("offset", "fault"), [(1 << 40, "out of bounds"), (1, "misaligned")])
@compiled
def test_the_simulator_catches_a_stray_address(offset, fault):
    simulator(edit=lambda ptx: ptx.replace(" + 0 ]", f" + {offset} ]"))
    with pytest.raises(RuntimeError, match=fault):
        check_sums(*cases.graph_case("standard"))
