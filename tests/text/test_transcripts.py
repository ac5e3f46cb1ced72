import random

import pytest

from lfmmi.errors import InputError
from lfmmi.formats.results import Interval
from lfmmi.formats.times import tiers_textgrid
from lfmmi.text.transcripts import read_transcript, spoken_text

SRT = """1
00:00:00,100 --> 00:00:01,900
<i>One</i> two.
- ANA: Three

2
00:00:02,700 --> 00:00:04,600 X1:0 X2:9
{\\an8}[Music] four!
"""
VTT = """WEBVTT - A title
Kind: captions

STYLE
::cue { color: red }

intro
00:00.100 --> 00:01.900 align:start
<v Ana Lima>One <00:01.000><c>two.</c>

NOTE Checked twice,
by ear.

last cue
00:02.700 --> 00:04.600
<v.loud Ben>Three&nbsp;<ruby>four!<rt>for</rt></ruby></v>
"""
SCROLLING = """WEBVTT

00:00:00.000 --> 00:00:01.000
\x20
One two.

00:00:01.000 --> 00:00:01.010
One two.

00:00:01.010 --> 00:00:02.000
One two.
Three four!
"""
ASS = """[Script Info]
Title: A talk

[Events]
Format: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text
Dialogue: 0,0:00:02.00,0:00:03.00,Default,Ben,0,0,0,,Three four!
Dialogue: 1,0:00:02.00,0:00:03.00,Shadow,Ben,0,0,0,,Three four!
Comment: 0,0:00:01.00,0:00:02.00,Default,,0,0,0,,Check this
Dialogue: 0,0:00:00.10,0:00:01.90,Default,Ana,0,0,0,,{\\i1}One\\Ntwo.
"""
ANNOTATED = {
    "srt": SRT,
    "vtt": VTT,
    "scrolling captions": SCROLLING,
    "ass": ASS,
    "sbv": "0:00:00.599,0:00:04.160\nOne two.\n\n0:00:04.160,0:00:06.770\nThree four!",
    "whisper": "[00:00.000 --> 00:02.000]  One two.\n[00:02.000 --> 00:04.000]  Three four!",
    "audacity": "0.100000\t1.900000\tOne two.\n\\\t100.0\t900.0\n2,5\t2,5\tThree four!\n3\t4\t",
    "htk": "0 900000 sil\n900000 5000000 One\n5000000 7000000 two.\n7000000 9000000 Three four!",
    "htk scores": '#!MLF!#\n"*/a.rec"\n0 9000 w -1.5 One\n9000 9900 n -2.5\n9900 9990 t -1.5 two.\n'
    "9990 9995 th -1.5 Three\n9995 9999 f -1.5 four!\n.",
    "spreadsheet": '0,1;1,9;One two.\n"2.5","3","Three four!"',
    "timit": "0 46797 One two. Three four!",
    "capitals": "ANA: One two.\nThree four!",
    "names": "Ana Lima: One\ntwo.\nDr. van Berg (softly): Three\nAna Lima: four!",
    "two turns": "**Ana:** One two.\n\n**Ben:** Three four!",
    "lower case": "ana: One\nben: two.\nana: Three four!",
    "roles": "SPEAKER_00: One two.\n>> Three\nSpeaker 2:\nfour!",
    "dictation": "00:00:01 Speaker 1\nOne two.\n00:00:04 Speaker 2\nThree four!",
    "chinese names": "张三\uff1aOne two.\n李四\uff1aThree four!",
    "name and time": "Ana Lima  0:03\nOne two.\n\nBen  12:07\nThree four!",
    "time and name": "[00:00:01] Ana: One two.\n(00:15) Ben: Three [00:16] four!",
    "name, time, text": "Ana (00:01): One two.\nBen: 00:00:09 Three four! #00:00:12-3#",
    "times": "0:00 One two.\n10:30 - Three four!",
    "notes": "One [door\ncloses] two. (laughs)\n(phone rings)\nThree <clears throat> four!",
}


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("kind", ANNOTATED)
def test_only_the_spoken_words_are_read(tmp_path, kind, newline):
    path = tmp_path / "talk.txt"
    path.write_text(ANNOTATED[kind], encoding="utf-8-sig", newline=newline)
    assert read_transcript(path).split() == ["One", "two.", "Three", "four!"]


@pytest.mark.parametrize(
    "prose",
    [
        "He said: come at 10:30 (or later).\nShe said: no.\nHe said: please.",
        "Note: it rains.\nNote: it pours.",
        "CHAPTER ONE: The Start\nIt was late.",
        "Paris: a city of light.\nWe went there.",
        "There is one rule: be kind.",
        "ONE TWO THREE: FOUR",
        "10:30 is too late.\n11:45 is worse (12:15).",
        "10:30",
        "1,000,000,000 people",
        "John 3:16\nLuke 2:10",
        "Ingredients: flour\nTime: 20 minutes",
        "(He never came back.)\n(and that was the very end of it)",
        "1 2 3 4",
        "0 1 2 3\n4 5 6 7",
        "1914 1918 The first war\n1939 1945 The second",
        "5000 10000 people came",
        "1.5 2.5 and so on",
        "a < b and c > d, or <<bonjour mon ami>>",
        "[noise] yes <unk> {breath}",
        "他说\uff1a你好。\n他说\uff1a再见。",
        "https://example.org is one\nhttps://example.com is another",
    ],
)
def test_prose_loses_no_word(prose):
    assert spoken_text(prose) == prose


def test_a_long_run_of_spaces_is_read_at_once():
    assert spoken_text("A" + " " * 500_000 + "b").split() == ["A", "b"]


def test_words_stay_on_their_lines():
    lines = spoken_text(SRT).split("\n")
    assert {n: line for n, line in enumerate(lines, 1) if line} == {
        3: "One two.",
        4: "Three",
        8: "four!",
    }


def test_a_cue_that_is_a_number_or_is_said_twice_is_kept():
    cue = "{0}\n00:00:0{0},000 --> 00:00:0{1},000\n{2}\n\n"
    text = "".join(
        cue.format(n, n + 1, said) for n, said in enumerate(["No.", "No.", "7", "Say\n42"])
    )
    assert spoken_text(text).split() == ["No.", "No.", "7", "Say", "42"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0.1\t0.5\tone\n0.5\t0.9\ttwo\nthree", "a.txt:3: has no start and end"),
        (SRT.replace("00:00:02,700", "2.7"), "a.txt:7: the times"),
        (ASS.replace("0:00:00.10", "soon"), "a.txt: damaged subtitles"),
    ],
)
def test_a_damaged_file_is_refused_by_name(text, message):
    with pytest.raises(InputError, match=message):
        spoken_text(text, "a.txt")


def test_any_mixture_of_lines_is_read_or_refused():
    rng, lines = random.Random(0), "\n".join(ANNOTATED.values()).split("\n")
    for _ in range(300):
        chosen = [line[: rng.choice([99, 99, 20, 5])] for line in rng.sample(lines, 6)]
        text = "\n".join([rng.choice(["", "WEBVTT", "[Script Info]"]), *chosen])
        try:
            assert len(spoken_text(text).split()) <= 2 * len(text.split())
        except InputError as error:
            assert str(error).startswith("The text:")


def grid(**tiers):
    """A TextGrid whose tiers are given as the labels by their start."""
    intervals = {
        title: [Interval(label, start, start + 1) for start, label in labels.items()]
        for title, labels in tiers.items()
    }
    return tiers_textgrid(intervals, 9)


SHORT_GRID = """File type = "ooTextFile"
Object class = "TextGrid"

0 3 <exists> 2
"TextTier" "tones" 0 3 1 0.5 "H*"
"IntervalTier" "Ana" 0 3 2
0 1 "one
two"
1 3 "three"
"""


@pytest.mark.parametrize(
    "text",
    [
        grid(phones={0: "W"}, words={0: "one", 1: "two", 3: "three"}, gloss={0: "eins"}),
        grid(Ana={0: "one", 4: "three"}, Ben={2: "two"}),
        SHORT_GRID,
        ";; words\ntalk 1 0.10 0.40 one 0.9\ntalk 1 0.90 0.40 three 1.00\ntalk 1 0.50 0.40 two 1",
        "talk A ana 0.10 2.40 <o,f0,female> one two\ntalk A ben 2.50 3.40 three",
        "start\tend\ttext\n0\t2000\tone two\n2000\t4000\tthree",
        "Start (s),End (s),Text\n0.0,2.0,one two\n2.0,4.0,three",
        "0.0 - 1.2: one two\n1.2 - 2.0: three",
        "[ti:Song]\n[00:01.00]\u266a one two \u266a\n[00:03.00]three",
    ],
    ids=range(9),
)
def test_other_tools_label_files_give_their_words(text):
    assert spoken_text(text).split() == ["one", "two", "three"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (grid(said={0: "one"}, gloss={0: "eins"}), "several tiers"),
        (SHORT_GRID[:-10], "damaged TextGrid"),
        ("a 1 0.1 0.4 one\nb 1 0.1 0.4 two", "2 recordings"),
        ('<?xml version="1.0"?>\n<tt><p begin="1s">one</p></tt>', "markup"),
        ('{"text": "one", "segments": []}', "markup"),
    ],
    ids=range(5),
)
def test_a_file_whose_words_are_uncertain_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        spoken_text(text)
