"""The ways of starting ranks and jobs: Lightning, torchrun, SLURM and Hydra's sweeps."""

import subprocess
import sys

import pytest
import yaml

from lfmmi.cli.hydra.config import compose
from tests.cluster.jobs import ENVIRONMENT, ROOT, assert_same_run, free_port, last_update
from tests.commands import lfmmi, refusal

pytestmark = pytest.mark.xdist_group("cluster-ranks")

SLURM = {"SLURM_JOB_ID": "7", "SLURM_NNODES": "1", "SLURM_NODEID": "0", "SLURM_STEP_ID": "0"}
SLURM |= {"SLURM_NTASKS": "2", "SLURM_PROCID": "{rank}", "SLURM_LOCALID": "{rank}"}
TORCHRUN = {"TORCHELASTIC_RUN_ID": "x", "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "RANK": "0"}


def started(*command, cwd):
    arguments = [sys.executable, *map(str, command)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(arguments, env=ENVIRONMENT, cwd=cwd, **pipes)


def output_of(process):
    output = process.communicate(timeout=600)[0]
    assert process.returncode == 0, output
    return output


@pytest.mark.slow
def test_each_job_of_a_sweep_starts_its_own_ranks(server, uninterrupted, tmp_path):
    sweep = ["-m", "seed=2,1", "trainer=ddp", "trainer.devices=2", "run_dir=sweep"]
    output = output_of(started(ROOT / "train.py", *server.digits, *sweep, cwd=tmp_path))
    assert output.count("The model is") == 2
    assert sorted(path.name for path in tmp_path.glob("sweep/*")) == ["seed-1", "seed-2"]
    assert_same_run(tmp_path / "sweep/seed-1", uninterrupted(ranks=2))


@pytest.mark.slow
def test_two_torchrun_nodes_train_together(server, uninterrupted, tmp_path):
    where = ["--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    command = [ROOT / "train.py", *server.digits, "trainer=ddp", f"run_dir={tmp_path}"]
    nodes = [
        started("-m", "torch.distributed.run", *where, f"--node-rank={n}", *command, cwd=tmp_path)
        for n in range(2)
    ]
    assert ["epoch 3" in output_of(node) for node in nodes] == [True, False]
    assert_same_run(tmp_path, uninterrupted(ranks=2))


@pytest.mark.slow
def test_submitit_requeues_a_job_that_is_signalled(server, uninterrupted, tmp_path):
    more = ["-m", "hydra/launcher=submitit_local", "hydra.launcher.tasks_per_node=2", "trainer=ddp"]
    more += [f"hydra.sweep.dir={tmp_path}/sweep", "imports=tests.cluster.preempting"]
    server.train(tmp_path, *more)
    log = (tmp_path / "logs/train.log").read_text()
    assert log.count("Stopped by SIGUSR2") == log.count("after update 2.") == 1
    assert_same_run(tmp_path, uninterrupted(ranks=2))


@pytest.mark.parametrize(("name", "requeued"), [("USR1", "requeue 7 saved\n"), ("TERM", "")])
def test_only_the_warning_signal_requeues_a_slurm_job(server, tmp_path, name, requeued):
    calls, scontrol = tmp_path / "calls", tmp_path / "scontrol"
    saved = f"$(test -f {tmp_path}/checkpoints/last.ckpt && echo saved)"
    scontrol.write_text(f'#!/bin/sh\necho "$@" {saved} >> {calls}\n')
    scontrol.chmod(0o755)
    calls.touch()
    env, status = SLURM | {"PATH": str(tmp_path)}, {"USR1": 138, "TERM": 143}[name]
    server.train(tmp_path, ranks=2, env=env, fault=("step", 0, name), expect=status)
    assert calls.read_text() == requeued and last_update(tmp_path) == 1


def test_a_sweep_outlives_a_job_that_fails(server, tmp_path):
    done = server.train(tmp_path, "-m", "optim.lr=-1,0.01", "trainer.max_epochs=1", expect=1)
    assert f"1 of 2 jobs failed: {tmp_path}/optim.lr--1." in done.console()
    assert (tmp_path / "optim.lr-0.01/final.ckpt").exists()


def test_a_job_of_a_sweep_has_the_folder_of_the_same_job_alone(capsys):
    awkward = ["loader.batch_size=150=128,64/300=64", "augment.speeds=[0.9,1.0]"]
    lfmmi("train", "-m", "--cfg", "model=chain,ctc", "seed=range(1,3)", *awkward)
    jobs = [(model, seed) for model in ("chain", "ctc") for seed in (1, 2)]
    alone = [compose("train", [f"model={m}", f"seed={seed}", *awkward]) for m, seed in jobs]
    assert list(yaml.safe_load_all(capsys.readouterr().out)) == alone
    assert len({settings["run_dir"] for settings in alone}) == 4


@pytest.mark.parametrize(
    ("arguments", "env", "message"),
    [
        ("hydra/launcher=slurm", {}, "Add -m"),
        ("hydra.launcher.nodes=2", {}, "Is hydra/launcher=slurm given"),
        ("model=chain,ctc", {}, "add -m"),
        ("-m seed=1,1", {}, "share a folder"),
        ("-m optim.lr=interval(0,1)", {}, "cannot be swept"),
        ("-m hydra/launcher=slurm hydra.launcher.tasks_per_node=4", {}, "tasks_per_node=4"),
        ("-m hydra/launcher=slurm trainer=ddp hydra.launcher.gpus_per_node=8", {}, "devices is 8"),
        ("seed=1", SLURM, "SLURM started 2 tasks per node"),
        ("trainer=ddp trainer.devices=2 trainer.num_nodes=2", SLURM, "num_nodes is 2"),
        ("trainer=ddp", SLURM | {"SLURM_NNODES": "3", "SLURM_NTASKS": "4"}, "same number"),
        ("trainer=ddp", {"SLURM_NTASKS": "2", "ENVIRONMENT": "BATCH"}, "Put `srun` before"),
        ("trainer=ddp trainer.devices=3", TORCHRUN | {"LOCAL_RANK": "0"}, "--nproc-per-node"),
        ("trainer=ddp trainer.num_nodes=2", {}, "where the other nodes are"),
        ("trainer.precision=64-true", {}, "Use 32-true"),
        ("trainer.precision=bf16-true", {}, "Use 32-true"),
        ("trainer.max_time=90", {}, "DD:HH:MM:SS"),
        ("trainer.max_epochs=-1", {}, "needs an end"),
        ("imports=[absent.module]", {}, "no module absent.module"),
        ("imports=mine.py", {}, "without .py"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.slow
def test_a_launch_that_cannot_work_is_refused(
    tmp_path, monkeypatch, capsys, arguments, env, message
):
    monkeypatch.chdir(tmp_path)
    alone = {key: value for key, value in ENVIRONMENT.items() if key != "MASTER_ADDR"}
    monkeypatch.setattr("os.environ", alone | {k: v.format(rank=0) for k, v in env.items()})
    monkeypatch.setattr("sys.path", list(sys.path))
    assert message in refusal(capsys, "train", "trainer.accelerator=cpu", *arguments.split())
    assert not list(tmp_path.iterdir())
