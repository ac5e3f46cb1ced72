import os

import pytest

from lfmmi.cli.score import main
from lfmmi.errors import InputError
from lfmmi.evaluation.transcripts import read_transcripts
from tests.evaluation.generated import result, write_kaldi_text, write_lines


@pytest.fixture
def read(tmp_path):
    def read(references, hypotheses):
        ref = write_lines(tmp_path / "ref", references)
        (found,) = read_transcripts(ref, [write_lines(tmp_path / "hyp", hypotheses)])
        return [(record.id, record.reference, record.hypothesis) for record in found.records]

    return read


def test_either_file_may_have_either_form(tmp_path, run_json):
    records, files = result().records, {}
    for field in ("reference", "hypothesis"):
        lines = [f"{getattr(record, field)}\t({record.id})" for record in records]
        files[field] = [
            write_kaldi_text(tmp_path / field, records, field),
            write_lines(tmp_path / f"{field}.txt", [";; a comment", "", *lines]),
        ]
    for ref in files["reference"]:
        rows = run_json(main, "--ref", ref, "--hyp", *files["hypothesis"])["results"]
        assert [row["wer"] for row in rows] == [100 * 163 / 576] * 2  # As compute-wer has it.


def test_lines_whose_first_words_could_pass_for_ids(read):
    found = read(["one two (a)", "three (uh) (b)"], ["three (b -512)", "one(a)"])
    assert found == [("a", "one two", "one"), ("b", "three (uh)", "three")]


def test_kaldis_lines_may_end_in_brackets(read):
    assert read(["a yes (laughs)"], ["a yes"]) == [("a", "yes (laughs)", "yes")]
    assert read(["a (um)", "b (um)"], ["a (um)", "b (um)"])[1] == ("b", "(um)", "(um)")


@pytest.mark.parametrize(
    ("hypothesis", "reference"),
    [
        ("i uh can not go", "i uh can not go"),
        ("i can't go", "i can't go"),
        ("i er cannot go", "i cannot go"),
        ("", "i can't go"),
    ],
)
def test_the_closest_alternative_is_the_reference(read, hypothesis, reference):
    offered = "i { um / uh / @ } {can't / { cannot / can not }} go (a)"
    assert read([offered], [f"{hypothesis} (a)"]) == [("a", reference, hypothesis)]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("x", "ref:3: the line does not end in an"),
        ("x (a)", "ref:3: duplicate key a"),
        ("{ x / y (c)", "ref:3: a { has no }"),
        ("x } (c)", "ref:3: a } has no {"),
        ("{ x / y } " * 40 + "(c)", "ref:3: its alternatives give over"),
        ("{ " * 5000 + "(c)", "ref:3: its braces are nested"),
    ],
    ids=range(6),
)
def test_a_bad_line_is_named(read, line, message):
    with pytest.raises(InputError, match=message):
        read(["x (a)", "y (b)", line], ["x (a)"])


def test_references_may_come_through_a_pipe(tmp_path):
    source, sink = os.pipe()
    os.write(sink, b"x y (a)\n")
    os.close(sink)
    hyp = write_lines(tmp_path / "hyp", ["x (a)"])
    results = read_transcripts(f"/dev/fd/{source}", [hyp, hyp])
    os.close(source)
    assert [found.records[0].reference for found in results] == ["x y", "x y"]
