"""`phrases=` and `vocabulary=` of one call, on a network that says what it is told to."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from lfmmi import InputError
from lfmmi.audio.features import FeatureConfig
from lfmmi.lang.config import LangConfig
from lfmmi.lang.lang import Lang
from lfmmi.lm.estimate import estimate_lm
from lfmmi.models.description import Description, Traits
from lfmmi.recognizer.recognizer import Recognizer
from tests.decoding.spoken import say
from tests.lang.languages import write_lexicon

WORDS = ["AB", "BA", "CAB", "BAC", "CA", "AC"]
TEXT = ["AB CA", "BA AB", "CAB AC BAC"] * 20
AUDIO = np.random.default_rng(0).random(8000) * np.hanning(8000)


@pytest.fixture(params=["chain", "chain-biphone", "ctc"])
def lang(request, tmp_path):
    if request.param == "ctc":
        return Lang.build(TEXT, mmi=False)
    lexicon = write_lexicon(tmp_path, {word: [" ".join(word)] for word in WORDS})
    context = "biphone" if request.param.endswith("biphone") else "monophone"
    return Lang.build(TEXT, LangConfig(lexicon=lexicon, context=context, biphone_min_count=12))


def hearing(lang, text, word_lm=TEXT, **decode):
    """A function that transcribes the text, clearly spoken, with the given lists."""
    gap = "SIL:3" if lang.mmi else "<space>:1"
    rest = "" if lang.mmi else " -:1"
    words = (" ".join(f"{letter}:2{rest}" for letter in word) for word in text.split())
    scores = say(lang, f" {gap} ".join(words), 8).astype(np.float32)
    description = Description(
        {"kind": "any"},
        FeatureConfig(kind="fbank", dims=20, sample_rate=8000, normalize="mean"),
        lang.num_classes,
        lang,
        None,
        word_lm and estimate_lm(word_lm),
        {},
        False,
        traits=Traits(subsampling=3, searches=("graph",) if lang.mmi else ("greedy", "graph")),
    )
    recognizer = Recognizer(description, lambda features: scores, decode)
    return lambda **lists: recognizer.transcribe(AUDIO, sample_rate=8000, **lists)


def test_phrases_add_words_for_one_call_alone(lang):
    transcribe = hearing(lang, "AB CABAC BACAB", method="graph")
    plain = transcribe().text
    assert "CABAC" not in plain
    calls = [["Cabac bacab"], None, ["cabac"], []]
    with ThreadPoolExecutor(2) as pool:
        texts = list(pool.map(lambda phrases: transcribe(phrases=phrases).text, calls * 2))
    assert texts[:4] == texts[4:]
    assert (texts[0], texts[1], texts[3]) == ("AB CABAC BACAB", plain, plain)
    assert texts[2].startswith("AB CABAC") and "BACAB" not in texts[2]


def test_a_calls_phrases_join_those_of_the_settings(lang):
    transcribe = hearing(lang, "CABAC BACAB", phrases=["Cabac"])
    assert transcribe(phrases=["BACAB :2"]).text == "CABAC BACAB"
    assert "CABAC" not in transcribe(phrases=["CABAC :-1"]).text


def test_a_vocabulary_allows_only_its_whole_phrases(lang):
    vocabulary = ["ab cabac", "AB BA", "ca"]
    assert hearing(lang, "CA AB CABAC AB BA")(vocabulary=vocabulary).text == "CA AB CABAC AB BA"
    wide = {"method": "graph", "nbest": 50, "beam": 1000, "lattice_beam": 1000}
    found = hearing(lang, "CABAC AB", phrases=["BAC"], **wide)(
        vocabulary=vocabulary, phrases=["AC"]
    )
    assert len(found.alternatives) > 5
    for text, _ in found.alternatives:
        assert not text.replace("AB CABAC", "").replace("AB BA", "").replace("CA", "").strip()


def test_each_entry_of_a_vocabulary_is_equally_likely(lang):
    transcribe = hearing(lang, "AB BA", method="graph", nbest=1)
    (_, of_two), (_, of_three) = (
        transcribe(vocabulary=["AB BA", *others]).alternatives[0]
        for others in (["AC"], ["AC", "AB"])
    )
    assert of_two - of_three == pytest.approx(2 * math.log(4 / 3), abs=1e-4)


def test_a_vocabulary_replaces_the_rescoring_lm_too(lang, tmp_path):
    estimate_lm(TEXT).write(tmp_path / "second.arpa")
    plain, rescored = (
        hearing(lang, "BA CA", method="graph", nbest=3, **decode)(vocabulary=["BA", "CA", "BACA"])
        for decode in ({}, {"rescore_lm": tmp_path / "second.arpa"})
    )
    assert rescored.alternatives == plain.alternatives != []


def test_a_greedy_model_needs_no_lm_for_a_vocabulary():
    lang = Lang.build(TEXT, mmi=False)
    transcribe = hearing(lang, "CABA", word_lm=None)
    assert transcribe(vocabulary=["cab", "ba"]).text == "CAB"
    assert transcribe().text == "CABA"
    with pytest.raises(InputError, match="holds no word LM"):
        transcribe(phrases=["CAB"])
    with pytest.raises(InputError, match="need graph decoding"):
        hearing(lang, "CABA", method="greedy")(vocabulary=["CAB"])


@pytest.mark.parametrize(
    ("lists", "message"),
    [
        ({"phrases": "AB"}, "list of strings"),
        ({"phrases": {"AB": -5}}, "list of strings"),
        ({"phrases": ["AB", " "]}, r"phrases\[1\]: expected words"),
        ({"phrases": ["AB 42"]}, "phrases: OOV .*'42'"),
        ({"vocabulary": []}, "vocabulary is empty"),
        ({"vocabulary": [""]}, r"vocabulary\[0\]: expected words"),
        ({"vocabulary": ["42"]}, "vocabulary: OOV"),
    ],
)
def test_bad_lists_are_named(lists, message):
    with pytest.raises(InputError, match=message):
        hearing(Lang.build(TEXT, mmi=False), "AB")(**lists)
