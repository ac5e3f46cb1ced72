import re
import subprocess
import sys
from pathlib import Path

import pytest

from lfmmi.cli import COMMANDS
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
