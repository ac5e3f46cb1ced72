"""Lightning's private state is used in one module, and is still where that module expects it."""

import re
from operator import attrgetter
from pathlib import Path

import pytest
import pytorch_lightning as pl

import lfmmi
from lfmmi.training import compat

LOOP = "fit_loop.epoch_loop"


@pytest.mark.parametrize(
    "path",
    [
        "fit_loop._restarting",
        "fit_loop._data_fetcher",
        "fit_loop._should_accumulate",
        "fit_loop.epoch_progress.total.processed",
        f"{LOOP}._batches_that_stepped",
        f"{LOOP}._should_check_val_fx",
        f"{LOOP}.batch_progress.is_last_batch",
        f"{LOOP}.val_loop.update_restart_stage",
        "_logger_connector.on_batch_end",
        "_logger_connector.update_train_step_metrics",
        "_signal_connector.register_signal_handlers",
        "test_loop.inference_mode",
        "predict_loop.inference_mode",
        "strategy._start_method",
        "strategy._setup_model",
        "strategy._ddp_kwargs",
        "strategy._configure_launcher",
        "strategy.launcher.procs",
    ],
)
def test_it_is_still_there(path):
    """Setting an attribute that has moved would fail silently."""
    owner, name = path.rsplit(".", 1)
    trainer = pl.Trainer(accelerator="cpu", devices=2, strategy="ddp", logger=False)
    assert hasattr(attrgetter(owner)(trainer), name)


def test_the_loops_can_be_placed():
    trainer = pl.Trainer(accelerator="cpu", logger=False)
    compat.restore_loops(trainer, epochs=2, batches=11, mid_epoch=True)
    compat.set_global_step(trainer, 5)
    trainer.fit_loop.update_restart_stage()
    assert (trainer.current_epoch, trainer.global_step) == (2, 5)
    assert trainer.fit_loop.restarted_mid_epoch and trainer.fit_loop.total_batch_idx == 10


def test_no_other_module_reaches_into_lightning():
    private = re.compile(
        r"\b(trainer|strategy|\w+_loop|pl)\._(?!target_)|lightning\S* import .*\b_"
    )
    files = Path(lfmmi.__file__).parent.rglob("*.py")
    assert [path.name for path in files if private.search(path.read_text())] == ["compat.py"]
