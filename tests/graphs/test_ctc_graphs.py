import pickle
from itertools import groupby, product

import numpy as np
import pytest
import torch

from lfmmi import Graph, GraphBatch, InputError, ctc_graphs
from tests.losses.cases import every_path, row_graph


@pytest.mark.parametrize("blank", [0, 2])
@pytest.mark.parametrize("target", [[], [1], [1, 1], [1, 3, 1], [3, 3, 1]])
def test_the_standard_graph_spells_each_alignment_once(target, blank):
    graph = ctc_graphs([[1, 3, 3, 1], target], blank=blank)[1]
    found = [tuple(graph.label[list(arcs)]) for _, arcs in every_path(graph, torch.zeros(5, 4))]
    expected = [
        frames
        for frames in product(range(4), repeat=5)
        if [label for label, _ in groupby(frames) if label != blank] == target
    ]
    assert sorted(found) == expected


def test_only_the_standard_topology_needs_a_blank_between_equal_labels():
    assert ctc_graphs([[1, 1, 2]])[0].min_frames == 4
    assert ctc_graphs([[1, 1, 2]], topology="simplified")[0].min_frames == 3


def test_lists_and_padded_tensors_give_the_same_graphs():
    padded = torch.tensor([[4, 4, 2, -1], [-1, 0, 0, 0], [3, 9, 9, 9]], dtype=torch.int32)
    with torch.device("meta"):  # Graphs stay on the host, whatever the default device.
        one = ctc_graphs([[4, 4, 2], [], [3]]).packed
    other = pickle.loads(pickle.dumps(ctc_graphs(padded, target_lengths=[3, 0, 1]))).packed
    for name, array in vars(one).items():
        np.testing.assert_array_equal(array, getattr(other, name))


@pytest.mark.parametrize(
    ("targets", "options", "message"),
    [
        ([[1], [2, -1]], {}, "utterance 1 holds -1 at position 1"),
        ([[1], [0]], {}, "utterance 1 holds 0"),
        ([[3], [0]], {"blank": 3}, "utterance 0 holds 3"),
        ([[1], [2**32 + 1]], {}, "utterance 1 holds 4294967297"),
        (torch.tensor([[1, 2], [1, 0]]), {}, "pass target_lengths"),
        (torch.tensor([[1, 2], [1, 2]]), {"target_lengths": [2, 3]}, "utterance 1 is 3"),
        (torch.tensor([[1, 2], [1, 2]]), {"target_lengths": [2]}, "2 numbers"),
        (torch.tensor([1, 2]), {}, r"\(batch, labels\)"),
        ([1, 2], {}, "for each utterance"),
        (["ab"], {}, "integer labels"),
        ([[1.5]], {}, "integers"),
        ([[1]], {"topology": "modified"}, "simplified"),
        ([[1]], {"blank": -1}, "counted from 0"),
    ],
)
def test_bad_targets_are_refused(targets, options, message):
    with pytest.raises(InputError, match=message):
        ctc_graphs(targets, **options)


def test_a_batch_gives_its_graphs_back():
    graphs = [row_graph([3, 1]), Graph.empty(), row_graph([7])]
    batch = pickle.loads(pickle.dumps(GraphBatch(graphs)))
    assert (len(batch), batch.num_classes, batch.shared) == (3, 8, False)
    for found, expected in zip(batch, graphs, strict=True):
        torch.testing.assert_close(found.state_dict(), expected.state_dict())
