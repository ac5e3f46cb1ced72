import itertools
import math
import random

import numpy as np
import pytest

from lfmmi.errors import InputError
from lfmmi.lang.ngram_estimate import estimate_lm


def zipf_text(seed, sentences, words):
    rng = random.Random(seed)
    names = [f"w{index}" for index in range(words)]
    weights = [1 / rank for rank in range(1, words + 1)]
    return [" ".join(rng.choices(names, weights, k=rng.randrange(9))) for _ in range(sentences)]


CORPORA = {
    "one empty sentence": [""],
    "one word": ["a"],
    "isolated words": ["yes", "no", "stop"] * 20,
    "small": zipf_text(0, 12, 5),
    "large enough to estimate discounts": zipf_text(1, 400, 150),
}


@pytest.mark.parametrize("order", [1, 2, 3, 5])
@pytest.mark.parametrize("corpus", CORPORA)
def test_every_history_sums_to_one(corpus, order):
    lm = estimate_lm(CORPORA[corpus], order, vocabulary=["unseen"])
    seen = [text.split()[:n] for text in CORPORA[corpus][:4] for n in range(5)]
    for history in [*seen, *map(list, itertools.product(lm.words[:3], repeat=2))]:
        scores = lm.word_log_probs([history, *([*history, word] for word in lm.words)])
        following = np.array([score[len(history)] for score in scores])
        assert np.isfinite(following).all()
        assert np.exp(following).sum() == pytest.approx(1, abs=1e-5)


def test_bigram_worked_by_hand():
    # Distinct predecessors: a 1, b 1, </s> 2. The default discounts free half of every count.
    unigram_b = 0.5 / 4 + 0.5 / 3
    lm = estimate_lm(["a b", "a"], 2)
    assert math.exp(lm.word_log_probs([["a", "b"]])[0][1]) == pytest.approx(0.25 + unigram_b / 2)
    assert math.exp(lm.word_log_probs([["b"]])[0][0]) == pytest.approx(unigram_b / 2)


def test_isolated_words_keep_nearly_all_the_mass():
    lm = estimate_lm(CORPORA["isolated words"], 4)
    assert lm.order == 3
    assert sum(math.exp(lm.sentence_log_prob([word])) for word in lm.words) > 0.9


def test_written_sentence_ends_and_sentence_order_change_nothing():
    text = CORPORA["small"]
    marked = estimate_lm([f"<s> {line} </s>" for line in reversed(text)])
    for ours, theirs in zip(marked.ngrams(3), estimate_lm(text).ngrams(3), strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_a_vocabulary_may_be_the_lines_of_a_file():
    assert estimate_lm(["a\n"], vocabulary=["a\n", "\n", "b\r\n"]).words == ["a", "b"]


def test_refusals():
    with pytest.raises(InputError, match="not one string"):
        estimate_lm("train.txt")
    with pytest.raises(InputError, match="not one string"):
        estimate_lm(["a"], vocabulary="<unk>")
    with pytest.raises(InputError, match="no text"):
        estimate_lm([])
    with pytest.raises(InputError, match="at least 1"):
        estimate_lm(["a"], 0)
