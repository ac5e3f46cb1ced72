import pytest

from lfmmi.errors import InputError
from lfmmi.lang.config import LangConfig
from lfmmi.lang.lang import Lang
from lfmmi.recognizer.written_text import TextReader


@pytest.fixture(scope="module")
def letters():
    return Lang.build(["THE QUICK BROWN FOX JUMPS OVER A LAZY DOG'S"], mmi=False)


@pytest.mark.parametrize(
    ("written", "said"),
    [
        ("\u201cDon\u2019t,\u201d", "DON'T"),
        ("well-known", "WELL KNOWN"),
        ("_Café_", "CAFE"),
        ("1984.", "NINETEEN EIGHTY FOUR"),
        ("1,205", "ONE THOUSAND TWO HUNDRED FIVE"),
        ("101", "A HUNDRED AND ONE"),
        ("21st", "TWENTY FIRST"),
        ("1960s", "NINETEEN SIXTIES"),
        ("3.14", "THREE POINT ONE FOUR"),
        ("$5", "FIVE DOLLARS"),
        ("$2.50", "TWO DOLLARS AND FIFTY CENTS"),
        ("50%", "FIFTY PERCENT"),
        ("9:05", "NINE OH FIVE"),
        ("B52", "B FIFTY TWO"),
        ("XIV.", "THE FOURTEENTH"),
        ("Mr.", "MISTER"),
        ("&", "AND"),
    ],
)
def test_a_word_can_be_read_as_people_say_it(letters, written, said):
    (word,) = TextReader(letters).words(written)
    assert word.label == written
    reading = word.model.readings[word.spoken.index(said)]
    assert list(reading) == letters.spell(said)


def test_numerals_follow_the_language(letters):
    assert TextReader(letters, "de").words("21")[0].spoken[0] == "EINUNDZWANZIG"
    with pytest.raises(InputError, match="language=xx"):
        TextReader(letters, "xx")


def test_lines_dashes_and_marks_that_stand_alone(letters):
    words = TextReader(letters).words("\ufeffNo\u2014yes [cough] !\r\n\r\n* * *\n« so on »")
    assert [(w.label, w.line, w.model.after_break) for w in words] == [
        ("No\u2014", 1, True),
        ("yes", 1, True),
        ("so", 4, True),
        ("on", 4, False),
    ]
    assert [w.with_marks for w in words[1:]] == ["yes [cough] !", "« so", "on »"]


def test_an_oov_word_gets_g2p_or_else_the_unknown_word_or_a_filler(tmp_path):
    (path := tmp_path / "lexicon").write_text("ab A B\nba B A\na. E\nnoise N\n")

    def word(text, g2p=False, **options):
        lang = Lang.build(["ab ba"], LangConfig(lexicon=path, g2p=g2p), mmi=False)
        return TextReader(lang, **options).words(text)[0]

    assert word("Abba,").model.filler and not word("Abba,").model.readings
    assert word("Abba,", unknown_word="noise").spoken == ("noise",)
    assert word("Abba.", g2p=True).spoken == ("abba",)
    assert word("9" * 5000).model.filler


def test_forced_alignment_takes_the_models_own_unknown_word(tmp_path):
    (path := tmp_path / "lexicon").write_text("ab A B\n<unk> N\n")
    lang = Lang.build(["ab <unk>"], LangConfig(lexicon=path), mmi=False)
    words = TextReader(lang).words("ab zed , <noise>", forced=True)
    assert [(word.label, word.model.filler) for word in words] == [
        ("ab", 0),
        ("zed", 0),
        ("<noise>", 0),
    ]
    assert lang.encode(" ".join(word.spoken[0] for word in words)) == lang.encode("ab <unk> <unk>")


@pytest.mark.parametrize("space", [" ", "\u00a0", "\u2009", "\u202f", "'"])
def test_thousands_may_be_set_apart(letters, space):
    written = f"9{space}000"
    before, word = TextReader(letters).words(f"20 {written}.")
    assert (before.label, word.label, word.spoken[0]) == ("20", f"{written}.", "NINE THOUSAND")


def test_numbers_that_may_be_apart_stay_apart_and_can_be_read_either_way(letters):
    words = TextReader(letters).words("12 345 678, in 1990 050 or 7\n000")
    assert "|".join(word.label for word in words) == "12|345|678,|in|1990|050|or|7|000"
    assert words[0].spoken[0] == "TWELVE" and "TWELVE MILLION" in words[0].spoken
    assert "THREE HUNDRED AND FORTY FIVE THOUSAND" in words[1].spoken


def test_a_long_chain_of_numbers_becomes_words_with_few_readings(letters):
    chain = "-".join(str(number % 100) for number in range(3000))
    words = TextReader(letters).words(chain)
    assert len(words) == 3000 and "".join(word.label for word in words) == chain
    assert max(len(reading) for word in words for reading in word.model.readings) <= 2
    assert len(TextReader(letters).words("555-12-34")) == 1


@pytest.mark.parametrize(
    ("said", "written"),
    [
        ("\u0131l\u0131k iki", "Il\u0131k, \u0130ki!"),
        ("ILIK \u0130K\u0130", "\u0131l\u0131k iki."),
    ],
)
def test_turkish_capitals_follow_the_language(said, written):
    lang = Lang.build([said], mmi=False)
    words = TextReader(lang, "tr").words(written)
    assert [word.spoken for word in words] == [(word,) for word in said.split()]
    assert [word.model.readings[0][0] for word in words] == lang.spell(said)


def test_text_without_spaces_is_divided_into_the_lexicons_words(tmp_path):
    listed = ["研究", "研究生", "生命", "的", "二十", "五", "ไป", "โรงเรียน"]
    (path := tmp_path / "lexicon").write_text("".join(f"{w} a\n" for w in listed), encoding="utf-8")
    reader = TextReader(Lang.build(listed, LangConfig(lexicon=path), mmi=False), "zh")
    words = reader.words("研究生命的猫。25 ไปโรงเรียน")
    assert [word.label for word in words] == ["研究", "生命", "的", "猫。", "25", "ไป", "โรงเรียน"]
    assert not words[3].spoken and words[4].spoken == ("二十 五",)


@pytest.mark.parametrize(
    ("number", "said"),
    [("15", "十五"), ("110", "一百一十"), ("20305", "二万零三百零五"), ("3.14", "三点一四")],
)
def test_numerals_in_chinese(number, said):
    lang = Lang.build(["零一二三四五十百万点"], mmi=False)
    assert TextReader(lang, "zh").words(number)[0].spoken[0] == said
