"""A user's own Trainer, with no Hydra and no private import."""

import csv
from contextlib import chdir

import pytest
import pytorch_lightning as pl
import torch
from lhotse import CutSet, Recording, SupervisionSegment

import lfmmi
from lfmmi.cli.hydra.config import compose
from lfmmi.data import SpeechDataModule
from lfmmi.data.sources.corpora.digits import audio_folder
from lfmmi.data.sources.load import load_corpus
from lfmmi.training import SpeechModule
from tests import commands

pytestmark = pytest.mark.xdist_group("own-trainer")

SMALL = {"kind": "chain", "encoder": {"dim": 16, "bottleneck": 4, "strides": [1], "channels": 2}}
QUIET = {"enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}


@pytest.fixture(scope="module")
def cuts(tiny):
    """Train, val and test, of synthetic digits."""
    settings = compose("train", [*tiny, "data.val_fraction=0"])
    corpus = load_corpus(settings["data"], cache_dir=settings["cache_dir"])

    def as_cuts(split):
        for key, text in zip(split.ids, split.texts, strict=True):
            cut = Recording.from_file(audio_folder(split) / f"{key}.wav").to_cut()
            cut.supervisions = [SupervisionSegment(key, key, 0, cut.duration, text=text)]
            yield cut

    train = list(as_cuts(corpus.train))
    return CutSet(train[:10]), CutSet(train[10:13]), CutSet(list(as_cuts(corpus.tests["test"])))


@pytest.fixture
def data(cuts, tiny):
    cache = tiny[-1].removeprefix("cache_dir=")
    options = {"loader": {"batch_size": 4, "train_subset": 4}, "augment": {"speeds": [1.0]}}
    return SpeechDataModule.from_data(*cuts, cache_dir=cache, **options)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path):
    with chdir(tmp_path):
        yield


def trainer(**options):
    plain = {"max_epochs": 2, "logger": False, "enable_checkpointing": False}
    return pl.Trainer(**QUIET | plain | options)


def fitted(data, cls=SpeechModule, ckpt_path=None, settings=(), **options):
    module = cls.for_data(data, model=SMALL, decode={"method": "none"}, **dict(settings))
    trainer(**options).fit(module, datamodule=data, ckpt_path=ckpt_path)
    return module


def column(path, name):
    with open(path) as file:
        return [float(row[name]) for row in csv.DictReader(file) if row.get(name)]


def test_the_example_gives_the_metrics_of_the_command(cuts, tmp_path):
    train, val, test = cuts
    data = SpeechDataModule.from_data(train=train, val=val, test=test, cache_dir="cache")
    module = SpeechModule.for_data(data, model={"kind": "chain"})
    early = pl.callbacks.EarlyStopping("val/wer")
    own = pl.Trainer(max_epochs=3, logger=pl.loggers.CSVLogger("logs"), callbacks=[early])
    own.fit(module, datamodule=data)
    (results,) = own.test(module, datamodule=data)
    own.save_checkpoint("mine.ckpt")

    for name, each in zip(("train", "val", "test"), cuts, strict=True):
        each.to_file(f"{name}.jsonl")
    sets = [f"data.{name}={name}.jsonl" for name in ("train", "val", "test")]
    commands.lfmmi("train", "data=lhotse", *sets, "trainer.max_epochs=3", "run_dir=run")
    for name in ("wer", "log_prob", "word_ppl"):
        assert results[f"test/{name}"] == pytest.approx(commands.metrics(tmp_path / "run")[name])
        ours = column("logs/lightning_logs/version_0/metrics.csv", f"val/{name}")
        assert len(ours) == 3
        assert ours == column("run/logs/csv/version_0/metrics.csv", f"val/{name}")

    audio = next(iter(test)).recording.sources[0].source
    theirs = lfmmi.load("run/final.ckpt")
    assert lfmmi.load("mine.ckpt").score(audio, "ONE") == theirs.score(audio, "ONE")
    for path in ("mine.ckpt", "run/final.ckpt"):
        fresh = SpeechDataModule.from_data(test=test, cache_dir="cache")
        again = trainer().test(SpeechModule.load_from_checkpoint(path), datamodule=fresh)
        assert again == [results]
    untrained = SpeechModule.for_data(data)
    assert trainer().test(untrained, datamodule=data, ckpt_path="run/final.ckpt") == [results]

    predicted = {k: v for batch in own.predict(module, data) for k, v in batch.items()}
    assert predicted == {
        cut.supervisions[0].id: theirs.transcribe(cut.recording.sources[0].source).text
        for cut in test
    }


@pytest.mark.parametrize("saving", [{"every_n_train_steps": 1}, {}], ids=["steps", "epochs"])
def test_any_of_lightning_s_checkpoints_resumes_exactly(data, tmp_path, saving):
    saver = pl.callbacks.ModelCheckpoint("kept", save_top_k=-1, **saving)
    whole = fitted(data, callbacks=[saver], enable_checkpointing=True)
    paths = sorted(tmp_path.glob("kept/*.ckpt"))
    assert len(paths) == (6 if saving else 2)
    for path in paths[1:4] if saving else paths[:1]:
        resumed = fitted(data, ckpt_path=path)
        torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)


def test_a_checkpoint_that_has_the_utterance_s_mean_resumes_under_the_default(cuts, data):
    """That mean was the default of release 0.1, so a stopped program need not name it."""
    settings = {"loader": {"batch_size": 4, "train_subset": 4}, "augment": {"speeds": [1.0]}}
    with_mean = SpeechDataModule.from_data(
        *cuts, cache_dir=data.cache_dir, features={"normalize": "mean"}, **settings
    )
    saver = pl.callbacks.ModelCheckpoint("kept", "{epoch}", save_top_k=-1)
    whole = fitted(with_mean, callbacks=[saver], enable_checkpointing=True)
    assert data.features.normalize == "running_mean"
    resumed = fitted(data, ckpt_path="kept/epoch=0.ckpt")
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)
    resumed.trainer.save_checkpoint("resumed.ckpt")
    assert SpeechModule.load_from_checkpoint("resumed.ckpt").system.features.normalize == "mean"


def test_a_subclass_s_optimiser_and_scheduler_are_obeyed(data):
    class Own(SpeechModule):
        def configure_optimizers(self):
            parameters = list(self.parameters())
            groups = [{"params": parameters[i::3], "lr": 0.1 * i} for i in range(3)]
            optimizer = torch.optim.SGD(groups)
            return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)]

    module = fitted(data, Own, settings={"keep_epochs": None})
    assert [group["lr"] for group in module.trainer.optimizers[0].param_groups] == [0, 0.025, 0.05]
    start = SpeechModule.for_data(data, model=SMALL)
    pairs = list(zip(module.parameters(), start.parameters(), strict=True))
    assert all(torch.equal(*pair) for pair in pairs[::3] if pair[0].dim() == 1)
    assert not all(torch.equal(*pair) for pair in pairs[1::3] if pair[0].dim() == 1)


def test_a_subclass_may_add_parameters_and_a_term(data):
    class Own(SpeechModule):
        def __init__(self, system, *args, scale=1):
            super().__init__(system, *args)
            self.save_hyperparameters()
            self.extra = torch.nn.Parameter(torch.ones(()))

        def training_step(self, batch, batch_idx):
            return super().training_step(batch, batch_idx) + self.extra**2

    module = fitted(data, Own, settings={"scale": 2})
    module.trainer.save_checkpoint("own.ckpt")
    loaded = Own.load_from_checkpoint("own.ckpt")
    assert loaded.extra == module.extra < 1 and loaded.hparams == {"scale": 2}
    assert lfmmi.load("own.ckpt").model.state_dict().keys() == module.model.state_dict().keys()


@pytest.mark.parametrize(
    ("optim", "steps", "frozen"),
    [
        ({"freeze_encoder": 0.5}, 3, True),
        ({"freeze_encoder": 0.5}, 5, False),
        ({"encoder_lr_scale": 0}, 5, True),
    ],
)
def test_the_encoder_can_be_held_still(data, optim, steps, frozen):
    class Stop(pl.Callback):
        def on_train_batch_end(self, trainer, *_):
            trainer.should_stop = trainer.global_step == steps

    module = fitted(data, settings={"optim": optim, "keep_epochs": None}, callbacks=[Stop()])
    start = dict(SpeechModule.for_data(data, model=SMALL).named_parameters())
    moved = {name for name, p in module.named_parameters() if not torch.equal(p, start[name])}
    assert any(".heads." in name for name in moved)
    assert any(".encoder." in name for name in moved) != frozen
    assert all(parameter.requires_grad for parameter in module.parameters())


def test_other_callbacks_see_the_rate_and_the_gradient_that_are_used(data):
    seen = []

    class Watch(pl.Callback):
        def on_before_optimizer_step(self, trainer, module, optimizer):
            norm = torch.nn.utils.get_total_norm([p.grad for p in module.parameters()])
            seen.append((optimizer.param_groups[0]["lr"], float(norm)))

    logger = pl.loggers.CSVLogger("logs", name="", version="")
    callbacks = [Watch(), pl.callbacks.LearningRateMonitor("step")]
    settings = {"optim": {"lr": 0.01, "warmup": 0.5}, "scheduler": {"shape": "linear"}}
    fitted(data, settings=settings, callbacks=callbacks, logger=logger, log_every_n_steps=1)
    rates, norms = zip(*seen, strict=True)
    assert rates == pytest.approx([1e-4 + 0.0099 * thirds / 3 for thirds in (1, 2, 3, 2, 1, 0)])
    assert column("logs/metrics.csv", "lr-AdamW/pg1") == pytest.approx(rates)
    assert column("logs/metrics.csv", "step/grad_norm") == pytest.approx(norms)


def test_validating_first_and_averaging_weights_work(data):
    module = SpeechModule.for_data(data, model=SMALL)
    own = trainer(callbacks=[pl.callbacks.EMAWeightAveraging(decay=0.5)])
    before = trainer().validate(module, datamodule=data, verbose=False)[0]["val/log_prob"]
    own.fit(module, datamodule=data)
    assert own.callback_metrics["val/log_prob"] > before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "64-true"}, "would cast the graphs"),
        ({"max_epochs": -1}, "needs an end"),
    ],
)
def test_settings_that_would_mislead_are_refused(data, options, message):
    with pytest.raises(lfmmi.InputError, match=message):
        fitted(data, **options)


def test_overfitting_repeats_its_batches(data):
    seen = []
    watch = pl.callbacks.LambdaCallback(on_train_batch_start=lambda *args: seen.append(args[2].ids))
    fitted(data, callbacks=[watch], overfit_batches=2, max_epochs=3)
    assert seen == seen[:2] * 3 and seen[0] != seen[1]


def test_a_plateau_waits_for_each_validation(data):
    plateau = {"_target_": torch.optim.lr_scheduler.ReduceLROnPlateau, "monitor": "val/log_prob"}
    module = fitted(data, settings={"scheduler": plateau}, check_val_every_n_epoch=2, max_epochs=3)
    assert module.lr_schedulers().last_epoch == 1


def test_a_trainer_drops_the_callbacks_of_the_module_before(data):
    own = fitted(data, max_epochs=1).trainer
    before = list(own.callbacks)
    own.fit_loop.max_epochs = 2
    own.fit(SpeechModule.for_data(data, model=SMALL), datamodule=data)
    assert own.global_step == 6 and len(own.callbacks) == len(before)


def test_fitting_needs_the_datamodule(data):
    with pytest.raises(lfmmi.InputError, match="datamodule="):
        trainer().fit(SpeechModule.for_data(data, model=SMALL), data.train_dataloader())
