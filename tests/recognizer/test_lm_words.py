import logging

from lfmmi.lang import estimate_lm
from tests.recognizer.numpy_models import RATE, TEXTS, recognizer, say

WITH_UNSPELLABLE_WORDS = [*TEXTS, "ZEBRA QUAY"]


def messages(model, caplog):
    with caplog.at_level(logging.INFO, "lfmmi"):
        assert model.transcribe(say("AB CA"), sample_rate=RATE).text == "AB CA"
    return caplog.text


def test_nothing_is_said_about_the_models_own_lm(caplog):
    model = recognizer(method="graph")
    model.description.word_lm = estimate_lm(WITH_UNSPELLABLE_WORDS)
    assert not messages(model, caplog)


def test_the_lost_words_of_a_given_lm_are_counted_and_not_listed(tmp_path, caplog):
    estimate_lm(WITH_UNSPELLABLE_WORDS).write(tmp_path / "lm.arpa")
    said = messages(recognizer(lm=str(tmp_path / "lm.arpa")), caplog)
    assert "cannot spell 2 of the LM's" in said and "ZEBRA" not in said
