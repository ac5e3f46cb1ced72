"""References lose the punctuation that a model cannot write, and no other."""

from dataclasses import replace

import pytest

from lfmmi.data.corpus import NO_AUDIO, Skip
from lfmmi.data.references import in_words_of
from lfmmi.lang.lang import Lang
from tests.data.makers import corpus_of, cut, module_of


@pytest.mark.parametrize(
    ("trained_on", "reference", "expected"),
    [
        ("ONE TWO DON'T", '- "One, two." Don\u2019t!', "ONE TWO DON'T"),
        ("one, two", "One, two?", "one, two"),
        ("One, two.", "One, two.", "One, two."),
        ("one two", "Two one-two [noise]", "Two one-two [noise]"),
    ],
)
def test_a_test_set_is_punctuated_as_the_model_is(tmp_path, trained_on, reference, expected):
    corpus = corpus_of(tmp_path, [cut(tmp_path, "a", trained_on)], [cut(tmp_path, "b", reference)])
    data = module_of(corpus, tmp_path)
    assert [batch.texts for batch in data.split_dataloader("test")] == [[expected]]
    assert list(data.corpus.train.texts) == [trained_on]


def test_so_is_a_reference_that_has_no_audio(tmp_path):
    corpus = corpus_of(tmp_path, [cut(tmp_path, "a", "one two")], [cut(tmp_path, "b", "one")])
    test = replace(corpus.tests["test"], skipped=[Skip("c", NO_AUDIO, reference="two , one .")])
    corpus = in_words_of(Lang.build(["one two"], mmi=False), replace(corpus, tests={"test": test}))
    assert corpus.tests["test"].skipped[0].reference == "two one"
