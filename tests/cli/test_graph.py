import math
import shutil
from pathlib import Path

import pytest

from lfmmi.audio.features import FeatureConfig
from lfmmi.cli.graph import main
from lfmmi.decoding.graph.decoder import GraphDecoder
from lfmmi.decoding.graph.store import DecodingGraph
from lfmmi.errors import InputError
from lfmmi.lm.estimate import estimate_lm
from lfmmi.models.checkpoint import System, save_checkpoint
from tests.decoding.spoken import say
from tests.lang.languages import lexicon_lang


@pytest.fixture
def lang(tmp_path, monkeypatch):
    """Also leaves final.ckpt in the working directory."""
    monkeypatch.chdir(tmp_path)
    lang = lexicon_lang(tmp_path)
    features = FeatureConfig(kind="fbank", dims=20, sample_rate=8000, normalize="mean")
    spec, lm = {"kind": "chain", "encoder": {"kind": "tdnnf"}}, estimate_lm(["Z Y", "Z"])
    system = System(spec, features, lang.num_classes, lang, lang.denominator(), lm, {}, False)
    save_checkpoint(system, "final.ckpt")
    (tmp_path / "words").write_text("NEW\nZ\n")
    (tmp_path / "new.dict").write_text("NEW a a b\nSPARE a\n")
    return lang


def build(*options):
    main(["final.ckpt", "graph", *options])
    return DecodingGraph.load("graph")


def test_the_lm_can_be_swapped(lang):
    assert sorted(build().words) == ["Y", "Z"]
    estimate_lm(["X X"]).write("lm.arpa.gz")
    assert build("--lm", "lm.arpa.gz").words == ["X"]
    assert build("--words", "words").missing_words == ["NEW"]


def test_a_word_can_be_added_without_retraining(lang, caplog):
    graph = build("--add-words", "words", "--lexicon", "new.dict")
    scores = say(lang, "b:2 b:2 SIL:1 a:2 a:2 b:2 SIL:1 b:1 a:1")
    assert GraphDecoder(graph).decode(scores).text == "Z NEW Y"
    assert "cannot be recognised, such as SPARE" in caplog.text


def test_mistakes_are_named(lang, tmp_path):
    with pytest.raises(InputError, match="added words are OOV: NEW"):
        build("--add-words", "words")
    with pytest.raises(InputError, match=r"new\.dict:1: expected one word a line"):
        build("--words", "new.dict")
    (tmp_path / "new.dict").write_text("NEW a AH0\n")
    with pytest.raises(InputError, match="'NEW' uses 'AH0'"):
        build("--add-words", "words", "--lexicon", "new.dict")
    with pytest.raises(InputError, match="also an input"):
        main(["final.ckpt", "./final.ckpt"])
    assert not (tmp_path / "graph").exists()


def test_word_lists_take_the_models_case_and_count_once(lang, tmp_path):
    (tmp_path / "words").write_text("z\nZ\nx\n")
    (tmp_path / "more").write_text("y\nx\n")
    graph = build("--words", "words", "--add-words", "more")
    assert graph.words == ["Z", "X", "Y"]
    found = GraphDecoder(graph).decode(say(lang, "b:2 b:2", 30))
    assert (found.text, found.graph_cost) == ("Z", pytest.approx(2 * math.log(3)))


def test_only_a_graph_is_replaced_unless_told(lang, tmp_path):
    for name in ("graph_format1.npz", "graph_format2.npz", "graph_format3.graph"):
        shutil.copyfile(Path(__file__).parents[1] / "fixtures/lang" / name, "graph")
        assert build("--words", "words").words == ["Z"]
    (tmp_path / "graph").write_text("my notes")
    with pytest.raises(InputError, match=r"graph: exists.*--overwrite"):
        build()
    assert (tmp_path / "graph").read_text() == "my notes"
    assert sorted(build("--overwrite").words) == ["Y", "Z"]
    (tmp_path / "dict").mkdir()
    shutil.copyfile("new.dict", "dict/lexicon.txt")
    for output, options in [
        ("words", ["--words", "words"]),
        ("dict/lexicon.txt", ["--lexicon", "dict"]),
    ]:
        with pytest.raises(InputError, match="also an input"):
            main(["final.ckpt", output, "--overwrite", *options])
