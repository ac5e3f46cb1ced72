"""Command lines in the style of Hydra's documentation, with a stub for the job."""

import argparse
import logging
import os
import re
import shlex
from pathlib import Path

import pytest
import yaml
from hydra.experimental.callback import Callback

from lfmmi.cli.hydra.config import compose
from lfmmi.cli.hydra.launch import launch
from tests.commands import refusal

PICKLING = "+hydra.callbacks.save._target_=hydra.experimental.callbacks.PickleJobInfoCallback"


class Events(Callback):
    seen = None

    def __getattribute__(self, name):
        if not name.startswith("on_"):
            return super().__getattribute__(name)
        return lambda job_return=None, **_: Events.seen.append(
            f"{name} {job_return.status.name}" if job_return else name
        )


def made():
    return sorted(set(os.listdir()) - {"mine", "alone"})


@pytest.mark.parametrize(
    ("line", "shown", "hidden"),
    [
        ("--cfg=job seed=5", r"(?m)^seed: 5$", "hydra:"),
        ("--cfg job", r"cache_dir: \$\{run_dir\}/cache", "hydra:"),
        ("-c job --resolve run_dir=x", "cache_dir: x/cache", "${"),
        ("--cfg run_dir=x", "cache_dir: x/cache", "${"),
        ("--cfg hydra", r"(?s)^hydra:\n.*  run:", "cache_dir"),
        ("--cfg hydra --resolve run_dir=x", "run:\n    dir: x\n", "${now"),
        ("--cfg all", r"(?ms)^hydra:.*^seed: 1", "usage"),
        ("--cfg job --package optim", r"^# @package optim\n", "seed"),
        ("--cfg hydra -p hydra.job", "name: lfmmi-train", "sweeper"),
        ("--cfg hydra -p hydra.launcher hydra/launcher=slurm", "timeout_min: 1440", "sweeper"),
        ("--info", r"(?s)Installed Hydra Plugins.*Defaults List", "usage"),
        ("--info defaults-tree model=ctc", "model: ctc", "Plugins"),
        ("--info searchpath -cd mine", r"file://\S*/mine", "Plugins"),
        ("--help seed=5", r"(?s)^usage: lfmmi train.*model=chain .*seed=5", "cache_dir"),
        ("--help hydra.help.header=Mine", r"(?s)Mine.*model: chain, ctc.*seed: 1", "more help"),
        ("--hydra-help", r"(?s)--config-name.*hydra/launcher: basic, slurm", "seed"),
        ("-sc install=bash", "complete ", "seed"),
    ],
)
def test_flags_that_show_and_do_not_run(run, capsys, line, shown, hidden):
    try:
        done = run(line)
        out, err = done.out, done.err
        assert not done.jobs
    except SystemExit as stop:
        assert stop.code == 0
        out, err = capsys.readouterr()
    assert re.search(shown, out) and hidden not in out
    assert not err and not made()


@pytest.mark.parametrize(
    ("line", "key", "values"),
    [
        ("+extra=3 seed=${extra}", "seed", [3]),
        ("+extra.a=3 seed=${oc.select:extra.a,1}", "seed", [3]),
        ("+tag=a hydra.run.dir=${tag}", "tag", ["a"]),
        ("++seed=2", "seed", [2]),
        ("~seed", "seed", ["absent"]),
        ("~seed=1", "seed", ["absent"]),
        ("--config-dir mine experiment=mine", "seed", [8]),
        ("-cd mine --config-name other", "seed", [7]),
        ("hydra.searchpath=[file://mine] experiment=mine", "seed", [8]),
        ("-cd alone hydra.searchpath=[file://mine] experiment=mine", "seed", [8]),
        ("--config-path alone", "seed", [9]),
        ("-cp alone -cn second.yaml", "seed", [10]),
        ("init_from=${hydra:job.name} hydra.job.name=mine", "init_from", ["mine"]),
        ("init_from=${hydra:runtime.choices.model} model=ctc", "init_from", ["ctc"]),
        ("--run hydra.mode=RUN init_from=1,2", "init_from", ["1,2"]),
        ("--multirun seed=1,2 init_from=a,b", "init_from", ["a", "b", "a", "b"]),
        ("seed=range(2,7,2) -m", "seed", [2, 4, 6]),
        ("-m model=glob(c*,exclude=cu*) init_from=${model.kind}", "init_from", ["chain", "ctc"]),
        ("-m imports=[os,re],[os]", "imports", [["os", "re"], ["os"]]),
        ("-m seed=sort(3,2) ensemble=${hydra:job.num}", "ensemble", [0, 1]),
        ("hydra.mode=MULTIRUN seed=2,3", "seed", [2, 3]),
        ("-cd mine -cn grid", "seed", [3, 4]),
        ("-cd mine -cn grid seed=5,6", "seed", [5, 6]),
        ("-m \"+hydra.sweeper.params={seed:'5,6'}\"", "seed", [5, 6]),
    ],
)
@pytest.mark.slow
def test_what_the_jobs_are_given(run, line, key, values):
    assert [job.settings.get(key, "absent") for job in run(line).jobs] == values


@pytest.mark.parametrize(
    ("line", "run_dirs", "outputs"),
    [
        ("run_dir=a", ["a"], None),
        ("hydra.run.dir=a", ["a"], None),
        ("hydra.run.dir=a/${seed}/${hydra.job.name}", ["a/1/lfmmi-train"], None),
        ("hydra.run.dir=a run_dir=b", ["b"], ["a"]),
        ("hydra.run.dir=a run_dir=${hydra:runtime.output_dir}/b", ["a/b"], ["a"]),
        ("hydra.run.dir=${run_dir}/b run_dir=a", ["a"], ["a/b"]),
        ("hydra.run.dir=a -cd mine -cn template", ["a/run"], ["a"]),
        ("-m seed=1,2 hydra.sweep.dir=a", ["a/0", "a/1"], None),
        ("-m seed=1,2 hydra.sweep.dir=a hydra.sweep.subdir=${seed}", ["a/1", "a/2"], None),
        (
            "-m optim.lr=1,2 seed=3 hydra.sweep.dir=a "
            "hydra.sweep.subdir=${hydra.job.override_dirname}",
            ["a/optim.lr=1,seed=3", "a/optim.lr=2,seed=3"],
            None,
        ),
        ("-m optim.lr=1e-3,0.1 seed=3 run_dir=a", ["a/optim.lr-0.001", "a/optim.lr-0.1"], None),
        ("-m seed=1,2 run_dir=a/${hydra:job.num}", ["a/0", "a/1"], None),
        ("-m seed=1,2 run_dir=a hydra.sweep.dir=b", ["a/seed-1", "a/seed-2"], ["b/0", "b/1"]),
    ],
)
@pytest.mark.slow
def test_the_runs_folder_and_hydras_follow_each_other(run, line, run_dirs, outputs):
    jobs = run(line).jobs
    assert [os.path.relpath(job.run_dir) for job in jobs] == run_dirs
    assert [os.path.relpath(job.output) for job in jobs] == (outputs or run_dirs)
    assert [job.cache_dir for job in jobs] == [f"{job.run_dir}/cache" for job in jobs]


def test_default_folders_are_those_of_the_first_release(run):
    """Or the same command would not resume a run that it had started."""
    line = "optim.lr=1e-3 +loader.batch_size=150=128,64 ~chunks.overlap model=ctc"
    for more in ("", "-m", "hydra.verbose=false"):
        assert [job.run_dir for job in run(f"{line} {more}").jobs] == ["runs/digits-ctc-52ab81"]
    assert compose("train", [])["run_dir"] == "runs/digits-chain-e3b0c4"
    assert run("-cd mine -cn other").jobs[0].run_dir != "runs/digits-chain-e3b0c4"


def test_an_interpolation_names_the_folder_by_its_value(monkeypatch):
    monkeypatch.setenv("SEED", "5")
    indirect, direct = (compose("train", [f"data.a={a}"]) for a in ("${oc.env:SEED}", 5))
    assert indirect["run_dir"] == direct["run_dir"]
    settings = compose("train", ["data.a=${run_dir}", "data.b=${hydra:runtime.output_dir}"])
    assert settings["data"]["a"] == settings["run_dir"]
    assert settings["data"]["b"] == os.path.abspath(settings["run_dir"])


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("prepare", "+report_adio=false"),
        ("check", "+extra=1"),
        ("evaluate", "checkpoint=x model.encoder.dim=8"),
        ("align", "checkpoint=x decode.beam=8"),
        ("combine", "checkpoints=[x] out=y +seed=2"),
    ],
)
def test_every_command_refuses_a_key_that_it_would_ignore(run, capsys, name, line):
    assert "There is no setting" in refusal(capsys, name, *line.split())
    assert not made()


@pytest.mark.parametrize(
    ("line", "model", "decode"),
    [
        ("finetune_from=a.ckpt", {"encoder": {}}, {}),
        ("-cd mine experiment=tune", {"encoder": {}}, {"beam": 15}),
        ("finetune_from=a model=ctc decode.beam=15", {"kind": "ctc", "encoder": {}}, {"beam": 15}),
        ("finetune_from=a model.encoder.dim=256", {"encoder": {"dim": 256}}, {}),
        ("-m finetune_from=a model/encoder=pretrained", {"encoder": {"kind": "pretrained"}}, {}),
    ],
)
def test_fine_tuning_is_given_only_what_the_user_chose(run, line, model, decode):
    (job,) = run(line).jobs
    assert (job.model, job.decode, job.lang) == (model, decode, {})
    assert ("encoder_lr_scale" in job.optim) == ("pretrained" in line)
    assert job.run_dir.startswith(f"runs/digits-{model.get('kind', 'chain')}-")


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("hydra.run.dir=a", "a/.hydra/config.yaml"),
        ("run_dir=a hydra.output_subdir=kept hydra.job.name=mine", "a/kept/overrides.yaml"),
        ("-m seed=1,2 hydra.sweep.dir=a", "a/multirun.yaml"),
        ("-m seed=1,2 hydra.sweep.dir=a", "a/1/.hydra/hydra.yaml"),
    ],
)
def test_hydra_replaces_only_its_own_files(run, line, name):
    Path(name).parent.mkdir(parents=True)
    Path(name).write_text(text := "hydra: {job: {name: another_application}}")
    done = run(line, 1)
    assert name in done.err and "overwrite=true" in done.err
    assert not done.jobs and Path(name).read_text() == text
    assert run(f"{line} overwrite=true").jobs and Path(name).read_text() != text
    assert run(line).jobs


def test_the_flags_parse_where_argparse_checks_help_texts(run, monkeypatch):
    def check_help(parser, action):  # As in Python 3.14.
        assert isinstance(action.help, str)

    def add_argument(parser, *names, **options):
        parser._check_help(add(parser, *names, **options))

    add = argparse.ArgumentParser.add_argument
    monkeypatch.setattr(argparse.ArgumentParser, "_check_help", check_help, raising=False)
    monkeypatch.setattr(argparse.ArgumentParser, "add_argument", add_argument)
    assert run("seed=2").jobs[0].seed == 2


def test_evaluation_follows_hydra_too(run):
    (job,) = run("checkpoint=x hydra.run.dir=a", name="evaluate").jobs
    assert job.out_dir == os.path.abspath("a")


def test_a_scripts_config_path_is_relative_to_the_script(run, monkeypatch):
    conf = Path("conf").resolve()
    monkeypatch.chdir("mine")
    assert run("--config-path alone", conf=conf).jobs[0].seed == 9


def test_the_time_is_one_for_a_whole_sweep(run):
    jobs = run("-m seed=1,2 run_dir=a/${now:%f}").jobs
    assert [Path(job.run_dir).name for job in jobs] == ["seed-1", "seed-2"]
    assert len(os.listdir("a")) == 1
    (job,) = run("-cd mine -cn template").jobs
    assert re.fullmatch(r"outputs/[\d-]{10}/[\d-]{8}/run", os.path.relpath(job.run_dir))


def test_ranks_with_clocks_of_their_own_are_warned(run, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert "its own clock" in run("run_dir=${now:%S}").err
    assert "its own clock" not in run("seed=1").err


def test_a_rank_that_lightning_starts_gets_the_job_of_rank_0(run, monkeypatch):
    from lightning_fabric.strategies.launchers.subprocess_script import _hydra_subprocess_cmd

    line = "-m seed=1,2 run_dir=${now:%f}/${hydra:job.name} hydra.job.chdir=true"
    starts = []

    def start_rank(settings):
        command, _ = _hydra_subprocess_cmd(local_rank=1)
        starts.append((settings, os.getcwd(), command[-3:], dict(os.environ)))

    launch("train", line.split(), "", None, start_rank)
    settings, folder, added, environment = starts[1]
    monkeypatch.setattr(os, "environ", environment)
    (job,) = run(f"{line} {shlex.join(added)}").jobs
    assert (job.settings, job.cwd, job.output) == (settings, folder, folder)


def test_the_jobs_directory_and_environment(run):
    (job,) = run("run_dir=a hydra.job.chdir=true +hydra.job.env_set.MINE=1").jobs
    assert job.cwd == job.run_dir == os.path.abspath("a")
    assert job.env["MINE"] == "1" and "MINE" not in os.environ
    assert run("run_dir=a").jobs[0].cwd == os.getcwd()


@pytest.mark.parametrize(
    ("line", "subdirs"),
    [
        ("run_dir=a", []),
        ("run_dir=a hydra.output_subdir=kept", ["kept"]),
        ("hydra.run.dir=a", [".hydra"]),
        ("hydra.run.dir=a hydra.output_subdir=null", []),
    ],
)
def test_hydras_copy_of_the_config(run, line, subdirs):
    run(f"{line} seed=5")
    paths = list(Path().glob("a/*/config.yaml"))
    assert [path.parent.name for path in paths] == subdirs
    assert all(yaml.safe_load(path.read_text())["seed"] == 5 for path in paths)


@pytest.mark.filterwarnings("ignore:Experimental rerun")
def test_a_job_is_rerun_from_its_pickle(run):
    (first,) = run(f"-cd mine -cn other data.extra=${{now:%f}} {PICKLING}").jobs
    (again,) = run(f"--experimental-rerun {first.run_dir}/.hydra/config.pickle").jobs
    assert again.settings == first.settings
    assert "not the config.pickle" in run("--experimental-rerun mine/grid.yaml", 1).err


def test_callbacks_hear_of_each_job(run, monkeypatch):
    monkeypatch.setattr(Events, "seen", seen := [])
    events = f"+hydra.callbacks.events._target_={__name__}.Events"
    run(events)
    assert seen == ["on_run_start", "on_job_start", "on_job_end COMPLETED", "on_run_end COMPLETED"]
    seen.clear()
    done = run(f"-m seed=13,1 run_dir=a {events}", 1)
    assert seen == [
        *("on_multirun_start", "on_job_start", "on_job_end FAILED"),
        *("on_job_start", "on_job_end COMPLETED", "on_multirun_end"),
    ]
    assert done.err.endswith("1 of 2 jobs failed: a/seed-13.\n") and "Unlucky" in done.err


@pytest.mark.parametrize(
    ("line", "err", "out"),
    [
        ("", "A message.\n", ""),
        ("hydra.verbose=lfmmi.stub", "A message.\nA detail.\n", ""),
        ("hydra.verbose=[other]", "A message.\n", ""),
        ("hydra/job_logging=stdout", "", "A message.\n"),
        ("hydra/job_logging=stdout hydra.verbose=[lfmmi]", "", "A message.\nA detail.\n"),
        ("hydra/job_logging=disabled", "", ""),
        ("hydra/hydra_logging=disabled", "A message.\n", ""),
    ],
)
def test_hydras_logging_settings(run, line, err, out):
    logging.getLogger("lfmmi.stub")
    done = run(line)
    assert (done.err, done.out) == (err, out)


def test_hydras_own_log_file_and_full_detail(run):
    done = run("run_dir=a hydra/job_logging=default hydra.job.name=mine")
    assert Path("a/mine.log").read_text() == done.out
    assert done.out.endswith("[lfmmi.stub][INFO] - A message.\n") and not done.err
    assert run("hydra.verbose=true").err.count("A detail.") == 1


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("seed=13 run_dir=a/b", "Unlucky"),
        ("+seed=2", "already at 'seed'"),
        ("~absent", "does not exist"),
        ("sed=2", "Did you mean seed?"),
        ("+sed=2", "There is no setting sed. Did you mean seed?"),
        ("++extra.a=1 +extra.b=${extra.a}", "There is no setting extra."),
        ("-m seed=1,2 +extra=1", "There is no setting extra."),
        ("-cd mine -cn typo", "Did you mean seed?"),
        ("-cd mine experiment=headless", "# @package _global_"),
        ("max_epochs=2", "Did you mean trainer.max_epochs?"),
        ("+callbacks=early_stopping", "Write callbacks=... with no +"),
        ("logger=true", "There is no logger=True"),
        ("hydra.run.dri=a", "Did you mean hydra.run.dir?"),
        ("hydra.job.chdir=perhaps", "perhaps"),
        ("hydra.sweeper.n_trials=2", "Is hydra/sweeper=optuna given"),
        ("hydra/sweeper=optna", "Did you mean hydra/sweeper=optuna?"),
        ("+hydra.callbacks.mine._target_=absent.Callback", "absent.Callback"),
        ("-cn trian", "Did you mean train?"),
        ("-cp mien", "no such folder"),
        ("--experimental-rerun absent.pickle", "no such file"),
        ("run_dir=mine/grid.yaml/a", "cannot be written"),
        ("-m seed=1,one", "whole number"),
        ("-m model=glob(z*)", "no job to run"),
        ("-m hydra.job.name=a,b", "Sweeping over Hydra's configuration"),
        ("-m seed=1,2 hydra.sweep.subdir=same", "share a folder"),
        ("-m hydra/sweeper=optuna sed=interval(1,2)", "Did you mean seed?"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing(run, line, message):
    done = run(line, 1)
    assert message in done.err and done.err.count("\n") == 1
    assert not done.jobs and not made()
