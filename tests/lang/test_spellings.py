"""One word in two spellings, tags and sentence marks, through every reader of words."""

import random
from unicodedata import normalize

import numpy as np
import pytest
import soundfile

from lfmmi.data.datamodule import SpeechDataModule
from lfmmi.data.model_inputs import ModelInputs
from lfmmi.decoding.graph.builder import build_decoding_graph
from lfmmi.decoding.graph.phrases import read_phrases
from lfmmi.decoding.lattices.rescoring import NgramRescorer
from lfmmi.evaluation.error_rates import align_words, character_errors, word_errors
from lfmmi.evaluation.records import Record
from lfmmi.lang import Lang, LangConfig
from lfmmi.lm.estimate import estimate_lm
from lfmmi.metrics import WordErrorRate
from lfmmi.text.normalize import normalize_text
from lfmmi.text.words import Vocabulary, recase_reference
from lfmmi.training.config import SystemConfig
from lfmmi.training.preparation import bind_data, new_system

FORMS = [
    ("zéro", "ze\u0301ro"),
    ("ze\u0301ro", "zéro"),
    ("한국", normalize("NFD", "한국")),
    (normalize("NFD", "한국"), "한국"),
    ("l'eau", "l\u2019eau"),
    ("l\u2019eau", "l\u02bceau"),
    ("coop", "co\u00adop"),
    ("STRAßE", "STRASSE"),
]
CASES = [("ZÉRO", "ze\u0301ro"), ("STRAßE", "straße"), ("STRASSE", "Straße"), ("οδός", "ΟΔΌΣ")]
UNITS = ["phones", "characters", "words", "bpe"]


def build(tmp_path, texts, units, **options):
    words = sorted({word for text in texts for word in text.split()} - {"<s>", "</s>"})
    path = tmp_path / "lexicon.txt"
    path.write_text("".join(f"{word} p{n}\n" for n, word in enumerate(words)))
    config = LangConfig(units=units, lexicon=str(path) if units == "phones" else None)
    return Lang.from_state_dict(Lang.build(texts, config, mmi=False, **options).state_dict())


@pytest.mark.parametrize("units", UNITS)
def test_every_kind_of_unit_matches_other_spellings(tmp_path, units):
    for trained, given in FORMS[:-1] + CASES:
        lang = build(tmp_path, [trained], units)
        assert lang.encode(given) == lang.encode(trained), (trained, given)


@pytest.mark.parametrize(("listed", "given"), FORMS + CASES)
def test_lms_graphs_and_phrases_match_other_spellings(tmp_path, listed, given):
    lm = estimate_lm([listed])
    assert lm.sentence_log_prob([given]) == lm.sentence_log_prob([listed]) > -10
    assert NgramRescorer(lm).knows(given)
    graph = build_decoding_graph(build(tmp_path, [listed], "phones"), estimate_lm([given]))
    assert len(graph.words) == 1 and not graph.missing_words
    (tmp_path / "phrases").write_text(given)
    assert read_phrases(tmp_path / "phrases", 1.0, Vocabulary({listed}).respell) == {(listed,): 1.0}


@pytest.mark.parametrize(("first", "second"), FORMS)
def test_forms_are_no_error_and_one_word_of_an_lm(first, second):
    record = Record("u", f"<s> {first} x </s>", f"{second} y")
    assert (word_errors(record).total, record.words) == (1, 2)
    assert align_words(record) == [(first, first), ("x", "y")]
    assert character_errors(record).total == 1 or "ß" in first
    assert WordErrorRate()(record.hypothesis, record.reference) == 50
    assert estimate_lm([first, first, second]).words == [first]


@pytest.mark.parametrize("units", ["characters", "words"])
def test_mixed_forms_give_one_set_of_tokens(tmp_path, units):
    mixed = build(tmp_path, ["l'été l'été", "l\u2019e\u0301te\u0301"], units)
    assert mixed.tokens == build(tmp_path, ["l'été"], units).tokens


def test_the_nearest_spelling_wins_and_mixed_case_is_kept():
    upper = Vocabulary(dict.fromkeys(["MASSE", "MAßE", "SIR", "S\u0130R", "<UNK>"]))
    words = ["masse", "maße", "s\u0131r", "sir", "<unk>", "mase"]
    assert [*map(upper.find, words)] == ["MASSE", "MAßE", "SIR", "S\u0130R", "<UNK>", None]
    mixed = Vocabulary(dict.fromkeys(["kitAb", "É", "<unk>"]))
    assert [*map(mixed.find, ["kitab", "E\u0301", "é", "<UNK>"])] == [None, "É", None, "<unk>"]


@pytest.mark.parametrize(
    ("reference", "hypothesis", "case", "errors"),
    [
        ("Nine two <unk>", "NINE TWO <unk>", "upper", 0),
        ("die straße iki", "DIE STRAßE \u0130K\u0130", "upper", 0),
        ("STRASSE", "straße", "lower", 0),
        ("maße", "masse", "lower", 1),
        ("nine", "NINE", None, 1),
    ],
)
def test_a_model_in_one_case_cannot_get_case_wrong(reference, hypothesis, case, errors):
    record = Record("u", recase_reference(reference, hypothesis, case), hypothesis)
    assert word_errors(record).total == errors


@pytest.mark.parametrize("units", UNITS)
def test_a_tag_is_one_token_and_a_sentence_mark_none(tmp_path, units):
    text = "ab <noise> <unk> [laugh] ba"
    lang = build(tmp_path, [f"<s> {text} </s>"], units)
    tags = [lang.encode(tag) for tag in ("<noise>", "<unk>", "[laugh]", "<NOISE>")]
    assert [*map(len, tags)] == [1] * 4 and tags[0] == tags[3] != tags[2]
    assert lang.encode(f"<s>{text}</s>") == lang.encode(text)
    assert not {"<s>", "<", "["} & set(lang.tokens)
    assert units == "phones" or lang.decode(lang.encode(text)) == text


def test_characters_that_were_trained_on_a_tags_letters_still_spell_it():
    state = Lang.build(["<a >"], mmi=False).state_dict()
    assert len(Lang.from_state_dict(state).encode("<a>")) == 3


def test_normalising_keeps_every_match_with_the_lexicon(tmp_path):
    words = [
        "a\u0303",
        "\u0e17\u0e33",
        "\u095b\u0930",
        "\ufb01n",
        "'em",
        "goin\u2019",
        "Mr.",
        "Paris",
    ]
    words += [
        "col\u00b7legi",
        "don\u00b4t",
        "צה\u05f4ל",
        "ג\u05f3",
        "Ի\u055eնչ",
        "བོད་སྐད",
        "\u0130ki",
    ]
    path = tmp_path / "lexicon.txt"
    for chosen in words, [word.upper() for word in words]:
        path.write_text("".join(f"{word} p{n}\n" for n, word in enumerate(chosen)))
        text = normalize_text(" ".join(chosen))
        lang = Lang.build(
            [text], LangConfig(lexicon=str(path)), mmi=False, normalize=normalize_text
        )
        assert lang.decode(lang.encode(text)).split() == [f"p{n}" for n in range(len(words))]


@pytest.mark.parametrize("recase", [str, str.upper])
def test_normalising_keeps_a_listed_compound_whose_parts_are_oov(tmp_path, recase):
    words = ["Hip-hop", "hip", "hip-hop-era", "x", "ray", "x-ray", "New_York"]
    lexicon = tmp_path / "lexicon.txt"
    lexicon.write_text("".join(f"{recase(word)} p{n}\n" for n, word in enumerate(words)))
    (tmp_path / "wav.scp").write_text("u u.wav")
    (tmp_path / "text").write_text("u Hip hip-hop, X-ray hip-hop-era New_York!")
    soundfile.write(tmp_path / "u.wav", np.random.default_rng(0).uniform(-1, 1, 16_000), 16_000)
    options = {"kind": "kaldi", "train": tmp_path, "val_fraction": 0, "normalize_text": True}
    data = SpeechDataModule.from_options(
        options, ["train"], ModelInputs(), cache_dir=tmp_path / "cache"
    )
    model = {"kind": "ctc", "encoder": {"kind": "tdnnf"}}
    system = new_system(SystemConfig(model, {"lexicon": str(lexicon)}), data)
    bind_data(data, system)
    (text,) = data.corpus.train.texts
    assert text == "hip hip-hop x ray hip-hop-era new_york" and not data.skipped("train")
    assert system.lang.decode(system.lang.encode(text)) == "p1 p0 p3 p4 p2 p6"
    assert set(system.word_lm.words) == set(text.split())


def test_normalising_drops_no_letter():
    assert normalize_text("a < b and c > d") == "a < b and c > d"
    rng = random.Random(0)
    letters = "aéñßжא字\u02bb\u02bcक\u093f"
    for _ in range(200):
        text = "".join(rng.choices(letters + " ,'\u2019-\u00b4", k=12))
        assert [c for c in normalize_text(text) if c in letters] == [
            c for c in text if c in letters
        ]
