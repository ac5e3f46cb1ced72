import signal
from unittest import mock

import pytest

from lfmmi import InputError
from lfmmi.training.callbacks.checkpoints import Checkpointer
from lfmmi.training.callbacks.preemption import Interruptions
from lfmmi.training.config import SaveConfig


def test_a_task_of_an_array_requeues_only_itself(monkeypatch):
    for name, value in (("JOB_ID", "7"), ("ARRAY_JOB_ID", "7"), ("ARRAY_TASK_ID", "2")):
        monkeypatch.setenv(f"SLURM_{name}", value)
    with mock.patch("subprocess.run") as run, pytest.raises(SystemExit), Interruptions(0):
        signal.raise_signal(signal.SIGUSR1)
    assert run.call_args.args[0] == ["scontrol", "requeue", "7_2"]


def test_a_save_that_fails_while_stopping_is_reported(caplog):
    with pytest.raises(SystemExit), Interruptions(0) as interruptions:
        interruptions.deferred = True
        signal.raise_signal(signal.SIGTERM)
        raise InputError("last.ckpt: cannot be written")
    assert "last.ckpt: cannot be written" in caplog.text


def test_a_signal_during_the_last_vote_is_obeyed(tmp_path, monkeypatch):
    def vote(votes, operation):
        signal.raise_signal(signal.SIGTERM)
        return votes

    monkeypatch.setattr("torch.distributed.all_reduce", vote)
    trainer = mock.Mock(world_size=2, strategy=mock.Mock(root_device="cpu"))
    with pytest.raises(SystemExit) as stop, Interruptions(0) as interruptions:
        checkpointer = Checkpointer(tmp_path, SaveConfig(), interruptions, None)
        checkpointer.on_train_start(trainer)
        checkpointer.on_train_end(trainer)
    assert stop.value.code == 128 + signal.SIGTERM
