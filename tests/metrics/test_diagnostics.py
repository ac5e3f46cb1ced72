import re

import pytest
import torch

from lfmmi.errors import InputError
from lfmmi.files.matrix import read_matrices
from lfmmi.graphs.graph import Graph
from lfmmi.graphs.openfst import read_graphs
from lfmmi.losses.chain import ChainLoss
from lfmmi.losses.denominator import Denominator
from lfmmi.losses.objective import Objective
from lfmmi.metrics.diagnostics import ChainDiagnostics


@pytest.mark.parametrize(
    ("log", "l2", "xent"),
    [("plain", 0, 0), ("l2", 5e-5, 0), ("xent", 0, 0.1), ("l2_xent", 5e-5, 0.1)],
)
def test_lines_are_kaldis_to_the_last_digit(shared, log, l2, xent):
    expected = shared / "kaldi_exp/expected"
    matrices = read_matrices(expected / "cegs/e2e_merged.mats.ark")
    graphs = read_graphs(expected / "cegs/e2e_merged.fsts.ark")
    denominator = Denominator(Graph.read(shared / "kaldi_exp/exp/e2e/den.fst"), backend="reference")
    loss = ChainLoss(denominator, l2_regularize=l2, xent_regularize=xent)
    diagnostics = ChainDiagnostics()
    for line in (expected / "cegs/e2e_merged.txt").read_text().splitlines()[1:]:
        key, _, size, frames = line.split()[:4]
        scores, xent_scores = (
            torch.tensor(matrices[f"{key}/{name}"]).view(int(frames), int(size), -1).transpose(0, 1)
            for name in ("output", "output-xent")
        )
        numerators = [graphs[name] for name in graphs if name.startswith(key)]
        lengths = torch.full((int(size),), int(frames))
        diagnostics.update(
            loss(scores, lengths, numerators, xent_scores=xent_scores if xent else None)
        )
    kaldi = re.findall("Overall.*", (expected / f"logs/compute_prob.{log}.log").read_text())
    assert diagnostics.lines() == kaldi != []


def test_named_outputs_weights_and_impossible_utterances():
    objective = Objective(
        loss=torch.zeros(()),
        log_prob=torch.tensor([-4.0, -torch.inf]),
        num_frames=torch.tensor([4, 100]),
        valid=torch.tensor([True, False]),
        terms={"l2": torch.tensor(-1.0), "xent": torch.tensor(-6.0)},
    )
    diagnostics = ChainDiagnostics(["first", "second", "unused"])
    assert diagnostics.lines() == []
    diagnostics.update(objective, "first")
    diagnostics.update(objective, "second", weights=torch.tensor([0.5, 1.0]))
    figures = diagnostics.compute()
    assert list(figures) == ["first-xent", "first", "second-xent", "second"]
    assert figures["second"] == {"log_prob": -2, "l2": -0.5, "total": -2.5, "frames": 2}
    assert figures["first-xent"]["log_prob"] == -1.5
    with pytest.raises(InputError, match="no output 'third'"):
        diagnostics.update(objective, "third")
