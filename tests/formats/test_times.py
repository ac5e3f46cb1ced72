import re

import pytest

from lfmmi.formats.results import Alignment, Interval
from lfmmi.formats.times import ctm_lines, recording_names, sorted_ctm, textgrid
from lfmmi.lang.config import LangConfig
from lfmmi.lang.lang import Lang
from lfmmi.recognizer.searches.tokens import word_spans


def test_a_textgrid_tier_covers_the_recording_once():
    words = [Interval('say "a"', 0.1, 0.4), Interval("b", 0.6, 0.9)]
    tokens = [Interval("x", 0.0, 0.3), Interval("y", 0.0, 0.3), Interval("z", 0.3, 1.0)]
    text = textgrid(Alignment(words, tokens, 1.0))
    assert re.findall(r'xmin = (\S+)\s+xmax = (\S+)\s+text = "(.*)"', text) == [
        ("0.0", "0.1", ""),
        ("0.1", "0.4", 'say ""a""'),
        ("0.4", "0.6", ""),
        ("0.6", "0.9", "b"),
        ("0.9", "1.0", ""),
        ("0.0", "0.3", "x y"),
        ("0.3", "1.0", "z"),
    ]
    assert re.findall(r"intervals: size = (\d+)", text) == ["5", "2"]


def test_a_ctm_is_sorted_by_recording_channel_and_time_and_has_five_columns():
    lines = [
        *ctm_lines("b", [Interval("last", 0, 1)]),
        *ctm_lines("a", [Interval("third", 1, 2)], channel=1),
        *ctm_lines("a", [Interval("9\u202f000", 10, 11), Interval("first", 9, 10)], channel=0),
    ]
    rows = [line.split() for line in sorted_ctm(lines).splitlines()]
    assert [row[4:] for row in rows] == [["first"], ["9000"], ["third"], ["last"]]


def test_recordings_get_distinct_names_without_spaces():
    assert recording_names(["a/x.wav", "b/x.wav", "c/y z.flac"]) == ["a/x.wav", "b/x.wav", "y_z"]


@pytest.mark.parametrize("units", ["characters", "words", "bpe"])
def test_a_word_spans_its_own_tokens(units):
    texts = ["aa b aa", "abba cab b", "b b cc"]
    size = {"vocab_size": 8} if units == "bpe" else {}
    lang = Lang.build(texts, LangConfig(units=units, **size), mmi=False)
    for text in texts:
        tokens = lang.encode(text)
        spans = word_spans(lang, tokens, list(range(len(tokens))))
        assert [lang.decode(tokens[start:end]) for start, end in spans] == text.split()
