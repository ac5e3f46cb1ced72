"""Sweeps whose values Optuna chooses."""

import logging
from pathlib import Path

import pytest
import yaml

OPTUNA = "-m hydra/sweeper=optuna hydra.sweeper.sampler.seed=0"


@pytest.fixture
def optuna(monkeypatch):
    import optuna

    # Its handler keeps the stderr of the first test that imports it.
    monkeypatch.setattr(logging.getLogger(optuna.__name__), "handlers", [])


def test_optuna_minimises_what_the_job_returns(run, optuna):
    jobs = run(f"{OPTUNA} hydra.sweeper.n_trials=4 optim.lr=interval(0,1) run_dir=a").jobs
    rates = [job.optim["lr"] for job in jobs]
    found = yaml.safe_load(Path("a/optimization_results.yaml").read_text())
    best = min(rates, key=lambda rate: abs(rate - 0.3))
    assert len(set(rates)) == 4 and found["best_params"] == {"optim.lr": best}
    assert found["best_value"] == (best - 0.3) ** 2
    assert [Path(job.run_dir).parent.name for job in jobs] == ["a"] * 4


def test_trials_with_the_same_values_have_folders_of_their_own(run, optuna):
    jobs = run(f"{OPTUNA} hydra.sweep.dir=a hydra.sweeper.n_trials=2 optim.lr=choice(0.3)").jobs
    assert len({job.run_dir for job in jobs}) == 2
    assert {Path(job.run_dir).parent.name for job in jobs} == {"a"}


def test_a_database_that_optuna_cannot_use_is_refused(run, monkeypatch):
    monkeypatch.setattr("lfmmi.cli.hydra.sweep.version", lambda name: "2.0")
    assert "sqlalchemy<2" in run(f"{OPTUNA} hydra.sweeper.storage=sqlite:///study.db", 1).err


def test_a_trial_without_a_value_ends_the_study(run, optuna):
    done = run(f"{OPTUNA} hydra.sweeper.n_jobs=1 checkpoint=choice(a,b)", 1, name="evaluate")
    assert "gave the sweeper no value" in done.err and len(done.jobs) == 1
