"""A user's recurrent layers export at any length, and a refusal says what to do."""

import pytest
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from lfmmi.errors import InputError
from lfmmi.models import Encoder, register_encoder
from lfmmi.models.export.check import check_network
from tests.models.export.test_networks import assert_same_scores, exported
from tests.models.export.tiny import random_system

pytestmark = pytest.mark.xdist_group("export")


class Recurrent(Encoder):
    subsampling = 3

    def __init__(self, input_dim, *, layer, packed=False, **options):
        super().__init__()
        self.convolution = nn.Conv1d(input_dim, 6, 5, stride=3, padding=2)
        self.layer, self.packed = getattr(nn, layer)(6, 8, **options), packed
        self.output_dim = (self.layer.proj_size or 8) * (2 if self.layer.bidirectional else 1)

    def forward(self, features, lengths):
        values = self.convolution(features.mT).mT
        if self.packed:
            lengths = self.output_lengths(lengths)
            packed = pack_padded_sequence(values, lengths, batch_first=True, enforce_sorted=False)
            outputs, _ = self.layer(packed)
            return pad_packed_sequence(outputs, batch_first=True, total_length=values.shape[1])[0]
        if self.layer.batch_first:
            return self.layer(values)[0]
        return self.layer(values.transpose(0, 1))[0].transpose(0, 1)


register_encoder("export_recurrent", Recurrent)


def system_with(**options):
    return random_system({"kind": "ctc", "encoder": {"kind": "export_recurrent", **options}})


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"layer": "GRU", "batch_first": True},
        {"layer": "GRU", "bidirectional": True, "packed": True, "bias": False},
        {"layer": "LSTM"},
        {
            "layer": "LSTM",
            "bidirectional": True,
            "num_layers": 2,
            "packed": True,
            "batch_first": True,
        },
        {"layer": "RNN", "bidirectional": True, "nonlinearity": "relu"},
    ],
)
def test_a_recurrent_encoder_scores_as_in_torch(options, tmp_path):
    system = system_with(**options)
    assert_same_scores(system, exported(system, tmp_path), [400, 777, 3000, 90_000])


def test_an_lstm_with_a_projection_is_refused(tmp_path):
    system = system_with(layer="LSTM", proj_size=2)
    with pytest.raises(InputError, match="no LSTM with proj_size"):
        exported(system, tmp_path)


@pytest.mark.parametrize("int8", [False, True])
def test_a_refusal_is_plain_and_names_int8_only_if_it_was_given(int8):
    class Failing:
        def scores(self, features):
            raise RuntimeError(
                "[ONNXRuntimeError] : 1 : FAIL : Status Message: reshape_helper.h:47 "
                "onnxruntime::ReshapeHelper(bool) a == b was false. It cannot be reshaped."
            )

    with pytest.raises(InputError) as refusal:
        check_network(system_with(layer="GRU"), Failing(), int8=int8)
    message = str(refusal.value)
    assert message.startswith("The exported network fails on 3 frames, so nothing was written.")
    assert message.endswith("ONNX Runtime says: It cannot be reshaped.")
    assert ("--int8" in message) == int8
