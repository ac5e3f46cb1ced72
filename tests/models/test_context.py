"""An encoder's declared context is exactly the input that its output depends on."""

from functools import partial

import pytest
import torch

from lfmmi.errors import InputError
from lfmmi.models.encoders.base import as_encoder
from lfmmi.models.encoders.conformer import Conformer
from lfmmi.models.encoders.context import declared_context
from lfmmi.models.encoders.ensemble import Ensemble
from lfmmi.models.encoders.tdnnf import Tdnnf

tdnnf = partial(Tdnnf, 12, dim=16, bottleneck=4, strides=[1, 0, 2, 3], channels=8)
conformer = partial(
    Conformer, 12, dim=8, layers=2, heads=2, feedforward_dim=8, kernel_size=3, channels=8
)
LIMITED = {
    "tdnnf": tdnnf,
    "causal": partial(tdnnf, look_ahead=0, subsampling=4),
    "short look-ahead": partial(tdnnf, look_ahead=4, front_end="subsampled"),
    "pooled": partial(tdnnf, look_ahead=4, front_end="pooled"),
    "conformer": partial(conformer, look_back=2, look_ahead=3),
    "causal conformer": partial(conformer, look_back=1, look_ahead=0, subsampling=4),
    "ensemble": lambda: Ensemble([tdnnf(), tdnnf(look_ahead=1)]),
}


@pytest.mark.parametrize("name", LIMITED)
def test_the_context_is_where_the_gradient_is(name):
    torch.manual_seed(0)
    encoder = LIMITED[name]().double().eval()
    features = torch.randn(4, 150, 12, dtype=torch.float64, requires_grad=True)
    encoder(features, torch.full((4,), 150))[:, 20].sin().sum().backward()
    read = features.grad.abs().sum((0, 2)).nonzero()[:, 0].tolist()
    step = encoder.subsampling
    assert encoder.context == (20 * step - read[0], read[-1] + 1 - 21 * step)


def test_a_limited_conformer_ignores_padding():
    encoder = LIMITED["conformer"]().eval()
    features = torch.randn(2, 90, 12)
    together = encoder(features, torch.tensor([90, 20]))
    torch.testing.assert_close(together[1:, :7], encoder(features[1:, :20], torch.tensor([20])))
    together.sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in encoder.parameters())


def test_encoders_of_whole_utterances_declare_no_context():
    for encoder in (tdnnf(utterance_mean=True), conformer(), Ensemble([tdnnf(), conformer()])):
        assert declared_context(encoder) is None


def test_a_layer_named_context_stays_a_layer():
    module = torch.nn.Module()
    module.context = layer = torch.nn.Linear(2, 2)
    assert as_encoder(module).context is layer
    assert declared_context(module) is None


def test_half_a_limit_is_refused():
    with pytest.raises(InputError, match="both"):
        conformer(look_ahead=3)
