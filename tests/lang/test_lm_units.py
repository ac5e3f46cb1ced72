import pytest

from lfmmi.decoding.graph.builder import build_decoding_graph
from lfmmi.errors import InputError
from lfmmi.evaluation.lm.text_scores import TokenizedSentence, score_with_arpa
from lfmmi.lang import Lang, LangConfig
from lfmmi.lm.estimate import estimate_lm
from tests.lang.languages import lexicon_lang

PIECES = ["one ni@@ ne", "▁one ▁ni ne", "one ni ##ne", "one ni+ +ne", "o n e | n", "o n <space> e"]


@pytest.mark.parametrize("text", PIECES)
def test_an_lm_over_pieces_is_refused(tmp_path, text):
    lm, words = estimate_lm([text]), ["one", "nine"]
    langs = [Lang.build(words, LangConfig(units=each), mmi=False) for each in ("characters", "bpe")]
    for lang in [*langs, lexicon_lang(tmp_path, {"one": ["w n"], "nine": ["n i"]}, words)]:
        with pytest.raises(InputError, match="over subwords or characters"):
            build_decoding_graph(lang, lm)
    with pytest.raises(InputError, match="other units"):
        score_with_arpa(lm, [TokenizedSentence(words, words)])


def test_an_lm_over_phones_is_refused(tmp_path):
    lang = lexicon_lang(tmp_path, {"ONE": ["W AH1 N"], "N": ["EH N"]}, ["ONE N"])
    with pytest.raises(InputError, match="over phones"):
        build_decoding_graph(lang, estimate_lm(["W AH N EH N"]))
    assert build_decoding_graph(lang, estimate_lm(["N"])).words == ["N"]


@pytest.mark.parametrize("text", ["one ni@@ ne", "a b c", "你 好"])
def test_pieces_or_letters_that_are_a_models_words_are_taken(text):
    graph = build_decoding_graph(Lang.build([text], mmi=False), estimate_lm([text]))
    assert sorted(graph.words) == sorted(text.split())
