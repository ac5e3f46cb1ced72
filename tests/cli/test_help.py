import re
import subprocess
import sys
from pathlib import Path

import pytest

from lfmmi.cli import COMMANDS
from lfmmi.cli.hydra.help import COMMON_SETTINGS
from tests import commands


def test_the_list_of_commands_loads_only_the_standard_library():
    program = """
import sys
before = set(sys.modules)
from lfmmi.cli import main
sys.argv = ["lfmmi", "--help"]
main()
loaded = {name.partition(".")[0] for name in sys.modules.keys() - before}
assert loaded - sys.stdlib_module_names == {"lfmmi"}, loaded
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert all(f"\n  {name} " in done.stdout for name in COMMANDS)


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_shows_an_example(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        commands.lfmmi(name, "--help")
    assert re.search(rf"\nexamples?:\n  lfmmi {name}\b", capsys.readouterr().out)


def test_the_version_is_the_newest_in_the_changelog(capsys):
    changelog = (Path(__file__).parents[2] / "CHANGELOG.md").read_text(encoding="utf-8")
    commands.lfmmi("--version")
    assert capsys.readouterr().out.split() == ["lfmmi", re.search("^## (.+)", changelog, re.M)[1]]


def test_a_flag_cannot_be_abbreviated(capsys):
    with pytest.raises(SystemExit, match="2"):
        commands.lfmmi("score", "results", "--by")
    assert "unrecognized arguments: --by" in capsys.readouterr().err


def help_text(capsys, *arguments):
    with pytest.raises(SystemExit, match="0"):
        commands.lfmmi(*arguments)
    return capsys.readouterr().out


@pytest.mark.parametrize("name", COMMON_SETTINGS)
def test_the_help_of_a_command_with_settings_is_short_and_explains_them(name, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    text = help_text(capsys, name, "--help")
    settings = text.partition("common settings")[2]
    assert len(text.splitlines()) <= 80 and max(map(len, settings.splitlines())) <= 80
    assert re.search(r"\n  data=digits +The kind of corpus\. One of: auto, ", settings)
    assert "--help all" in settings and "${" not in settings


@pytest.mark.parametrize(
    ("line", "shown", "hidden"),
    [
        ("train --help decode", "decode.beam=15.0 A hypothesis is dropped", "optim.lr"),
        ("train --help model.encoder", "model/encoder=conformer: A Conformer", "decode."),
        ("train --help lang", "lang.silence_prob=0.2 How often", "loader."),
        ("train --help beam", "decode.lattice_beam=8.0", "decode.lm="),
        ("train --help all", "augment.noise_snr=[10,20] The least", "out_dir"),
        ("evaluate --help all", "checkpoint Required.", "optim.lr"),
        ("evaluate --help decode", "decode.lm=null The word language model", "splits"),
    ],
)
def test_help_on_a_topic(capsys, line, shown, hidden):
    text = " ".join(help_text(capsys, *line.split()).split())
    assert shown in text and hidden not in text


def test_help_on_a_mistyped_topic(capsys):
    assert "Did you mean decode?" in commands.refusal(capsys, "train", "--help", "decdoe")
