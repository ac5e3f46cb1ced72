import math

import numpy as np
import pytest

from lfmmi.decoding.alignment.forced import align
from lfmmi.lang.config import LangConfig
from lfmmi.lang.lang import Lang
from lfmmi.recognizer.aligner import align_text
from lfmmi.recognizer.written_text import TextReader
from lfmmi.runs.alignment.training_cuts import training_spans
from tests.decoding.spoken import say

STEP = 0.04
SAID = "bad cafe glide jack head fig black lake"


@pytest.fixture(scope="module")
def lang():
    return Lang.build([SAID], mmi=False)


def speech(lang, text):
    letters = (f"{'<space>' if letter == ' ' else letter}:2 -:1" for letter in text)
    return say(lang, f"-:10 {' '.join(letters)} -:10")


def force(lang, scores, text):
    found = align(lang, scores, text)
    return found.words, found.phones


def aligned(lang, scores, text, forced=False):
    duration = len(scores) * STEP
    pieces = [(0.0, duration, scores)]
    return align_text(TextReader(lang), text, pieces, duration, STEP, force if forced else None)


def confidences(alignment):
    return [math.exp(word.score) for word in alignment.words]


@pytest.mark.parametrize("forced", [False, True])
def test_right_text_is_confident_and_becomes_training_data(lang, forced):
    found = aligned(lang, speech(lang, SAID), SAID, forced)
    assert min(confidences(found)) > 0.9
    assert [words for *_, words in training_spans(found, -3)] == [slice(0, 8)]


@pytest.mark.parametrize("forced", [False, True])
@pytest.mark.parametrize(
    ("said", "text"),
    [
        (SAID, "lake black fig jack glide cafe bad head"),
        (SAID, "zzz xyzzy wurst jack ruts must trout worry"),
        ("", "bad cafe fig"),
    ],
    ids=["other speech", "fillers", "silence"],
)
def test_text_that_was_not_said_is_never_training_data(lang, said, text, forced):
    scores = speech(lang, said) if said else say(lang, "-:100")
    found = aligned(lang, scores, text, forced)
    sure = [word.label for word in found.words if math.exp(word.score) > 0.25]
    assert len(sure) <= 2
    for start, end, words in training_spans(found, -3):
        assert " ".join(found.spoken[words]) in said and end - start < 2


def test_a_word_that_happens_to_fit_among_wrong_ones_is_not_confident(lang):
    found = aligned(lang, speech(lang, SAID), "fig lake bad jack cafe glide head bad", forced=True)
    assert found.words[3].label == "jack" and max(confidences(found)) < 0.1


def test_one_filler_is_not_confident_and_leaves_its_neighbours_so(lang):
    found = aligned(lang, speech(lang, SAID), SAID.replace("jack", "zzzz"))
    assert [confidence > 0.9 for confidence in confidences(found)] == [n != 3 for n in range(8)]
    assert confidences(found)[3] < 0.25 and not list(training_spans(found, -3))


@pytest.mark.parametrize("name", ["Jill", "Zoe"])
def test_the_audio_decides_on_what_may_be_a_name_or_a_note(lang, name):
    found = aligned(
        lang, speech(lang, SAID), f"{name}: bad cafe (glide jack) head fig (a) black lake"
    )
    assert " ".join(found.spoken) == SAID
    assert [mismatch.text for mismatch in found.mismatches] == [f"{name}:", "(a)"]


@pytest.mark.parametrize("forced", [False, True])
def test_each_character_of_chinese_gets_a_time(forced):
    lang = Lang.build(["你好世界再见"], mmi=False)
    found = aligned(lang, speech(lang, "你好世界 再见"), "你好、世界。 再见", forced)
    assert [word.label for word in found.words] == ["你", "好、", "世", "界。", "再", "见"]
    starts = np.array([10, 13, 16, 19, 25, 28]) * STEP
    assert [word.start for word in found.words] == pytest.approx(starts)
    assert found.space_before[1:] == [False, False, False, True, False]
    assert min(confidences(found)) > 0.9


def test_the_unknown_word_vouches_for_no_text():
    lang = Lang.build(["yes no <unk>"], LangConfig(units="words"), mmi=False)
    found = aligned(lang, say(lang, "-:9 yes:9 <unk>:9 no:9 -:9"), "yes giraffe no", forced=True)
    assert [confidence > 0.25 for confidence in confidences(found)] == [True, False, True]
    assert not list(training_spans(found, -3))
