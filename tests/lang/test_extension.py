"""Extending a trained model's units, denominator and word LM to new text."""

import itertools
import math

import numpy as np
import pytest
import torch

from lfmmi import log_likelihood
from lfmmi.graphs.batch import GraphBatch
from lfmmi.lang.config import LangConfig
from lfmmi.lang.extension import extend_lang, moved_columns
from lfmmi.lang.lang import Lang
from lfmmi.lm.estimate import estimate_lm
from lfmmi.lm.mix import mix_lms
from tests.lang.languages import lexicon_lang, write_lexicon

OLD = ["a cat sat", "the hat", "that cat", "a hat sat"] * 5
NEW = ["the zéal", "a cat that sat", "ox"]


def total(graph, scores):
    lengths = torch.tensor([scores.shape[1]])
    return log_likelihood(scores, lengths, GraphBatch([graph]), backend="reference").item()


@pytest.mark.parametrize(
    "options",
    [
        {"units": "characters", "context": "biphone", "biphone_min_count": 3},
        {"units": "characters", "topology": "ctc", "context": "biphone", "biphone_min_count": 3},
        {"units": "characters", "phone_lm_smoothing": False},
        {"units": "characters", "phone_lm_order": 1},
        {"units": "characters", "denominator": "word_loop"},
        {"units": "bpe", "vocab_size": 14, "context": "biphone", "biphone_min_count": 3},
        {"units": "unigram", "vocab_size": 12, "phone_lm_smoothing": False},
        {"units": "words", "phone_lm_order": 3},
    ],
    ids=str,
)
def test_new_units_get_paths_and_old_columns_keep_their_meaning(options):
    old = Lang.build(OLD, LangConfig(**options))
    new = extend_lang(old, NEW, LangConfig(), {})
    new = Lang.from_state_dict(new.state_dict())
    assert len(new.tokens) > len(old.tokens)
    assert extend_lang(new, NEW, LangConfig(), {}).fingerprint == new.fingerprint
    assert extend_lang(old, OLD, LangConfig(), {}).fingerprint == old.fingerprint
    columns = moved_columns(old, new)
    for text in NEW:
        assert new.decode(new.encode(text)) == text
        scores = torch.zeros(1, 20, new.num_classes, dtype=torch.float64)
        assert -math.inf < total(new.numerator(text), scores) < total(new.denominator(), scores)
    for text in OLD[:4]:
        assert [new.tokens[t] for t in new.encode(text)] == [
            old.tokens[t] for t in old.encode(text)
        ]
        if options.get("phone_lm_smoothing", True):
            assert {*columns[old.numerator(text).label]} == {*new.numerator(text).label.tolist()}
    if hasattr(new.grammar, "counts"):
        fst = new.grammar.fst
        mass = np.bincount(fst.src, np.exp(-fst.cost), fst.num_states) + np.exp(-fst.final_cost)
        np.testing.assert_allclose(mass, 1, rtol=1e-5)


def test_a_smoothed_denominator_is_kept_and_an_unsmoothed_one_gains_paths():
    texts = ["tact shah"]
    smoothed = Lang.build(OLD)
    assert extend_lang(smoothed, texts, LangConfig(), {}).grammar is smoothed.grammar
    sparse = Lang.build(OLD, LangConfig(phone_lm_smoothing=False))
    scores = torch.zeros(1, 12, sparse.num_classes, dtype=torch.float64)
    assert total(sparse.numerator(texts[0]), scores) == -math.inf
    assert total(extend_lang(sparse, texts, LangConfig(), {}).numerator(texts[0]), scores) > -99


def test_a_lexicon_adds_words_and_phones_in_the_old_ones_case(tmp_path):
    old = lexicon_lang(tmp_path)
    entries = {"w": {("a", "q"): 1.0}, "Z": {("b",): 1.0}}
    new = extend_lang(old, ["W X Z"], LangConfig(), entries)
    assert new.tokens == [*old.tokens, "q"] and new.units.words == [*old.units.words, "W"]
    assert new.decode(new.encode("W X Z")) == "a q a b"
    assert extend_lang(new, ["W X Z"], LangConfig(), entries).fingerprint == new.fingerprint


def test_g2p_can_be_added_and_its_guesses_join_a_word_loop(tmp_path):
    entries = {word: [" ".join(word.lower())] for word in ("AB", "BA", "CAB", "BAC", "CA", "AC")}
    config = LangConfig(lexicon=write_lexicon(tmp_path, entries), denominator="word_loop")
    new = extend_lang(Lang.build(["AB CA"], config), ["CABAC AB"], LangConfig(g2p=True), {})
    assert new.decode(new.encode("CABAC")) == "c a b a c" and not new.unknown_words("CABAC")


@pytest.mark.parametrize("orders", [(3, 3), (1, 3), (3, 2)])
def test_a_mixed_lm_is_the_interpolation_and_sums_to_one(orders):
    old = estimate_lm([text.upper() for text in OLD], orders[0])
    new = estimate_lm(NEW, orders[1])
    mixed = mix_lms(old, new, 0.3, "lower")
    assert {*mixed.words} == {word for text in OLD + NEW for word in text.split()}
    for text in [*OLD[:4], *NEW]:
        first, second, found = (
            np.exp(lm.word_log_probs([words.split()])[0])
            for lm, words in ((old, text.upper()), (new, text), (mixed, text))
        )
        if orders[text in NEW] == 3:
            np.testing.assert_allclose(found, 0.7 * first + 0.3 * second, rtol=1e-5)
    for history in [(), *itertools.product(mixed.words, repeat=2)]:
        sentences = [[*history, word] for word in mixed.words] + [[*history]]
        mass = sum(math.exp(each[len(history)]) for each in mixed.word_log_probs(sentences))
        assert mass == pytest.approx(1, abs=1e-5)
