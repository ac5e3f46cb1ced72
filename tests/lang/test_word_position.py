from collections import Counter

import pytest
import torch

from lfmmi.decoding.alignment.forced import align
from lfmmi.decoding.graph.builder import build_decoding_graph
from lfmmi.decoding.graph.decoder import GraphDecoder
from lfmmi.decoding.graph.speller import Speller
from lfmmi.errors import InputError
from lfmmi.lang import Lang, LangConfig, estimate_lm
from tests.lang.languages import lexicon_lang, write_lexicon

ENTRIES = {"A": ["a"], "AB": ["a b"], "BA": ["b a"], "CA": ["c a"], "!SIL": ["SIL"]}
SPOKEN = ["A BA", "AB A !SIL", "BA CA AB !SIL"]


@pytest.fixture
def lang(tmp_path):
    return lexicon_lang(tmp_path, ENTRIES, SPOKEN, word_initial_min_count=2)


def scores_of(lang, text):
    tokens = lang.encode(text)
    scores = torch.zeros(len(tokens), lang.num_classes)
    scores[range(len(tokens)), [2 * (token - 1) for token in tokens]] = 20
    return scores


def test_only_a_phone_that_starts_enough_words_is_copied(lang):
    names = Counter(lang.units.name(token) for token in lang.units.ids.values())
    assert names == {"a": 2, "b": 2, "c": 1, "SIL": 1}
    (a, b_inside), (b, a_inside) = lang.encode("AB"), lang.encode("BA")
    assert len({a, b, a_inside, b_inside}) == 4 and lang.encode("A") == [a]


@pytest.mark.parametrize("text", ["A BA", "AB A"])
def test_the_scores_place_a_word_boundary_against_the_lm(lang, text):
    graph = build_decoding_graph(lang, estimate_lm(["A BA"] * 9 + ["AB A"]))
    assert GraphDecoder(graph).decode(scores_of(lang, text)).words == text.split()
    assert [phone.label for phone in align(lang, scores_of(lang, text), text).phones] == [*"aba"]


def test_new_words_start_with_the_copy_whoever_pronounces_them(lang, tmp_path):
    expected = (*lang.encode("BA"), lang.encode("AB")[1])
    guessing = lexicon_lang(tmp_path, ENTRIES, SPOKEN, word_initial_min_count=2, g2p=True)
    restored = Lang.from_state_dict(guessing.state_dict())
    extended = lang.units.extended(Counter(), LangConfig(), {"BAB": {("b", "a", "b"): 1.0}})
    assert extended.tokens == lang.tokens
    assert extended.spellings("BAB")[0].tokens == tuple(restored.encode("BAB")) == expected
    assert Speller(lang).spell_or_guess(["BAB"], "phrases.txt")["BAB"][0].tokens == expected

    more = write_lexicon(tmp_path, {"BAB": ["b a b"], "CAB": ["c a b"]}, "more.txt")
    graph = build_decoding_graph(
        lang, estimate_lm(["BAB"] + ["CAB"] * 9), speller=Speller(lang, more)
    )
    assert GraphDecoder(graph).decode(scores_of(restored, "BAB")).words == ["BAB"]


def test_a_phone_that_only_starts_words_keeps_one_token(tmp_path):
    lang = lexicon_lang(tmp_path, ENTRIES, ["BA A"] * 3, word_initial_min_count=2)
    assert lang.encode("AB")[1] == lang.encode("BA")[0]
    assert lang.encode("AB")[0] != lang.encode("BA")[1]


def test_it_needs_phones():
    with pytest.raises(InputError, match=r"lang\.word_initial_min_count is for phones"):
        Lang.build(["a b"], LangConfig(word_initial_min_count=1))
