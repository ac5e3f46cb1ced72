import io
import re
import sys

import pytest
import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader

from lfmmi.runs import progress_bar
from lfmmi.runs.trainer import make_trainer

pytestmark = pytest.mark.filterwarnings("ignore")
BATCHES = DataLoader(torch.ones(3, 1))


class Terminal(io.StringIO):
    def isatty(self):
        return True

    def lines(self):
        plain = re.sub(r"\x1b\[[0-9;?]*[a-zA-Z]", "", self.getvalue())
        return [line.rstrip() for line in re.split(r"[\r\n]", plain) if line.strip()]


class Line(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)

    def training_step(self, batch):
        self.log("log_prob", -0.125, prog_bar=True)
        return self.layer(batch).sum()

    def validation_step(self, batch):
        print("a message " * 12, file=sys.stderr)

    def test_step(self, batch):
        pass

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def shown(monkeypatch, folder, columns, **settings):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", str(columns))
    monkeypatch.setattr(progress_bar, "_SECONDS_BETWEEN_DRAWINGS", 0)
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    logger = pl.loggers.CSVLogger(folder)
    trainer = make_trainer({"accelerator": "cpu", "logger": logger, **settings})
    trainer.fit(Line(), BATCHES, BATCHES)
    trainer.test(Line(), BATCHES, verbose=False)
    assert sys.stderr is terminal
    return terminal.lines()


def test_epochs_count_from_one_and_the_line_fits(monkeypatch, tmp_path):
    lines = shown(monkeypatch, tmp_path, 80, max_epochs=2)
    training = [line for line in lines if line.startswith("Epoch")]
    assert {line.split()[1] for line in training} == {"1/2", "2/2"}
    assert all(re.search(r"left  batch \d/3  log_prob -0.125$", line) for line in training)
    assert {"Validating", "Evaluating"} < {line.split()[0] for line in lines}
    assert ("a message " * 12).rstrip() in lines


@pytest.mark.parametrize("columns", [40, 80])
def test_no_line_of_the_bar_wraps(monkeypatch, tmp_path, columns):
    lines = shown(monkeypatch, tmp_path, columns, max_steps=4, max_epochs=-1)
    bars = [line for line in lines if "a message" not in line]
    assert bars and all(line[0] in "EV" and len(line) <= columns for line in bars)
