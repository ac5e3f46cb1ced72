"""The host's share of the work, at sizes that the interpreter cannot reach."""

import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from lfmmi.graphs.batch import GraphBatch
from lfmmi.graphs.ctc import ctc_graphs
from lfmmi.graphs.graph import Graph
from lfmmi.kernels.interface import LeakyHmm
from lfmmi.kernels.triton import prepare, slices, tables
from lfmmi.kernels.triton.windows import BLOCK, plan
from tests.triton import cases


def test_preparing_graphs_does_not_import_triton():
    code = (
        "import sys, lfmmi, lfmmi.kernels.triton as backend;"
        "graphs = lfmmi.ctc_graphs([[1, 2]]);"
        "backend.prepare(graphs); backend.prepare(lfmmi.GraphBatch([graphs[0]]));"
        "assert 'triton' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("graphs", [ctc_graphs([[1, 2]]), GraphBatch(cases.left_to_right(3, 4))])
def test_prepared_graphs_arrive_prepared(graphs):
    prepare(graphs)
    arrived = pickle.loads(pickle.dumps(graphs))
    (layout,) = arrived._layouts.values()
    prepare(arrived)
    assert [each is layout for each in arrived._layouts.values()] == [True]


def test_each_table_lists_every_arc_once_and_in_its_row():
    members = [cases.hub_graph(600, 9), Graph.empty(), cases.arbitrary_graph(300, 4000, 500)]
    packed = tables.arc_tables(GraphBatch(members))
    for graph, bounds, labels in zip(members, packed.bounds, packed.labels, strict=True):
        arcs = (graph.src, graph.dst, graph.label, graph.weight.view(np.int32))
        for table, (begin, *_, end) in enumerate(bounds):
            rows, found = packed.rows[begin:end], []
            assert (np.diff(rows[:, 2]) <= 0).all()
            for row, first, degree in rows:
                for i, j, weight in packed.arcs[first : first + degree]:
                    src, dst, column = [(i, row, j), (row, i, j), (i, j, row)][table]
                    found.append((src, dst, labels[column], weight))
            assert sorted(found) == sorted(zip(*arcs, strict=True))


def test_slices_of_a_large_denominator_multiply_as_its_arcs_do():
    graph = cases.chain_denominator(8338, 94495, 3612)
    sliced, scales = slices.slice_denominator(LeakyHmm(graph, 1e-5, "stationary", 30.0))
    assert (scales.states, scales.parts) == (graph.num_states, slices.MAX_PARTS)
    vector = np.random.default_rng(0).random(scales.states)
    per_tile = (sliced.weights * vector[sliced.neighbours]).sum(1)
    running = np.pad(per_tile.cumsum(0), ((1, 0), (0, 0)))
    products = np.diff(running[sliced.slice_offsets], axis=0)
    hubs = sliced.is_hub > 0
    assert hubs.any()
    products[hubs, 0] = products[hubs].sum(1)
    products = products.ravel()
    weight = np.exp(graph.weight - graph.weight.max()) * (graph.src != graph.dst)
    middle = sliced.part_offsets[scales.parts] * slices.ROWS
    for rows, into, out_of in [
        (slice(middle), graph.dst, graph.src),
        (slice(middle, None), graph.src, graph.dst),
    ]:
        state = sliced.row_indices[rows, 0]
        assert sorted(state[state >= 0]) == list(range(scales.states))
        want = np.bincount(into, weight * vector[out_of])[state[state >= 0]]
        np.testing.assert_allclose(products[rows][state >= 0], want, rtol=1e-5)


def test_a_graph_that_splitting_would_blow_up_is_left_to_the_log_domain():
    hmm = LeakyHmm(cases.arbitrary_graph(10, 2000, 40), 0.1, "stationary", 30.0)
    assert slices.slice_denominator(hmm) is None
    assert slices.slice_denominator(replace(hmm, graph=cases.arbitrary_graph(10, 2000, 4)))


def test_plans_fit_the_budget_whenever_a_plan_can():
    rng = np.random.default_rng(0)
    for _ in range(300):
        batch, frames, state, budget = (int(10 ** rng.uniform(0, top)) for top in (3, 3.5, 5, 9))
        frame = state * int(rng.integers(1, 4))
        group, window = plan(
            batch, frames, budget, state_bytes=state, frame_bytes=frame, revisit=True
        )
        assert 1 <= window <= frames
        assert group == batch or group % BLOCK == 0
        length = np.arange(1, frames + 1)
        needs = (length + 3) * frame + (frames - 1) // length * state
        if min(batch, BLOCK) * needs[-1] <= budget:
            assert window == frames
        assert group * needs[window - 1] <= max(budget, group * (needs.min() + frame))
