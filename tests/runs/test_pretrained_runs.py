"""Training on a tiny pretrained encoder, frozen and fine-tuned, and using the checkpoint."""

import shutil
from unittest import mock

import numpy as np
import pytest
import pytorch_lightning as pl
import torch

import lfmmi
from lfmmi.audio.features import FeatureConfig
from lfmmi.cli.hydra.config import compose
from lfmmi.data import SpeechDataModule
from lfmmi.data.batching.config import LoaderConfig
from lfmmi.data.inputs import cached
from lfmmi.data.model_inputs import ModelInputs
from lfmmi.models.checkpoint import load_checkpoint, save_checkpoint
from lfmmi.models.encoders.pretrained import Pretrained
from lfmmi.runs.ensemble import joined
from lfmmi.training import SpeechModule
from tests import commands
from tests.models.tiny_pretrained import save_tiny

pytestmark = pytest.mark.xdist_group("pretrained-runs")

QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    made = {name: tmp_path_factory.mktemp(name) for name in ("whisper", "wav2vec2")}
    for name, folder in made.items():
        save_tiny(name, folder)
    return made


def prepared(tiny, kind, encoder, loader=(), **settings):
    config = compose("train", tiny)
    data = SpeechDataModule.from_options(
        config["data"],
        ["train", "val", "test"],
        ModelInputs(FeatureConfig(kind="waveform")),
        cache_dir=config["cache_dir"],
        loader=LoaderConfig(batch_size=4, prepare_jobs=1, **dict(loader)),
    )
    model = {
        "kind": kind,
        "encoder": encoder | {"kind": "pretrained", "name": str(encoder["name"])},
    }
    return SpeechModule.for_data(data, model=model, decode={"method": "none"}, **settings), data


@pytest.mark.slow
def test_a_frozen_run_leaves_a_checkpoint_that_stands_alone(tiny, folders, tmp_path):
    source = shutil.copytree(folders["whisper"], tmp_path / "source")
    options = [f"name={source}", "frozen=true", "mix_layers=true", "dim=8", "bottleneck=4"]
    commands.lfmmi(
        *("train", *tiny, *commands.BRIEF, "model/encoder=pretrained", f"run_dir={tmp_path}/run"),
        *(f"model.encoder.{option}" for option in options),
        *("loader.allowed_lengths=3", "loader.prepare_jobs=1", "logger=csv"),
    )
    original = Pretrained(321, name=str(source)).backbone.state_dict()
    shutil.rmtree(source)
    recognizer = lfmmi.load(tmp_path / "run/final.ckpt")
    encoder = recognizer.model.encoder
    torch.testing.assert_close(encoder.backbone.state_dict(), original, atol=0, rtol=0)
    assert encoder.mix.abs().min() > 0
    # The run decoded the cache, and the recognizer starts from the audio.
    data = compose("train", tiny)
    split = lfmmi.data.sources.load.load_corpus(data["data"], cache_dir=data["cache_dir"])
    split = split.tests["test"]
    lines = (tmp_path / "run/hyp.txt").read_text().splitlines()
    decoded = {key: words for key, *words in map(str.split, lines)}
    for key, audio in zip(split.ids, split.audio, strict=True):
        samples, rate = audio.load()
        assert recognizer.transcribe(samples, sample_rate=rate).text.split() == decoded[key]
    words = recognizer.align(samples, split.texts[-1], sample_rate=rate).words
    assert [word.label for word in words] == split.texts[-1].split()
    assert words[-1].end <= len(samples) / rate
    assert load_checkpoint(tmp_path / "run/final.ckpt").frame_seconds == 0.02


def test_frozen_layers_on_the_cpu_keep_their_workers_beside_a_gpu(tiny, folders):
    module, data = prepared(tiny, "ctc", {"name": folders["wav2vec2"], "frozen": True})
    data.loader = LoaderConfig(prepare_jobs=3)
    for device, jobs in (("cpu", 3), ("meta", 1)):
        module.to(device)
        with (
            mock.patch.object(torch.cuda, "is_initialized", return_value=True),
            mock.patch.object(cached, "Records", side_effect=InterruptedError) as records,
            pytest.raises(InterruptedError),
        ):
            data.prepare("test")
        assert records.call_args.kwargs["jobs"] == jobs


@pytest.mark.slow
def test_frozen_outputs_are_computed_once_for_each_set_of_weights(tiny, folders):
    def first_batches(layers, **loader):
        encoder = {"name": folders["wav2vec2"], "frozen": True, "layers": layers}
        with mock.patch.object(
            Pretrained, "frozen_outputs", autospec=True, side_effect=Pretrained.frozen_outputs
        ) as spy:
            module, data = prepared(tiny, "ctc", encoder, loader)
            batches = next(iter(data.train_dataloader())), next(iter(data.split_dataloader("test")))
        with torch.no_grad():
            return [module.model.eval().encode(batch)[0] for batch in batches], spy.call_count

    (train, test), calls = first_batches(1)
    assert calls > 0 and first_batches(1)[1] == 0
    assert first_batches(2)[1] == calls
    (exact_train, exact_test), calls = first_batches(1, on_the_fly=True)
    assert calls == 0
    torch.testing.assert_close(test, exact_test, atol=1e-4, rtol=1e-4)
    assert 0 < (train - exact_train).norm() < 0.1 * exact_train.norm()  # Half precision.


def test_training_batches_hold_the_samples_unmasked(tiny, folders):
    _, data = prepared(tiny, "ctc", {"name": folders["wav2vec2"]}, {"allowed_lengths": 2})
    data.augment = type(data.augment)(speeds=[1.0], time_masks_per_second=10)
    batch, split = next(iter(data.train_dataloader())), data.corpus.train
    for key, features in zip(batch.ids, batch.features, strict=True):
        samples, rate = split.audio[list(split.ids).index(key)].load()
        expected = lfmmi.audio.resampling.resample(samples, rate, 16000)
        found = features[:, :-1].flatten().numpy()
        np.testing.assert_array_equal(found, np.pad(expected, (0, len(found) - len(expected))))


@pytest.mark.parametrize(("kind", "name"), [("ctc", "wav2vec2"), ("transducer", "whisper")])
def test_fine_tuning_starts_frozen_and_has_its_own_rate(tiny, folders, kind, name):
    encoder = {"name": folders[name], "dim": 8, "bottleneck": 4, "gradient_checkpointing": True}
    optim = {"lr": 1e-2, "encoder_lr_scale": 0.01, "freeze_encoder": 0.5, "weight_decay": 0.0}
    settings = {"optim": optim | {"warmup": 0.0}, "scheduler": {"shape": "constant"}}
    module, data = prepared(tiny, kind, encoder, keep_epochs=None, **settings)
    encoder, steps = module.model.encoder, []

    def weights():
        parts = encoder.backbone, encoder.project
        return [torch.nn.utils.parameters_to_vector(p.parameters()).detach() for p in parts]

    class Watch(pl.Callback):
        def on_train_batch_start(self, *_):
            assert all(each.training for each in encoder.modules())
            self.before = weights()

        def on_train_batch_end(self, *_):
            steps.append([(a - b).abs().max() for a, b in zip(weights(), self.before, strict=True)])

    options = {"max_steps": 4, "limit_val_batches": 0, "accelerator": "cpu", "callbacks": [Watch()]}
    pl.Trainer(**QUIET | options, enable_model_summary=False).fit(module, datamodule=data)
    pretrained, new = torch.tensor(steps).T.tolist()
    assert pretrained[:3] == [0, 0, 0]
    # Adam's first step is its learning rate.
    assert pretrained[3] == pytest.approx(1e-4, rel=0.05)
    assert max(new[:2]) == pytest.approx(1e-2, rel=0.05)


def test_restored_weights_get_their_own_frozen_outputs(tiny, folders, tmp_path):
    encoder = {"name": folders["wav2vec2"], "frozen": True}
    (trained, data), (fresh, _) = (prepared(tiny, "ctc", encoder) for _ in range(2))
    for weight in trained.model.encoder.backbone.parameters():
        weight.data.add_(0.1 * torch.randn_like(weight))
    trainer = pl.Trainer(**QUIET)
    wanted = trainer.test(trained, datamodule=data, verbose=False)
    trainer.save_checkpoint(tmp_path / "trained.ckpt", weights_only=True)
    assert trainer.test(fresh, datamodule=data, verbose=False) != wanted
    path = tmp_path / "trained.ckpt"
    assert trainer.test(fresh, datamodule=data, ckpt_path=path, verbose=False) == wanted


def test_an_ensemble_of_frozen_networks_can_be_fine_tuned(tiny, folders, tmp_path):
    module, data = prepared(tiny, "chain", {"name": folders["wav2vec2"], "frozen": True})
    save_checkpoint(joined(module.system, [module.model] * 2), path := tmp_path / "two.ckpt")
    tuned = SpeechModule.for_data(data, finetune_from=path, model={"encoder": {"frozen": False}})
    assert [member.frozen for member in tuned.model.encoder.members] == [False, False]

    def rates(**optim):
        tuned = SpeechModule.for_data(data, finetune_from=path, optim={"lr": 1.0, **optim})
        tuned.trainer = pl.Trainer(**QUIET, accelerator="cpu")
        return sorted({group["lr"] for group in tuned.configure_optimizers().param_groups})

    recipe = compose("train", ["model/encoder=pretrained"])["optim"]["encoder_lr_scale"]
    assert rates() == [recipe, 1] and rates(encoder_lr_scale=1.0) == [1]
    with pytest.raises(lfmmi.InputError, match="is an ensemble"):
        prepared(tiny, "ctc", {"name": folders["wav2vec2"]}, init_from=path)
    save_checkpoint(module.system, path)
    with pytest.raises(lfmmi.InputError, match=r"model\.encoder\.name"):
        SpeechModule.for_data(data, finetune_from=path, model={"encoder": {"name": "other"}})
