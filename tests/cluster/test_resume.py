"""Real kills and signals, after which a run must end as if there had been none."""

import csv
import json
import shutil
import signal
from collections import Counter

import pytest

from tests.cluster.jobs import ROOT, assert_same_run, last_update, table

pytestmark = pytest.mark.xdist_group("cluster-resume")

KILLED = -signal.SIGKILL
MAX_LR = "+scheduler.max_lr=0.1"
COUNTER = "+callbacks.count._target_=tests.cluster.counting.HookCounter"


def first_update(done):
    return min((batch["update"] for batch in done.batches()), default=None)


@pytest.mark.parametrize(("ranks", "workers"), [(1, 0), pytest.param(2, 2, marks=pytest.mark.slow)])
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
        (1, ["trainer.max_steps=8", "model=ctc", "model.backend=reference"], 7),
        (1, ["optim=sgd", "+scheduler._target_=torch.optim.lr_scheduler.OneCycleLR", MAX_LR], 7),
        (2, ["optim.freeze_encoder=0.5", "optim.encoder_lr_scale=0.5"], 5),
        (1, ["augment.reverb=simulated", "augment.volume=[0.5,2]", "loader.workers=1"], 7),
    ],
    ids=["three ranks", "accumulation", "limited epochs", "max_steps", "own", "frozen", "audio"],
)
@pytest.mark.slow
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
@pytest.mark.slow
def test_a_callback_sees_each_hook_once_whatever_the_kills(
    server, uninterrupted, tmp_path, overrides, kills
):
    for kill in kills:
        server.train(tmp_path, COUNTER, *overrides, fault=(*kill, "KILL"), expect=KILLED)
    server.train(tmp_path, COUNTER, *overrides)
    whole = uninterrupted(COUNTER, *overrides)
    ours, theirs = (json.loads((run / "hooks.json").read_text()) for run in (tmp_path, whole))
    assert ours == theirs and ours["epoch starts"] == ours["epoch ends"] == 3
    assert sum("count/batches" in row for row in table(tmp_path)) == 15
    assert_same_run(tmp_path, whole)


@pytest.mark.slow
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


@pytest.mark.slow
def test_the_last_step_s_validation_is_made_up(server, uninterrupted, tmp_path):
    server.train(tmp_path, "trainer.max_steps=5", fault=("validation", 5, "KILL"), expect=KILLED)
    server.train(tmp_path, "trainer.max_steps=5")
    assert_same_run(tmp_path, uninterrupted("trainer.max_steps=5"))


@pytest.mark.parametrize(
    ("name", "overrides"), [("run-v1", []), ("run-v2", ["optim=muon"]), ("run-v3", [])]
)
def test_a_run_that_an_earlier_release_stopped_resumes(server, tmp_path, name, overrides):
    fixture = ROOT / "tests/fixtures" / name
    shutil.copytree(fixture / "stopped", tmp_path, dirs_exist_ok=True)
    done = server.train(tmp_path, *overrides)
    assert first_update(done) == 7 and "Since the run was stopped" not in done.console()
    with (fixture / "uninterrupted.csv").open() as file:
        theirs = [row for row in csv.DictReader(file) if not row.get("test/log_prob")]
    for ours, row in zip(table(tmp_path)[:-1], theirs, strict=True):
        expected = {key: float(value) for key, value in row.items() if value}
        # Those releases rounded batch normalisation otherwise, and each update magnifies that.
        # Muon works in bfloat16 only on the CPUs that have it.
        wanted = pytest.approx(expected, rel=0.02 if overrides else 5e-3)
        assert {key: float(ours[key]) for key in expected} == wanted


@pytest.mark.slow
def test_resuming_on_other_numbers_of_ranks_uses_each_utterance_once(server, tmp_path):
    seen = []
    for ranks, update in ((2, 1), (3, 3), (1, None)):
        stop = {"fault": ("step", update, "TERM"), "expect": 143} if update else {}
        more = ["loader.batch_size=1", "trainer.max_epochs=2"]
        seen += server.train(tmp_path, *more, ranks=ranks, **stop).batches()
    for epoch in (0, 1):
        uses = Counter(key for batch in seen if batch["epoch"] == epoch for key in batch["ids"])
        assert list(uses.values()) == [1] * 10


@pytest.mark.slow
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


@pytest.mark.slow
def test_max_time_pauses_a_run(server, uninterrupted, tmp_path):
    for update in (1, 2):
        assert "unfinished" in server.train(tmp_path, "trainer.max_time=00:00:00:00").console()
        assert last_update(tmp_path) == update and not (tmp_path / "final.ckpt").exists()
    server.train(tmp_path, "trainer.max_time=01:00:00:00")
    assert_same_run(tmp_path, uninterrupted())
