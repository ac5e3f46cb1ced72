"""The CPU denominator against float64, on its fast path and where scaled sums break down."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import torch

from lfmmi.graphs.batch import GraphBatch
from lfmmi.graphs.graph import Graph
from lfmmi.kernels import cpu, reference
from lfmmi.kernels.cpu import denominator
from lfmmi.kernels.cpu.lanes import pack_lanes
from lfmmi.kernels.cpu.occupancy import HandedOverOccupancy
from lfmmi.kernels.cpu.sliced_matrix import order_rows, sliced_matrix
from lfmmi.kernels.interface import LeakyHmm
from tests.kernels.cpu_cases import (
    assert_matches_reference,
    chain_like_graph,
    left_to_right_graph,
    random_graph,
    random_scores,
    run,
)


@pytest.fixture
def slow_paths(monkeypatch):
    """The names of the fallbacks that have been taken."""
    taken, layout = set(), LeakyHmm.layout

    def spy(hmm, build, *args):
        if build is denominator.as_plain_graph:
            taken.add("wide")
        elif np.float64 in args:
            taken.add("float64")
        return layout(hmm, build, *args)

    monkeypatch.setattr(LeakyHmm, "layout", spy)
    return taken


def chain_hmm(rng, states=60, classes=22):
    return LeakyHmm(chain_like_graph(rng, states, 5, classes), 0.1, "graph", 30.0)


@pytest.mark.parametrize("boundary", ["stationary", "graph"])
@pytest.mark.parametrize(("leak", "clamp"), [(0.1, 30.0), (1e-5, 3.0), (0.0, None)])
def test_ordinary_scores_stay_in_float32(boundary, leak, clamp, slow_paths):
    rng = np.random.default_rng(0)
    hmm = replace(chain_hmm(rng), boundary=boundary, leak=leak, clamp=clamp)
    scores, lengths = random_scores(rng, rng.integers(5, 60, size=37), 23, spread=4)
    assert assert_matches_reference(scores, lengths, hmm).isfinite().all()
    assert not slow_paths


@pytest.mark.parametrize("seed", range(120))
@pytest.mark.slow
def test_arbitrary_graphs_and_options(seed, monkeypatch):
    tiled = seed % 5 < 2
    monkeypatch.setattr(
        denominator, "use_tiles", lambda _, dtype, __: tiled and dtype is np.float32
    )
    rng = np.random.default_rng(seed)
    classes, states = int(rng.integers(2, 14)), int(rng.integers(2, 20))
    graph = [
        random_graph(rng, states, rng.integers(70), classes),
        chain_like_graph(rng, states, 2, classes),
        left_to_right_graph(rng, states, classes),
    ][seed % 3]
    leak = float(rng.choice([0, 0, 1e-30, 1e-5, 0.1, 3]))
    hmm = LeakyHmm(graph, leak, rng.choice(["stationary", "graph"]), rng.choice([None, None, 30]))
    lengths = rng.integers(25, size=rng.integers(1, 24))
    scores, lengths = random_scores(rng, lengths, classes, rng.choice([1, 10, 30, 100, 1000]))
    if seed % 4 == 0:
        scores[torch.tensor(rng.random(scores.shape) < 0.2)] = -torch.inf
    assert_matches_reference(scores, lengths, hmm, atol=5e-5)


@pytest.mark.parametrize(
    ("dip", "expected"), [(2, set()), (20, {"float64"}), (200, {"float64", "wide"})]
)
def test_a_winner_that_underflows_in_both_directions(dip, expected, slow_paths):
    """Neither alpha nor beta sees the best path, so they agree on the wrong total."""
    two, logs = np.arange(2), np.zeros(2)
    hmm = LeakyHmm(Graph(two, two, two, logs, logs, logs), 0.0, "graph", None)
    scores = torch.zeros(1, 50, 2)
    scores[0, :, 1] = torch.tensor([-dip] * 10 + [dip] * 30 + [-dip] * 10)
    total = assert_matches_reference(scores, torch.tensor([50]), hmm)
    assert total.item() == pytest.approx(10 * dip)
    assert slow_paths == expected


@pytest.mark.parametrize("leak", [0.0, 0.1])
@pytest.mark.parametrize("final", [-95.0, -300.0, -700.0])
def test_only_an_unlikely_final_state_is_reached(leak, final):
    rng = np.random.default_rng(1)
    graph = chain_like_graph(rng, 30, 3, 10)
    graph = replace(
        graph, initial=np.r_[graph.initial, -np.inf], final=np.r_[graph.final + final, 0]
    )
    hmm = LeakyHmm(graph, leak, "graph", None)
    assert assert_matches_reference(*random_scores(rng, [20, 9], 10), hmm).isfinite().all()


def test_states_beyond_the_reach_of_the_leak():
    rng = np.random.default_rng(2)
    hmm = LeakyHmm(left_to_right_graph(rng, 180, 9), 0.1, "graph", 30.0)
    total = assert_matches_reference(*random_scores(rng, [400, 185, 30], 9, spread=5), hmm)
    assert total.isfinite().tolist() == [True, True, False]


def test_the_empty_graph():
    hmm = LeakyHmm(Graph.empty(), 0.1, "stationary", 30.0)
    total = assert_matches_reference(torch.zeros(2, 3, 4), torch.tensor([3, 0]), hmm)
    assert total.isneginf().all()


@pytest.mark.slow
def test_more_states_than_sixteen_bits_index():
    rng = np.random.default_rng(3)
    hmm = LeakyHmm(chain_like_graph(rng, 66_000, 2, 10), 0.1, "stationary", 30.0)
    assert_matches_reference(*random_scores(rng, [3], 10), hmm)


@pytest.mark.parametrize("leak", [0.0, 0.1])
def test_three_thousand_frames(leak, slow_paths):
    rng = np.random.default_rng(4)
    assert_matches_reference(
        *random_scores(rng, [3000, 2000], 22), replace(chain_hmm(rng), leak=leak)
    )
    assert not slow_paths


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_a_bad_score_spoils_no_other_utterance_in_its_lane(bad, slow_paths):
    rng = np.random.default_rng(5)
    hmm = chain_hmm(rng)
    scores, lengths = random_scores(rng, [80] + [6] * 60, 23)
    clean_total, clean = run(cpu, scores, lengths, hmm)
    scores[:, :, 22] = bad  # No arc reads this column.
    scores[1::2, 2, int(hmm.graph.label[0])] = bad
    total, occupancy = run(cpu, scores, lengths, hmm)
    assert total[1::2].isnan().all() and not occupancy[1::2].any()
    assert torch.equal(total[::2], clean_total[::2]) and torch.equal(occupancy[::2], clean[::2])
    assert not slow_paths


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
def test_time_major_scores(dtype):
    rng = np.random.default_rng(6)
    scores, lengths = random_scores(rng, [9, 14, 11], 23)
    scores = scores.to(dtype).transpose(0, 1).contiguous().transpose(0, 1)
    assert_matches_reference(scores, lengths, chain_hmm(rng))


@pytest.mark.parametrize("spread", [2, 1000])
def test_a_small_budget_gives_the_same_bits_in_less_memory(spread):
    rng = np.random.default_rng(7)
    hmm = replace(chain_hmm(rng, states=1000, classes=6), clamp=None, leak=0.0)
    scores, lengths = random_scores(rng, [400, 333], 6, spread)
    results, peaks = [], []
    for each in hmm, replace(hmm, memory_budget=1 << 19):
        run(cpu, scores[:, :20], torch.tensor([20, 20]), each)  # Compile, and arrange the arcs.
        cpu.release_memory()
        tracemalloc.start()
        results.append(run(cpu, scores, lengths, each))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert all(torch.equal(*pair) for pair in zip(*results, strict=True))
    assert peaks[1] < peaks[0] / 4


def test_occupancy_can_be_used_again():
    rng = np.random.default_rng(8)
    hmm, scale = chain_hmm(rng), torch.tensor([-2.0, 0.5])
    scores, lengths = random_scores(rng, [9, 5], 22)
    expected = run(reference, scores, lengths, hmm)[1].float() * scale[:, None, None]
    occupancy = cpu.denominator_sums(scores, lengths, hmm, occupancy=True).occupancy
    first, added = occupancy.scaled(scale), torch.zeros_like(scores)
    occupancy.add_to(added, scale)
    for found in first, added, occupancy.scaled(scale):
        torch.testing.assert_close(found, expected)
    scores += 1
    with pytest.raises(RuntimeError, match="changed in place"):
        occupancy.scaled(scale)


def test_unequal_lengths_cost_their_frames():
    steps = np.random.default_rng(9).integers(20, 200, size=32).tolist()
    _, blocks = pack_lanes(steps, {8: 1.0}, threads=1)
    assert sorted(item for block in blocks for lane in block for item in lane) == list(range(32))
    cost = sum(max(sum(steps[item] for item in lane) for lane in block) for block in blocks)
    assert 8 * cost < 1.1 * sum(steps)


@pytest.mark.parametrize("build", [chain_like_graph, left_to_right_graph])
def test_a_large_shared_graph_is_summed_in_lanes(build):
    rng = np.random.default_rng(10)
    graph = build(rng, 1000, 5, 12) if build is chain_like_graph else build(rng, 2600, 12)
    graph = replace(graph, final=np.where(np.arange(graph.num_states) % 50 == 49, 0, -np.inf))
    scores, lengths = random_scores(rng, [70, 61, 70, 0, 65], 12, spread=8)
    scores[1, 3, 0] = torch.nan
    graphs = GraphBatch(graph)
    total = assert_matches_reference(scores, lengths, graphs)
    assert total.isfinite().tolist() == [True, False, True, False, True]
    occupancy = cpu.graph_sums(scores, lengths, graphs, occupancy=True).occupancy
    assert isinstance(occupancy, HandedOverOccupancy)


def phone_lm_like_graph(rng, phones):
    """Histories that share their neighbours, and a hub for each phone. Some arcs repeat."""
    before, last, phone = np.indices((phones + 1, phones, phones)).reshape(3, -1)
    known = rng.random((phones, phones)) < 0.6
    src, dst = before * phones + last, np.where(known[last, phone], last, phones) * phones + phone
    arcs = rng.integers(len(src), size=len(src))
    every = np.arange((phones + 1) * phones)
    weight = np.r_[rng.normal(-np.log(2 * phones), 1, len(arcs)), np.full(len(every), -0.7)]
    label = np.r_[2 * phone[arcs], 2 * (every % phones) + 1]
    ends = np.zeros(len(every))
    return Graph(np.r_[src[arcs], every], np.r_[dst[arcs], every], label, weight, ends, ends)


@pytest.mark.parametrize("tiled", [True, False])
@pytest.mark.parametrize("lengths", [[41], [30, 41], [41, 8, 25], [40, 41, 0, 33], [9, 4] * 11])
@pytest.mark.slow
def test_an_utterance_gives_the_same_bits_in_any_lane(lengths, tiled, slow_paths, monkeypatch):
    monkeypatch.setattr(denominator, "use_tiles", lambda *_: tiled)
    rng = np.random.default_rng(11)
    hmm = LeakyHmm(phone_lm_like_graph(rng, 24), 0.1, "stationary", 30.0)
    layout = hmm.layout(denominator.arrange, np.float32, 4 if tiled else 1)
    assert layout.rows.entering.slices[:, 1].any()
    scores, lengths = random_scores(rng, lengths, 50, spread=4)
    assert_matches_reference(scores, lengths, hmm)
    together = run(cpu, scores, lengths, hmm)
    for index in range(len(lengths)):
        alone = run(cpu, scores[index : index + 1], lengths[index : index + 1], hmm)
        assert all(
            torch.equal(one[0], each[index]) for one, each in zip(alone, together, strict=True)
        )
    assert not slow_paths


@pytest.mark.parametrize("boundary", ["stationary", "graph"])
def test_states_with_the_same_future_share_a_row(boundary, slow_paths):
    """Each phone has a state for its first frame, and one for the rest. One pair ends unalike."""
    rng, phones = np.random.default_rng(13), 31
    src, to = np.indices((2 * phones, phones + 1)).reshape(2, -1)
    dst = np.where(to < phones, 2 * to, src | 1)
    weight = rng.normal(-4, 1, (phones, phones + 1))[src // 2, to]
    final = np.repeat(rng.normal(size=phones), 2)
    final[0] += 3
    graph = Graph(src, dst, dst, weight, rng.normal(size=2 * phones), final)
    hmm = LeakyHmm(graph, 0.1, boundary, 30.0)
    rows = hmm.layout(denominator.arrange, np.float32, 1).rows
    assert np.count_nonzero(rows.end) == phones + (boundary == "graph")
    assert_matches_reference(*random_scores(rng, [20, 1, 7], 2 * phones), hmm)
    assert not slow_paths


def test_rows_with_the_same_columns_are_stored_without_padding():
    rng = np.random.default_rng(12)
    columns = rng.permutation(64).reshape(8, 8)[rng.permutation(64) % 8]
    row, column = np.repeat(np.arange(64), 8), columns.ravel()
    row = np.argsort(order_rows(row, column, 64, 4))[row]
    matrix = sliced_matrix(row, column, np.ones(len(row)), 64, np.float32, 4)
    assert matrix.weights.all() and len(matrix.columns) == len(row) // 4
