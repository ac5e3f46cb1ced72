import itertools

import torch

from lfmmi import Graph
from lfmmi.batch import Batch
from lfmmi.graphs.batch import GraphBatch
from lfmmi.models import ChainModel, Encoder, Outputs


class NoEncoder(Encoder):
    output_dim, subsampling = 1, 1

    def forward(self, features, lengths):
        return features


def test_the_plotted_posteriors_are_those_of_the_denominators_paths(tmp_path):
    # Class 0 any number of times, then class 1 at least once. No path has class 2.
    (tmp_path / "den.txt").write_text("0 0 1 1 0.5\n0 1 2 2 1\n1 1 2 2 0.25\n1\n")
    graph = Graph.read(tmp_path / "den.txt")
    model = ChainModel(NoEncoder(), 3, graph, False, leaky_hmm_coefficient=0.0)
    scores = torch.randn(2, 4, 3, generator=torch.Generator().manual_seed(0))
    with torch.inference_mode():  # As in Lightning's test loop.
        found = model.frame_scores(Outputs(scores + 0, torch.tensor([4, 2]))).softmax(-1)
    for row, frames in enumerate([4, 2]):
        expected = torch.zeros(frames, 3)
        for path in itertools.combinations_with_replacement([0, 1], frames):
            if path[-1] == 1:
                cost = 0.5 * path.count(0) + 1 + 0.25 * (path.count(1) - 1)
                expected[range(frames), path] += (
                    scores[row, range(frames), path].sum() - cost
                ).exp()
        torch.testing.assert_close(found[row, :frames], expected / expected.sum(1, keepdim=True))


def test_scores_beyond_the_limit_do_not_flatter_validation(tmp_path):
    (tmp_path / "den.txt").write_text("0 0 1 1\n0 0 2 2\n0\n")
    (tmp_path / "num.txt").write_text("0 0 1 1\n0\n")
    model = ChainModel(
        NoEncoder(), 2, Graph.read(tmp_path / "den.txt"), False, leaky_hmm_coefficient=0.0
    ).eval()
    scores = torch.tensor([[[100.0, 99], [0, 1], [900, 905]]])
    batch = Batch.of_one(torch.zeros(3, 1))
    batch.numerators = GraphBatch([Graph.read(tmp_path / "num.txt")])
    outputs = Outputs(scores, batch.lengths, {"output": scores, "output-xent": scores})
    found = model.objectives(outputs, batch)["output"].log_prob
    torch.testing.assert_close(found, scores.log_softmax(-1)[:, :, 0].sum(1), atol=1e-3, rtol=0)
