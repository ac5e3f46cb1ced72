import json
import math
from collections import Counter
from pathlib import Path

import kaldialign
import numpy as np
import pytest
import torch

from lfmmi.decoding.graph import decoder as graph_decoder
from lfmmi.decoding.graph import trellis
from lfmmi.decoding.graph.decoder import GraphDecoder
from lfmmi.decoding.graph.kaldi import read_kaldi_graph
from lfmmi.decoding.lattices.archive import write_lattices
from lfmmi.errors import InputError
from lfmmi.files.matrix import read_matrices
from tests.decoding.enumerated import graph_of, random_case, sentences

FIXTURES = Path(__file__).parents[1] / "fixtures/lattices"
UNPRUNED = {"beam": 1000, "lattice_beam": 1000}
# One word for each column, any of which may follow any other.
LOOP = [(0, 0, label, label, 0.0) for label in (1, 2, 3)]


def listed(lattice):
    return {tuple(path.words): path for path in lattice.nbest(10**6)}


def count_paths(lattice):
    return round(math.exp(-lattice.distances(np.zeros(lattice.num_arcs), log=True)[1][0]))


@pytest.mark.parametrize("seed", range(12))
def test_sequences_costs_times_and_posteriors_equal_enumerations(seed):
    graph, scores = random_case(seed)
    weights = {"lm_weight": 0.7, "insertion_penalty": -0.4} if seed % 2 else {}
    wanted = sentences(graph, scores, **weights)
    decoder = GraphDecoder(graph, **UNPRUNED, **weights)
    lattice = decoder.lattice(scores)
    found = listed(lattice)
    assert found.keys() == wanted.keys() and count_paths(lattice) == len(wanted)
    costs = [path.cost for path in found.values()]
    assert costs == pytest.approx(sorted(cost for cost, _, _ in wanted.values()), abs=2e-3)
    assert decoder.decode(scores).cost == pytest.approx(costs[0], abs=1e-4)
    total, mass = sum(math.exp(-cost / 2) for cost, _, _ in wanted.values()), Counter()
    for words, (cost, acoustic, times) in wanted.items():
        assert (found[words].cost, found[words].acoustic_cost) == pytest.approx(
            (cost, acoustic), abs=2e-3
        )
        for word, time in zip(words, times, strict=True):
            mass[word, time] += math.exp(-cost / 2) / total
    ours = Counter()
    ends = lattice.times[lattice.dst]
    for word, time, posterior in zip(lattice.word, ends, lattice.posteriors(0.5), strict=True):
        ours[word, time] += posterior
    assert ours.pop(("", len(scores))) == pytest.approx(1)
    assert dict(ours) == pytest.approx(dict(mass), abs=1e-3)
    for reference in ([], ["A", "X", "B"], list("CCCABBACA")):
        least = min(kaldialign.edit_distance(reference or ["?"], w)["total"] for w in wanted)
        assert lattice.oracle_errors(reference) == (least if reference else min(map(len, wanted)))


@pytest.mark.parametrize("seed", range(6))
def test_the_lattice_beam_keeps_every_sequence_within_it(seed):
    graph, scores = random_case(seed, frames=7)
    wanted = {words: cost for words, (cost, _, _) in sentences(graph, scores).items()}
    lattice = GraphDecoder(graph, beam=1000, lattice_beam=3).lattice(scores)
    limit = min(wanted.values()) + 3
    found = {words: path.cost for words, path in listed(lattice).items() if path.cost < limit}
    assert found == pytest.approx({w: cost for w, cost in wanted.items() if cost < limit}, abs=2e-3)
    assert count_paths(lattice) < len(wanted)


def test_chunks_threads_and_small_buffers_change_nothing(monkeypatch):
    graph, scores = random_case(3, frames=60, states=30)
    decoder = GraphDecoder(graph, beam=6, max_active=10, lattice_beam=4)
    wanted = decoder.lattice(scores).nbest(30)
    assert len(wanted) == 30
    monkeypatch.setattr(trellis, "_FIRST_LINKS", 1)
    monkeypatch.setattr(trellis, "_FIRST_SLOTS", 4)
    stream = decoder.stream()
    for end in range(7, 67, 7):
        partial = stream.advance(scores[end - 7 : end]).lattice()
        assert partial.best() == decoder.decode(scores[:end])
    assert partial.nbest(30) == wanted
    assert [each.nbest(30) for each in decoder.lattices([scores] * 4, 3)] == [wanted] * 4


def test_min_active_keeps_a_path_that_the_beam_would_lose():
    arcs = [(0, 1, 1, 1, 0), (0, 2, 2, 2, 0), (1, 3, 1, 0, 0), (2, 3, 2, 0, 0)]
    graph, scores = graph_of(arcs, [np.inf] * 3 + [0]), np.array([[0, -5, 0], [-9, 0, 0.0]])
    found = [GraphDecoder(graph, beam=3, min_active=n).decode(scores).text for n in (0, 2)]
    assert found == ["A", "B"]


def test_confidences_are_the_frames_posteriors_when_each_frame_is_a_word():
    scores = np.random.default_rng(0).normal(size=(6, 3))
    lattice = GraphDecoder(graph_of(LOOP, [0]), **UNPRUNED).lattice(scores)
    wanted = torch.tensor(0.7 * scores).softmax(1).max(1).values.tolist()
    assert lattice.best(0.7).confidences == pytest.approx(wanted, abs=1e-5)


def test_rescaling_equals_decoding_again_where_each_sequence_has_one_path():
    graph = graph_of([(0, 0, 1, 1, 0.3), (0, 1, 2, 0, 2.0), (1, 0, 3, 2, 0.5)], [0.2, np.inf])
    scores = np.random.default_rng(1).normal(size=(7, 3))
    rescaled = GraphDecoder(graph, **UNPRUNED).lattice(scores).rescaled(0.2, 1.5)
    wanted = {words: found[0] for words, found in sentences(graph, scores, 0.2, 1.5).items()}
    assert {w: path.cost for w, path in listed(rescaled).items()} == pytest.approx(wanted, abs=1e-4)
    assert tuple(rescaled.best().words) == min(wanted, key=wanted.get)


@pytest.mark.parametrize("ties", [False, True])
def test_a_lattice_that_would_be_too_large_gets_a_narrower_beam(monkeypatch, ties):
    scores = np.random.default_rng(0).normal(size=(200, 3)) * 3 * (not ties)
    monkeypatch.setattr(graph_decoder, "MAX_ARCS_PER_FRAME", 1)
    lattice = GraphDecoder(graph_of(LOOP, [0])).lattice(scores)
    assert (lattice.beam == 0) if ties else (0 < lattice.beam < 8)
    assert lattice.best().cost == pytest.approx(-scores.max(1).sum(), abs=1e-3)


def test_unfinished_and_impossible_utterances():
    decoder = GraphDecoder(graph_of([(0, 1, 1, 1, 0), (1, 2, 1, 2, 0)], [np.inf, np.inf, 0]))
    found = [decoder.lattice(np.zeros((frames, 3))).best(1.0) for frames in range(5)]
    assert [(path.text, path.reached_final, path.cost) for path in found] == [
        *[("", False, 0), ("A", False, 0), ("A B", True, 0)],
        *[("", False, math.inf)] * 2,
    ]
    broken = decoder.lattice(np.full((2, 3), np.nan))
    assert math.isnan(broken.nbest(3)[0].cost) and broken.oracle_errors(["A", "B"]) == 2


def test_a_cycle_of_epsilons_is_refused():
    with pytest.raises(InputError, match="cycle of epsilon"):
        graph_of([(0, 1, 0, 0, 1), (1, 0, 0, 0, 1), (0, 0, 1, 1, 1)], [0, 0])


def test_kaldis_ten_best(shared):
    """The fixture is from latgen-faster-mapped, lattice-to-nbest and nbest-to-linear."""
    root = shared / "kaldi_exp"
    files = ("exp/e2e/graph/HCLG.fst", "exp/e2e/final.mdl", "data/lang/words.txt")
    graph = read_kaldi_graph(*(root / name for name in files))
    decoder = GraphDecoder(graph, beam=60, lattice_beam=50)
    outputs = read_matrices(root / "expected/test_nnet_output.scp")
    wanted = json.loads((FIXTURES / "kaldi_nbest.json").read_text())
    assert sum(map(len, wanted.values())) == 100
    for key, rows in wanted.items():
        found = decoder.lattice(outputs[key]).nbest(10)
        assert [path.text for path in found] == [text for text, _, _ in rows]
        costs = [(path.graph_cost, path.acoustic_cost) for path in found]
        np.testing.assert_allclose(costs, [row[1:] for row in rows], atol=2e-3)


def archived():
    graph = graph_of([(0, 0, 1, 1, 0.25), (0, 1, 2, 0, 2), (1, 0, 3, 2, 0.5)], [0.5, np.inf])
    decoder = GraphDecoder(graph, lm_weight=2, insertion_penalty=1)
    scores = np.arange(9).reshape(3, 3) / 4
    return {"one": decoder.lattice(scores), "nan": decoder.lattice(scores * np.nan)}


def test_the_archive_is_what_kaldi_writes(tmp_path):
    """The fixture is what lattice-copy made of a text archive of these lattices."""
    write_lattices(archived().items(), tmp_path / "lat.ark", tmp_path / "words.txt", ["B", "Z"])
    assert (tmp_path / "words.txt").read_text() == "<eps> 0\nB 1\nZ 2\nA 3\n"

    def entries(path):  # Without the header's property bits, which are hints.
        return [part[:36] + part[44:] for part in path.read_bytes().split(b"\xd6\xfd\xb2\x7e")]

    assert entries(tmp_path / "lat.ark") == entries(FIXTURES / "lat.ark")
    with pytest.raises(InputError, match="has a space"):
        write_lattices([("a b", archived()["one"])], tmp_path / "lat.ark", tmp_path / "words.txt")
