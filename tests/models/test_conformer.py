import math

import pytest
import torch

from lfmmi.errors import InputError
from lfmmi.models.encoders.conformer import Conformer, rotate

LENGTHS = torch.tensor([23, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 230])


def tiny(**options):
    torch.manual_seed(0)
    sizes = {"dim": 16, "layers": 2, "heads": 2, "feedforward_dim": 24, "channels": 4}
    return Conformer(7, **sizes | {"kernel_size": 5, "dropout": 0.0} | options)


def padded_features(padding):
    features = torch.randn(len(LENGTHS), 233, 7, generator=torch.Generator().manual_seed(1)) + 1
    features[torch.arange(233) >= LENGTHS[:, None]] = padding
    return features


@pytest.mark.parametrize("subsampling", [3, 4])
def test_an_utterance_gives_the_same_frames_alone_and_in_a_batch(subsampling):
    encoder, features = tiny(subsampling=subsampling), padded_features(math.nan)
    encoder(features, LENGTHS)  # Moves the input statistics away from their start.
    together = encoder.eval()(features, LENGTHS)
    assert together.shape == (len(LENGTHS), math.ceil(233 / subsampling), 16)
    for row, found, length in zip(features, together, LENGTHS, strict=True):
        alone = encoder(row[None, :length], length[None])[0]
        assert len(alone) == math.ceil(length / subsampling)
        torch.testing.assert_close(found[: len(alone)], alone, atol=2e-5, rtol=0)
        assert not found[len(alone) :].any()


@pytest.mark.parametrize("subsampling", [3, 4])
def test_training_reads_every_frame_and_no_padding(subsampling):
    gradients = []
    for padding in 0.0, math.nan:
        encoder = tiny(subsampling=subsampling, channels=16).train()
        encoder.input_norm.eval()  # Or the batch's statistics would connect every frame.
        features = padded_features(padding).requires_grad_()
        output = encoder(features, LENGTHS)
        gradients.append(
            torch.autograd.grad(output, [features, *encoder.parameters()], torch.randn_like(output))
        )
    torch.testing.assert_close(*gradients)
    assert torch.equal(gradients[1][0].any(2), torch.arange(233) < LENGTHS[:, None])


@pytest.mark.parametrize("frames", [0, 5])
def test_a_batch_of_empty_utterances_trains_harmlessly(frames):
    encoder = tiny(dropout=0.1)
    output = encoder(torch.full((2, frames, 7), math.nan), torch.tensor([0, 0]))
    assert output.shape == (2, math.ceil(frames / 3), 16)
    output.sum().backward()
    assert all(not parameter.grad.any() for parameter in encoder.parameters())
    assert all(buffer.isfinite().all() for buffer in encoder.buffers())


def test_rotated_products_depend_on_distance_alone():
    query, key = torch.randn(
        2, 1, 8, dtype=torch.float64, generator=torch.Generator().manual_seed(0)
    )
    products = rotate(query.expand(40, 8)) @ rotate(key.expand(40, 8)).T
    torch.testing.assert_close(products[7:, 7:], products[:-7, :-7])
    torch.testing.assert_close(products[0, 0], (query * key).sum())
    assert len(products[0].round(decimals=6).unique()) == 40


def test_attention_reaches_beyond_the_convolutions():
    features = torch.randn(1, 200, 7, requires_grad=True)
    tiny().eval()(features, torch.tensor([200]))[0, 0, 0].backward()
    assert features.grad[0, -1].any()


def test_mixed_precision_stays_close():
    encoder, features = tiny().eval(), padded_features(math.nan)
    with torch.autocast("cpu", torch.bfloat16):
        rough = encoder(features, LENGTHS)
    torch.testing.assert_close(rough.float(), encoder(features, LENGTHS), atol=0.15, rtol=0)


@pytest.mark.parametrize(
    "options", [{"dim": 18}, {"kernel_size": 4}, {"subsampling": 2}, {"dropout": 1}, {"heads": 0}]
)
def test_bad_options_are_named(options):
    with pytest.raises(InputError, match=next(iter(options))):
        tiny(**options)
