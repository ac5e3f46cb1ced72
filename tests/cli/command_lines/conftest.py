"""Hydra's launcher with a stub for the job, in a folder of a user's own configs."""

import logging
import os
import shlex
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from hydra.core.hydra_config import HydraConfig

from lfmmi import InputError
from lfmmi.cli.exit_status import report_errors
from lfmmi.cli.hydra.launch import launch

FILES = {
    "mine/other.yaml": "defaults: [train, _self_]\nseed: 7",
    "mine/experiment/mine.yaml": "# @package _global_\nseed: 8",
    "mine/experiment/headless.yaml": "seed: 8",
    "mine/experiment/tune.yaml": "# @package _global_\nfinetune_from: a.ckpt\ndecode: {beam: 15.0}",
    "mine/typo.yaml": "defaults: [train, _self_]\nsede: 7",
    "mine/grid.yaml": """
defaults: [train, _self_]
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 3,4
      loader.max_frames: 99
""",
    "mine/template.yaml": """
defaults: [train, _self_]
paths: {output: "${hydra:runtime.output_dir}"}
run_dir: ${paths.output}/run
""",
    "alone/train.yaml": "seed: 9\nrun_dir: here",
    "alone/second.yaml": "seed: 10\nrun_dir: there",
}


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command line. The stub refuses seed 13, and is least at a learning rate of 0.3."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(logging.root, "handlers", [])  # pytest's own would hide a repetition.
    for name, text in FILES.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    jobs = []

    def work(settings):
        if settings.get("seed") == 13:
            raise InputError("Unlucky.")
        hydra = HydraConfig.get()
        seen = {"cwd": os.getcwd(), "output": hydra.runtime.output_dir, "env": dict(os.environ)}
        jobs.append(SimpleNamespace(**settings, **seen, settings=settings))
        logging.getLogger("lfmmi.stub").info("A message.")
        logging.getLogger("lfmmi.stub").debug("A detail.")
        return (settings["optim"]["lr"] - 0.3) ** 2 if "optim" in settings else None

    def run(line, status=0, name="train", conf=None):
        jobs.clear()
        assert report_errors(lambda: launch(name, shlex.split(line), "", conf, work)) == status
        out, err = capsys.readouterr()
        assert "Traceback" not in err
        return SimpleNamespace(jobs=list(jobs), out=out, err=err)

    yield run
    for logger in logging.root.manager.loggerDict.values():
        if isinstance(logger, logging.Logger):
            logger.disabled = False
    logging.getLogger("lfmmi.stub").setLevel(logging.NOTSET)
