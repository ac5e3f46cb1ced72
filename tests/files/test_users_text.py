"""Separators in users' files, and their text in names, settings and tables."""

import csv
import gzip
import os

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser

from lfmmi.cli.hydra.config import compose
from lfmmi.cli.hydra.overrides import prepare
from lfmmi.cli.transcribe import decode_settings
from lfmmi.data.sources.load import load_corpus
from lfmmi.decoding.graph.kaldi import _read_symbols
from lfmmi.errors import InputError
from lfmmi.files.atomic import write_text
from lfmmi.files.keyed import KeyedFile
from lfmmi.files.names import file_name, tsv
from lfmmi.lang.lexicon import Lexicon
from lfmmi.lm.ngram import ArpaLm


@pytest.fixture
def saved(tmp_path):
    def save(text, name="file"):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return save


def test_files_joined_with_their_boms(saved):
    assert dict(KeyedFile(saved("\ufeffa x\r\n\ufeff\ufeffb y\n\ufeff"))) == {"a": "x", "b": "y"}
    assert dict(KeyedFile(saved("a \ufeffx y\ufeff\nb \ufeff"))) == {"a": "x y", "b": ""}
    assert list(Lexicon.read(saved("\ufeffA x\n\ufeffB y")).entries) == ["A", "B"]
    for read in KeyedFile, Lexicon.read:
        with pytest.raises(InputError, match=r"file:1: .* byte-order mark"):
            read(saved("\ufeffa x\ufeffb y"))


@pytest.mark.parametrize("space", "\u00a0\u3000\u2009\u2028\u0085")
def test_only_spaces_and_tabs_part_fields(saved, tmp_path, caplog, space):
    for read in KeyedFile, Lexicon.read:
        with pytest.raises(InputError, match=rf"file:2: .*U\+{ord(space):04X}"):
            read(saved(f"a x\nb{space}c\ty\n"))
    saved(f"u my{space}talk.wav", "wav.scp"), saved(f"u a{space}b", "text")
    options, rest = {"kind": "kaldi", "test": tmp_path}, {"cache_dir": tmp_path, "splits": ["test"]}
    split = load_corpus(options, **rest).tests["test"]
    assert "text:1: " in caplog.text
    assert _read_symbols(saved(f"a{space}b\t 1")) == {1: f"a{space}b"}
    assert split.texts[0] == "a b" and split.audio[0].path.endswith(f"my{space}talk.wav")
    words = ["a", f"a{space}", f"a{space}b", space]
    grams = "".join(f"-1\t{word}\n" for word in ["<s>", "</s>", *words])
    lm = ArpaLm.read(saved(f"\\data\\\nngram 1=6\n\\1-grams:\n{grams}\\end\\\n"))
    assert lm.words == words


@pytest.mark.parametrize(
    ("text", "phones"),
    [
        ("A\t0.5\t0.2\t1.1\t0.9\t9 f", "9 f"),
        ("A 0.5 0.2 1.1 0.9 2", "2"),
        ("A\t1\t1\t1\t1\t9 f", "9 f"),
        ("B 0.5 0.2 1.1 0.9 b\nA 1 1 1 1 2 9", "2 9"),
        ("A\t0.5\t1 2 3 f", "1 2 3 f"),
        ("A\t1\t9 f\nB\t2", None),
        ("A 1e-05 f", "f"),
        ("A\tb\tc", "b c"),
        ("A\tb c\t# a\u00a0note", "b c"),
        ("Word\tProbability\tPhones\nA\t0.5\tb c", "b c"),
        ("A\t9 f\t#1", "9 f"),
        ("A B\tb c", None),
        ("A B\t0.5\tb", None),
        ("A\tnoun\tb c", None),
        ("A\t12\tb c", None),
        ("A\t0,6\tb c", None),
        ("A 0,6 b c", None),
        ("A 0.5 0.2 b c", None),
        ("A b c 0.5", None),
    ],
)
def test_a_lexicons_columns_are_read_in_one_way_or_refused(saved, text, phones):
    if phones is None:
        with pytest.raises(InputError, match=r"file:\d: "):
            Lexicon.read(saved(text))
    else:
        assert list(Lexicon.read(saved(text)).entries["A"]) == [tuple(phones.split())]


def test_a_lexicons_title_row_is_no_entry(saved, caplog):
    assert Lexicon.read(saved("word\tpronunciation\nword\tw er d")).phones == {"w", "er", "d"}
    assert "file:1: " in caplog.text


def test_extensions_may_be_in_capitals(tmp_path):
    (tmp_path / "WORDS.TXT.GZ").write_bytes(gzip.compress(b"A x"))
    assert list(Lexicon.read(tmp_path / "WORDS.TXT.GZ").entries) == ["A"]


def parse_values(overrides):
    parsed = OverridesParser.create().parse_overrides(list(map(prepare, overrides)))
    return {override.key_or_group: override.value() for override in parsed}


def test_a_path_is_never_a_number():
    for name in ("2024.10", "2024_01_15", "007", "1e3", "1.", "+5", "inf", "2024"):
        paths = [f"out_dir={name}", f"checkpoint=[{name},a]", f"data.test={{a:{name},b:c}}"]
        found = parse_values([*paths, f"decode.lm={name}", f"logger.wandb.name={name}"])
        assert list(found.values()) == [name, [name, "a"], {"a": name, "b": "c"}, name, name]
        assert decode_settings([f"lm={name}"]) == {"lm": name}
    found = parse_values(["seed=1_0", "decode.lm_weight=1.50", "decode.lm=null", "data.train=100"])
    assert list(found.values()) == [10, 1.5, None, 100]


def test_a_transcript_is_never_interpolated():
    for text in ("${oc.env:HOME}", "'${oc.env:HOME}'"):
        settings = compose("align", ["checkpoint=1.10", "audio=a", f"text={text}"])
        assert (settings["text"], settings["checkpoint"]) == ("${oc.env:HOME}", "1.10")


def test_any_id_names_a_file_of_its_own(tmp_path):
    ids = ["a", "a/b", "a%2Fb", "../x", "..", "a\0", "語/" * 60, "語" * 90, "語" * 91, "x" * 240]
    for key in ids:
        write_text(tmp_path / f"{file_name(key)}.TextGrid", "")
    assert len(os.listdir(tmp_path)) == len(ids) and file_name("été 1") == "été 1"


def test_cells_stay_text():
    rows = [['"quoted', "a\tb", "=1+1", "@x", "-ing", -1.5]]
    found = list(csv.reader(tsv(rows).splitlines(), delimiter="\t"))
    assert found == [['"quoted', "a\tb", "'=1+1", "'@x", "'-ing", "-1.5"]]
