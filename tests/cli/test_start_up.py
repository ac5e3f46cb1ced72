"""Commands that need no Trainer do without Lightning, whose import takes seconds."""

import subprocess
import sys

import pytest

from lfmmi.cli.hydra.config import compose
from lfmmi.runs.one_process import is_one_cpu_process
from tests.commands import lfmmi

COMMANDS_THEN_MODULES = """
import sys
from lfmmi.cli import main
unwanted, *commands = sys.argv[1:]
for command in commands:
    sys.argv = ["lfmmi", *command.split()]
    assert main() == 0, command
    assert not sys.modules.keys() & unwanted.split(), command
"""


def run_without(modules, *commands, cwd):
    argv = [sys.executable, "-c", COMMANDS_THEN_MODULES, modules, *commands]
    done = subprocess.run(argv, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
def test_evaluation_without_a_trainer_equals_that_with_one(shared, tmp_path):
    checkpoint = shared / "faults/digits.ckpt"
    data = f"data.train_utterances=24 data.test_utterances=4 cache_dir={tmp_path}/cache"
    evaluate = f"evaluate checkpoint={checkpoint} {data} splits=[train,test] sweep.lm_weight=[1,9]"
    run_without(
        "pytorch_lightning torchmetrics",
        f"{evaluate} trainer.accelerator=cpu out_dir=plain",
        f"check {data}",
        f"prepare {data}",
        f"combine checkpoints=[{checkpoint}] {data} trainer.accelerator=cpu out=combined.ckpt",
        cwd=tmp_path,
    )
    lfmmi(*evaluate.split(), "+trainer.limit_test_batches=1.0", f"out_dir={tmp_path}/trainer")
    results = sorted((tmp_path / "plain").rglob("*.json*"))
    assert {path.name for path in results} >= {"records.jsonl", "metrics.json", "sweep.json"}
    for path in results:
        other = tmp_path / "trainer" / path.relative_to(tmp_path / "plain")
        assert path.read_text() == other.read_text()
    run_without("torch", "score plain", "perplexity --records plain", cwd=tmp_path)


@pytest.mark.parametrize(
    ("override", "is_plain"),
    [
        ("trainer.max_epochs=3", True),
        ("trainer=ddp", False),
        ("trainer.devices=2", False),
        ("trainer.precision=bf16-true", False),
        ("+trainer.limit_test_batches=1", False),
        ("+callbacks.timer._target_=pytorch_lightning.callbacks.Timer", False),
    ],
)
def test_settings_that_only_a_trainer_can_follow_get_one(override, is_plain, monkeypatch):
    settings = compose("evaluate", ["checkpoint=x", "trainer.accelerator=cpu", override])
    assert is_one_cpu_process(settings) == is_plain
    monkeypatch.setenv("SLURM_NTASKS", "2")
    assert not is_one_cpu_process(settings)
