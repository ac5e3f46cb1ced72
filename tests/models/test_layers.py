"""Every model avoids the kernels that suit speech badly, and takes a plain module as an encoder."""

import pickle
from pathlib import Path
from unittest import mock

import pytest
import torch
from torch.nn import functional

from lfmmi.models import CtcModel, Encoder
from lfmmi.models.checkpoint import load_checkpoint
from lfmmi.models.lm import LanguageModel
from tests.fixtures.checkpoints.make import make_batch

FIXTURES = Path(__file__).parents[1] / "fixtures" / "checkpoints" / "format-1"


@pytest.mark.parametrize("kind", ["lm", "transducer"])
def test_an_lstm_keeps_its_precision_under_autocast(kind):
    system, seen = load_checkpoint(FIXTURES / f"{kind}.ckpt"), set()
    (lstm,) = [module for module in system.model.modules() if isinstance(module, torch.nn.LSTM)]
    lstm.register_forward_hook(
        lambda _, __, output: seen.add((torch.is_autocast_enabled("cpu"), output[0].dtype))
    )
    with torch.autocast("cpu", torch.bfloat16):
        system.model(make_batch(system))
    assert seen == {(False, torch.float32)}


@pytest.mark.parametrize("kind", ["conformer", "pretrained", "lm"])
def test_attention_never_runs_on_cudnn(kind):
    if kind == "pretrained":
        pytest.importorskip("transformers")
    system, allowed = load_checkpoint(FIXTURES / f"{kind}.ckpt"), set()
    if kind == "lm":
        system.model = LanguageModel(system.num_classes, architecture="transformer", dim=4)
    attention = functional.scaled_dot_product_attention

    def watched(*args, **kwargs):
        allowed.add(torch.backends.cuda.cudnn_sdp_enabled())
        return attention(*args, **kwargs)

    with mock.patch.object(functional, "scaled_dot_product_attention", watched):
        system.model.infer(make_batch(system))
    assert allowed == {False}


class Plain(torch.nn.Linear):
    subsampling, output_dim = 2, 3


def test_a_plain_module_becomes_an_encoder_that_keeps_its_weights_names():
    model = pickle.loads(pickle.dumps(CtcModel(Plain(4, 3), 5)))
    assert isinstance(model.encoder, Plain) and isinstance(model.encoder, Encoder)
    assert model.encoder.output_lengths(torch.tensor([5])).tolist() == [3]
    assert "encoder.weight" in model.state_dict()
