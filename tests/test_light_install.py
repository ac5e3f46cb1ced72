"""An export needs only requirements-runtime.txt. `.ci/run` also tries a real such environment."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
EXPORT, AUDIO = "tests/fixtures/export/format-1/chain", "tests/fixtures/checkpoints/tones.flac"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]
FULL = {*PROJECT["dependencies"], *EXTRAS["onnx"], *EXTRAS["serve"], *EXTRAS["hf"]}
LINES = (ROOT / "requirements-runtime.txt").read_text().splitlines()
LIGHT = {line.partition("#")[0].strip() for line in LINES} - {""}
COMMANDS = """
import sys
blocked, *lines = sys.argv[1:]
sys.modules.update(dict.fromkeys(blocked.split()))
from lfmmi.cli import main
for line in lines:
    sys.argv = ["lfmmi", *line.split()]
    main()
import os
assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
"""


def project_name(requirement):
    return re.match(r"[\w-]+", requirement)[0].lower().replace("_", "-")


def run_lightly(lines, needed=(), **environment):
    """Run commands with every dependency blocked that the light install lacks."""
    absent = set(map(project_name, FULL - LIGHT)) - set(needed)
    modules = packages_distributions()
    blocked = [name for name in modules if absent & set(map(project_name, modules[name]))]
    assert {"torch", "hydra", "onnxscript"} <= set(blocked)
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("ORT_")}
    command = [sys.executable, "-c", COMMANDS, " ".join(blocked), *lines]
    done = subprocess.run(
        command, cwd=ROOT, env=inherited | environment, capture_output=True, text=True
    )
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    return done


def test_the_list_is_in_step_with_pyproject():
    assert LIGHT and LIGHT < FULL


@pytest.mark.slow
def test_an_export_runs_and_other_commands_say_what_they_need():
    transcribe = f"transcribe {EXPORT} {AUDIO}"
    working = [f"info {EXPORT}", transcribe, f"{transcribe} --stream", f"{transcribe} --format srt"]
    checkpoint = "tests/fixtures/checkpoint-v1.ckpt"
    refused = [
        f"info {checkpoint}",
        f"export {checkpoint} unwritten",
        f"graph {checkpoint} unwritten",
    ]
    refused += ["train", "evaluate", "align", "prepare", "combine", "check", "doctor"]
    done = run_lightly(working + refused)
    assert done.stdout.splitlines().count("AB CA") == 3
    errors = re.findall(r"^lfmmi: error: .*needs \w+, which is not installed", done.stderr, re.M)
    assert len(errors) == len(refused), done.stderr


@pytest.mark.slow
def test_an_export_in_the_hubs_cache_runs(tmp_path):
    pytest.importorskip("huggingface_hub")
    repository, commit = tmp_path / "models--team--tones", "0" * 40
    shutil.copytree(ROOT / EXPORT, repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    lines = [f"transcribe hf:team/tones {AUDIO}", "info hf:team/absent"]
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    done = run_lightly(lines, needed=["pyyaml"], **offline)
    assert done.stdout == "AB CA\n"
    assert "hf:team/absent: no exported model was found" in done.stderr
