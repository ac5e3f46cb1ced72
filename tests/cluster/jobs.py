"""Running tiny jobs on the fork server, and reading what they leave."""

import csv
import json
import os
import socket
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import torch

ROOT = Path(__file__).parents[2]
ENVIRONMENT = {
    **{key: value for key, value in os.environ.items() if not key.startswith("SLURM_")},
    "CUDA_VISIBLE_DEVICES": "",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "OMP_NUM_THREADS": "1",
    "NUMBA_NUM_THREADS": "1",
    "PYTHONPATH": os.pathsep.join([str(ROOT / "src"), str(ROOT)]),
}
# Ten training utterances in five batches, with dropout, masks and three speeds.
DIGITS = [
    "data.train_utterances=12",
    "data.test_utterances=2",
    "data.val_fraction=0.17",
    "model.encoder.dim=16",
    "model.encoder.bottleneck=4",
    "model.encoder.strides=[1]",
    "model.encoder.channels=2",
    "loader.batch_size=2",
    "loader.train_subset=2",
    "decode.method=none",
    "trainer.accelerator=cpu",
    "trainer.max_epochs=3",
    "trainer.log_every_n_steps=1",
    "save.every_n_steps=2",
    "save.keep_epochs=2",
]


@dataclass
class Done:
    statuses: list[int]
    notes: Path

    def console(self, rank=0):
        return (self.notes / f"console{rank}").read_text()

    def batches(self):
        """Each batch that a rank began, filler aside."""
        files = sorted(self.notes.glob("batches*"))
        return [json.loads(line) for file in files for line in file.read_text().splitlines()]


class Server:
    def __init__(self, folder):
        self.folder, self._jobs = folder, 0
        self.digits = [*DIGITS, f"cache_dir={folder}/cache"]
        first = ["train", *self.digits, "decode.method=auto", f"run_dir={folder}/first"]
        self.process = subprocess.Popen(
            [sys.executable, "-m", "tests.cluster.server", *first],
            env=ENVIRONMENT,
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def run(
        self, *arguments, ranks=1, expect=0, fault=(), faulty_rank=0, gradients=False, env=None
    ):
        """Run `lfmmi *arguments`. `expect` is rank 0's status; if it is 0, every rank's."""
        self._jobs += 1
        notes = self.folder / f"job{self._jobs}"
        notes.mkdir()
        ddp = ["trainer=ddp", f"trainer.devices={ranks}"] if ranks > 1 else []
        job = {
            "arguments": [arguments[0], *ddp, *map(str, arguments[1:])],
            "notes": str(notes),
            "ranks": ranks,
            "fault": fault,
            "faulty_rank": faulty_rank,
            "gradients": gradients,
            "env": env or {},
        }
        print(json.dumps(job), file=self.process.stdin, flush=True)
        done = Done(json.loads(self.process.stdout.readline()), notes)
        consoles = "\n".join(map(done.console, range(ranks)))
        assert done.statuses[0] == expect and (expect or not any(done.statuses)), consoles
        return done

    def train(self, run_dir, *more, **options):
        return self.run("train", *self.digits, f"run_dir={run_dir}", *more, **options)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def stored(path):
    return torch.load(path, weights_only=True)


def last_update(run_dir):
    return stored(run_dir / "checkpoints/last.ckpt")["global_step"]


def table(run_dir):
    with (run_dir / "logs/csv/version_0/metrics.csv").open() as file:
        return [{key: value for key, value in row.items() if value} for row in csv.DictReader(file)]


def assert_same_run(run_dir, other):
    """The same weights, bit for bit, the same kept epochs and the same logged metrics."""
    for name in ("checkpoints/last.ckpt", "final.ckpt"):
        ours, theirs = (stored(run / name)["state_dict"] for run in (run_dir, other))
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    assert sorted(os.listdir(run_dir / "checkpoints")) == sorted(os.listdir(other / "checkpoints"))
    assert _in_order(table(run_dir)) == _in_order(table(other))


def _in_order(rows):
    """A test has no epoch of its own, so Lightning gives it whichever the loops stand at."""
    rows = [row | {"epoch": ""} if "test/log_prob" in row else row for row in rows]
    return sorted(sorted(row.items()) for row in rows)
