import pytest
import torch

from lfmmi import Graph, InputError, log_likelihood
from tests.losses.cases import assert_close, generator, randn

PROBS = torch.rand(4, 4, 3, generator=generator()) * (randn(4, 4, 3) > 0)
PROBS[0, 1, 2] = 1  # Its log is a stored zero.
INITIAL = torch.tensor([0.25, 0, 0.75, 0])
COO = PROBS.to_sparse()
LOGS = torch.sparse_coo_tensor(COO.indices(), COO.values().log(), COO.shape, check_invariants=True)


def halved_twice(values):
    indices = COO.indices().repeat(1, 2)
    return torch.sparse_coo_tensor(indices, values.repeat(2), COO.shape, check_invariants=True)


@pytest.mark.parametrize(
    ("transitions", "initial", "log"),
    [
        (COO, INITIAL, False),
        (PROBS, INITIAL.tolist(), False),
        (PROBS.to_sparse(2), INITIAL.to_sparse(), False),
        (halved_twice(COO.values() / 2), INITIAL, False),
        (LOGS, INITIAL.log(), True),
        (LOGS, INITIAL, True),
        (PROBS.log(), INITIAL.log(), True),
        (halved_twice((COO.values() / 2).log()), INITIAL.log(), True),
    ],
)
def test_the_sum_is_a_product_of_matrices(transitions, initial, log):
    scores, alpha = randn(6, 3), INITIAL
    for frame in scores:
        alpha = alpha @ (PROBS @ frame.exp())
    graph = Graph.from_sparse(transitions, initial, log=log)
    total = log_likelihood(scores[None], [6], graph, backend="reference")
    assert_close(total[0], alpha.sum().log(), 1e-5)


@pytest.mark.parametrize(
    ("transitions", "initial", "message"),
    [
        (PROBS[:3], INITIAL, r"\(states, states, classes\)"),
        (PROBS.numpy(), INITIAL, "torch tensor"),
        (COO, INITIAL[:3], "4 states"),
        (LOGS, INITIAL, "transitions.*log=True"),
        (COO, INITIAL.log(), "initial_probs.*log=True"),
        (PROBS / PROBS, INITIAL, "NaN"),
    ],
)
def test_bad_tensors_are_refused(transitions, initial, message):
    with pytest.raises(InputError, match=message):
        Graph.from_sparse(transitions, initial)
