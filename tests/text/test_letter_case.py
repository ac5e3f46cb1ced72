import random

import pytest

from lfmmi.text.words import in_case, letter_case, words_in_case


@pytest.mark.parametrize(
    ("word", "case", "language", "expected"),
    [
        ("Paris", "upper", None, "PARIS"),
        ("O'Neil", "lower", None, "o'neil"),
        ("Paris", None, None, "Paris"),
        ("<unk>", "upper", None, "<unk>"),
        ("[NOISE]", "lower", "tr", "[NOISE]"),
        ("!SIL", "lower", None, "!SIL"),
        ("Straße", "upper", None, "STRASSE"),
        ("STRAßE", "upper", None, "STRAßE"),
        ("STRA\u1e9eE", "lower", None, "straße"),
        ("Irmak", "lower", None, "irmak"),
        ("Irmak", "lower", "tr", "\u0131rmak"),
        ("\u0130zmir", "lower", None, "izmir"),
        ("I\u0307zmir", "lower", "tr", "izmir"),
        ("iki", "upper", "az_AZ", "\u0130K\u0130"),
        ("\u0131l\u0131k", "upper", "tr-TR", "ILIK"),
    ],
)
def test_a_word_takes_the_case_of_the_model(word, case, language, expected):
    assert in_case(word, case, language) == expected


def test_capitals_keep_the_eszett_of_a_model_that_has_one():
    assert words_in_case(["Straße", "Maße"], "upper", known={"STRAßE"}) == ["STRAßE", "MASSE"]
    assert in_case("Maße", "upper", known=set("AEMSß")) == "MAßE"


@pytest.mark.parametrize("language", [None, "tr"])
@pytest.mark.parametrize("case", ["upper", "lower"])
def test_a_list_is_recased_as_its_words_are_and_only_once(case, language):
    rng = random.Random(0)
    words = ["".join(rng.choices("aIiZß\u0130\u0131é<>'", k=rng.randint(1, 4))) for _ in range(500)]
    recased = words_in_case(words, case, language)
    assert recased == [in_case(word, case, language) for word in words]
    assert words_in_case(recased, case, language) == recased
    assert letter_case(recased) == case
