"""Each architecture, tiny and random, against the forward pass of `transformers` itself."""

import json

import pytest
import torch
import transformers
from torch.nn.utils.rnn import pad_sequence

from lfmmi.audio import waveform
from lfmmi.audio.features import Extractor, FeatureConfig
from lfmmi.errors import InputError
from lfmmi.models.encoders.ensemble import Ensemble
from lfmmi.models.encoders.pretrained import Pretrained
from lfmmi.models.table import build_encoder
from tests.models.tiny_pretrained import ARCHITECTURES, save_tiny

SAMPLES = (9000, 4321, 6400, 401)


@pytest.fixture(scope="module", params=ARCHITECTURES)
def saved(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    return str(folder), *save_tiny(request.param, folder)


def waves(counts=SAMPLES):
    random = torch.Generator().manual_seed(0)
    return [0.1 * torch.randn(count, generator=random) + 0.02 for count in counts]


def batch(samples):
    extract = Extractor(FeatureConfig(kind="waveform"))
    frames = [torch.from_numpy(extract(each, 16000)) for each in samples]
    return pad_sequence(frames, batch_first=True), torch.tensor([len(each) for each in frames])


def theirs(model, extractor, wave):
    (inputs, *_) = extractor(wave.numpy(), sampling_rate=16000, return_tensors="pt").values()
    network = model.base_model.encoder if model.config.model_type == "whisper" else model.base_model
    return network(inputs, output_hidden_states=True)


@torch.no_grad()
def test_a_batch_gives_what_transformers_gives_for_each_utterance_alone(saved):
    name, model, extractor = saved
    features, lengths = batch(waves())
    last = Pretrained(waveform.DIMS, name=name, pad_seconds=30).eval()(features, lengths)
    mixer = Pretrained(waveform.DIMS, name=name, pad_seconds=30, mix_layers=True).eval()
    mixer.mix.copy_(torch.tensor([0.2, 0.3, 0.5]).log())
    mixed = mixer(features, lengths)
    assert last.shape == (4, lengths.max(), 16)
    for row, wave in enumerate(waves()):
        expected = theirs(model, extractor, wave)
        frames = min(expected.last_hidden_state.shape[1], lengths[row])
        assert frames >= lengths[row] - 2
        final = expected.last_hidden_state[0, :frames]
        torch.testing.assert_close(last[row, :frames], final, atol=1e-4, rtol=1e-4)
        layers = [each[0, :frames] for each in expected.hidden_states[1:3]] + [final]
        first, second, third = (torch.layer_norm(each, [16]) for each in layers)
        wanted = 0.2 * first + 0.3 * second + 0.5 * third
        torch.testing.assert_close(mixed[row, :frames], wanted, atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_the_first_layers_are_a_shallower_model(saved):
    name, model, extractor = saved
    depth = "encoder_layers" if model.config.model_type == "whisper" else "num_hidden_layers"
    shallow = type(model).from_pretrained(name, **{depth: 2})
    ours = Pretrained(waveform.DIMS, name=name, layers=2, pad_seconds=30).eval()(*batch(waves()))
    expected = theirs(shallow, extractor, waves()[0]).last_hidden_state
    torch.testing.assert_close(ours[0, :27], expected[0, :27], atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_an_output_depends_on_neither_the_batch_nor_the_cache(saved):
    options = {"frozen": True, "mix_layers": True, "subsampling": 2, "dim": 8, "bottleneck": 4}
    encoder = Pretrained(waveform.DIMS, name=saved[0], pad_seconds=0.1, **options).eval()
    samples = waves((*SAMPLES, 40_000, 100))  # Over two windows of the tiny Whisper, and no frame.
    features, lengths = batch(samples)
    together = encoder(features, lengths)
    assert together.isfinite().all()
    for row, wave in enumerate(samples[:-1]):
        alone, length = batch([wave])
        for inputs in (alone, encoder.frozen_outputs(alone[0])[None]):
            (output,) = encoder(inputs, length)
            assert len(output) == (length + 1) // 2
            torch.testing.assert_close(together[row, : len(output)], output, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("saved", ["whisper"], indirect=True)
@torch.no_grad()
def test_an_ensemble_shares_a_cache_only_if_its_frozen_layers_are_the_same(saved):
    first, second, shallow = (
        Pretrained(waveform.DIMS, name=saved[0], frozen=True, layers=layers, dim=8, bottleneck=4)
        for layers in (3, 3, 2)
    )
    assert Ensemble([first, shallow]).frozen_hash() is None
    ensemble = Ensemble([first, second]).eval()
    assert ensemble.frozen_hash() == first.frozen_hash() is not None
    features, lengths = batch(waves([9000]))
    cached = ensemble.frozen_outputs(features[0])[None]
    torch.testing.assert_close(ensemble(cached, lengths), ensemble(features, lengths))


@pytest.mark.parametrize("saved", ["whisper"], indirect=True)
@torch.no_grad()
def test_input_dropout_is_for_training_and_leaves_the_input_statistics_alone(saved):
    options = {"frozen": True, "dim": 8, "bottleneck": 4, "dropout": 0, "time_mask": 0}
    plain, dropping = (
        Pretrained(waveform.DIMS, name=saved[0], input_dropout=rate, **options) for rate in (0, 0.5)
    )
    dropping.load_state_dict(plain.state_dict())
    inputs = batch(waves())
    assert torch.equal(plain.eval()(*inputs), dropping.eval()(*inputs))
    assert not torch.allclose(plain.train()(*inputs), dropping.train()(*inputs))
    assert torch.equal(plain.project[0].running_var, dropping.project[0].running_var)


@pytest.mark.parametrize("saved", ["whisper"], indirect=True)
@torch.no_grad()
def test_whisper_takes_a_long_utterance_in_equal_windows(saved):
    name, model, extractor = saved
    (wave,) = waves([80 * 320])
    (ours,) = Pretrained(waveform.DIMS, name=name, pad_seconds=30).eval()(*batch([wave]))
    parts = [theirs(model, extractor, part).last_hidden_state[0, :40] for part in wave.chunk(2)]
    torch.testing.assert_close(ours, torch.cat(parts), atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_the_stored_description_rebuilds_it_without_its_source(saved):
    encoder, stored = build_encoder({"kind": "pretrained", "name": saved[0]}, waveform.DIMS)
    stored = json.loads(json.dumps(stored)) | {"name": "/gone"}
    # This setting would make `transformers` fetch a kernel from the Hub.
    stored["config"] |= {"attn_implementation": "a/b", "_attn_implementation_internal": "a/b"}
    again, _ = build_encoder(stored, waveform.DIMS)
    again.load_state_dict(encoder.state_dict())
    inputs = batch(waves())
    torch.testing.assert_close(again.eval()(*inputs), encoder.eval()(*inputs), atol=1e-4, rtol=1e-4)


def test_gradient_checkpointing_saves_memory_and_changes_no_gradient(saved):
    def gradients(checkpointing):
        options = {"mix_layers": True, "time_mask": 0.3, "gradient_checkpointing": checkpointing}
        encoder = Pretrained(waveform.DIMS, name=saved[0], **options)
        assert all(module.training for module in encoder.modules())
        torch.manual_seed(0)
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda each: sizes.append(each.numel()) or each, lambda each: each
        ):
            output = encoder(*batch(waves()))
        output.backward(torch.randn_like(output))
        return [p.grad for p in encoder.parameters() if p.requires_grad], sum(sizes)

    (plain, large), (recomputed, small) = gradients(False), gradients(True)
    assert all(each is not None for each in plain)  # Or DDP would wait for it.
    torch.testing.assert_close(recomputed, plain)
    assert small < 0.75 * large


@pytest.mark.parametrize("saved", ["wav2vec2"], indirect=True)
def test_a_frozen_network_has_no_dropout_and_its_outputs_are_masked(saved):
    encoder = Pretrained(waveform.DIMS, name=saved[0], frozen=True, time_mask=0.3, dropout=0.0)
    assert not any(p.requires_grad for p in encoder.parameters())
    inputs = batch(waves([320_000]))
    torch.manual_seed(0)
    trained, clean = encoder.train()(*inputs)[0], encoder.eval()(*inputs)[0]
    masked = (trained == 0).all(1)
    assert 0.2 < masked.float().mean() < 0.4
    assert torch.equal(trained[~masked], clean[~masked])


@pytest.mark.parametrize("saved", ["wav2vec2"], indirect=True)
def test_bad_settings_and_models_are_refused(saved, tmp_path):
    name, model, extractor = saved
    transformers.BertConfig().save_pretrained(tmp_path / "bert")
    weights = {k: v for k, v in model.state_dict().items() if "layers.1." not in k}
    model.save_pretrained(tmp_path / "part", state_dict=weights)
    extractor.save_pretrained(tmp_path / "part")
    for options, message in [
        ({}, "Set model.encoder.name"),
        ({"name": str(tmp_path)}, "cannot be loaded"),
        ({"name": str(tmp_path / "bert")}, "of type 'bert'"),
        ({"name": str(tmp_path / "part")}, "has no weights for"),
        ({"name": name, "layers": 4}, "Give 1 to 3"),
    ]:
        with pytest.raises(InputError, match=message):
            Pretrained(waveform.DIMS, **options)
    with pytest.raises(InputError, match=r"features\.kind=waveform"):
        Pretrained(40, name=name)
    with pytest.raises(InputError, match=r"no features\.sample_rate"):
        FeatureConfig(kind="waveform", sample_rate=8000)
