"""G2P against invented spelling rules, enumeration, and a plain Kneser-Ney."""

import logging
import math
import pickle
import random
import unicodedata
from collections import Counter
from itertools import combinations_with_replacement, pairwise, product
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch

from lfmmi import load
from lfmmi.cli import g2p as command
from lfmmi.errors import InputError
from lfmmi.lang.config import LangConfig
from lfmmi.lang.g2p import G2p, alignment
from lfmmi.lang.g2p.search import best_graphones, graphone_lm
from lfmmi.lang.lang import Lang
from lfmmi.lang.lexicon import Lexicon
from lfmmi.lang.units.base import UnknownWordError
from lfmmi.models.checkpoint import load_checkpoint
from tests.commands import SMALL_ENCODER, lfmmi
from tests.lang.languages import write_lexicon

FIXTURES = Path(__file__).parents[1] / "fixtures" / "lang"


def syllables(onsets, vowels):
    return {c + v: f"{p} {q}" for (c, p), (v, q) in product(onsets.items(), vowels.items())}


# Each language is a table of syllables, which gives any word's phones without a model.
LATIN = syllables(
    {"t": "T", "s": "S", "sh": "SH", "h": "H", "x": "K S", "ll": "L", "kn": "N", "k": "K"},
    {"a": "A", "e": "E", "é": "EY", "oo": "U", "o": "O"},
) | {"ca": "K A", "co": "K O", "ce": "S E"}
LANGUAGES = {
    "latin": LATIN,
    "cyrillic": syllables(
        {"Б": "b", "Щ": "ʃ tʃ", "Ц": "t s", "Й": "j", "ЛЬ": "lʲ", "Л": "l"},
        {"А": "a", "И": "i", "Ё": "j o", "Е": "e"},  # noqa: RUF001
    ),
    "devanagari": syllables(
        {"क": "k", "म": "m", "त": "t", "क्ष": "k ʂ", "ज़": "z", "ज": "dʒ"},
        {"": "ə", "ा": "aa", "ि": "i", "ं": "ə n"},
    ),
    "hangul": {
        chr(0xAC00 + 588 * i + 28 * v + f): f"{onset} {vowel} {coda}"
        for i, onset in {0: "g", 2: "n", 11: ""}.items()
        for v, vowel in {0: "a", 2: "j a", 9: "w a"}.items()
        for f, coda in {0: "", 4: "N", 21: "NG"}.items()
    },
    "han": {
        "中": "zh o ng",
        "光": "g u a ng",
        "啊": "a",
        "大": "d a",
        "天": "t i a n",
        "你": "n i",
    },
    "buckwalter": syllables({"t": "t", "T": "tˤ", "s": "s", "S": "sˤ"}, {"a": "a", "A": "aa"}),
}


def invent(table, count):
    draw, entries = random.Random(0), {}
    while len(entries) < count:
        parts = draw.choices(list(table), k=draw.randint(1, 5))
        entries["".join(parts)] = [tuple(" ".join(table[each] for each in parts).split())]
    return entries


@pytest.mark.parametrize("name", LANGUAGES)
def test_regular_spelling_is_learnt_exactly(name):
    entries = list(invent(LANGUAGES[name], 1700).items())
    model = G2p.train(dict(entries[:1500]))
    for word, [phones] in entries[1500:]:
        forms = [unicodedata.normalize(form, word) for form in ("NFC", "NFD")]
        for form in forms + ([] if name == "buckwalter" else [word.upper(), word.lower()]):
            assert model.pronounce(form) == phones, form


@pytest.mark.slow
def test_held_out_cmudict_words(shared):
    """An eighth of the lexicon, for speed. benchmarks/g2p.py measures the whole."""
    entries = Lexicon.read(shared / "librispeech" / "lexicon.txt.gz").entries
    words = random.Random(0).sample(list(entries), 17000)
    model = G2p.train({word: entries[word] for word in words[1000:]})
    assert sum(model.pronounce(word) not in entries[word] for word in words[:1000]) < 460


def test_expected_counts_and_best_alignments_equal_enumeration():
    draw = random.Random(1)
    entries = [
        ("".join(draw.choices("abc", k=n)), tuple(draw.choices("PQ", k=draw.randint(1, 2 * n))))
        for n in [1, 2, 3, 4] * 8
    ]
    lattices, letter, _ = alignment._lattices(entries)
    probability = np.random.default_rng(0).uniform(0.1, 1, len(letter))
    found, wanted = np.zeros((2, len(letter)))
    names = {}
    for rows, arcs in lattices.items():
        alignment._add_expected_counts(arcs, probability, found)
        best = alignment._best_boundaries(arcs, np.log(probability))
        for column, row in enumerate(rows):
            word, phones = entries[row]
            ways = {}
            for cuts in combinations_with_replacement(range(len(phones) + 1), len(word) - 1):
                spans = list(pairwise([0, *cuts, len(phones)]))
                if all(b - a < len(arcs) for a, b in spans):
                    path = [arcs[b - a][i, a, column] for i, (a, b) in enumerate(spans)]
                    ways[0, *cuts, len(phones)] = path, probability[path].prod()
                    for graphone, c, (a, b) in zip(path, word, spans, strict=True):
                        assert names.setdefault(graphone, (c, phones[a:b])) == (c, phones[a:b])
            weights = [weight for _, weight in ways.values()]
            for path, weight in ways.values():
                np.add.at(wanted, path, weight / sum(weights))
            assert ways[tuple(best[:, column])][1] == pytest.approx(max(weights))
    assert len(set(names.values())) == len(names)
    np.testing.assert_allclose(found, wanted)


def kneser_ney(words, order):
    """The textbook recursion, on tuples."""
    seen = Counter(
        padded[start:end]
        for padded in (("start", *word, 0) for word in words)
        for end in range(2, len(padded) + 1)
        for start in range(max(0, end - order), end)
    )
    contexts = Counter(gram[1:] for gram in seen)
    count = {gram: contexts[gram] or n for gram, n in seen.items()}
    discounts = {}
    for n in range(1, order + 1):
        have = Counter(c for gram, c in count.items() if len(gram) == n)
        y = (have[1] + 1) / (have[1] + 2 * have[2] + 3)
        plain = {k: k - (k + 1) * y * (have[k + 1] + 1) / (have[k] + 1) for k in (1, 2, 3)}
        discounts[n] = [min(max(1.15 * d, 0.1 * k), 0.99 * k) for k, d in plain.items()]
    following = {}
    for gram, c in count.items():
        following.setdefault(gram[:-1], {})[gram[-1]] = c, discounts[len(gram)][min(c, 3) - 1]

    def probability(history, symbol):
        lower = probability(history[1:], symbol) if history else 1 / len(following[()])
        if history not in following:
            return lower
        total, freed = map(sum, zip(*following[history].values(), strict=True))
        c, discount = following[history].get(symbol, (0, 0))
        return (c - discount + freed * lower) / total

    return probability


@pytest.mark.parametrize("order", [2, 3, 8])
def test_the_search_finds_the_best_of_all_paths(order):
    draw = random.Random(order)
    words = [draw.choices(range(1, 8), range(7, 0, -1), k=draw.randint(1, 5)) for _ in range(120)]
    lm = graphone_lm(np.array([0, *(s for word in words for s in [*word, 0])]), order)
    probability = kneser_ney(words, order)
    sounded = np.array([0, 0, 1, 1, 0, 1, 1, 0])

    def score(path):
        padded = ("start", *path, 0)
        return sum(math.log(probability(padded[:i], padded[i])) for i in range(1, len(padded)))

    for length in range(1, 5):
        for spans in product([(1, 4), (4, 7), (7, 8)], repeat=length):
            every = [p for p in product(*(range(*s) for s in spans)) if sounded[list(p)].any()]
            found = tuple(best_graphones(lm, sounded, list(spans), beam=81))
            assert found in (every or [()])
            if every:
                assert score(found) == pytest.approx(max(map(score, every)), abs=1e-5)


def test_the_order_of_the_lexicon_does_not_matter():
    entries = invent(LATIN, 200)
    first, second = G2p.train(entries), G2p.train(dict(reversed(entries.items())))
    assert first.graphones == second.graphones
    assert np.array_equal(first.stream, second.stream)


def test_words_without_a_pronunciation_have_a_reason(caplog):
    entries = invent(LATIN, 300)
    entries |= {word + "'": phones for word, phones in entries.items()}
    model = G2p.train(entries | {"<unk>": [("SPN",)], "a" * 101: [("A",)], "&": [tuple("ENT")]})
    assert "does not learn from 1 entry" in caplog.text
    assert model.pronounce("&") == ("E", "N", "T")
    reasons = {"ta9": "'9' (U+0039)", "<ta>": "tag", "'": "silent", "ta" * 51: "100", "u": "'u'"}
    for word, reason in reasons.items():
        assert model.pronounce(word) == ()
        assert reason in model.why_not(word)
    with pytest.raises(InputError, match="no word"):
        G2p.train({"<unk>": [("SPN",)]})


@pytest.fixture
def lexicon(tmp_path):
    entries = {word: [" ".join(phones)] for word, [phones] in invent(LATIN, 300).items()}
    return write_lexicon(tmp_path, entries | {"té": ["O O", "A"]})


NEW = {"shacexoollatoke": "SH A S E K S U L A T O K E", "kotashetatata": "K O T A SH E T A T A T A"}
TRAINED, UNSEEN = NEW


def test_the_command(lexicon, tmp_path, capsys, caplog):
    words = tmp_path / "words.txt"
    words.write_text(f"\ufeff{TRAINED}\r\nTE\u0301 b52\r\n\r\n{TRAINED} {UNSEEN}", encoding="utf-8")
    first, second = (f"{word} {phones}" for word, phones in NEW.items())
    assert command.main([str(lexicon), str(words)]) == 1
    assert capsys.readouterr().out.splitlines() == [first, "TE\u0301 O O", "TE\u0301 A", second]
    assert "No pronunciation for 'b52'" in caplog.text
    words.write_text(f"té {UNSEEN}", encoding="utf-8")
    assert command.main([str(lexicon), str(words), "--oov-only"]) == 0
    assert capsys.readouterr().out.splitlines() == [second]


@pytest.mark.parametrize("denominator", ["phone_lm", "word_loop"])
def test_a_lang_pronounces_new_words_but_keeps_only_those_of_training(lexicon, caplog, denominator):
    caplog.set_level(logging.INFO)
    config = LangConfig(lexicon=lexicon, g2p=True, denominator=denominator)
    lang = Lang.build([f"té {TRAINED.upper()}", f"{TRAINED} b52", "té"], config)
    assert "G2P guessed 1 of the transcripts' words (40.00%" in caplog.text
    assert "lacks 1 of the transcripts' words" in caplog.text
    assert lang.numerator(TRAINED).num_arcs
    before = Lang.from_state_dict(lang.state_dict()).fingerprint
    lexicon.unlink()
    for each in (lang, Lang.from_state_dict(lang.state_dict()), pickle.loads(pickle.dumps(lang))):
        for word, phones in NEW.items():
            assert (
                each.decode(each.encode(word)) == each.decode(each.encode(word.upper())) == phones
            )
        assert each.spell("TE\u0301") == each.spell("té") and len(each.spell("té")[0]) == 2
        assert TRAINED in each.units.words and UNSEEN not in each.units.words
        assert each.fingerprint == before
        assert each.unknown_words(UNSEEN) == ([UNSEEN] if denominator == "word_loop" else [])
        with pytest.raises(UnknownWordError, match=r"'b52'.*letters"):
            each.encode("té b52")


def test_g2p_needs_phones():
    with pytest.raises(InputError, match=r"lang\.g2p is for phones"):
        Lang.build(["a b"], LangConfig(g2p=True))


def test_without_g2p_a_missing_word_is_unknown(lexicon):
    lang = Lang.build([f"té {TRAINED}", "té"], LangConfig(lexicon=lexicon))
    assert lang.unknown_words(TRAINED) == [TRAINED]


def test_the_stored_format_opens_and_a_newer_one_is_refused():
    state = torch.load(FIXTURES / "lang_g2p_format1.pt", weights_only=True)
    lang = Lang.from_state_dict(state)
    assert lang.decode(lang.encode(UNSEEN)) == NEW[UNSEEN]
    with pytest.raises(InputError, match="Upgrade"):
        G2p.from_state_dict({**state["units"]["g2p"], "format": 2})


def kaldi_dir(folder, texts):
    """Noise, since only the words matter here."""
    folder.mkdir()
    noise = np.random.default_rng(0).uniform(-0.1, 0.1, 32000)
    soundfile.write(folder / "noise.wav", noise, 16000)
    keys = [f"{folder.name}{index}" for index in range(len(texts))]
    columns = {"text": texts, "utt2spk": keys, "wav.scp": [folder / "noise.wav"] * len(texts)}
    for name, values in columns.items():
        lines = (f"{key} {value}\n" for key, value in zip(keys, values, strict=True))
        (folder / name).write_text("".join(lines), encoding="utf-8")
    return folder


@pytest.mark.slow
def test_a_checkpoint_pronounces_new_words_without_the_lexicon(lexicon, tmp_path, capsys):
    train = kaldi_dir(tmp_path / "train", [f"té {TRAINED}", TRAINED] * 2)
    val = kaldi_dir(tmp_path / "val", [f"té {UNSEEN}"])
    lfmmi(
        *("train", "data=kaldi", f"data.train={train}", f"data.val={val}", f"data.test={val}"),
        *(f"lang.lexicon={lexicon}", "lang.g2p=true", "trainer.max_epochs=1", *SMALL_ENCODER),
        *("augment.speeds=[1.0]", f"run_dir={tmp_path / 'run'}", f"cache_dir={tmp_path / 'cache'}"),
    )
    log = capsys.readouterr().err
    assert "G2P guessed 1 of the transcripts' words" in log and f": {UNSEEN}\n" in log
    assert "have words" not in log and "has words" not in log
    lexicon.unlink()
    checkpoint = tmp_path / "run" / "final.ckpt"
    system = load_checkpoint(checkpoint)
    assert set(system.word_lm.words) - {"<unk>"} == {"té", TRAINED}
    assert UNSEEN not in system.lang.units.words

    alignment = load(checkpoint).align(val / "noise.wav", UNSEEN)
    assert [each.label for each in alignment.phones if each.label != "SIL"] == NEW[UNSEEN].split()
    (tmp_path / "words.txt").write_text(f"té\n{UNSEEN}\nb52\n", encoding="utf-8")
    lfmmi("graph", checkpoint, tmp_path / "new.graph", "--words", tmp_path / "words.txt")
    out, log = capsys.readouterr()
    assert ": 2 words" in out
    assert f"G2P guessed 1 of the words of the LM: {UNSEEN}" in log and "b52" in log
