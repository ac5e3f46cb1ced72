"""Running commands in the test's own process, which saves importing Lightning each time."""

import json
import sys
from unittest import mock

from lfmmi.cli import main

SMALL_ENCODER = [
    "model.encoder.dim=32",
    "model.encoder.bottleneck=8",
    "model.encoder.strides=[1,2]",
    "model.encoder.channels=4",
]
BRIEF = ["trainer.max_epochs=2", "loader.max_frames=1500", "augment.speeds=[1.0]"]


def lfmmi(*arguments, status=0):
    with mock.patch.object(sys, "argv", ["lfmmi", *map(str, arguments)]):
        assert main() == status


def refusal(capsys, *arguments):
    """The one line with which a command fails."""
    lfmmi(*arguments, status=1)
    error = capsys.readouterr().err
    assert "Traceback" not in error
    assert error.splitlines()[-1].startswith("lfmmi: error: ")
    return error.splitlines()[-1]


def metrics(folder):
    return json.loads((folder / "metrics.json").read_text())
