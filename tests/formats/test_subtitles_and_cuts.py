import numpy as np
import pytest

from lfmmi.formats.results import Alignment, Interval, Mismatch
from lfmmi.formats.subtitles import cues, srt, vtt
from lfmmi.runs.alignment.training_cuts import training_spans


def random_words(seed, count=300):
    rng, words, now = np.random.default_rng(seed), [], 0.5
    for _ in range(count):
        label = "w" * rng.integers(1, 14) + rng.choice(["", ",", "."], p=[0.85, 0.1, 0.05])
        words.append(
            Interval(label, now, now + rng.uniform(0.1, 0.6), -5.0 * (rng.random() < 0.02))
        )
        now = words[-1].end + rng.choice([0, 0.3, 2], p=[0.85, 0.13, 0.02])
    return words


@pytest.mark.parametrize("seed", range(3))
def test_cues_are_readable_and_lose_no_word(seed):
    words = random_words(seed)
    found = cues(words)
    assert " ".join(cue.label for cue in found).split() == [word.label for word in words]
    for cue, following in zip(found, [*found[1:], Interval("", np.inf, np.inf)], strict=True):
        lines = cue.label.split("\n")
        assert len(lines) <= 2 and max(map(len, lines)) <= 42
        assert cue.start < cue.end <= min(cue.start + 7, following.start)


@pytest.mark.parametrize(("word", "most"), [("好", 21), ("コー", 10), ("น้ำ", 21)])
def test_cues_of_a_script_without_spaces_get_none_and_fit_the_screen(word, most):
    found = cues([Interval(word, i / 10, (i + 1) / 10) for i in range(200)])
    lines = [line for cue in found for line in cue.label.split("\n")]
    assert "".join(lines) == word * 200
    assert max(line.count(word) for line in lines) == most
    assert all(cue.end - cue.start <= 7 and cue.label.count("\n") <= 1 for cue in found)


def test_cues_keep_the_spaces_that_were_written():
    words = [Interval(label, i, i + 1) for i, label in enumerate(["ไป", "มา", "ดี"])]
    assert [cue.label for cue in cues(words, space_before=[True, False, True])] == ["ไปมา ดี"]


def test_the_two_formats():
    found = cues([Interval("Mr.", 3598, 3599.5), Interval("<b>.", 3599.5, 3601.25)])
    assert srt(found) == "1\n00:59:58,000 --> 01:00:01,250\nMr. <b>.\n\n"
    assert vtt(found) == "WEBVTT\n\n00:59:58.000 --> 01:00:01.250\nMr. &lt;b&gt;.\n\n"


@pytest.mark.parametrize("seed", range(3))
def test_training_cuts_hold_their_own_words_and_nothing_doubtful(seed):
    words = random_words(seed)
    extra = Mismatch("not_in_text", words[100].start, words[109].end, 1, 1, "")
    del words[100:110]
    unsaid = Mismatch("not_in_audio", words[199].end, words[200].start, 1, 1, "x")
    labels = [word.label for word in words]
    alignment = Alignment(words, [], words[-1].end + 1, [extra, unsaid], labels, labels)
    spans = list(training_spans(alignment, -3))
    for start, end, own in spans:
        assert [
            word for word in words if word.end > start + 1e-3 and word.start < end - 1e-3
        ] == words[own]
        assert 1 <= end - start <= 15.5 and min(word.score for word in words[own]) == 0
        assert end <= extra.start or start >= extra.end
        assert not own.start <= 199 < own.stop - 1
    assert sum(len(words[own]) for *_, own in spans) > 0.5 * len(words)
