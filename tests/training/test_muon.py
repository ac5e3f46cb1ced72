import copy

import pytest
import torch

from lfmmi.training.muon import Muon, orthogonalize


def descend(optimizer, parameters, steps, seed=0):
    random = torch.Generator().manual_seed(seed)
    for _ in range(steps):
        for parameter in parameters:
            parameter.grad = torch.randn(parameter.shape, generator=random)
        optimizer.step()


def zeros(*shapes):
    return [torch.zeros(shape, requires_grad=True) for shape in shapes]


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
@pytest.mark.parametrize("shape", [(8, 24), (24, 8), (1, 5)])
@pytest.mark.parametrize("size", [1e-6, 1e4])
def test_singular_values_go_to_one_and_the_vectors_stay(dtype, shape, size):
    torch.manual_seed(0)
    left, values, right = torch.linalg.svd(torch.randn(3, *shape).double(), full_matrices=False)
    matrices = left * torch.logspace(0, -1.5, values.shape[1]) @ right * size
    error = orthogonalize(matrices.to(dtype)).double() - left @ right
    assert torch.linalg.matrix_norm(error, 2).max() < 0.3


def test_a_zero_gradient_only_decays():
    matrix = torch.ones(3, 4, requires_grad=True)
    matrix.grad = torch.zeros(3, 4)
    Muon([matrix], lr=0.5, weight_decay=0.1).step()
    torch.testing.assert_close(matrix, torch.full((3, 4), 0.95))


def test_vectors_follow_torchs_adamw():
    ours, theirs = zeros(7, ()), zeros(7, ())
    settings = {"lr": 0.1, "weight_decay": 0.2, "betas": (0.8, 0.9)}
    descend(Muon(ours, **settings), ours, 5)
    descend(torch.optim.AdamW(theirs, **settings), theirs, 5)
    torch.testing.assert_close(ours, theirs)


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="torch 2.9 added it")
def test_matrices_and_kernels_follow_torchs_muon():
    ours, theirs = zeros((16, 48), (16, 48), (48, 4, 4)), zeros((16, 48), (16, 48), (48, 16))
    settings = {"lr": 0.1, "weight_decay": 0.2, "momentum": 0.9}
    descend(Muon(ours, **settings), ours, 5)
    descend(torch.optim.Muon(theirs, adjust_lr_fn="match_rms_adamw", **settings), theirs, 5)
    for one, other in zip(ours, theirs, strict=True):  # Each only approximates the same update.
        assert (one.flatten(1) - other).norm() < 0.3 * other.norm()


def test_a_restored_optimiser_goes_on_exactly():
    first = zeros((4, 6), 5)
    optimizer = Muon(first)
    descend(optimizer, first, 3)
    second = copy.deepcopy(first)
    restored = Muon(second)
    restored.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    descend(optimizer, first, 2, seed=1)
    descend(restored, second, 2, seed=1)
    torch.testing.assert_close(first, second, rtol=0, atol=0)
