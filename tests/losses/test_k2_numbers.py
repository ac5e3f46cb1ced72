"""Graphs, values and gradients from k2."""

import json

import numpy as np
import pytest
import torch

from lfmmi import ChainLoss, CtcLoss, Denominator, Graph, ctc_graphs, log_likelihood
from tests.losses.cases import assert_close, on_both_backends, with_gradient

topologies = pytest.mark.parametrize(
    ("topology", "k2_name"), [("standard", "standard"), ("simplified", "modified")]
)


@pytest.fixture
def k2(shared):
    def load(name):
        path = shared / "reference/k2" / name
        if path.suffix == ".npy":
            return torch.from_numpy(np.load(path))
        return json.loads(path.read_text()) if path.suffix == ".json" else Graph.read(path)

    return load


@topologies
def test_ctc_graphs_have_k2s_arcs(k2, topology, k2_name):
    graphs = ctc_graphs(k2("ctc_cases.json")["labels"], topology=topology)
    for index, (ours, theirs) in enumerate(
        zip(graphs, k2("ctc_graphs.json")[k2_name], strict=True)
    ):
        assert ours.num_states == theirs["num_states"] - 1  # k2 adds a last state.
        arcs = sorted(
            np.stack([ours.src, ours.dst, ours.label, graphs.aux_labels(index)], 1).tolist()
        )
        assert arcs == sorted(arc for arc in theirs["arcs"] if arc[2] >= 0)
        finals = sorted(arc[0] for arc in theirs["arcs"] if arc[2] < 0)
        assert np.flatnonzero(ours.final == 0).tolist() == finals


@on_both_backends
@topologies
@pytest.mark.parametrize("form", ["module", "general graphs"])
def test_ctc(k2, topology, k2_name, backend, form):
    cases, expected = k2("ctc_cases.json"), k2(f"ctc_{k2_name}_tot.npy")
    scores = k2("ctc_log_probs.npy").requires_grad_()
    if form == "module":
        loss = CtcLoss(topology=topology, backend=backend)
        objective = loss(scores, cases["lengths"], cases["labels"])
        assert torch.equal(objective.valid, expected.isfinite())
        assert_close(objective.loss, -expected[expected.isfinite()].sum(), 1e-3)
        totals, total = objective.log_prob, -objective.loss
    else:
        graphs = list(ctc_graphs(cases["labels"], topology=topology))
        totals = log_likelihood(scores, cases["lengths"], graphs, backend=backend)
        total = totals.sum()
    total.backward()
    assert_close(totals, expected, 1e-4)
    assert_close(scores.grad, k2(f"ctc_{k2_name}_grad.npy"), 1e-5)


@on_both_backends
def test_mmi(k2, backend):
    scores, lengths = k2("mmi_log_probs.npy"), k2("mmi_cases.json")["lengths"]
    graph, numerators = k2("mmi_den.fst.txt"), [k2(f"mmi_num_{b}.fst.txt") for b in range(6)]
    exact = Denominator(
        graph, leaky_hmm_coefficient=0, boundary="graph", clamp=None, backend=backend
    )
    for part, function in (
        ("num", lambda x: log_likelihood(x, lengths, numerators, backend=backend)),
        ("den", lambda x: log_likelihood(x, lengths, graph, backend=backend)),
        ("den", lambda x: exact(x, lengths)),
    ):
        totals, gradient = with_gradient(function, scores)
        assert_close(totals, k2(f"mmi_{part}_tot.npy"), 1e-4)
        assert_close(gradient, k2(f"mmi_{part}_grad.npy"), 1e-5)

    loss = ChainLoss(exact, out_of_range_regularize=0)
    objective = loss(scores.requires_grad_(), lengths, numerators)
    objective.loss.backward()
    log_prob = k2("mmi_num_tot.npy") - k2("mmi_den_tot.npy")
    assert objective.valid.tolist() == [True] * 5 + [False]
    assert_close(objective.log_prob, log_prob, 1e-4)
    assert_close(objective.loss, -log_prob[:5].sum(), 1e-4)
    assert_close(scores.grad[:5], (k2("mmi_den_grad.npy") - k2("mmi_num_grad.npy"))[:5], 1e-5)
    assert not scores.grad[5].any()
