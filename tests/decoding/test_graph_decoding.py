import math
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from lfmmi.decoding.graph import store as graph_store
from lfmmi.decoding.graph.builder import build_decoding_graph
from lfmmi.decoding.graph.decoder import GraphDecoder
from lfmmi.decoding.graph.kaldi import read_kaldi_graph
from lfmmi.decoding.graph.store import DecodingGraph
from lfmmi.errors import InputError
from lfmmi.files.array_file import save_arrays
from lfmmi.files.matrix import read_matrices
from lfmmi.lang import topology as topology_module
from lfmmi.lang.config import LangConfig
from lfmmi.lang.lang import Lang
from lfmmi.lm.estimate import estimate_lm
from lfmmi.lm.ngram import ArpaLm
from tests.decoding.enumerated import arpa_log_prob, parses, read_arpa_table
from tests.decoding.spoken import say
from tests.lang.languages import lexicon_lang, paths, tokens_of, write_lexicon

FIXTURES = Path(__file__).parents[1] / "fixtures/lang"
WORDS = {"X": ["a", "a b"], "Y": ["b a", "a b a"], "Z": ["b b"], "HOMOPHONE": ["b a"]}
# Pruned: "X Z" is missing though "Y X Z" is there, and "Y" and "Y Y" have only a back-off weight.
PRUNED = """\\data\\
ngram 1=6
ngram 2=5
ngram 3=3
\\1-grams:
-99 <s> -0.4
-0.8 </s>
-0.5 X -0.3
-0.6 Y -0.2
-0.9 Z -0.25
-0.7 OOV -0.1
\\2-grams:
-0.2 <s> X -0.15
-0.3 Y X -0.1
-0.25 Y Y -0.35
-0.4 X </s>
-0.1 OOV Z
\\3-grams:
-0.1 <s> X X
-0.2 Y X Z
-0.1 Y X </s>
\\end\\
"""


def decode(lang, lm, scores, **options):
    return GraphDecoder(build_decoding_graph(lang, lm), **options).decode(scores)


@pytest.mark.parametrize("context", ["monophone", "biphone"])
@pytest.mark.parametrize("shape", ["chain", "ctc", "ctc-grouped"])
@pytest.mark.parametrize("pruned", [False, True])
def test_an_unpruned_search_equals_enumeration(tmp_path, monkeypatch, shape, context, pruned):
    if shape == "ctc-grouped":
        monkeypatch.setattr(topology_module, "_WIDE", 1)
    text = ["X Y", "Y X X", "Z X", "HOMOPHONE Z", "X", "X Y Z"] * 5
    lang = lexicon_lang(tmp_path, WORDS, text, topology=shape.split("-")[0], context=context)
    (tmp_path / "lm.arpa").write_text(PRUNED)
    lm = ArpaLm.read(tmp_path / "lm.arpa") if pruned else estimate_lm(text, 3)
    if not pruned:
        lm.write(tmp_path / "lm.arpa")
    arpa, graph = read_arpa_table(tmp_path / "lm.arpa"), build_decoding_graph(lang, lm)
    readings = [
        (columns, words)
        for columns in paths(lang.denominator(), 6)
        for words in parses(lang, WORDS, tokens_of(lang, columns))
    ]
    log_probs = {words: arpa_log_prob(arpa, words) for words in {words for _, words in readings}}
    readings = [(columns, words) for columns, words in readings if log_probs[words] > -math.inf]
    columns = np.array([columns for columns, _ in readings])
    lm_scores, sizes = np.array([(log_probs[words], len(words)) for _, words in readings]).T
    random = np.random.default_rng(0)
    for weight, penalty, _ in product([1.0, 0.4], [0.0, 1.5, -3.0], range(8)):
        scores = 4 * random.normal(size=(6, lang.num_classes))
        totals = scores[np.arange(6), columns].sum(1) + weight * lm_scores - penalty * sizes
        decoder = GraphDecoder(
            graph, beam=1000, max_active=10**6, lm_weight=weight, insertion_penalty=penalty
        )
        found = decoder.decode(scores)
        assert found.reached_final
        assert found.graph_cost + found.acoustic_cost == pytest.approx(-totals.max(), abs=1e-3)
        winners = np.flatnonzero(totals > totals.max() - 1e-3)
        assert tuple(found.words) in [readings[index][1] for index in winners]


def test_the_graphs_cost_is_the_lms(tmp_path):
    (tmp_path / "lm.arpa").write_text(PRUNED)
    lang, lm = lexicon_lang(tmp_path, WORDS, ["X"]), ArpaLm.read(tmp_path / "lm.arpa")
    found = decode(lang, lm, say(lang, "b:1 a:1 SIL:1 a:1 SIL:1 b:2 b:1", 30))
    assert found.text == "Y X Z"
    assert found.graph_cost == pytest.approx(-lm.sentence_log_prob(found.words), abs=1e-4)


@pytest.mark.parametrize(
    ("units", "topology", "spoken", "spans"),
    [
        ("phones", "chain", "SIL:2 b:2 b:3 a:1 b:1 a:2 SIL:3 b:1 b:2", [(2, 7), (7, 11), (14, 17)]),
        (
            "phones",
            "ctc",
            "-:1 b:2 -:1 b:2 a:1 b:1 a:2 -:3 b:1 -:1 b:1",
            [(1, 6), (6, 10), (13, 16)],
        ),
        (
            "characters",
            "chain",
            "<space>:2 Z:3 <space>:1 Y:2 <space>:4 Z:1",
            [(2, 5), (6, 8), (12, 13)],
        ),
        (
            "characters",
            "ctc",
            "Z:1 -:1 <space>:2 Y:2 <space>:1 -:2 Z:1 -:3",
            [(0, 1), (4, 6), (9, 10)],
        ),
        ("words", "chain", "Z:2 <sil>:2 Y:1 Z:3 <sil>:1", [(0, 2), (4, 5), (5, 8)]),
    ],
)
def test_word_frames(tmp_path, units, topology, spoken, spans):
    config = LangConfig(units=units, lexicon=write_lexicon(tmp_path, WORDS))
    lang = Lang.build(["Z Y"], config, mmi=topology == "chain")
    found = decode(lang, ArpaLm.uniform("YZ"), say(lang, spoken))
    assert (found.text, found.spans) == ("Z Y Z", spans)


@pytest.mark.parametrize("units", ["characters", "bpe"])
def test_characters_and_pieces_spell_new_words_in_the_models_case(units):
    lang = Lang.build(["a cat sat", "the <hunk>"], LangConfig(units=units), mmi=False)
    graph = build_decoding_graph(lang, ArpaLm.uniform(["HATS", "AT", "<unk>", "DOG"]))
    assert graph.missing_words == ["<unk>", "dog"]
    spoken = " ".join(f"{lang.tokens[token]}:2 -:1" for token in lang.encode("at hats at"))
    assert GraphDecoder(graph).decode(say(lang, spoken)).text == "at hats at"


def test_a_large_ctc_vocabulary_does_not_square_the_graph():
    words = [f"w{index}" for index in range(2000)]
    lang = Lang.build(words, LangConfig(units="words"), mmi=False)
    graph = build_decoding_graph(lang, estimate_lm(words, 2))
    assert graph.num_arcs < 2000**2 / 10
    found = GraphDecoder(graph, insertion_penalty=-12).decode(say(lang, "w7:3 w8:1 -:1 w8:2", 40))
    assert found.text == "w7 w8 w8"


def test_pronunciation_probabilities_choose_between_homophones(tmp_path):
    (tmp_path / "lexiconp.txt").write_text("P 0.1 a\nP 1.0 b\nQ 1.0 a\nQ 0.1 b\n")
    lang = Lang.build(["P Q"], LangConfig(lexicon=tmp_path))
    assert decode(lang, ArpaLm.uniform("PQ"), say(lang, "a:2 b:2")).text == "Q P"


def test_an4s_lm_works_and_reports_its_coverage(shared, caplog):
    lang = Lang.build(["YES NO"], LangConfig(lexicon=shared / "an4/etc/an4.dic"))
    graph = build_decoding_graph(lang, ArpaLm.read(shared / "an4/etc/an4.lm"))
    assert "99 of the LM's 105 words; OOV: <UNK>, HALL" in caplog.text
    assert GraphDecoder(graph).decode(say(lang, "SIL:3 N:2 OW:2 Y:1 EH:2 S:2")).text == "NO YES"
    silent = GraphDecoder(graph).decode(say(lang, "SIL:9"))
    assert (silent.words, silent.graph_cost) == ([], 0)


def test_awkward_scores(tmp_path):
    lang = lexicon_lang(tmp_path)
    decoder = GraphDecoder(build_decoding_graph(lang, ArpaLm.uniform("Z")), beam=5, max_active=6)
    scores = say(lang, "b:2 b:2", 30)
    assert decoder.decode(scores[:0]).words == []
    assert decoder.decode(np.where(scores < -1, -np.inf, scores)).text == "Z"
    assert decoder.decode(np.asfortranarray(scores, np.float16)).text == "Z"
    scores[1, 0] = np.nan
    assert math.isnan(decoder.decode(scores).acoustic_cost)
    with pytest.raises(InputError, match="reads 6 classes and the model gives 5"):
        decoder.decode(scores[:, :5])
    with pytest.raises(InputError, match="All the LM's words are OOV"):
        build_decoding_graph(lang, ArpaLm.uniform(["NOTHING"]))


def test_kaldis_graph_gives_kaldis_words_and_costs(shared):
    root = shared / "kaldi_exp"

    def table(name):
        lines = (root / "expected" / name).read_text().splitlines()
        return {key: rest for key, *rest in map(str.split, lines)}

    files = ("exp/e2e/graph/HCLG.fst", "exp/e2e/final.mdl", "data/lang/words.txt")
    decoder = GraphDecoder(read_kaldi_graph(*(root / name for name in files)))
    outputs, words = read_matrices(root / "expected/test_nnet_output.scp"), table("test_hyp.txt")
    graph_costs, acoustic_costs = (table(f"test_best_{k}_cost.txt") for k in ("graph", "acoustic"))
    assert len(words) == 50
    for key, wanted in words.items():
        found = decoder.decode(outputs[key])
        assert found.reached_final
        assert found.words == wanted
        assert found.graph_cost == pytest.approx(float(*graph_costs[f"{key}-1"]), abs=1e-3)
        assert found.acoustic_cost == pytest.approx(float(*acoustic_costs[f"{key}-1"]), abs=1e-3)


@pytest.mark.parametrize(
    ("text", "message"),
    [("<eps> 0\nA 1\n", "has no word"), ("A 1\nB\n", ":2: expected"), ("A 1\nB 1\n", ":2: two")],
)
def test_a_wrong_words_file_is_named(shared, tmp_path, text, message):
    (tmp_path / "words.txt").write_text(text)
    root = shared / "kaldi_exp/exp/e2e"
    with pytest.raises(InputError, match=f"words.txt.*{message}"):
        read_kaldi_graph(root / "graph/HCLG.fst", root / "final.mdl", tmp_path / "words.txt")


@pytest.mark.parametrize("version", ["1.npz", "2.npz", "3.graph"])
def test_each_format_opens_and_suits_only_its_model(tmp_path, version):
    graph = DecodingGraph.load(FIXTURES / f"graph_format{version}")
    lang = lexicon_lang(tmp_path)
    graph.check_model(lang.num_classes, lang)
    found = GraphDecoder(graph).decode(say(lang, "SIL:1 b:2 b:1 b:1 a:3"))
    assert (found.text, found.spans) == ("Z Y", [(1, 4), (4, 8)])
    with pytest.raises(InputError, match="other units"):
        graph.check_model(lang.num_classes, lexicon_lang(tmp_path, {"X": ["p q"]}))


def test_a_graph_whose_bytes_look_like_the_end_of_a_zip_file_opens(tmp_path):
    graph = DecodingGraph.load(FIXTURES / "graph_format3.graph")
    state = graph.state_dict() | {f"lm.{key}": part for key, part in graph.lm.state_dict().items()}
    state["by chance"] = np.frombuffer(b"PK\5\6" + bytes(18), np.uint8)
    save_arrays(state, tmp_path / "graph")
    assert graph_store.is_graph_file(tmp_path / "graph")
    assert DecodingGraph.load(tmp_path / "graph").words == graph.words


def test_newer_and_damaged_graphs_are_refused(tmp_path, monkeypatch):
    graph, path = DecodingGraph.load(FIXTURES / "graph_format3.graph"), tmp_path / "graph"
    with pytest.raises(InputError, match="ilabel is out of range"):
        DecodingGraph.from_state_dict(graph.state_dict() | {"num_classes": 2}, graph.lm)
    with pytest.raises(InputError, match="does not match its LM"):
        DecodingGraph.from_state_dict(graph.state_dict(), ArpaLm.uniform("A"))
    graph.save(path)
    data = path.read_bytes()
    for damaged in (b"", b"text", data[: len(data) // 2], data.replace(b'"Z"', b'"W"')):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match="graph: not a decoding graph"):
            DecodingGraph.load(path)
    with monkeypatch.context() as patch:
        patch.setattr(graph_store, "FORMAT", 4)
        graph.save(path)
    with pytest.raises(InputError, match="Upgrade"):
        DecodingGraph.load(path)
