"""A lexicon meets a trained model."""

import pytest

from lfmmi import InputError
from lfmmi.data import SpeechDataModule
from lfmmi.lang.phone_sets import PhoneMatcher
from lfmmi.models.checkpoint import save_checkpoint
from lfmmi.training import SpeechModule
from tests.lang.languages import lexicon_lang, write_lexicon
from tests.lang.test_g2p import kaldi_dir

PLAIN = {"ONE": "W AH N", "TWO": "T UW", "TEN": "T EH N", "OH": "OW", "<unk>": "SPN"}
STRESSED = {"ONE": "W AH1 N", "TWO": "T UW1", "UNTO": "AH0 N T UW1", "TEN": "T EH1 N"}
POSITIONS = {"ONE": "W_B AH_I N_E", "NUT": "N_B AH_I T_E", "UH": "AH_S", "TEN": "T_B EH_I N_E"}
IPA = {"ONE": "w ʌ n", "TWO": "t u", "TEN": "t ɛ n", "ON": "\u00f5"}
SAMPA = {"SEE": "s i", "SHE": "S i", "IT": "I t"}


@pytest.fixture
def match(tmp_path):
    def match(model, lexicon, allow_new=False, **options):
        entries = {word: [phones] for word, phones in model.items()}
        units = lexicon_lang(tmp_path, entries, [" ".join(model)], **options).units
        given = {
            word: dict.fromkeys((tuple(phones.split()) for phones in options.split("|")), 1.0)
            for word, options in lexicon.items()
        }
        found = PhoneMatcher(units, given, "my.dict", allow_new=allow_new).entries()
        return ["|".join(map(" ".join, options)) for options in found.values()]

    return match


@pytest.mark.parametrize("allow_new", [False, True])
@pytest.mark.parametrize(
    ("model", "lexicon", "expected"),
    [
        (PLAIN, {"NUT": "N AH1 T|N AH0 T", "WON": "W AH2 N"}, ["N AH T", "W AH N"]),
        (PLAIN, {"nut": "n ah t", "[noise]": "spn", "!SIL": "sil"}, ["N AH T", "SPN", "SIL"]),
        (PLAIN, {"NUT": "N_B AH_I T_E", "OWE": "OW_S"}, ["N AH T", "OW"]),
        (PLAIN, {"nut": "n_B ah1_I t_E"}, ["N AH T"]),
        (STRESSED, {"NEW": "N UW", "UNTO": "AH N T UW"}, ["N UW1", "AH0 N T UW1"]),
        (STRESSED, {"nut": "n ah0 t"}, ["N AH0 T"]),
        (POSITIONS, {"WET": "W EH1 T", "A": "AH"}, ["W_B EH_I T_E", "AH_S"]),
        (IPA, {"NUT": "n \u02c8ʌ t", "NET": "\u02c8 n ɛ t"}, ["n ʌ t", "n ɛ t"]),
        (IPA, {"TON": "t o\u0303"}, ["t \u00f5"]),
        (SAMPA, {"SIT": "s I t", "SHEET": "S i t"}, ["s I t", "S i t"]),
    ],
)
def test_what_is_certain_is_mapped(match, model, lexicon, expected, allow_new):
    assert match(model, lexicon, allow_new) == expected


@pytest.mark.parametrize("allow_new", [False, True])
@pytest.mark.parametrize(
    ("model", "lexicon", "cause"),
    [
        (STRESSED, {"NUT": "N AH T"}, "'NUT' uses 'AH'.* AH0, AH1. Add the stress"),
        (IPA, {"NUT": "n u1", "TU": "t u4"}, "tones"),
        (IPA, {"TEN": "t ɛ n", "THEN": "T ɛ n"}, "'THEN' uses 'T'.* case"),
    ],
)
def test_what_is_in_doubt_is_refused_with_its_cause(match, model, lexicon, cause, allow_new):
    with pytest.raises(InputError, match=rf"my\.dict: .*{cause}"):
        match(model, lexicon, allow_new)


@pytest.mark.parametrize(
    ("model", "lexicon", "expected"),
    [
        (PLAIN, {"BOOK": "B UH1 K", "ONE": "W AH1 N"}, ["B UH K", "W AH N"]),
        (STRESSED, {"NUT": "N AH2 T"}, ["N AH2 T"]),
        (SAMPA, {"THEE": "T i"}, ["T i"]),
        (POSITIONS, {"NUN": "N AH K"}, ["N_B AH_I K_E"]),
    ],
)
def test_only_fine_tuning_takes_new_phones(match, model, lexicon, expected):
    assert match(model, lexicon, allow_new=True) == expected
    with pytest.raises(InputError, match=r"not trained with\. The model's phones are: "):
        match(model, lexicon)


@pytest.mark.parametrize(
    ("model", "lexicon"),
    [
        (PLAIN, IPA),
        (IPA, PLAIN),
        ({word: phones.lower() for word, phones in PLAIN.items()}, IPA),
        (PLAIN, {"JUDGE": "dʒ ʌ dʒ", "THING": "θ ɨ ŋ", "SHARE": "ʃ ɛ ə ɹ", "AWE": "ɔ"}),
    ],
)
def test_fine_tuning_refuses_another_alphabet(match, model, lexicon):
    with pytest.raises(InputError, match=r"another set.* init_from"):
        match(model, lexicon, allow_new=True)


def test_copies_of_phones_are_not_another_notation(match):
    options = {"homophone_min_count": 1, "word_initial_min_count": 1}
    assert match(PLAIN | {"TOO": "T UW", "NO": "N OW"}, {"NEW": "N UW1"}, **options) == ["N UW"]


def test_fine_tuning_with_stress_marks_keeps_the_trained_phones(tmp_path):
    def system(name, texts, lexicon, **settings):
        kaldi_dir(tmp_path / name, texts)
        data = SpeechDataModule.from_data(tmp_path / name, cache_dir=tmp_path, val_fraction=0)
        entries = {word: [phones] for word, phones in lexicon.items()}
        lang = {"lexicon": write_lexicon(tmp_path, entries, f"{name}.dict")}
        return SpeechModule.for_data(data, lang=lang, **settings).system

    old = system("old", ["ONE TWO", "TEN"], PLAIN, model={"encoder": {"dim": 16, "bottleneck": 8}})
    save_checkpoint(old, tmp_path / "old.ckpt")
    new = system("new", ["ONE UNTO", "TEN"], STRESSED, finetune_from=tmp_path / "old.ckpt")
    assert new.lang.tokens == old.lang.tokens
    assert new.lang.decode(new.lang.encode("ONE UNTO")) == "W AH N AH N T UW"
