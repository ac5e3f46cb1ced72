import dataclasses
import inspect
import subprocess
import sys

import pytest
import yaml

from lfmmi import InputError
from lfmmi.cli import COMMANDS
from lfmmi.cli.hydra.config import compose, conf_dir
from lfmmi.models.table import ENCODERS, MODELS
from lfmmi.recognizer.searches import DecodeConfig
from lfmmi.runs.config import TrainConfig
from lfmmi.runs.trainer import make_trainer
from lfmmi.support.settings import configured
from lfmmi.training.optim import OptimConfig
from tests.commands import refusal


@pytest.mark.parametrize(
    "value",
    ["epoch=3-step=10.ckpt", "ark,t:out", "150=128,64/300=64", "données/é", "a b", "it's (1)"],
)
def test_awkward_values_need_no_quotes(value):
    settings = compose("train", [f"run_dir={value}", f"loader.batch_size={value}"])
    assert settings["run_dir"] == settings["loader"]["batch_size"] == value


def test_lists_of_awkward_values_and_named_test_sets():
    settings = compose(
        "evaluate", ["checkpoint=[a=1.ckpt,é.ckpt]", "data=kaldi", "data.test.x=a", "data.test.y=b"]
    )
    assert settings["checkpoint"] == ["a=1.ckpt", "é.ckpt"]
    assert settings["data"]["test"] == {"x": "a", "y": "b"}


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("run_dri=x", "Did you mean run_dir"),
        ("save.keep_epoch=1", "Did you mean save.keep_epochs"),
        ("model=chian", "Did you mean model=chain"),
        ("experiment=an4_chian", "Did you mean experiment=an4_chain"),
        ("seed=one", "whole number"),
        ("run_dir=null", "must be a path"),
        ("lang=3", "is a section"),
        ("loose", "KEY=VALUE"),
        ("run_dir=${nowhere}", "nowhere"),
    ],
)
def test_a_mistake_gets_one_line(override, message):
    with pytest.raises(InputError, match=message) as caught:
        compose("train", [override])
    assert "\n" not in str(caught.value)


def test_sections_are_checked_by_their_classes():
    with pytest.raises(InputError, match=r"Did you mean decode\.beam_size"):
        configured(DecodeConfig, "decode", {"beamsize": 3})
    with pytest.raises(InputError, match=r"optim\.lr is 'fast'"):
        OptimConfig.parse({"lr": "fast"})
    with pytest.raises(InputError, match=r"Did you mean optim\.lr"):
        OptimConfig.parse({"lrr": 1})
    with pytest.raises(InputError, match=r"Did you mean trainer\.max_steps"):
        make_trainer(compose("train", ["trainer.max_step=3"])["trainer"])
    assert make_trainer(compose("train", ["trainer.max_steps=3"])["trainer"]).max_steps == 3


@pytest.mark.parametrize("command", ["train", "prepare", "check"])
def test_an_unknown_key_in_any_section_is_refused_at_once(command, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert "no setting chunks.nonsense" in refusal(capsys, command, "+chunks.nonsense=1")
    assert not list(tmp_path.iterdir())


def test_every_section_is_checked_when_the_settings_are_parsed():
    settings = compose("train", [])
    sections = [name for name, section in settings.items() if isinstance(section, dict)]
    assert {"model", "trainer", "save", "callbacks"} < set(sections)
    for name in set(sections) - {"data"}:  # Its kind of corpus checks that one.
        with pytest.raises(InputError, match=name):
            TrainConfig.parse(settings | {name: settings[name] | {"nonsense": 1}})


def test_the_default_run_dir_follows_the_command():
    first, again, other = (compose("train", [f"seed={seed}"])["run_dir"] for seed in (1, 1, 2))
    assert first == again != other


def test_a_group_can_be_emptied_and_a_profiler_chosen():
    settings = compose("train", ["logger=null", "experiment=null", "profiler=simple"])
    assert settings["logger"] == {} and settings["trainer"]["profiler"] == "simple"


def test_users_add_configs_of_their_own(tmp_path):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment" / "mine.yaml").write_text("# @package _global_\nseed: 77\n")
    assert compose("train", ["experiment=mine"], config_dir=str(tmp_path))["seed"] == 77


def test_the_yaml_defaults_are_the_classes_defaults():
    def read(name):
        return yaml.safe_load((conf_dir() / f"{name}.yaml").read_text())

    assert read("decode/default") == dataclasses.asdict(DecodeConfig())
    assert read("optim/adamw") == OptimConfig().own_settings()
    for folder, table in (("model", MODELS), ("model/encoder", ENCODERS)):
        for path in (conf_dir() / folder).glob("*.yaml"):
            written = read(f"{folder}/{path.stem}")
            written = written.get("model", {}).get("encoder", written)  # In the global package.
            written.pop("defaults", None)
            if written["kind"] == "???":
                continue
            parameters = inspect.signature(table[written.pop("kind")]).parameters.values()
            defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
            assert written == {k: list(v) if type(v) is tuple else v for k, v in defaults.items()}


@pytest.mark.slow
def test_help_shows_an_example_without_loading_torch():
    program = """
import sys
from lfmmi.cli import COMMANDS, main
for name in COMMANDS:
    sys.argv = ["lfmmi", name, "--help"]
    try:
        main()
    except SystemExit as stop:
        assert stop.code == 0
assert "torch" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for name in COMMANDS:
        assert done.stdout.count(f"lfmmi {name}") >= 2
