"""Real kills and signals, after which a run must end as if there had been none."""

import csv
import fcntl
import json
import os
import shutil
import signal
from collections import Counter

import pytest
import torch

from tests.cluster.jobs import ROOT, assert_same_run, last_update, stored, table

pytestmark = pytest.mark.xdist_group("cluster-resume")

KILLED = -signal.SIGKILL
MAX_LR = "+scheduler.max_lr=0.1"
COUNTER = "+callbacks.count._target_=tests.cluster.counting.HookCounter"


def first_update(done):
    return min((batch["update"] for batch in done.batches()), default=None)


@pytest.mark.parametrize(("ranks", "workers"), [(1, 0), (2, 2)])
def test_a_run_killed_at_every_kind_of_moment(server, uninterrupted, tmp_path, ranks, workers):
    epoch = -(-5 // ranks)
    # Each kill, and the update that last.ckpt must then hold.
    kills = [
        (("step", epoch // 2 + 1), 2),
        (("validation", epoch), epoch),
        (("save", 2 * epoch), 2 * epoch - 2),
        (("epoch end", 2 * epoch), 2 * epoch),
        (("combine", 3 * epoch), 3 * epoch),
    ]
    saved, more = 0, f"loader.workers={workers}"
    for moment, expected in kills:
        done = server.train(tmp_path, more, ranks=ranks, fault=(*moment, "KILL"), expect=KILLED)
        assert first_update(done) == saved
        saved = last_update(tmp_path)
        assert saved == expected
        assert bool(list(tmp_path.glob("checkpoints/.partial-*"))) == (moment[0] == "save")
    assert server.train(tmp_path, more, ranks=ranks).batches() == []
    assert_same_run(tmp_path, uninterrupted(ranks=ranks))


@pytest.mark.parametrize(
    ("ranks", "overrides", "update"),
    [
        (3, ["loader.batch_size=1", "trainer.max_epochs=2"], 3),
        (1, ["trainer.accumulate_grad_batches=2", "trainer.precision=bf16-mixed"], 5),
        (1, ["trainer.limit_train_batches=3", "trainer.val_check_interval=3"], 5),
        (1, ["trainer.max_steps=8", "model=ctc"], 7),
        (1, ["optim=sgd", "+scheduler._target_=torch.optim.lr_scheduler.OneCycleLR", MAX_LR], 7),
        (2, ["optim.freeze_encoder=0.5", "optim.encoder_lr_scale=0.5"], 5),
        (1, ["augment.reverb=simulated", "augment.volume=[0.5,2]", "loader.workers=1"], 7),
    ],
    ids=["three ranks", "accumulation", "limited epochs", "max_steps", "own", "frozen", "audio"],
)
def test_other_schedules_resume_exactly(server, uninterrupted, tmp_path, ranks, overrides, update):
    server.train(tmp_path, *overrides, ranks=ranks, fault=("step", update, "KILL"), expect=KILLED)
    assert first_update(server.train(tmp_path, *overrides, ranks=ranks)) == update - 1
    assert_same_run(tmp_path, uninterrupted(*overrides, ranks=ranks))


@pytest.mark.parametrize(
    ("overrides", "kills"),
    [
        ([], [("step", 3), ("validation", 5), ("step", 5), ("epoch end", 10), ("combine", 15)]),
        (["trainer.val_check_interval=2"], [("validation", 2), ("step", 4), ("epoch end", 5)]),
        (["trainer.check_val_every_n_epoch=2"], [("step", 5), ("validation", 10)]),
    ],
    ids=["each epoch", "within epochs", "every other epoch"],
)
def test_a_callback_sees_each_hook_once_whatever_the_kills(
    server, uninterrupted, tmp_path, overrides, kills
):
    for kill in kills:
        server.train(tmp_path, COUNTER, *overrides, fault=(*kill, "KILL"), expect=KILLED)
    server.train(tmp_path, COUNTER, *overrides)
    whole = uninterrupted(COUNTER, *overrides)
    ours, theirs = (json.loads((each / "hooks.json").read_text()) for each in (tmp_path, whole))
    assert ours == theirs and ours["epoch starts"] == ours["epoch ends"] == 3
    assert sum("count/batches" in row for row in table(tmp_path)) == 15
    assert_same_run(tmp_path, whole)


def test_early_stopping_and_a_plateau_keep_their_patience(server, uninterrupted, tmp_path):
    # Neither is ever satisfied: the rate halves after the second epoch, and the third is the last.
    more = ["callbacks=early_stopping", "callbacks.early_stopping.monitor=val/log_prob"]
    more += ["callbacks.early_stopping.patience=2", "+callbacks.early_stopping.min_delta=100"]
    more += ["scheduler=plateau", "scheduler.patience=0", "trainer.max_epochs=9"]
    more += ["+scheduler.threshold=100", "+scheduler.threshold_mode=abs"]
    for kill in (("validation", 5), ("step", 9), ("validation", 10), ("combine", 15)):
        server.train(tmp_path, *more, fault=(*kill, "KILL"), expect=KILLED)
    assert server.train(tmp_path, *more).batches() == []
    rates = [float(row["step/lr"]) for row in table(tmp_path) if "step/lr" in row]
    assert rates == [3e-3] * 10 + [1.5e-3] * 5
    assert_same_run(tmp_path, uninterrupted(*more))


def test_the_last_step_s_validation_is_made_up(server, uninterrupted, tmp_path):
    server.train(tmp_path, "trainer.max_steps=5", fault=("validation", 5, "KILL"), expect=KILLED)
    server.train(tmp_path, "trainer.max_steps=5")
    assert_same_run(tmp_path, uninterrupted("trainer.max_steps=5"))


def test_a_run_that_the_first_release_stopped_resumes(server, tmp_path):
    fixture = ROOT / "tests/fixtures/run-v1"
    shutil.copytree(fixture / "stopped", tmp_path, dirs_exist_ok=True)
    done = server.train(tmp_path)
    assert first_update(done) == 7 and "changed" not in done.console()
    with (fixture / "uninterrupted.csv").open() as file:
        theirs = list(csv.DictReader(file))
    for ours, row in zip(table(tmp_path)[:-1], theirs, strict=True):
        expected = {key: float(value) for key, value in row.items() if value}
        assert {key: float(ours[key]) for key in expected} == pytest.approx(expected, rel=1e-3)


def test_resuming_on_other_numbers_of_ranks_uses_each_utterance_once(server, tmp_path):
    seen = []
    for ranks, update in ((2, 1), (3, 3), (1, None)):
        stop = {"fault": ("step", update, "TERM"), "expect": 143} if update else {}
        more = ["loader.batch_size=1", "trainer.max_epochs=2"]
        seen += server.train(tmp_path, *more, ranks=ranks, **stop).batches()
    for epoch in (0, 1):
        uses = Counter(key for batch in seen if batch["epoch"] == epoch for key in batch["ids"])
        assert list(uses.values()) == [1] * 10


def test_signals_save_the_step_in_progress(server, uninterrupted, tmp_path):
    """They reach the whole job, loader workers included, or only one rank."""
    for moment, update, action, saved in (
        ("step", 0, "TERM", 1),
        ("step", 1, "own INT", 2),
        ("validation", 3, "USR1", 3),
        ("step", 4, "INT", 5),
    ):
        number = signal.Signals["SIG" + action.split()[-1]]
        options = {"fault": (moment, update, action), "faulty_rank": moment == "step"}
        done = server.train(tmp_path, "loader.workers=1", ranks=2, expect=128 + number, **options)
        assert done.statuses[1] == 0 and last_update(tmp_path) == saved
        assert f"Stopped by {number.name}" in done.console() and done.console(1) == ""
        assert "Traceback" not in done.console()
    server.train(tmp_path, ranks=2)
    assert_same_run(tmp_path, uninterrupted(ranks=2))


def test_max_time_pauses_a_run(server, uninterrupted, tmp_path):
    for update in (1, 2):
        assert "unfinished" in server.train(tmp_path, "trainer.max_time=00:00:00:00").console()
        assert last_update(tmp_path) == update and not (tmp_path / "final.ckpt").exists()
    server.train(tmp_path, "trainer.max_time=01:00:00:00")
    assert_same_run(tmp_path, uninterrupted())


def test_a_full_disk_leaves_the_previous_checkpoint(server, uninterrupted, tmp_path):
    done = server.train(tmp_path, fault=("step", 3, "fill the disk"), expect=1)
    assert "last.ckpt: cannot be written" in done.console() and last_update(tmp_path) == 2
    server.train(tmp_path)
    assert_same_run(tmp_path, uninterrupted())


def test_a_run_goes_on_from_its_newest_sound_checkpoint(server, uninterrupted, tmp_path):
    def damage(name):
        data = bytearray((tmp_path / name).read_bytes())
        data[len(data) // 2 : len(data) // 2 + 2000] = b"\xff" * 2000
        (tmp_path / name).write_bytes(data)

    shutil.copytree(uninterrupted(), tmp_path, dirs_exist_ok=True)
    damage("final.ckpt")
    done = server.train(tmp_path)
    assert "final.ckpt is damaged" in done.console() and done.batches() == []
    ours, theirs = (stored(run / "final.ckpt")["state_dict"] for run in (tmp_path, uninterrupted()))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)

    for name in ("final.ckpt", "checkpoints/last.ckpt", "checkpoints/epoch-0003.ckpt"):
        damage(name)
    done = server.train(tmp_path)
    assert "epoch-0002.ckpt holds only weights" in done.console()
    assert [batch["update"] for batch in done.batches()] == [*range(10, 15)]
    rates = [
        [row["step/lr"] for row in table(run) if "step/lr" in row]
        for run in (tmp_path, uninterrupted())
    ]
    assert rates[0] == rates[1] != []

    damage("checkpoints/epoch-0002.ckpt")
    (tmp_path / "final.ckpt").unlink()
    assert "Combined 1 of 1" in server.train(tmp_path).console()


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_disk_under_the_log_is_told_once(server, tmp_path):
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs/train.log").symlink_to("/dev/full")
    console = server.train(tmp_path, "trainer.max_steps=1").console()
    assert console.count("train.log: cannot be written") == 1 and "Traceback" not in console


@pytest.mark.parametrize(
    ("action", "ranks", "message"),
    [("kill a worker", 1, "A worker process was killed"), ("own KILL", 2, "Another rank has died")],
)
def test_a_lost_process_is_named(server, tmp_path, action, ranks, message):
    options = {"ranks": ranks, "fault": ("step", 1, action), "faulty_rank": ranks - 1}
    console = server.train(tmp_path, f"loader.workers={2 - ranks}", expect=1, **options).console()
    assert f"lfmmi: error: {message}" in console and "Traceback" not in console


def test_a_finished_run_is_left_alone_once_it_has_its_results(server, uninterrupted, tmp_path):
    def stamps():
        files = (path for path in tmp_path.rglob("*") if "logs" not in str(path))
        return {path: path.stat().st_mtime_ns for path in files}

    server.train(tmp_path, fault=("test", 15, "TERM"), expect=143)
    assert server.train(tmp_path).batches() == []
    ours, theirs = ((each / "metrics.json").read_text() for each in (tmp_path, uninterrupted()))
    assert json.loads(ours)["log_prob"] == json.loads(theirs)["log_prob"]
    before = stamps()
    assert "log-prob" in server.train(tmp_path, "loader.workers=1", ranks=2).console()
    assert "seed: 1 -> 2" in server.train(tmp_path, "seed=2", expect=1).console()
    assert stamps() == before


def test_what_cannot_be_resumed_is_refused(server, uninterrupted, tmp_path):
    def refusal(*overrides):
        return server.train(tmp_path, *overrides, expect=1).console().splitlines()[-1]

    shutil.copytree(uninterrupted(), tmp_path, dirs_exist_ok=True)
    last, final = tmp_path / "checkpoints/last.ckpt", (tmp_path / "final.ckpt").read_bytes()
    (tmp_path / "final.ckpt").unlink()
    assert "model.encoder.dim: 16 -> 8" in refusal("model.encoder.dim=8")
    assert "lang.kind: 'phones' -> 'characters'" in refusal("lang.units=characters")
    assert "'class': 'SGD'" in refusal("optim=sgd")
    (tmp_path / "config.yaml").write_bytes((uninterrupted() / "config.yaml").read_bytes())
    assert "more than trainer.max_epochs=2" in refusal("trainer.max_epochs=2")
    with (tmp_path / "logs/.lock").open("w") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)
        assert "in use by another run" in refusal()
    done = server.train(tmp_path, "trainer.max_epochs=4", fault=("step", 16, "TERM"), expect=143)
    assert "trainer.max_epochs: 3 -> 4" in done.console()
    for path in last.parent.iterdir():
        path.write_bytes(path.read_bytes()[:-100])
    assert "no epoch's checkpoint is sound" in refusal()
    last.write_bytes(final)
    assert "no optimiser state" in refusal()


def test_an_overflow_on_one_rank_skips_the_update_on_all(server, tmp_path):
    more = ["trainer.max_epochs=1", "loader.batch_size=1"]
    server.train(tmp_path, *more, ranks=2, fault=("step", 0, "TERM"), expect=143)
    before = stored(tmp_path / "checkpoints/last.ckpt")["state_dict"]
    more += ["trainer.max_time=00:00:00:00"]
    done = server.train(tmp_path, *more, ranks=2, fault=("step", 1, "overflow"), faulty_rank=1)
    assert "Update 2 is skipped" in done.console() and "hold NaN" in done.console(1)
    after = stored(tmp_path / "checkpoints/last.ckpt")["state_dict"]
    torch.testing.assert_close(after, before, rtol=0, atol=0)
    done = server.train(tmp_path, *more[:2], ranks=2)
    assert "1 updates were skipped, and 1 utterances" in done.console()
    assert table(tmp_path)[-2]["skipped_steps"] == "1"


def test_a_batch_that_crashes_is_named(server, tmp_path):
    done = server.train(tmp_path, fault=("step", 1, "crash"), expect=70)
    assert " ".join(done.batches()[-1]["ids"]) in (tmp_path / "logs/train.log").read_text()
