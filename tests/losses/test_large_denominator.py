import numpy as np
import pytest
import torch

from lfmmi import Denominator, Graph

UNITS = 1250


@pytest.mark.slow
def test_a_bigram_over_1250_units_is_summed_and_its_memory_is_bounded():
    random = np.random.default_rng(0)
    bigram = random.dirichlet(np.ones(UNITS), UNITS)
    src, dst = np.divmod(np.arange(UNITS**2), UNITS)
    start = np.where(np.arange(UNITS) == 0, 0.0, -np.inf)
    graph = Graph(src, dst, dst, np.log(bigram).ravel(), start, np.zeros(UNITS))
    denominator = Denominator(graph, leaky_hmm_coefficient=0, boundary="graph")
    scores = random.normal(size=(2, 3, UNITS))
    alpha = np.exp(start)
    for frame in range(3):
        alpha = alpha @ bigram * np.exp(scores[:, frame])
    found = denominator(torch.tensor(scores, dtype=torch.float32), torch.tensor([3, 3]))
    np.testing.assert_allclose(found, np.log(alpha.sum(1)), atol=1e-4)

    batch, frames = 1024, 2000
    assert batch * frames * UNITS > 2**31
    # The estimate must not overflow, or count a copy of the graph for each utterance.
    assert denominator.working_memory(2, 3) < denominator.working_memory(batch, frames)
    assert denominator.working_memory(batch, frames) < 3 * 4 * batch * frames * UNITS
