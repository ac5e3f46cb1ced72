"""Callbacks, loggers, plugins, profilers, optimisers and schedulers, from the command line."""

import json
import logging
import struct
import sys

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from lfmmi.runs import trainer as trainers
from lfmmi.training.loggers import TensorBoardLogger
from tests.cluster.jobs import stored, table
from tests.commands import BRIEF, SMALL_ENCODER, lfmmi, refusal

pytestmark = pytest.mark.xdist_group("own-parts")

HERE = "tests.training.test_own_parts"
SEEN = []


class Remembering(pl.loggers.Logger):
    name = version = "own"

    def log_hyperparams(self, params):
        SEEN.append(params)

    def log_metrics(self, metrics, step):
        SEEN.append({"step": step, **metrics})


class Logging(pl.Callback):
    def __init__(self, text="", state=None):
        self.state = np.zeros(1) if state else None
        SEEN.append(text)

    def on_validation_epoch_end(self, trainer, module):
        module.log("mine", 7.0)

    def state_dict(self):
        return {"state": self.state}


class Files(pl.plugins.TorchCheckpointIO):
    def save_checkpoint(self, checkpoint, path, storage_options=None):
        SEEN.append(path)
        super().save_checkpoint(checkpoint, path)


@pytest.fixture
def train(tiny, tmp_path):
    SEEN.clear()
    quick = ["loader.train_subset=4", "trainer.log_every_n_steps=1", f"run_dir={tmp_path}"]
    return ["train", *tiny, *SMALL_ENCODER, *BRIEF, *quick]


def series(rows):
    """Each metric's (step, value) pairs."""
    names = {name for row in rows for name in row} - {"step", "epoch"}
    return {n: [(int(row["step"]), float(row[n])) for row in rows if n in row] for n in names}


def assert_same_series(found, expected):
    assert found.keys() >= expected.keys()
    for name, pairs in expected.items():
        np.testing.assert_allclose(found[name], pairs, rtol=1e-6, err_msg=name)


def wandb_rows(folder):
    """An offline run's file is a header and a LevelDB log, of records split over 32 KiB blocks."""
    from wandb.proto.wandb_internal_pb2 import Record

    for path in sorted(folder.glob("wandb/offline-run-*/*.wandb")):
        data, at, record = path.read_bytes(), 7, b""
        while (at := at + (-at % 32768 if -at % 32768 < 7 else 0)) < len(data):
            _, size, part = struct.unpack_from("<IHB", data, at)
            record, at = record + data[at + 7 : at + 7 + size], at + 7 + size
            if part in (1, 4):  # A whole record, or its last part.
                items, record = Record.FromString(record).history.item, b""
                row = {i.key or i.nested_key[0]: json.loads(i.value_json) for i in items}
                if "trainer/global_step" in row:
                    yield {"step": row.pop("trainer/global_step"), **row}


@pytest.mark.slow
def test_every_logger_gets_every_metric_across_a_resume(train, tmp_path, monkeypatch):
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "wandb"))
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "")  # So that what MLflow sets is undone.
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    train += ["logger=[tensorboard,wandb,mlflow]", "logger.wandb.offline=true"]
    train += [f"+logger.own._target_={HERE}.Remembering", f"+callbacks.a._target_={HERE}.Logging"]
    lfmmi(*train, "trainer.max_time=00:00:00:00")
    lfmmi(*train)
    expected, logs = series(table(tmp_path)), tmp_path / "logs"
    assert {"mine", "step/lr", "step/xent", "train/l2", "val/wer", "test/wer"} < expected.keys()
    assert SEEN[1]["optim"]["lr"] == 0.003
    assert_same_series(series([row for row in SEEN if "step" in row]), expected)

    events = EventAccumulator(str(logs / "tensorboard/version_0")).Reload()
    board = {n: [(e.step, e.value) for e in events.Scalars(n)] for n in events.Tags()["scalars"]}
    assert_same_series(board, expected)

    assert_same_series(series(list(wandb_rows(logs))), expected)
    assert {path.stem for path in logs.glob("wandb/offline-run-*/*.wandb")} == {
        f"run-{(logs / 'wandb.id').read_text()}"
    }

    from mlflow import MlflowClient

    client, run = MlflowClient(f"sqlite:///{logs}/mlflow.db"), (logs / "mlflow.id").read_text()
    history = {n: [(m.step, m.value) for m in client.get_metric_history(run, n)] for n in expected}
    assert_same_series(history, expected)
    assert client.get_run(run).data.params["optim/lr"] == "0.003"


def test_tensorboard_forgets_what_a_killed_run_logged(tmp_path):
    for resumed, steps in ((0, (1, 2, 3)), (1, (2,))):
        logger = TensorBoardLogger(tmp_path / "$HOME", filename_suffix=f".{resumed}")
        logger.resume(resumed)
        for step in steps:
            logger.log_metrics({"x": resumed}, step)
        logger.finalize("failed")
    events = EventAccumulator(str(tmp_path / "$HOME/tensorboard/version_0")).Reload()
    assert [(event.step, event.value) for event in events.Scalars("x")] == [(1, 0), (2, 1)]


def test_the_trainer_takes_objects(train, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("pytorch_lightning"), "handlers", [caplog.handler])
    callbacks = f"[{{_target_:{HERE}.Logging,text:hello}},{{_target_:pytorch_lightning.callbacks"
    train += [f"+trainer.callbacks={callbacks}.ModelCheckpoint,monitor:val/wer,filename:best}}]"]
    train += [f"+trainer.plugins._target_={HERE}.Files", "trainer.profiler=simple"]
    train += ["+trainer.strategy._target_=pytorch_lightning.strategies.SingleDeviceStrategy"]
    lfmmi(*train, "logger=csv")
    assert SEEN[0] == "hello" and tmp_path / "checkpoints/last.ckpt" in SEEN
    assert stored(next(tmp_path.rglob("best.ckpt")))["lfmmi"]
    assert "FIT Profiler Report" in caplog.text and "GPU available" not in caplog.text
    assert not (tmp_path / "logs/tensorboard").exists()


def test_an_optimiser_and_a_scheduler_by_target(train, tmp_path):
    train += ["optim._target_=torch.optim.RMSprop", "optim.alpha=0.5", "optim.encoder_lr_scale=0.1"]
    train += ["scheduler._target_=torch.optim.lr_scheduler.StepLR", "scheduler.step_size=1"]
    lfmmi(*train)
    groups = stored(tmp_path / "checkpoints/last.ckpt")["optimizer_states"][0]["param_groups"]
    assert [group["alpha"] for group in groups] == [0.5] * 4
    assert [group["initial_lr"] for group in groups] == pytest.approx([3e-3, 3e-3, 3e-4, 3e-4])
    rates = {
        int(row["epoch"]): float(row["step/lr"]) for row in table(tmp_path) if "step/lr" in row
    }
    assert rates == pytest.approx({0: 3e-3, 1: 3e-4})


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["~compile", "~save", "~cache_dir"], "The settings lack cache_dir."),
        (["optim.momentum=0.9"], "no setting optim.momentum"),
        (["optim._target_=torch.optim.Nope"], "cannot be imported"),
        (["optim=sgd", "optim.momentum=-1"], "do not suit"),
        (["scheduler.shape=round"], "scheduler.shape is 'round'"),
        (["+callbacks.a._target_=nowhere.Class"], "callbacks.a: nowhere.Class cannot be built"),
        (["+callbacks.a.patience=3"], "+callbacks.NAME._target_=CLASS"),
        (["+logger.a._target_=builtins.object"], "Lightning cannot use there"),
        (["callbacks=early_stopping", "decode.method=none"], "val/wer"),
        ([f"+callbacks.a={{_target_:{HERE}.Logging,state:1}}"], "could not be resumed from"),
        (["optimized_metric=val/wre", "trainer.max_steps=3"], "was never logged"),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_bad_parts_are_named(train, capsys, overrides, message):
    assert message in refusal(capsys, *train, *overrides)


def test_a_missing_extra_is_named(train, capsys, monkeypatch):
    monkeypatch.setattr(sys.modules["pytorch_lightning.loggers.wandb"], "_WANDB_AVAILABLE", False)
    assert "lfmmi[wandb]" in refusal(capsys, *train, "logger=wandb")


@pytest.mark.parametrize(("feature", "precision"), [("avx512bf16", "bf16-mixed"), ("", "32-true")])
def test_automatic_precision_follows_the_cpu(monkeypatch, feature, precision):
    monkeypatch.setattr("lfmmi.training.hardware.cpu_has", lambda name: name == feature)
    assert trainers.make_trainer({"accelerator": "cpu", "precision": "auto"}).precision == precision


def test_a_spawning_strategy_is_launched_as_scripts():
    made = trainers.make_trainer({"accelerator": "cpu", "devices": 2, "strategy": "ddp_spawn"})
    assert (
        made.strategy.launcher.procs == [] and not made.strategy.launcher.is_interactive_compatible
    )
    assert type(made.strategy.launcher).__name__ == "_SubprocessScriptLauncher"
    assert not torch.distributed.is_initialized()
