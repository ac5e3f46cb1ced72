"""Every built-in model and encoder exports, and gives torch's scores at lengths not traced."""

import numpy as np
import pytest
import torch

from lfmmi.audio.features import Extractor, FeatureConfig, register_features
from lfmmi.errors import InputError
from lfmmi.models import CtcModel, Encoder, register_encoder, register_model
from lfmmi.models.export import networks
from lfmmi.models.export.check import relative_error
from lfmmi.models.exported import open_networks
from lfmmi.recognizer.stream.scores import ScoreStream
from tests.models.export.tiny import CONFORMER, TDNNF, random_system

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("export")]

LIMITED = {**CONFORMER, "look_back": 2, "look_ahead": 1, "subsampling": 4}
STACKED = {**TDNNF, "front_end": "subsampled", "utterance_mean": True, "look_ahead": 0}
SPECS = {
    "chain": {"kind": "chain", "encoder": {"kind": "ensemble", "members": [STACKED, CONFORMER]}},
    "pruned": {"kind": "transducer", "prune_range": 5, "encoder": TDNNF | {"front_end": "pooled"}},
    "lstm": {"kind": "transducer", "predictor": "lstm", "lstm_layers": 2, "encoder": LIMITED},
}


def exported(system, folder, int8=False):
    networks.write_networks(system, folder, int8=int8)
    files = {path.name: path for path in folder.iterdir()}
    return open_networks(files, networks.initial_state(system))


def assert_same_scores(system, network, counts):
    extractor = Extractor(system.features)
    for count in counts:
        features = extractor(0.1 * np.random.default_rng(count).standard_normal(count), 16000)
        expected = system.network.scores(features)
        np.testing.assert_allclose(network.scores(features), expected, atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize("name", SPECS)
def test_a_built_in_model_scores_and_searches_as_in_torch(name, tmp_path):
    system = random_system(SPECS[name])
    network = exported(system, tmp_path)
    assert_same_scores(system, network, [0, 400, 777, 3000, 90_000])
    if name == "chain":
        assert b"xent" not in (tmp_path / "network.onnx").read_bytes()
        return
    encoded = np.random.default_rng(0).standard_normal((2, 6, 128), np.float32)
    found, expected = (
        runner.beam_search(encoded, np.array([6, 4]), beam_size=3, max_labels=5)
        for runner in (network, system.network)
    )
    for ours, theirs in zip(found, expected, strict=True):
        assert [best.tokens for best in ours] == [best.tokens for best in theirs]


@pytest.mark.parametrize(
    ("other", "has_state"),
    [
        (TDNNF | {"front_end": "pooled", "strides": [1, 2, 3], "look_ahead": 1}, True),
        (LIMITED | {"subsampling": 3}, False),  # No state holds what its attention reads.
    ],
)
def test_a_stream_with_skipped_pieces_has_the_scores_of_the_whole(other, has_state, tmp_path):
    encoder = {"kind": "ensemble", "members": [TDNNF, other]}
    system, rng = random_system({"kind": "chain", "encoder": encoder}), np.random.default_rng(0)
    network = exported(system, tmp_path)
    assert network.has_state == has_state
    for frames in (1, 8, 100, 101, 300):
        features = rng.standard_normal((frames, 12), np.float32)
        expected = system.network.scores(features)
        stream = ScoreStream(network.continued_scores, system.subsampling, system.traits.context)
        for piece in np.split(features, np.sort(rng.integers(0, frames, frames // 8))):
            first = stream.num_frames
            if (found := stream.accept(piece, skip=rng.random() < 0.2)) is not None:
                np.testing.assert_allclose(found, expected[first : stream.num_frames], atol=1e-4)
        first = stream.num_frames
        found = stream.accept(features[:0], last=True)
        np.testing.assert_allclose(found, expected[first:], atol=1e-4)


@pytest.mark.parametrize(
    ("architecture", "options"),
    [
        ("wav2vec2", {"mix_layers": True, "subsampling": 2, "dim": 8, "bottleneck": 4}),
        ("xls-r", {"frozen": True}),
        ("hubert", {}),
        ("wavlm", {}),
        ("whisper", {"pad_seconds": 0.1, "mix_layers": True}),
    ],
)
def test_a_pretrained_encoder_scores_as_in_torch(architecture, options, tmp_path_factory):
    pytest.importorskip("transformers")
    from tests.models.tiny_pretrained import save_tiny

    save_tiny(architecture, saved := tmp_path_factory.mktemp("saved"))
    encoder = {"kind": "pretrained", "name": str(saved), "layers": 2, **options}
    system = random_system({"kind": "ctc", "encoder": encoder}, FeatureConfig(kind="waveform"))
    network = exported(system, tmp_path_factory.mktemp("export"))
    # The tiny Whisper's window is 16,000 samples.
    assert_same_scores(system, network, [0, 400, 719, 720, 16_000, 16_001, 50_001])


class Plain(Encoder):
    """As a user might write one, with a mask of the lengths."""

    subsampling, output_dim = 2, 64

    def __init__(self, input_dim):
        super().__init__()
        self.convolution = torch.nn.Conv1d(input_dim, 96, 3, stride=2, padding=1)
        self.linear = torch.nn.Linear(96, 64)

    def forward(self, features, lengths):
        inside = torch.arange(features.shape[1]) < lengths[:, None]
        return self.linear(self.convolution((features * inside[:, :, None]).mT).mT.relu())


class BranchesOnValues(Plain):
    def forward(self, features, lengths):
        return super().forward(features if features.sum() > 0 else -features, lengths)


class BranchesOnLength(Plain):
    def forward(self, features, lengths):
        return super().forward(features if features.shape[1] > 3 else -features, lengths)


class OwnSearch(CtcModel):
    def greedy_search(self, scores, lengths):
        return []


for encoder in (Plain, BranchesOnValues, BranchesOnLength):
    register_encoder(f"export_{encoder.__name__}", encoder)
register_model("export_own_search", OwnSearch)
register_features("export_own", lambda config: lambda samples: samples[:, None])


def test_ones_own_encoder_exports_in_8_bits_whose_scores_ignore_the_window(tmp_path):
    system = random_system({"kind": "ctc", "encoder": {"kind": "export_Plain"}})
    network = exported(system, tmp_path, int8=True)
    features = np.random.default_rng(0).standard_normal((60, 12), np.float32)
    features[:10] *= 100  # One scale for the whole input would round the other frames away.
    scores = network.scores(features)
    assert 1e-5 < relative_error(scores[6:], system.network.scores(features)[6:]) < 1e-2
    np.testing.assert_allclose(network.scores(features[20:40])[1:], scores[11:20], atol=1e-5)


def test_the_weights_of_a_very_large_network_go_beside_it(tmp_path, monkeypatch):
    monkeypatch.setattr(networks, "_MAX_EMBEDDED_BYTES", 0)
    system = random_system({"kind": "ctc", "encoder": {"kind": "export_Plain"}})
    assert_same_scores(system, exported(system, tmp_path), [5000])
    assert (tmp_path / "network.onnx.data").stat().st_size > 4 * 96 * 64


@pytest.mark.parametrize(
    ("kind", "encoder", "features", "message"),
    [
        ("ctc", "BranchesOnValues", "fbank", "cannot be exported"),
        ("ctc", "BranchesOnLength", "fbank", "differs from torch's .* on 3 frames"),
        ("export_own_search", "Plain", "fbank", "its own greedy_search"),
        ("ctc", "Plain", "export_own", "code of your own"),
        ("ctc", "Plain", "stored", "takes stored features"),
    ],
)
def test_what_cannot_be_exported_is_refused(kind, encoder, features, message, tmp_path):
    spec = {"kind": kind, "encoder": {"kind": f"export_{encoder}"}}
    system = random_system(spec, FeatureConfig(kind=features, dims=12))
    with pytest.raises(InputError, match=message):
        exported(system, tmp_path)
