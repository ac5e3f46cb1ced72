import gzip
import shutil
import struct
from pathlib import Path

import kaldifst
import numpy as np
import pytest

from lfmmi.errors import InputError
from lfmmi.graphs.fst_file import read_fst, write_fst
from lfmmi.graphs.graph import Graph
from lfmmi.graphs.openfst import read_graphs, write_graphs
from lfmmi.graphs.openfst_binary import write_const
from tests.files.damage import assert_survives_damage
from tests.graphs.plain_sums import forward, random_graph, sequences

FIXTURES = Path(__file__).parents[1] / "fixtures" / "openfst"
FILES = [*sorted(path.name for path in FIXTURES.glob("*.fst")), "source.txt"]
ARCS = [
    (0, 0, 3, 1, 1.25),
    (0, 1, 1, 2, -0.75),
    (1, 2, 2, 2, 3),
    (2, 0, 1, 3, 0.5),
    (2, 1, 2, 0, 0),
]


def arcs_of(fst):
    columns = fst.src, fst.dst, fst.ilabel, fst.olabel, fst.cost
    return sorted(zip(*(column.tolist() for column in columns), strict=True))


@pytest.mark.parametrize("name", FILES)
def test_every_kind_of_file_that_openfst_writes(name):
    fst = read_fst(FIXTURES / name)
    assert (fst.start, arcs_of(fst)) == (2, ARCS)
    assert fst.final_cost.tolist() == [np.inf, 0.25, np.inf]
    symbols = {0: "<eps>", 1: "a", 2: "bé", 3: "c"} if "symbols" in name else None
    assert fst.input_symbols == fst.output_symbols == symbols


def test_label_k_scores_column_k_minus_one_from_the_start_state():
    graph = Graph.read(FIXTURES / "vector_standard.fst")
    assert sequences(graph, 2) == pytest.approx({(0, 0): np.exp(-0.5 + 0.75 - 0.25)})


@pytest.mark.parametrize("experiment", ["e2e", "reg"])
def test_kaldis_denominator_agrees_with_its_text_form(shared, experiment):
    binary = read_fst(shared / f"kaldi_exp/exp/{experiment}/den.fst")
    text = read_fst(shared / f"kaldi_exp/expected/{experiment}_den.txt")
    assert binary.start == text.start
    np.testing.assert_allclose(arcs_of(binary), arcs_of(text), rtol=1e-6)
    np.testing.assert_allclose(binary.final_cost, text.final_cost, rtol=1e-6)


def test_a_large_const_graph_is_read_as_openfst_reads_it(shared):
    path = shared / "kaldi_exp/exp/e2e/graph/HCLG.fst"
    theirs = kaldifst.StdVectorFst(kaldifst.StdFst.read(str(path)))
    expected = [
        (state, arc.nextstate, arc.ilabel, arc.olabel, arc.weight.value)
        for state in kaldifst.StateIterator(theirs)
        for arc in kaldifst.ArcIterator(theirs, state)
    ]
    assert arcs_of(read_fst(path)) == sorted(expected)


@pytest.mark.parametrize(
    "text",
    [
        "5 9000000 2 0.5\n9000000 5 1\n9000000 1.5\n",
        "\ufeff5\t7  2 2 0.5 \r\n\r\n7 5 1 1\r\n7 1.5",
        "5 7 2 .5\n7 5 1 0.0\n5 Infinity\n7 1.5\n",
    ],
)
def test_text_acceptors_and_transducers(tmp_path, text):
    (tmp_path / "g.txt").write_bytes(text.encode())
    graph = Graph.read(tmp_path / "g.txt")
    assert graph.num_states == 2
    assert sequences(graph, 3) == pytest.approx({(1, 0, 1): np.exp(-2.5)})


def test_an_ambiguous_fourth_column_is_pointed_out(tmp_path, caplog):
    (tmp_path / "g.txt").write_text("0 1 2 7\n1\n")
    assert arcs_of(read_fst(tmp_path / "g.txt")) == [(0, 1, 2, 7, 0)]
    assert "decimal point" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0 1 1 1\n1 2 0 0\n2\n", "epsilon"),
        ("0 1 1 1\n1 2 yes yes\n", r"g.txt:2: .*fstcompile"),
        ("0 1 -1 -1 0.5\n", "g.txt:1"),
        ("0 1 1 1 nan\n", "g.txt:1"),
        ("", "empty"),
    ],
)
def test_bad_text_is_refused(tmp_path, text, message):
    (tmp_path / "g.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        Graph.read(tmp_path / "g.txt")


@pytest.mark.parametrize("text", [False, True])
def test_written_graphs_keep_their_scores(tmp_path, text):
    rng = np.random.default_rng(0)
    lone_start = Graph([1], [1], [0], [0.0], [0.0, -np.inf], [-np.inf, 0.0])
    for graph in [Graph.empty(), lone_start, *(random_graph(rng) for _ in range(15))]:
        graph.write(tmp_path / "g", text=text)
        again = Graph.read(tmp_path / "g")
        for frames in (0, 1, 5):
            scores = rng.normal(size=(frames, 3))
            assert forward(again, scores) == pytest.approx(forward(graph, scores), abs=1e-5)


def test_openfst_reads_what_we_write(tmp_path):
    write_fst(read_fst(FIXTURES / "const_aligned_symbols.fst"), tmp_path / "g.fst")
    paths = tmp_path / "g.fst", FIXTURES / "vector_symbols.fst"
    ours, theirs = (str(kaldifst.StdVectorFst.read(str(path))) for path in paths)
    assert ours == theirs and "bé" in ours


def test_a_written_const_fst_has_the_same_arcs(tmp_path):
    with open(tmp_path / "g.fst", "wb") as file:
        write_const(read_fst(FIXTURES / "source.txt"), file)
    ours = kaldifst.StdVectorFst(kaldifst.StdConstFst.read(str(tmp_path / "g.fst")))
    assert str(ours) == str(kaldifst.StdVectorFst.read(str(FIXTURES / "vector_standard.fst")))


def test_log_arcs_are_written_as_openfst_writes_them(tmp_path):
    write_fst(read_fst(FIXTURES / "source.txt"), tmp_path / "g.fst", arc_type="log")
    ours, theirs = (tmp_path / "g.fst").read_bytes(), (FIXTURES / "vector_log.fst").read_bytes()
    # OpenFst also records the properties that it knows, and leaves the number of arcs out.
    assert (ours[:29], ours[37:53], ours[61:]) == (theirs[:29], theirs[37:53], theirs[61:])


def test_archives_scp_files_and_gzip_agree(shared, tmp_path):
    folder = shared / "kaldi_exp/exp/e2e"
    listed = read_graphs(folder / "num.scp")
    assert len(listed) == 200 and "nobody" not in listed
    some = {key: listed[key] for key in list(listed)[::40]}
    write_graphs(some, tmp_path / "my é.ark", tmp_path / "mine.scp")
    (tmp_path / "fsts.1.gz").write_bytes(gzip.compress((tmp_path / "my é.ark").read_bytes()))
    scores = np.random.default_rng(0).normal(size=(20, 42))
    for path in (f"ark:{folder}/num.ark", tmp_path / "mine.scp", tmp_path / "fsts.1.gz"):
        graphs = read_graphs(path)
        for key, graph in some.items():
            assert forward(graphs[key], scores) == forward(graph, scores) > -np.inf


def test_a_text_archive_and_an_scp_of_whole_files(tmp_path):
    (tmp_path / "a.scp").write_text(f"one {FIXTURES}/source.txt\ntwo {FIXTURES}/const_log.fst\n")
    expected = sequences(Graph.read(FIXTURES / "vector_log.fst"), 4)
    untidy = (FIXTURES / "text.ark").read_bytes()[:-1].replace(b"\n", b"  \r\n")
    (tmp_path / "untidy.ark").write_bytes(untidy)
    for path in (FIXTURES / "text.ark", tmp_path / "untidy.ark", tmp_path / "a.scp"):
        read = {key: sequences(graph, 4) for key, graph in read_graphs(path).items()}
        assert read == {"one": expected, "two": expected}


def test_an_scp_is_read_lazily_and_a_stale_offset_is_named(tmp_path):
    graph = Graph.read(FIXTURES / "source.txt")
    write_graphs({"a": graph}, tmp_path / "g.ark")
    (tmp_path / "g.scp").write_text("a g.ark:2\nb g.ark:7\nc g.ark:99999\nd gone.ark:2\n")
    graphs = read_graphs(tmp_path / "g.scp")
    assert graphs["a"].num_arcs == 5
    for line, key in enumerate("bcd", 2):
        with pytest.raises(InputError, match=f"g.scp:{line}: {key} "):
            graphs[key]


def test_an_archive_is_not_taken_for_one_graph(shared):
    with pytest.raises(InputError, match="read_graphs"):
        Graph.read(shared / "kaldi_exp/exp/e2e/num.ark")


@pytest.mark.parametrize(
    ("name", "offset"),
    [("vector_standard.fst", 50), ("vector_standard.fst", 70), ("const_standard.fst", 57)],
)
def test_a_header_that_claims_gigabytes(tmp_path, name, offset):
    data = bytearray((FIXTURES / name).read_bytes())
    struct.pack_into("<q", data, offset, 200_000_000)
    (tmp_path / name).write_bytes(data)
    with pytest.raises(InputError, match="truncated"):
        read_fst(tmp_path / name)


@pytest.mark.parametrize("name", [name for name in FILES if name.endswith(".fst")])
def test_no_truncated_binary_file_is_accepted(tmp_path, name):
    data = (FIXTURES / name).read_bytes()
    for size in range(0, len(data), 3):
        (tmp_path / name).write_bytes(data[:size])
        with pytest.raises(InputError):
            read_fst(tmp_path / name)


@pytest.mark.parametrize("name", FILES)
def test_damaged_files(tmp_path, name):
    path = Path(shutil.copy(FIXTURES / name, tmp_path))
    assert_survives_damage(path, lambda: Graph.read(path), count=120)


@pytest.mark.parametrize("form", ["binary", "text", "gzip"])
def test_damaged_archives(tmp_path, form):
    path = Path(shutil.copy(FIXTURES / "text.ark", tmp_path))
    if form != "text":
        write_graphs(dict(read_graphs(path)), path)
    if form == "gzip":
        path.write_bytes(gzip.compress(path.read_bytes(), mtime=0))
    assert_survives_damage(path, lambda: dict(read_graphs(path)))
