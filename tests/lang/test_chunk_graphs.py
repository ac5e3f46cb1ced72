import pickle
from itertools import product

import numpy as np
import pytest

from lfmmi.errors import InputError
from lfmmi.files.archive import read_archive
from lfmmi.files.matrix import read_int_vector_entry
from lfmmi.graphs.algorithms import ArcIndex
from lfmmi.graphs.graph import Graph
from lfmmi.lang.kaldi.chunk_graphs import (
    ChunkCompiler,
    segments_from_columns,
    segments_from_transition_ids,
    untimed_numerator,
)
from lfmmi.lang.kaldi.training_graphs import normalization_graph
from lfmmi.lang.kaldi.transition_model import TransitionModel
from tests.graphs.plain_sums import forward, random_graph, sequences


def shifted_alignments(segments, tolerance):
    """Every label sequence whose segments begin within the tolerance."""
    *starts, frames = segments[:, 2].tolist()
    for moved in product(*(range(start - tolerance, start + tolerance + 1) for start in starts)):
        durations = np.diff([0, *moved, frames])
        if (durations > 0).all():
            pairs = zip(segments.tolist(), durations, strict=True)
            yield tuple(x for (entry, loop, _), n in pairs for x in [entry] + [loop] * (n - 1))


@pytest.mark.parametrize("seed", range(40))
def test_a_chunk_holds_each_allowed_sequence_once_at_the_denominators_weight(seed):
    rng = np.random.default_rng(seed)
    # So few labels make different segments read the same sequences.
    count, tolerance = rng.integers(1, 6), int(rng.integers(3))
    ends = rng.integers(1, 4, count).cumsum()
    segments = np.column_stack([rng.integers(3, size=(count, 2)), ends]).astype(np.int32)
    first = int(rng.integers(ends[-1]))
    last = min(first + int(rng.integers(1, 6)), int(ends[-1]))
    normalization = random_graph(rng, states=3, arcs=14)
    expected = {}
    for labels in {each[first:last] for each in shifted_alignments(segments, tolerance)}:
        only = np.where(np.eye(3)[list(labels)], 0, -np.inf)
        if (weight := forward(normalization, only)) > -np.inf:
            expected[labels] = np.exp(weight)
    numerator = ChunkCompiler(normalization, tolerance).numerator(segments, first, last)
    assert sequences(numerator, last - first) == pytest.approx(expected, rel=3e-4)


def test_whole_utterances_score_as_kaldis_supervision_does(shared):
    # The same sums over the graphs that Kaldi 5.5 makes with: ali-to-phones --write-lengths |
    # chain-get-supervision --lattice-input=false --left-tolerance=2 --right-tolerance=2
    expected = [63.21701, 40.07434, 109.67697, 74.6489, 66.50379, 49.02252]
    folder = shared / "kaldi_exp/exp/reg"
    model = TransitionModel.read(folder / "0.trans_mdl")
    compiler = ChunkCompiler(Graph([0] * 56, [0] * 56, range(56), [0.0] * 56, [0.0], [0.0]), 2)
    sums = []
    for key, ids in read_archive(folder / "ali.1.gz", read_int_vector_entry):
        graph = compiler.numerator(segments_from_transition_ids(ids, model, key), 0, len(ids))
        sums.append(forward(graph, np.sin(np.arange(len(ids) * 56)).reshape(-1, 56)))
    assert sums == pytest.approx(expected, abs=1e-4)


def test_a_numerator_does_not_depend_on_those_built_before_it(shared):
    normalization = Graph.read(shared / "kaldi_exp/exp/reg/normalization.fst")
    segments = np.array([[14, 35, 3], [8, 25, 8], [10, 44, 12]], np.int32)
    used = ChunkCompiler(normalization, 2)
    used.numerator(segments, 0, 9)
    a, b = (each.numerator(segments, 2, 12) for each in (used, pickle.loads(pickle.dumps(used))))
    assert a.min_frames == 10
    np.testing.assert_array_equal(a.weight, b.weight)


def test_the_normalization_graph_is_kaldis_but_for_merged_first_arcs(shared):
    folder = shared / "kaldi_exp/exp/reg"
    ours = normalization_graph(Graph.read(folder / "den.fst"))
    theirs = Graph.read(folder / "normalization.fst")

    def first_arcs(graph):
        arcs = np.flatnonzero(graph.initial[graph.src] == 0)
        return arcs[np.lexsort([graph.dst[arcs], graph.label[arcs]])]

    assert (ours.num_states, ours.num_arcs) == (theirs.num_states, theirs.num_arcs)
    excess = ours.weight[first_arcs(ours)] - theirs.weight[first_arcs(theirs)]
    assert excess.min() > -1e-4 and np.median(excess) < 1e-4


def test_segments_of_both_topologies():
    chain = segments_from_columns(np.array([4, 5, 5, 4, 0, 1]), "chain")
    assert chain.tolist() == [[4, 5, 3], [4, 5, 4], [0, 1, 6]]
    ctc = segments_from_columns(np.array([2, 2, 0, 2, 1]), "ctc")
    assert ctc.tolist() == [[2, 2, 2], [0, 0, 3], [2, 2, 4], [1, 1, 5]]


def test_an_untimed_numerator_allows_any_durations():
    anything = Graph([0] * 4, [0] * 4, range(4), [0.0] * 4, [0.0], [0.0])
    graph = untimed_numerator(np.array([[0, 1, 9], [2, 3, 10]], np.int32), ArcIndex(anything))
    assert sequences(graph, 3) == {(0, 1, 2): 1, (0, 2, 3): 1}


def test_segments_of_transition_ids(shared):
    model = TransitionModel.read(shared / "kaldi_exp/exp/reg/0.trans_mdl")
    segments = segments_from_transition_ids(np.array([2, 1, 1, 2]), model, "utt")
    assert segments.tolist() == [[0, 45, 3], [0, 45, 4]]
    with pytest.raises(InputError, match=r"utt: .*reorder"):
        segments_from_transition_ids(np.array([1, 1, 2]), model, "utt")
