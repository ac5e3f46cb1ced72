"""Full disks, damaged files, lost processes, and the starts that must be refused."""

import json
import os
import shutil

import pytest
import torch
from filelock import FileLock

from tests.cluster.jobs import assert_same_run, last_update, stored, table

pytestmark = pytest.mark.xdist_group("cluster-ranks")


@pytest.mark.slow
def test_a_full_disk_leaves_the_previous_checkpoint(server, uninterrupted, tmp_path):
    done = server.train(tmp_path, fault=("step", 3, "fill the disk"), expect=1)
    assert "last.ckpt: cannot be written" in done.console() and last_update(tmp_path) == 2
    server.train(tmp_path)
    assert_same_run(tmp_path, uninterrupted())


@pytest.mark.slow
def test_a_run_goes_on_from_its_newest_intact_checkpoint(server, uninterrupted, tmp_path):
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
    assert "there is only one checkpoint" in server.train(tmp_path).console()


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
@pytest.mark.slow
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
    ours, theirs = ((run / "metrics.json").read_text() for run in (tmp_path, uninterrupted()))
    assert json.loads(ours)["log_prob"] == json.loads(theirs)["log_prob"]
    before = stamps()
    assert "Log-probability" in server.train(tmp_path, "loader.workers=1", ranks=2).console()
    assert "seed: 1 -> 2" in server.train(tmp_path, "seed=2", expect=1).console()
    assert stamps() == before


@pytest.mark.slow
def test_what_cannot_be_resumed_is_refused(server, uninterrupted, tmp_path):
    def refusal(*overrides):
        return server.train(tmp_path, *overrides, expect=1).console().splitlines()[-1]

    shutil.copytree(uninterrupted(), tmp_path, dirs_exist_ok=True)
    last, final = tmp_path / "checkpoints/last.ckpt", (tmp_path / "final.ckpt").read_bytes()
    (tmp_path / "final.ckpt").unlink()
    assert "model.encoder.dim: 16 -> 8" in refusal("model.encoder.dim=8")
    assert "lang.units: 'auto' -> 'characters'" in refusal("lang.units=characters")
    assert "'class': 'SGD'" in refusal("optim=sgd")
    (tmp_path / "config.yaml").write_bytes((uninterrupted() / "config.yaml").read_bytes())
    assert "more than trainer.max_epochs=2" in refusal("trainer.max_epochs=2")
    with FileLock(tmp_path / "logs/.lock"):
        assert "in use by another run" in refusal()
    done = server.train(tmp_path, "trainer.max_epochs=4", fault=("step", 16, "TERM"), expect=143)
    assert "trainer.max_epochs: 3 -> 4" in done.console()
    for path in last.parent.iterdir():
        path.write_bytes(path.read_bytes()[:-100])
    assert "no epoch's checkpoint is intact" in refusal()
    last.write_bytes(final)
    assert "no optimiser state" in refusal()


@pytest.mark.slow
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
    assert "1 update was skipped, and 1 utterance was" in done.console()
    assert table(tmp_path)[-2]["skipped_steps"] == "1"


def test_a_batch_that_crashes_is_named(server, tmp_path):
    done = server.train(tmp_path, fault=("step", 1, "crash"), expect=70)
    assert " ".join(done.batches()[-1]["ids"]) in (tmp_path / "logs/train.log").read_text()
