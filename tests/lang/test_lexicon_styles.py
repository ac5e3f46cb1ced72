"""Lexicons as spreadsheets and IPA dictionaries write them."""

import pytest

from lfmmi import InputError
from lfmmi.lang.lexicon import Lexicon


def read(folder, text):
    (folder / "my.dict").write_text(text, encoding="utf-8")
    entries = Lexicon.read(folder / "my.dict").entries
    return {word: list(map(" ".join, options)) for word, options in entries.items()}


@pytest.mark.parametrize(
    "text",
    [
        "sal\t/sal/\ntal\t/tal/, /tel/\nad hoc\t/ad hok/\nmat\t/mat/\n",
        "sal [sal]\ntil [til]\n",
        "sal\tsal\nsol\tsɔl\nmol\tmɔl, mʊl\n<unk>\tspn\n",
        "sol 1.0 sɔl\nmat 0.5 mat\n",
        "".join(f"word{number} wErd{number}\n" for number in range(600)),
    ],
    ids=["slashes", "brackets", "bare", "probabilities", "ascii"],
)
def test_phones_with_no_spaces_are_refused(tmp_path, text):
    with pytest.raises(InputError, match=r"my\.dict:1: the phones need spaces"):
        read(tmp_path, text)


def test_spaced_readings_between_slashes_are_read(tmp_path):
    found = read(tmp_path, "sol\t/s ɔ l/\ntal\t/t a l/, / t ɔ l /\nawe [ɔ]\n[noise] [noise]\n")
    assert found == {
        "sol": ["s ɔ l"],
        "tal": ["t a l", "t ɔ l"],
        "awe": ["ɔ"],
        "[noise]": ["[noise]"],
    }


@pytest.mark.parametrize(
    "text",
    [
        "YES Y\nNO N",
        "ONE one\nTWO two",
        "tʃʰ tʃʰ\ndʒʱ dʒʱ",
        "你 ni3\n好 hɔu",
        "awe ɔɔ\nsaw s ɔ\nlaw l ɔ",
    ],
)
def test_a_word_may_still_be_one_phone(tmp_path, text):
    expected = dict(line.split(" ", 1) for line in text.split("\n"))
    assert read(tmp_path, text) == {word: [phones] for word, phones in expected.items()}


@pytest.mark.parametrize(
    "text",
    [
        "word,pronunciation\nONE,W AH N\nOH,OW\n",
        "ONE;W AH N\nOH;OW\n",
        '"ONE","W AH N"\n"OH","OW"\n',
        '"ONE"\t"W AH N"\n"OH"\t"OW"\n',
    ],
)
def test_a_spreadsheets_rows_are_read(tmp_path, text):
    assert read(tmp_path, text) == {"ONE": ["W AH N"], "OH": ["OW"]}


def test_a_comma_in_some_words_makes_no_spreadsheet(tmp_path):
    assert read(tmp_path, "1,000 TH AW\nOH OW\n") == {"1,000": ["TH AW"], "OH": ["OW"]}
