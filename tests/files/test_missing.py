import errno
import os

import pytest

from lfmmi.decoding.graph.store import DecodingGraph
from lfmmi.errors import InputError
from lfmmi.files.keyed import KeyedFile
from lfmmi.files.matrix import read_matrices
from lfmmi.files.missing import path_advice, unreadable
from lfmmi.graphs.graph import Graph
from lfmmi.graphs.openfst import read_graphs
from lfmmi.lang import Lang, LangConfig
from lfmmi.lang.kaldi.transition_model import TransitionModel
from lfmmi.lang.lexicon import Lexicon
from lfmmi.lm.ngram import ArpaLm


@pytest.fixture(autouse=True)
def tree(tmp_path, monkeypatch):
    (tmp_path / "data/train").mkdir(parents=True)
    for name in ("data/train/feats.1.ark", "data/train/text", "data/words.txt", "data/words2"):
        (tmp_path / name).touch()
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("data/trian", "data/train"),
        ("dat/trian/txet", "data/train/text"),
        ("DATA/Train", "data/train"),
        ("data/words", "data/words.txt"),
        ("data/train/../wrds.txt", "data/train/../words.txt"),
    ],
)
def test_each_part_of_a_path_is_mended(typed, meant, tmp_path):
    assert path_advice(typed) == f"Did you mean {meant}?"
    assert path_advice(tmp_path / typed) == f"Did you mean {tmp_path / meant}?"


def test_a_tilde_that_the_shell_left_is_expanded(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert path_advice("~/data") == f"Did you mean {tmp_path}/data?"


@pytest.mark.parametrize(
    "path",
    ["data/train", "data/unlike", "data/trian/unlike", "data/words.txt/a", "", "a\0/b", "x" * 5000],
    ids=lambda path: repr(path[:20]),
)
def test_nothing_is_offered_for_a_path_that_exists_or_is_like_none(path):
    assert path_advice(path) == "Check the path."
    assert path_advice(path, "Give a folder.") == "Give a folder."


def test_a_broken_link_is_not_offered():
    os.symlink("gone", "final.ckpt")
    assert path_advice("final.ckpt") == path_advice("finl.ckpt") == "Check the path."


def test_only_so_many_names_of_a_folder_are_read(monkeypatch):
    monkeypatch.setattr("lfmmi.files.missing._MAX_NAMES", 0)
    assert path_advice("data/trian") == "Check the path."


def test_the_error_gives_the_path_the_reason_and_the_advice():
    absent = OSError(errno.ENOENT, "Absent")
    assert str(unreadable("dat", absent)) == "dat: cannot be read (Absent). Did you mean data?"
    assert "(Odd)" in str(unreadable("dat", OSError("Odd")))


@pytest.mark.parametrize(
    "read",
    [
        ArpaLm.read,
        DecodingGraph.load,
        Graph.read,
        KeyedFile,
        Lexicon.read,
        TransitionModel.read,
        read_graphs,
        lambda path: read_matrices(f"scp:{path}"),
        lambda path: Lang.build(["a"], LangConfig(sentencepiece_model=path)),
    ],
)
def test_every_reader_suggests_the_right_path(read):
    with pytest.raises(InputError, match=r"^data/wrds.txt: .*\. Did you mean data/words.txt\?$"):
        read("data/wrds.txt")


def test_no_folder_is_searched_for_a_file_that_a_table_lists(tmp_path, monkeypatch):
    (tmp_path / "feats.scp").write_text("utt data/train/feats.2.ark:4\n")
    table = read_matrices("feats.scp")
    with monkeypatch.context() as patch:
        patch.delattr(os, "scandir")
        with pytest.raises(InputError, match=r"feats.scp:1: utt .*\. Check the path\.$"):
            table["utt"]
