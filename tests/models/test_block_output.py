"""The fused end of a TDNN-F block, against torch's own operations in float64."""

import copy

import pytest
import torch

from lfmmi.models.encoders.block_output import BYPASS_SCALE, block_output
from lfmmi.models.encoders.packing import FrameNorm


def kept_by_dropout(rows, dim, rate, seed):
    """With no weight, a bias of 1 and no bypass, the output is the mask itself."""
    norm = FrameNorm(dim)
    torch.nn.init.zeros_(norm.weight)
    torch.nn.init.ones_(norm.bias)
    torch.manual_seed(seed)
    wide = torch.ones(rows, dim, requires_grad=True)
    return block_output(wide, torch.zeros(rows, dim), norm, rate).detach()


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 1e-2)])
@pytest.mark.parametrize("batch_statistics", [True, False])
@pytest.mark.parametrize(("rows", "dim", "rate"), [(5, 1, 0.0), (37, 19, 0.3), (900, 64, 0.1)])
def test_values_gradients_and_statistics(dtype, tolerance, batch_statistics, rows, dim, rate):
    torch.manual_seed(rows)
    norm = FrameNorm(dim).train(batch_statistics)
    for tensor in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
        torch.nn.init.uniform_(tensor, 0.5, 2)
    exact_norm = copy.deepcopy(norm).double()
    wide, bypass, upstream = torch.randn(3, rows, dim).add(0.3).to(dtype)
    inputs = [wide.clone().requires_grad_(), bypass.clone().requires_grad_()]
    exact_inputs = [wide.double().requires_grad_(), bypass.double().requires_grad_()]

    mask = kept_by_dropout(rows, dim, rate, seed=7)
    torch.manual_seed(7)
    result = block_output(*inputs, norm, rate)
    assert "Fused" in result.grad_fn.name()
    exact = exact_norm(exact_inputs[0].relu()) * mask + BYPASS_SCALE * exact_inputs[1]

    found = torch.autograd.grad(result, [*inputs, *norm.parameters()], upstream)
    wanted = torch.autograd.grad(
        exact, [*exact_inputs, *exact_norm.parameters()], upstream.double()
    )
    ours = [result, *found, *norm.buffers()]
    for value, expected in zip(ours, [exact, *wanted, *exact_norm.buffers()], strict=True):
        torch.testing.assert_close(value, expected, rtol=tolerance, atol=1e-4, check_dtype=False)


def test_dropout_is_independent_across_rows_columns_and_calls():
    first, second = (kept_by_dropout(2000, 128, 0.2, seed) for seed in (1, 2))
    assert first.unique().tolist() == [0, 1.25]
    dropped = first == 0
    assert dropped.float().mean() == pytest.approx(0.2, abs=0.003)
    for other in (dropped.roll(1, 0), dropped.roll(1, 1), second == 0):
        assert (dropped & other).float().mean() == pytest.approx(0.04, abs=0.002)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_nan_is_not_hidden(dtype):
    wide = torch.randn(8, 4, dtype=dtype)
    wide[3, 2] = torch.nan
    result = block_output(wide.requires_grad_(), torch.zeros_like(wide), FrameNorm(4), 0.0)
    assert result.isnan().any(0).tolist() == [False, False, True, False]
