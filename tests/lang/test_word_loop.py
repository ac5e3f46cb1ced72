import math
from itertools import product

import pytest
import torch

from lfmmi.decoding.alignment.forced import align
from lfmmi.decoding.graph.builder import build_decoding_graph
from lfmmi.decoding.graph.decoder import GraphDecoder
from lfmmi.decoding.graph.speller import Speller
from lfmmi.errors import InputError
from lfmmi.lang import estimate_lm
from lfmmi.lang.config import LangConfig
from lfmmi.lang.grammar.word_loop import MAX_WORDS
from lfmmi.lang.lang import Lang
from tests.lang.languages import (
    AMBIGUOUS,
    lexicon_lang,
    paths,
    through_a_checkpoint,
    tokens_of,
    write_lexicon,
)
from tests.lang.test_training_graphs import every_shape, random_scores, sentences, total

LOOP = {"denominator": "word_loop"}
HOMOPHONES = {"O": ["ow"], "OH": ["ow", "ah"], "OWE": ["ow"], "NO": ["n ow"]}
SPOKEN = ["O O OH", "NO O", "OH OWE", "NO O"]


def assert_sentences_make_up_the_denominator(lang, words, frames):
    scores = random_scores(lang, frames)
    numerators = [lang.numerator(text) for text in sentences(words, frames)]
    assert total(numerators, scores) == pytest.approx(total([lang.denominator()], scores), abs=1e-5)


@every_shape
@pytest.mark.parametrize("silence", ["SIL", None])
def test_posteriors_sum_to_one_even_with_ambiguous_words(tmp_path, topology, context, silence):
    options = {"topology": topology, "context": context, "silence_phone": silence}
    lang = lexicon_lang(tmp_path, sentences=["X Y Z PAUSE"] * 20, **options, **LOOP)
    assert_sentences_make_up_the_denominator(lang, AMBIGUOUS, 4)


@pytest.mark.parametrize("units", ["characters", "words"])
@pytest.mark.parametrize(("topology", "silence"), list(product(["chain", "ctc"], ["auto", None])))
def test_posteriors_sum_to_one_without_a_lexicon(units, topology, silence):
    config = LangConfig(units=units, topology=topology, silence_phone=silence, **LOOP)
    lang = Lang.build(["ab a", "b"], config)
    words = ["ab", "a", "b", *(["<unk>"] if units == "words" else [])]
    assert_sentences_make_up_the_denominator(lang, words, 4)


def test_each_word_of_the_lexicon_is_equally_likely_seen_or_not(tmp_path):
    entries = {"A": ["a"], "B": ["b"], "UNSEEN": ["c"]}
    lang = lexicon_lang(tmp_path, entries, ["A A A B"], silence_phone=None, **LOOP)
    found = paths(lang.denominator(), 3)
    assert {token for columns in found for token in tokens_of(lang, columns)} == {1, 2, 3}
    for columns, weights in found.items():
        assert weights == pytest.approx([-math.log(3) * len(tokens_of(lang, columns))])


def test_a_word_outside_the_loop_has_no_path():
    lang = Lang.build(["ab a"], LangConfig(**LOOP))
    assert paths(lang.numerator("ab"), 3) and not lang.numerator("a ba").num_states


def test_a_large_vocabulary_is_refused():
    with pytest.raises(InputError, match=r"lang\.denominator=phone_lm"):
        Lang.build([" ".join(map(str, range(MAX_WORDS + 1)))], LangConfig(**LOOP))


@pytest.mark.parametrize(
    ("options", "mmi", "remedy"),
    [
        (LOOP, False, "model=chain"),
        ({"homophone_min_count": 2}, True, "lang.lexicon"),
        ({**LOOP, "phone_lm_order": 2}, True, "=phone_lm"),
    ],
)
def test_settings_that_would_do_nothing_are_refused(options, mmi, remedy):
    with pytest.raises(InputError, match=remedy):
        Lang.build(["a b"], LangConfig(**options), mmi=mmi)


def test_one_string_is_not_a_list_of_transcripts():
    with pytest.raises(InputError, match="list of sentences"):
        Lang.build("a b")


@pytest.mark.parametrize("case", [str.upper, str.lower])
def test_only_a_common_words_shared_pronunciation_gets_phones_of_its_own(tmp_path, case):
    lang = lexicon_lang(tmp_path, HOMOPHONES, map(case, SPOKEN), homophone_min_count=2)
    assert len(lang.tokens) == len(lexicon_lang(tmp_path, HOMOPHONES, SPOKEN).tokens) + 1
    assert lang.encode("O") == lang.encode("OWE") == lang.encode("NO")[1:] != lang.encode("OH")
    assert lang.decode(lang.encode("O OH")) == "ow ow"


def test_an_alignment_names_the_plain_phone(tmp_path):
    lang = lexicon_lang(tmp_path, HOMOPHONES, SPOKEN, homophone_min_count=2, **LOOP)
    scores = torch.zeros(2, lang.num_classes)
    scores[[0, 1], [2 * (token - 1) for token in lang.encode("O OH")]] = 9
    assert [phone.label for phone in align(lang, scores, "O OH").phones] == ["ow", "ow"]


def test_the_state_restores_the_same_graphs(tmp_path):
    lang = lexicon_lang(tmp_path, HOMOPHONES, SPOKEN, homophone_min_count=2, **LOOP)
    restored = Lang.from_state_dict(through_a_checkpoint(lang.state_dict()))
    assert paths(restored.denominator(), 3) == paths(lang.denominator(), 3)
    assert paths(restored.numerator("OH NO"), 4) == paths(lang.numerator("OH NO"), 4) != {}


def test_a_silent_entry_is_no_rival_to_a_pause_unless_it_is_spoken(tmp_path):
    entries = {"A": ["a"], "!SIL": ["SIL"]}
    for text, rivals in (("A", 1), ("A !SIL", 2)):
        found = paths(lexicon_lang(tmp_path, entries, [text], **LOOP).denominator(), 1)
        assert len(found[0,]) == rivals


def test_subwords_loop_over_the_training_words():
    lang = Lang.build(["ab ba", "b ab"], LangConfig(units="bpe", **LOOP))
    assert_sentences_make_up_the_denominator(lang, ["ab", "ba", "b"], 3)
    assert lang.unknown_words("ab bab") == ["bab"]


def test_a_lexicon_given_for_decoding_keeps_a_homophones_own_phones(tmp_path):
    lang = lexicon_lang(tmp_path, HOMOPHONES, SPOKEN, homophone_min_count=2)
    again = write_lexicon(tmp_path, HOMOPHONES, "again.txt")
    graph = build_decoding_graph(
        lang, estimate_lm(["O", "O", "OH", "NO"]), speller=Speller(lang, again)
    )
    scores = torch.zeros(2, lang.num_classes)
    scores[[0, 1], [2 * (token - 1) for token in lang.encode("O OH")]] = 9
    assert GraphDecoder(graph).decode(scores).words == ["O", "OH"]
