import gzip
import pickle
import random
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import sentencepiece

from lfmmi.errors import InputError
from lfmmi.lang.config import LangConfig
from lfmmi.lang.lang import Lang
from lfmmi.lang.lexicon import Lexicon
from lfmmi.lang.topology import Hmm
from lfmmi.lang.units.base import UnknownWordError
from lfmmi.lang.units.characters import Characters
from tests.lang.languages import lexicon_lang, through_a_checkpoint

FIXTURES = Path(__file__).parents[1] / "fixtures/lang"
TEXT = [
    "the cat sat on the mat",
    "çà et là",
    "Привет мир",
    "你好 世界",
    "ﬁne e\u0301 ½",
    "that hat",
]
PLAIN = {"A": {("AH",): 1.0, ("EY",): 1.0}, "ÉTÉ": {("EY", "T", "EY"): 1.0}}


def read(tmp_path, text, name="words.dict"):
    (tmp_path / name).write_bytes(text.encode())
    return Lexicon.read(tmp_path / name).entries


@pytest.mark.parametrize(
    "text",
    [
        "A AH\nA EY\nÉTÉ EY T EY\n",
        "\ufeffÉTÉ\tEY  T EY \r\n\r\nA\tAH\r\n A EY\r\nA AH",
        ";;; CMUdict\nA  AH\nA(2)  EY # the letter\n## Sphinx\n# note\nÉTÉ  EY T EY\n",
        "A 1.0 AH\nA 1 EY\nÉTÉ 1.0\tEY T EY #1\n",
        "A 1 AH\nA 1 EY\nÉTÉ 1 EY T EY\n",
        "A\t1\t0.2\t1.3\t0.9\tAH\nA\tEY\nÉTÉ\t1.0\t0.1\t1.0\t1.0\tEY T EY\n",
    ],
    ids=["plain", "messy", "cmudict", "lexiconp", "ones", "mfa"],
)
def test_lexicon_formats_read_alike(tmp_path, text):
    assert read(tmp_path, text) == PLAIN


def test_a_gzipped_lexicon(tmp_path):
    (tmp_path / "l.gz").write_bytes(gzip.compress("A AH\nA EY\nÉTÉ EY T EY\n".encode()))
    assert Lexicon.read(tmp_path / "l.gz").entries == PLAIN


def test_numbered_phones_and_punctuation_words(tmp_path):
    assert read(tmp_path, "A 1 2\nB 3\n") == {"A": {("1", "2"): 1.0}, "B": {("3",): 1.0}}
    assert read(tmp_path, "A 0.5 1 2\n") == {"A": {("1", "2"): 0.5}}
    assert list(read(tmp_path, "#HASH H\n;SEMI S\n(2) T\n")) == ["#HASH", ";SEMI", "(2)"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("A AH\nB\n", r"words.dict:2: 'B' has no phones"),
        ("A 0.5 AH\nB 0.5\n", r"words.dict:2: 'B' has no phones"),
        ("A 1.5 AH\n", r"words.dict:1: the probability"),
        ("A -0.7 AH\n", r"words.dict:1: the probability"),
        (";;; nothing\n", "is empty"),
    ],
)
def test_a_bad_lexicon_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


def test_random_lexicons_are_read_or_refused(tmp_path):
    rng = random.Random(0)
    fields = ["A", "a(2)", "0.5", "1", "1e9", "-1.", "#", "#1", ";;;", "é", "\t", "\n", "\n"]
    readable = 0
    for _ in range(300):
        try:
            entries = read(tmp_path, " ".join(rng.choices(fields, k=rng.randint(1, 8))))
        except InputError:
            continue
        readable += 1
        assert all(each and 0 < p <= 1 for row in entries.values() for each, p in row.items())
    assert readable > 30


def test_a_kaldi_dict_directory(shared):
    lang = Lang.build(["ONE TWO", "ELEVEN"], LangConfig(lexicon=shared / "kaldi_exp/data/dict"))
    assert lang.decode(lang.encode("TWO ELEVEN")) == "T UW SPN"
    assert (lang.unknown_words("TWO ELEVEN"), lang.replaced_words("TWO ELEVEN")) == ([], ["ELEVEN"])
    assert (lang.tokens[lang.unknown_token], lang.tokens[lang.units.silence]) == ("SPN", "SIL")


def test_a_directory_names_its_silence_and_prefers_probabilities(tmp_path):
    with pytest.raises(InputError, match="neither"):
        Lexicon.read(tmp_path)
    (tmp_path / "lexicon.txt").write_text("A x\nA y\n")
    (tmp_path / "lexiconp.txt").write_text("A 0.2 x\nA 1.0 y\n")
    (tmp_path / "optional_silence.txt").write_text("sp\n")
    lang = Lang.build(["A"], LangConfig(lexicon=tmp_path))
    assert lang.tokens == ["<blank>", "x", "y", "sp"]
    assert lang.encode("A") == [2]


def test_a_missing_word_is_counted_and_raises(tmp_path, caplog):
    lang = lexicon_lang(tmp_path, sentences=["X Y", "X Q Q", "R"])
    assert "lacks 2 of the transcripts' words (50.00%" in caplog.text
    assert "Q (2), R (1)" in caplog.text
    for compile_text in (lang.encode, lang.numerator, lang.min_frames):
        with pytest.raises(UnknownWordError, match="lexicon") as caught:
            compile_text("Q X Q R")
        assert pickle.loads(pickle.dumps(caught.value)).words == ["Q", "R"]
    with pytest.raises(InputError, match="covers no word"):
        lexicon_lang(tmp_path, sentences=["Q R"])
    with pytest.raises(InputError, match="Every transcript"):
        lexicon_lang(tmp_path, sentences=["X R"])
    with pytest.raises(InputError, match="no entry for"):
        lexicon_lang(tmp_path, unknown_word="<oov>")


def test_a_case_mismatch_is_read_as_meant_or_named(tmp_path):
    lang = lexicon_lang(tmp_path, {"<unk>": ["u"], "HI": ["h i"]}, ["hi"])
    assert lang.decode(lang.encode("hi Hi HI")) == "h i h i h i"
    with pytest.raises(InputError, match="case does not match"):
        lexicon_lang(tmp_path, {"<unk>": ["u"], "HI": ["h i"], "Bob": ["b"]}, ["hi"])
    with pytest.raises(UnknownWordError, match="in lower case"):
        Lang.build(["hi Bob"]).encode("HI")


@pytest.mark.parametrize("topology", ["chain", "ctc"])
@pytest.mark.parametrize("units", ["characters", "words", "bpe", "unigram"])
def test_text_comes_back_as_written_also_from_a_stored_lang(units, topology):
    built = Lang.build(TEXT, LangConfig(units=units), mmi=topology == "chain")
    stored = Lang.from_state_dict(through_a_checkpoint(built.state_dict()))
    for lang in (built, stored, pickle.loads(pickle.dumps(built))):
        assert lang.fingerprint == built.fingerprint
        assert lang.encode("") == []
        for text in TEXT:
            tokens = lang.encode(f" {text}\t")
            assert 0 < min(tokens) <= max(tokens) < len(lang.tokens)
            assert lang.decode([0, *tokens]) == text
            assert lang.numerator(text).min_frames == lang.min_frames(text)


def test_the_unknown_word_and_piece():
    words = Lang.build(TEXT, LangConfig(units="words", vocab_size=2), mmi=False)
    assert words.tokens == ["<blank>", "<unk>", "the"]
    assert words.encode("the cat") == [2, words.unknown_token]
    pieces = Lang.build(TEXT, LangConfig(units="bpe"), mmi=False)
    assert pieces.encode("the ca§t").count(pieces.unknown_token) == 1
    assert pieces.replaced_words("the ca§t") == ["ca§t"]
    assert Lang.build(TEXT, mmi=False).unknown_words("the ca§t") == ["ca§t"]


def train_pieces(path, **options):
    with path.open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(TEXT * 5),
            model_writer=file,
            model_type="bpe",
            vocab_size=70,
            minloglevel=2,
            num_threads=1,
            **options,
        )
    return LangConfig(sentencepiece_model=path)


def test_a_given_sentencepiece_model_splits_as_the_library_does(tmp_path):
    lang = Lang.build(TEXT, train_pieces(tmp_path / "m.model"), mmi=False)
    library = sentencepiece.SentencePieceProcessor(model_file=str(tmp_path / "m.model"))
    for text in TEXT:
        assert [token - 1 for token in lang.encode(text)] == library.encode(text)


@pytest.mark.parametrize("option", ["add_dummy_prefix", "split_by_whitespace"])
def test_pieces_that_hide_word_boundaries_are_refused(tmp_path, option):
    with pytest.raises(InputError, match=option):
        Lang.build(TEXT, train_pieces(tmp_path / "m.model", **{option: False}))


@pytest.mark.parametrize("content", [b"", b"<unk>\t0\n", None])
def test_a_bad_sentencepiece_file_is_named(tmp_path, content):
    if content is not None:
        (tmp_path / "m.model").write_bytes(content)
    with pytest.raises(InputError, match=r"m\.model"):
        Lang.build(TEXT, LangConfig(sentencepiece_model=tmp_path / "m.model"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"units": "letters"}, "lang.units"),
        ({"units": "phones"}, "lang.lexicon"),
        ({"phone_lm_order": 0}, "lang.phone_lm_order"),
        ({"silence_prob": 2}, "lang.silence_prob"),
        ({"vocab_size": 100}, "lang.units=bpe"),
        ({"units": "bpe", "vocab_size": 5}, r"at least \d\d"),
        ({"units": "unigram", "vocab_size": 5}, r"at least \d\d"),
        ({"context": "biphone"}, "LF-MMI"),
    ],
)
def test_bad_settings_are_named(options, message):
    with pytest.raises(InputError, match=message):
        Lang.build(TEXT, LangConfig(**options), mmi=False)


def test_characters_may_have_no_token_between_words():
    units = Characters(["<blank>", "一", "二"], None)
    lang = Lang(units, Hmm("ctc", 3, np.zeros(0, np.int64)), None, None)
    assert lang.encode("二 一") == [2, 1] and lang.decode([2, 1]) == "二一"
    assert units.extended(Counter(["三"]), LangConfig(), {}).tokens == [*units.tokens, "三"]
