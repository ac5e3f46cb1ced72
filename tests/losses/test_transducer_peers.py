"""The transducer losses against the recorded answers of k2 1.23.4 and torchaudio 2.10."""

from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import lfmmi
from lfmmi.losses.transducer.band import best_band
from lfmmi.losses.transducer.lattice import checked_lattices
from lfmmi.losses.transducer.simple import simple_sums
from tests.losses.transducer_cases import with_gradients

FIXTURES = Path(__file__).parents[1] / "fixtures" / "transducer"


def answers(peer):
    with np.load(FIXTURES / f"{peer}.npz") as arrays:
        return {name: torch.from_numpy(values) for name, values in arrays.items()}


@pytest.mark.parametrize("backend", ["reference", "cpu"])
@pytest.mark.parametrize("width", [3, 5])
def test_the_bands_losses_and_gradients_are_k2_s(backend, width):
    k2 = answers("k2")
    am, lm = k2["am"].requires_grad_(), k2["lm"].requires_grad_()
    supervision = k2["lengths"], k2["targets"], k2["counts"]
    lattices = checked_lattices((6, 24, 13, 6), am.device, *supervision, 0)
    simple, occupancy = simple_sums(am, lm, lattices, 0.25, backend)
    assert_close(-simple, k2["simple"])
    assert torch.equal(best_band(occupancy, lattices, width).starts, k2[f"starts_{width}"])

    loss = lfmmi.PrunedTransducerLoss(width, backend=backend)
    objective = loss(am, lm, *supervision, joiner=torch.mul, am=am, lm=lm)
    assert_close(-objective.log_prob, k2[f"pruned_{width}"])
    expected = k2[f"am_gradient_{width}"], k2[f"lm_gradient_{width}"]
    assert_close(torch.autograd.grad(objective.loss, (am, lm)), expected)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("defaults", ()),
        ("sum", (0, -1, "sum")),
        ("none", (-1, -1, "none")),
        ("clamp", (-1, 0.2)),
        ("unfused", (-1, -1, "mean", False)),
    ],
)
def test_rnnt_loss_is_torchaudio_s(name, arguments):
    peer = answers("torchaudio")

    def loss(logits):
        scores = logits.log_softmax(3) if name == "unfused" else logits
        return lfmmi.rnnt_loss(scores, peer["targets"], peer["lengths"], peer["counts"], *arguments)

    found = with_gradients(loss, peer["logits"], upstream=torch.ones_like(peer[name]))
    expected = [peer[name].double(), peer[f"{name}_gradient"].double()]
    assert_close(found, expected, atol=1e-5, rtol=1e-6)
