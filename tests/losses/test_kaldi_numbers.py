"""Values and gradients from Kaldi's chain library, and the three places where ours depart."""

import json
from functools import cache

import numpy as np
import pytest
import torch

from lfmmi import ChainLoss, Denominator, Graph, log_likelihood
from tests.losses.cases import assert_close, on_both_backends, with_gradient

DENOMINATORS = [
    *(f"den_{graph}_leaky{c}" for graph in ("biphone", "fsdd_e2e", "mono") for c in (0.1, 1e-5)),
    *("den_fsdd_one_frame", "den_mono_long", "den_mono_out_of_range"),
]
OBJECTIVES = [
    *(f"e2e_mono_{name}" for name in ("exact_fit", "l2_xent", "out_of_range", "plain", "weight")),
    *("e2e_biphone", "regular_merged", "regular_weight_out_of_range", "unconstrained_merged"),
]
INFEASIBLE = "e2e_mono_infeasible"


@cache
def denominator(path, leak, backend):
    return Denominator(Graph.read(path), leaky_hmm_coefficient=leak, backend=backend)


class Case:
    def __init__(self, shared, name, backend):
        self.folder = shared / "reference/kaldi" / name
        self.spec = json.loads((self.folder / "expected.json").read_text())
        self.expected, self.options = self.spec["expected"], self.spec["options"]
        self.scores = self.array("nnet_output")
        self.lengths = [self.spec["T"]] * self.spec["B"]
        self.weight = self.options.get("supervision_weight", 1.0)
        self.numerators = [Graph.read(self.folder / each) for each in self.spec.get("num_fsts", [])]
        graph = (self.folder / self.spec["den_fst"]).resolve()
        self.denominator = denominator(graph, self.options["leaky_hmm_coefficient"], backend)
        self.tolerance = 5e-4 if "out_of_range" in name else 1e-4

    def array(self, name):
        path = self.folder / f"{name}.npy"
        return torch.from_numpy(np.load(path)) if path.exists() else None

    def assert_value(self, found, expected):
        """Within 1e-4 a frame."""
        frames = self.spec["T"] if isinstance(expected, list) else sum(self.lengths)
        assert_close(found, expected, 1e-4 * frames)

    def chain(self, rows=slice(None), frame_weights=None, **options):
        """Return the objective, and Kaldi's ascent directions for both outputs."""
        options = {k: v for k, v in self.options.items() if k.endswith("_regularize")} | options
        scores, xent = self.scores[rows].clone().requires_grad_(), self.array("xent_output")
        xent = None if xent is None else xent[rows].requires_grad_()
        objective = ChainLoss(self.denominator, **options)(
            scores,
            self.lengths[rows],
            self.numerators[rows],
            xent_scores=xent,
            weights=self.weight,
            frame_weights=frame_weights,
        )
        objective.loss.backward()
        return objective, -scores.grad, None if xent is None else -xent.grad


def test_every_case_is_listed(shared):
    found = {path.parent.name for path in shared.glob("reference/kaldi/*/expected.json")}
    assert found == {*DENOMINATORS, *OBJECTIVES, INFEASIBLE}


@on_both_backends
@pytest.mark.parametrize("name", DENOMINATORS)
def test_denominator(shared, name, backend):
    case = Case(shared, name, backend)
    initial_probs = np.load(case.folder / case.spec["initial_probs"])
    assert_close(case.denominator.hmm.stationary, initial_probs, 1e-7)
    totals, gradient = with_gradient(lambda x: case.denominator(x, case.lengths), case.scores)
    case.assert_value(totals, case.expected["den_logprob_per_seq"])
    assert_close(gradient, case.array("den_deriv"), case.tolerance)


@on_both_backends
@pytest.mark.parametrize("name", OBJECTIVES)
def test_objective(shared, name, backend):
    case = Case(shared, name, backend)
    expected = case.expected
    objective, gradient, xent_gradient = case.chain(out_of_range_regularize=0.0)
    assert objective.valid.all()
    assert objective.num_frames.tolist() == case.lengths
    objf = case.weight * (expected["num_logprob"] - expected["den_logprob"])
    if case.spec["kind"] == "regular" or case.weight == 1:
        case.assert_value(objective.log_prob.sum(), expected["objf"])
    case.assert_value(objective.log_prob.sum(), objf)
    case.assert_value(objective.terms["l2"], expected["l2_term"])
    assert_close(gradient, case.array("deriv"), case.tolerance)
    total = objf + expected["l2_term"]
    if xent_gradient is not None:
        scale = case.options["xent_regularize"]
        case.assert_value(objective.terms["xent"], expected["xent_objf"])
        assert_close(xent_gradient / scale, case.array("xent_deriv"), case.tolerance)
        total += scale * expected["xent_objf"]
    case.assert_value(objective.loss, -total)
    if "num_logprob_per_seq" in expected:
        numerators = log_likelihood(case.scores, case.lengths, case.numerators, backend=backend)
        case.assert_value(numerators, expected["num_logprob_per_seq"])


@on_both_backends
@pytest.mark.parametrize("name", OBJECTIVES[-3:])
def test_frame_weights_scale_gradients_and_no_value(shared, name, backend):
    case = Case(shared, name, backend)
    weights = case.array("deriv_weights")
    objective, gradient, xent_gradient = case.chain(
        frame_weights=weights, out_of_range_regularize=0
    )
    case.assert_value(objective.log_prob.sum(), case.expected["objf"])
    case.assert_value(objective.terms["l2"], case.expected["l2_term"])
    case.assert_value(objective.terms["xent"], case.expected["xent_objf"])
    assert_close(gradient, case.array("trainer_deriv"), case.tolerance)
    assert_close(xent_gradient, case.array("trainer_xent_deriv"), 1e-5)


@on_both_backends
@pytest.mark.parametrize("name", ["regular_merged", "regular_weight_out_of_range"])
def test_chunks_merged_into_one_graph(shared, name, backend):
    case = Case(shared, name, backend)
    merged, scores = Graph.read(case.folder / "num_merged.fst"), case.scores.flatten(0, 1)[None]
    total = log_likelihood(scores, [sum(case.lengths)], merged, backend=backend)
    case.assert_value(total[0], case.expected["num_logprob"])


@on_both_backends
def test_departure_an_impossible_utterance_is_dropped_alone(shared, backend):
    case = Case(shared, INFEASIBLE, backend)
    assert not case.array("deriv").any()  # Kaldi drops all three.
    objective, *gradients = case.chain()
    others, *their_gradients = case.chain(slice(2))
    assert objective.valid.tolist() == [True, True, False]
    assert objective.log_prob[2] == -torch.inf
    num, den = (np.array(case.expected[f"{part}_logprob_per_seq"][:2]) for part in ("num", "den"))
    case.assert_value(objective.log_prob[:2], (case.weight * (num - den)).tolist())
    assert_close(objective.loss, others.loss, 1e-3)
    for gradient, theirs in zip(gradients, their_gradients, strict=True):
        assert not gradient[2].any()
        assert theirs.abs().max() > 0.01
        assert_close(gradient[:2], theirs, 1e-6)


@on_both_backends
@pytest.mark.parametrize("name", ["e2e_mono_out_of_range", "regular_weight_out_of_range"])
def test_departure_the_penalty_is_applied_at_its_expected_value(shared, name, backend):
    case = Case(shared, name, backend)
    heads, tails = case.array("deriv_penalty_fired"), case.array("deriv")
    assert (heads - tails).abs().max() > 0.1
    assert_close(case.chain()[1], (heads + tails) / 2, case.tolerance)


@on_both_backends
def test_departure_the_weight_multiplies_the_reported_numerator(shared, backend):
    case = Case(shared, "e2e_mono_weight", backend)
    log_prob = case.chain()[0].log_prob.sum()
    case.assert_value(log_prob, case.spec["objf_if_weight_were_applied_to_numerator"])
    assert abs(log_prob - case.expected["objf"]) > 10
