import math
from pathlib import Path

import pytest

from lfmmi.decoding.graph.builder import build_decoding_graph
from lfmmi.decoding.graph.decoder import GraphDecoder
from lfmmi.decoding.graph.extension import GraphExtender
from lfmmi.decoding.graph.phrases import PhraseTrie, read_phrases
from lfmmi.decoding.graph.speller import Speller
from lfmmi.decoding.graph.spelling import spell_words
from lfmmi.decoding.graph.store import DecodingGraph
from lfmmi.errors import InputError
from lfmmi.lang.config import LangConfig
from lfmmi.lang.lang import Lang
from lfmmi.lang.units.base import Spelling
from lfmmi.lm.estimate import estimate_lm
from lfmmi.lm.ngram import ArpaLm
from tests.decoding.enumerated import arpa_log_prob, random_case, read_arpa_table, sentences
from tests.decoding.spoken import say
from tests.lang.languages import lexicon_lang, write_lexicon

PHRASES = {("A",): 0.5, ("A", "B", "A"): 2.0, ("B", "A"): -1.0, ("B", "C", "C"): 1.5}
LEXICON = {"X": ["a", "a b"], "Y": ["b a", "c c"], "NEW": ["c a c", "b c"], "NEWER": ["c a"]}
TEXT = ["X Y", "Y X X", "X", "NEW X Y NEWER"] * 20


@pytest.mark.parametrize("seed", range(6))
def test_each_occurrence_of_a_phrase_earns_its_reward(seed):
    graph, scores = random_case(seed, frames=6)

    def reward(words):
        spans = (words[start:end] for end in range(len(words) + 1) for start in range(end))
        return sum(PHRASES.get(span, 0) * len(span) for span in spans)

    wanted = {words: found[0] - reward(words) for words, found in sentences(graph, scores).items()}
    decoder = GraphDecoder(
        graph, beam=1000, lattice_beam=1000, phrases=PhraseTrie.build(PHRASES, graph.labels)
    )
    found = {tuple(path.words): path.cost for path in decoder.lattice(scores).nbest(10**6)}
    assert found == pytest.approx(wanted, abs=2e-3)
    assert decoder.decode(scores).cost == pytest.approx(min(wanted.values()), abs=1e-4)


def make_lang(folder, units, topology, context):
    if units == "phones":
        return lexicon_lang(folder, LEXICON, TEXT, topology=topology, context=context)
    return Lang.build(TEXT, LangConfig(units=units, topology=topology, context=context))


@pytest.mark.parametrize("context", ["monophone", "biphone"])
@pytest.mark.parametrize("topology", ["chain", "ctc"])
@pytest.mark.parametrize("units", ["phones", "characters"])
def test_added_words_cost_the_back_offs_and_the_average_word(tmp_path, units, topology, context):
    lang, lm = make_lang(tmp_path, units, topology, context), estimate_lm(TEXT[:3], 3)
    lm.write(tmp_path / "lm.arpa")
    table = read_arpa_table(tmp_path / "lm.arpa") | {("NEW",): (-math.log10(3), 0)}
    spellings = Speller(lang).spell_or_guess(["NEW", "NEWER"], "phrases.txt")
    extender = GraphExtender(build_decoding_graph(lang, lm), lang)
    decoder = GraphDecoder(extender.extended(spellings, {"NEW": 0.5, "NEWER": 9}))
    for text in ("NEW", "Y NEW X", "Y X NEW Y X", "X NEW Y NEW"):
        rest = " -:1" * (topology == "ctc")
        scores = say(lang, " ".join(f"{lang.tokens[t]}:2{rest}" for t in lang.encode(text)), 20)
        found = decoder.decode(scores)
        assert "NEW" in found.words
        assert found.acoustic_cost == pytest.approx(-scores.max(1).sum(), abs=1e-4)
        assert found.graph_cost == pytest.approx(-arpa_log_prob(table, found.words), abs=1e-4)


@pytest.mark.parametrize("name", ["graph_format2.npz", "graph_format3.graph"])
def test_a_stored_graph_takes_new_words(tmp_path, name):
    graph = DecodingGraph.load(Path(__file__).parents[1] / "fixtures/lang" / name)
    lang = lexicon_lang(tmp_path)
    spellings = {"NEW": [Spelling(tuple(lang.encode("Z") * 3))]}
    extended = GraphExtender(graph, lang).extended(spellings)
    scores = say(lang, "b:1 a:1" + " b:1" * 6 + " b:1 a:1", 30)
    assert GraphDecoder(extended, insertion_penalty=5).decode(scores).text == "Y NEW Y"


@pytest.mark.parametrize("mmi", [False, True])
@pytest.mark.parametrize("units", ["characters", "bpe"])
def test_a_word_that_the_lm_lacks_is_spelt_at_a_cost(units, mmi):
    lang = Lang.build(["a cat sat", "the hat"], LangConfig(units=units), mmi=mmi)
    graph = build_decoding_graph(lang, ArpaLm.uniform(["a", "cat"]))
    rest = "" if mmi else " -:1"
    spoken = " ".join(f"{lang.tokens[t]}:2{rest}" for t in lang.encode("teeth a hash that cat"))

    def decode(cost):
        decoder = GraphDecoder(GraphExtender(graph, lang).extended({}, {}, cost), beam=30)
        return spell_words(decoder.lattice(say(lang, spoken, 15)), lang).best()

    cheap, dearer = decode(1.0), decode(1.5)
    assert cheap.text == dearer.text == "teeth a hash that cat"
    tokens = sum(len(lang.encode(word)) for word in ("teeth", "hash", "that"))
    assert cheap.graph_cost == pytest.approx(6 * math.log(3) + tokens, abs=1e-4)
    assert dearer.graph_cost - cheap.graph_cost == pytest.approx(tokens / 2, abs=1e-4)
    assert set(decode(100.0).words) <= {"a", "cat"}


def test_only_characters_and_subwords_can_spell(tmp_path):
    lang = lexicon_lang(tmp_path)
    with pytest.raises(InputError, match="not phones"):
        GraphExtender(build_decoding_graph(lang, ArpaLm.uniform("X")), lang).extended({}, {}, 1.0)


def test_a_word_outside_the_lexicon_gets_a_guessed_pronunciation(tmp_path, caplog):
    entries = {word: [" ".join(word.lower())] for word in ("AB", "BA", "CAB", "BAC", "CA", "AC")}
    lang = Lang.build(["AB CA"], LangConfig(lexicon=write_lexicon(tmp_path, entries)))
    caplog.set_level("INFO", "lfmmi")
    (spelling,) = Speller(lang).spell_or_guess(["CABAC"], "names.txt")["CABAC"]
    assert lang.decode(spelling.tokens) == "c a b a c"
    assert "names.txt: the lexicon lacks 1 word, such as CABAC" in caplog.text
    with pytest.raises(InputError, match=r"names\.txt: OOV .*: '2\.5'"):
        Speller(lang).spell_or_guess(["AB", "2.5"], "names.txt")


def test_a_phrase_file(tmp_path):
    path = tmp_path / "phrases.txt"
    path.write_bytes(b"\xef\xbb\xbfNew  York\t:2.5\r\n\r\nroute 66\r\nUM :-1\nroute 66")
    wanted = {("NEW", "YORK"): 2.5, ("ROUTE", "66"): 3, ("UM",): -1}
    assert read_phrases(path, 3, str.upper) == wanted
    for text, message in [
        *((f"A\n{line}\n", ":2: expected words") for line in (":2", "B :x", "B :nan", "B :1e9")),
        ("A :1\na :2\n", ":2: .* two weights"),
        ("\n", "lists no phrases"),
    ]:
        path.write_text(text)
        with pytest.raises(InputError, match=message):
            read_phrases(path, 3, str.upper)
