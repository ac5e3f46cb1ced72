import json
from pathlib import Path

import pytest


@pytest.fixture
def fixtures():
    return Path(__file__).parents[1] / "fixtures" / "eval"


@pytest.fixture
def run_json(capsys):
    """Run a command's `main` with --json, and return what it printed."""

    def run(main, *arguments):
        capsys.readouterr()
        main([*map(str, arguments), "--json"])
        return json.loads(capsys.readouterr().out)

    return run
