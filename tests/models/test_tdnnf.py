import pytest
import torch
from torch.nn import functional

from lfmmi.models.encoders.packing import Packing
from lfmmi.models.encoders.tdnnf import Block, SemiOrthogonal, Tdnnf
from lfmmi.models.layers import fast_dropout


def small(**options):
    torch.manual_seed(0)
    return Tdnnf(13, dim=16, bottleneck=4, strides=[1, 0, 3], channels=4, **options).double()


@pytest.mark.parametrize(
    "options", [{}, {"front_end": "subsampled", "utterance_mean": True}, {"front_end": "pooled"}]
)
@pytest.mark.parametrize("subsampling", [1, 3, 4])
def test_an_utterance_is_the_same_alone_and_in_a_batch(subsampling, options):
    encoder = small(subsampling=subsampling, **options)
    for parameter in encoder.parameters():
        torch.nn.init.normal_(parameter, std=0.3)  # Some start at zero.
    lengths = torch.tensor([7, 70, 1, 0, 9, 8])
    features = torch.randn(6, 70, 13, dtype=torch.float64)
    encoder(features, lengths)  # Gives the batch norms statistics of their own.
    encoder.eval()
    features[torch.arange(70) >= lengths[:, None]] = torch.nan
    together = encoder(features, lengths)
    for row, length in enumerate(lengths.tolist()):
        alone = encoder(features[row : row + 1, :length], lengths[row : row + 1])[0]
        assert len(alone) == -(-length // subsampling)
        torch.testing.assert_close(together[row, : len(alone)], alone)
        assert not together[row, len(alone) :].any()


def test_padding_does_not_reach_training_statistics_or_gradients():
    features, lengths = torch.randn(2, 20, 13, dtype=torch.float64), torch.tensor([20, 11])
    results = []
    for padding in (0, 25):
        encoder = small(dropout=0.0)
        padded = functional.pad(features, (0, 0, 0, padding), value=torch.nan)
        encoder(padded, lengths).sin().sum().backward()
        results.append([*encoder.buffers(), *(p.grad for p in encoder.parameters())])
    torch.testing.assert_close(*results)


def test_a_batch_of_one_frame_trains():
    assert small()(torch.randn(1, 1, 13).double(), torch.tensor([1])).isfinite().all()


def test_a_block_is_two_dilated_convolutions():
    block = Block(6, 2, stride=2, dropout=0.0).double().eval()
    frames = torch.randn(1, 9, 6, dtype=torch.float64)
    narrow = block.narrow.weight.unflatten(1, (2, 6)).transpose(1, 2)
    widen = block.widen.weight.unflatten(1, (2, 2)).transpose(1, 2)
    hidden = functional.conv1d(functional.pad(frames.mT, (2, 0)), narrow, dilation=2)
    hidden = functional.conv1d(functional.pad(hidden, (0, 2)), widen, block.widen.bias, dilation=2)
    expected = block.norm(hidden[0].T.relu()) + 0.66 * frames[0]
    packing = Packing(torch.tensor([9]), 9, frames.device)
    torch.testing.assert_close(block(frames[0], packing), expected)


def test_the_constraint_equalises_singular_values():
    torch.manual_seed(0)
    matrix = SemiOrthogonal(16, 40)
    torch.nn.init.normal_(matrix.weight, std=3)
    for _ in range(20):
        matrix.constrain()
    values = torch.linalg.svdvals(matrix.weight.detach())
    assert values.max() / values.min() < 1.001
    assert values.min() > 10  # The scale is left free.


def test_dropout_drops_its_rate_and_keeps_the_mean():
    torch.manual_seed(0)
    dropped = fast_dropout(torch.ones(20001, 7), 0.15)
    assert (dropped == 0).float().mean(0).tolist() == pytest.approx([0.15] * 7, abs=0.01)
    assert dropped.mean() == pytest.approx(1, abs=0.005)


@pytest.mark.parametrize("offset", [-2, 1, 5])
def test_a_shift_and_its_gradient_stay_within_utterances(offset):
    torch.manual_seed(0)
    lengths = [4, 0, 1, 7]
    rows = torch.randn(12, 3, dtype=torch.float64, requires_grad=True)
    packing = Packing(torch.tensor(lengths), 7, rows.device)
    expected = [
        each[t + offset] if 0 <= t + offset < len(each) else rows.new_zeros(3)
        for each in rows.split(lengths)
        for t in range(len(each))
    ]
    torch.testing.assert_close(packing.shift(rows, offset), torch.stack(expected))
    assert torch.autograd.gradcheck(lambda rows: packing.shift(rows, offset), rows)


@pytest.mark.parametrize("lengths", [[4, 1, 7], [7, 7]])
def test_each_row_is_given_its_utterances_mean(lengths):
    torch.manual_seed(0)
    rows = torch.randn(sum(lengths), 3)
    packing = Packing(torch.tensor(lengths), 7, rows.device)
    expected = torch.cat([each.mean(0).expand_as(each) for each in rows.split(lengths)])
    torch.testing.assert_close(packing.repeat(packing.mean(rows)), expected)


@pytest.mark.parametrize("constrained", [True, False])
def test_the_constraint_is_applied_every_fourth_step(constrained):
    encoder = small(semi_orthogonal=constrained)
    weight = torch.nn.init.normal_(encoder.blocks[0].narrow.weight)
    changed = []
    for step in range(1, 9):
        before = weight.clone()
        encoder.after_step(step)
        changed.append(not torch.equal(before, weight))
    assert changed == [False, False, False, constrained] * 2
