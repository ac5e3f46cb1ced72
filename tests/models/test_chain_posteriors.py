import itertools

import torch

from lfmmi import Graph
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
