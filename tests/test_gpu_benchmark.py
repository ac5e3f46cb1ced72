"""`benchmarks/gpu.py` must run on a GPU machine that has few of our dependencies."""

import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import gpu_step
from lfmmi.cli.hydra.config import compose
from lfmmi.models.table import with_defaults
from lfmmi.training.optim import OptimConfig, SchedulerConfig

ABSENT = (
    "av hydra kaldi_native_io kaldialign kaldifst lhotse num2words omegaconf rapidfuzz soundfile"
)


@pytest.mark.slow
def test_its_parts_import_without_the_libraries_for_data_and_configs():
    code = f"""
import os, sys, pytest
os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # Hydra has one.
sys.modules.update(dict.fromkeys({ABSENT.split()}))
import benchmarks.gpu_step, benchmarks.losses.__main__, lfmmi.cli.doctor
sys.exit(pytest.main(["--collect-only", "-q", "tests/gpu"]))
"""
    root = Path(__file__).parents[1]
    done = subprocess.run([sys.executable, "-c", code], cwd=root, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("name", gpu_step.RECIPES)
def test_it_reads_a_recipe_as_hydra_does(name):
    ours, theirs = gpu_step.read_recipe(name), compose("train", [f"experiment={name}"])
    assert with_defaults(ours["model"]) == with_defaults(theirs["model"])
    assert OptimConfig.parse(ours["optim"]) == OptimConfig.parse(theirs["optim"])
    assert SchedulerConfig.parse(ours["scheduler"]) == SchedulerConfig.parse(theirs["scheduler"])
