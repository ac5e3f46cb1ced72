"""An LM in mixed case, or with punctuation, is brought to the words that a model writes."""

import math
import random
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest

from lfmmi.errors import InputError
from lfmmi.lang.config import LangConfig
from lfmmi.lang.lang import Lang
from lfmmi.lang.word_style import WordStyle
from lfmmi.lm import load
from lfmmi.lm.estimate import estimate_lm
from lfmmi.lm.load import in_style, read_word_lm
from lfmmi.recognizer.searches.rescoring_lm import load_rescoring_lm

UPPER = WordStyle.of_words(["A", "B"])
PROSE = """“Well, I don’t know,” said Mr. Smith--and left.
* * *
The well-known cat (_his_ cat) saw it; so did I.
'Is it 9 a.m.?' [noise]
"""  # noqa: RUF001


def probability(lm, ngram):
    ids = [lm.vocabulary.index(word) for word in ngram]
    rows = [[-1] * (len(ids) - end) + ids[:end] for end in range(1, len(ids) + 1)]
    log_probs = lm.ngram_log_probs(np.array(rows))
    return math.exp(log_probs[ngram[0] == "<s>" :].sum())


def listed(lm):
    for n in range(1, lm.order + 1):
        for ids in lm.ngrams(n)[0]:
            yield tuple(lm.vocabulary[word] for word in ids)


def random_text(seed, symbols):
    rng = random.Random(seed)
    return [" ".join(rng.choices(symbols, k=rng.randint(1, 6))) for _ in range(30)]


@pytest.mark.parametrize(("order", "max_ngrams"), [(1, None), (2, None), (3, 60), (4, None)])
def test_each_ngram_gets_the_sum_over_all_its_spellings(order, max_ngrams):
    spellings = {"A": ["a", "A", "a,"], "B": ["b", "“B"], "C": ["c"]}
    symbols = [symbol for symbols in spellings.values() for symbol in symbols]
    lm = estimate_lm(random_text(order, symbols), order, max_ngrams=max_ngrams)
    merged = in_style(lm, UPPER)
    assert sorted(merged.words) == ["A", "B", "C"] and merged.order == lm.order

    def total(ngram):
        ways = product(*(spellings.get(word, [word]) for word in ngram))
        return sum(probability(lm, way) for way in ways) if ngram else 1

    for ngram in set(listed(merged)) - {("<s>",)}:
        found = probability(merged, ngram) / (probability(merged, ngram[:-1]) if ngram[1:] else 1)
        assert found == pytest.approx(total(ngram) / total(ngram[:-1]), rel=2e-3)


@pytest.mark.parametrize("symbols", [["a", "A", "b", "B.", "c"], ["a", "b", "C", "c", ",", "."]])
def test_every_history_still_adds_up_to_one(symbols):
    merged = in_style(estimate_lm(random_text(0, symbols), 3), UPPER)
    assert sorted(merged.words) == ["A", "B", "C"]
    for history in [[], *map(list, product("ABC", repeat=2))]:
        scores = merged.word_log_probs([history, *([*history, word] for word in "ABC")])
        assert sum(math.exp(row[len(history)]) for row in scores) == pytest.approx(1, abs=2e-3)


def test_words_stay_neighbours_across_separate_punctuation():
    lm = estimate_lm(["Yes , sir ."] * 20 + ["No , madam !"] * 20, 3)
    merged = in_style(lm, UPPER)
    said, unsaid = (merged.sentence_log_prob(["YES", word]) for word in ("SIR", "MADAM"))
    assert said > unsaid + math.log(5)


@pytest.mark.parametrize(
    ("transcripts", "clean"),
    [
        (
            "AB'",
            "WELL I DON'T KNOW SAID MR SMITH AND LEFT|THE WELL KNOWN CAT HIS CAT SAW IT SO DID I"
            "|IS IT 9 A M [noise]",
        ),
        (
            "a-b",
            "well i don't know said mr smith and left|the well-known cat his cat saw it so did i"
            "|is it 9 a m [noise]",
        ),
    ],
)
def test_prose_gives_the_model_of_its_clean_text(tmp_path, transcripts, clean):
    (tmp_path / "prose").write_text(PROSE, encoding="utf-8")
    style = WordStyle.of_lang(Lang.build([transcripts], mmi=False))
    found, expected = read_word_lm(tmp_path / "prose", style=style), estimate_lm(clean.split("|"))
    assert (found.vocabulary, found.digest) == (expected.vocabulary, expected.digest)


def test_a_lexicon_keeps_its_abbreviations_but_not_a_sentence_s_full_stop(tmp_path):
    (tmp_path / "lexicon").write_text("i AY\ni. AY\na.m. EY EH M\nwell-known W EH L\n")
    lang = Lang.build(["I"], LangConfig(lexicon=str(tmp_path / "lexicon")), mmi=False)
    style = WordStyle.of_lang(lang)
    prose = ["I.", "a.m.", "Well-known,", "ill-fated"]
    assert style.respell(prose) == [["I"], ["A.M."], ["WELL-KNOWN"], ["ILL", "FATED"]]
    assert style.respell(["I.", "c++", "ill-fated"]) == [["I."], ["C++"], ["ILL-FATED"]]
    assert WordStyle.of_lang(lang, ["Dr."]).respell(["Dr.", "No"]) == [["DR."], ["NO"]]


@pytest.mark.parametrize(
    ("transcript", "words", "expected"),
    [
        ("Ab, cd.", "Hello, “World.” end?", "Hello, World. end"),
        ("Ab cd", "Hello, World.", "Hello World"),
        ("abc", "Işık İstanbul", "\u0131ş\u0131k istanbul"),  # noqa: RUF001
        ("abc", "It Is", "it is"),
        ("مرحبا", "نعم، لا؟", "نعم لا"),
        ("abc", "Ġthe Ġcat s", "Ġthe Ġcat s"),
    ],
)
def test_a_model_keeps_what_it_can_write(transcript, words, expected):
    style = WordStyle.of_lang(Lang.build([transcript], mmi=False))
    assert [word for (word,) in style.respell(words.split())] == expected.split()


def test_a_clean_model_is_kept_and_is_not_examined_twice(monkeypatch):
    upper, lower = estimate_lm(["A B <unk>"]), estimate_lm(["a b <unk>"])
    assert in_style(upper, UPPER) is upper
    renamed = in_style(lower, UPPER)
    assert renamed.words == upper.words
    assert renamed.sentence_log_prob(["B", "A"]) == upper.sentence_log_prob(["B", "A"])
    monkeypatch.setattr(load, "respell_lm", lambda *_: pytest.fail("It was not cached."))
    assert in_style(upper, UPPER) is upper and in_style(lower, UPPER).words == upper.words


@pytest.mark.parametrize("as_arpa", [False, True])
def test_a_rescoring_lm_takes_the_style_of_the_graph_s_words(tmp_path, as_arpa):
    prose, path = ["One, two.", "Two, one!", "one two"], tmp_path / "lm"
    path.write_text("\n".join(prose))
    if as_arpa:
        estimate_lm(prose).write(path)
    lm = load_rescoring_lm(SimpleNamespace(rescore_lm=path, lattice_beam=4), ["ONE", "TWO"])
    assert np.exp(-lm.costs([-1, -1, -1], ["ONE", "TWO", ""])).sum() == pytest.approx(1, abs=1e-3)


def test_a_text_of_punctuation_is_refused(tmp_path):
    (tmp_path / "text").write_text("... !\n")
    with pytest.raises(InputError, match="only punctuation"):
        read_word_lm(tmp_path / "text", style=UPPER)
