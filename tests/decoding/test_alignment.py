import numpy as np
import pytest

from lfmmi.decoding.alignment.forced import align
from lfmmi.errors import InputError
from lfmmi.lang.config import LangConfig
from lfmmi.lang.lang import Lang
from lfmmi.lang.units.base import UnknownWordError
from tests.decoding.spoken import say
from tests.lang.languages import lexicon_lang


def times(segments):
    return " ".join(f"{segment.label}:{segment.start}-{segment.end}" for segment in segments)


@pytest.mark.parametrize("context", ["monophone", "biphone"])
def test_chain_times_follow_the_pronunciation_that_was_said(tmp_path, context):
    lang = lexicon_lang(tmp_path, context=context)
    found = align(lang, say(lang, "SIL:2 a:3 b:1 b:2 b:2 SIL:4 a:1"), "X Z Y")
    assert times(found.words) == "X:2-6 Z:6-10 Y:14-15"
    assert times(found.phones) == "SIL:0-2 a:2-5 b:5-6 b:6-8 b:8-10 SIL:10-14 a:14-15"


def test_ctc_times_leave_out_the_blanks_around_a_word():
    lang = Lang.build(["ab b"], mmi=False)
    found = align(lang, say(lang, "-:2 a:2 -:1 b:1 <space>:1 -:1 b:1 -:1 b:2 -:3"), "ab bb")
    assert times(found.words) == "ab:2-6 bb:8-12"
    assert times(found.phones) == "a:2-4 b:5-6 <space>:6-7 b:8-9 b:10-12"


@pytest.mark.parametrize(("topology", "mmi"), [("chain", True), ("ctc", True), ("ctc", False)])
def test_a_wrong_word_stands_out(topology, mmi):
    lang = Lang.build(["ab cd", "ba"], LangConfig(topology=topology), mmi=mmi)
    scores = say(lang, "a:2 b:2 <space>:1 c:2 d:2 <space>:1 a:2 b:2")
    if mmi:  # Such scores are not normalised.
        scores = scores + np.random.default_rng(0).normal(size=(len(scores), 1))
    right, wrong = align(lang, scores, "ab cd ab"), align(lang, scores, "ab ba ab")
    assert all(-0.1 < word.score <= 0 for word in right.words)
    assert wrong.words[1].score < -3 < -0.1 < min(wrong.words[0].score, wrong.words[2].score)
    assert align(lang, scores, "ab ab").score < right.score - 1


def test_an_unsmoothed_phone_lm_does_not_forbid_a_transcript(tmp_path):
    lang = lexicon_lang(tmp_path, sentences=["Y"], phone_lm_smoothing=False)
    assert lang.numerator("Z").min_frames is None
    assert times(align(lang, say(lang, "b:2 b:1"), "Z").words) == "Z:0-3"


def test_empty_and_impossible_input(tmp_path):
    lang = lexicon_lang(tmp_path)
    scores = say(lang, "SIL:3")
    assert times(align(lang, scores, "").phones) == "SIL:0-3"
    assert align(lang, scores[:0], "").words == []
    with pytest.raises(InputError, match="needs 4 output frames and the audio gives 3"):
        align(lang, scores, "Z Z")
    with pytest.raises(UnknownWordError):
        align(lang, scores, "Q")
    with pytest.raises(InputError, match="NaN"):
        align(lang, scores * np.nan, "Z")
