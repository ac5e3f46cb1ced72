import pytest

from lfmmi.cli import g2p
from lfmmi.lang.running_text import WordFinder
from lfmmi.text.words import Vocabulary
from tests.lang.languages import write_lexicon

LISTED = {"one", "two", "dogs", "didn't", "mr.", "'em", "a.m.", "hip-hop", ",comma", "[noise]"}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ('One, two. "Zork!" (two)', "One two Zork two"),
        ("didn't. didn\u2019t, Mr., 'em! (a.m.)", "didn't didn\u2019t Mr. 'em a.m."),
        ("one\u2014two one--two one...two one,two one/zork", "one two " * 4 + "one zork"),
        ("he said 'one zork' \u2018two,\u2019 'one", "he said one zork two one"),
        ("the dogs', zork-like", "the dogs' zork-like"),
        ("'twas", "'twas"),
        ("\u00bfqué? \u00abone\u00bb एक\u0964 一\u3002二 _two_", "qué one एक 一 二 two"),
        ("- ... * [noise], <laugh>. b52", "[noise] <laugh> b52"),
    ],
)
def test_punctuation_stays_only_where_it_is_the_words(line, expected):
    finder = WordFinder(LISTED, Vocabulary(LISTED).__contains__)
    assert list(finder.words(line)) == expected.split()


def test_the_marks_of_a_transliteration_are_letters():
    listed = {"*hb", "*Ak", "*lk", "ktb"}
    assert list(WordFinder(listed, listed.__contains__).words("*kr, Ax*.")) == ["*kr", "Ax*"]


def test_the_command_guesses_only_the_new_words_of_prose(tmp_path, capsys):
    entries = {"ab": ["A B"], "ba": ["B A"], "bab": ["B A B"], "b.": ["B IY"]}
    (text := tmp_path / "book.txt").write_text('Ab, ba. "Bab?" -- b. (aba), aba.\n')
    assert g2p.main([str(write_lexicon(tmp_path, entries)), str(text), "--oov-only"]) == 0
    assert capsys.readouterr().out == "aba A B A\n"
