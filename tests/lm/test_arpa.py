import math
import random
from pathlib import Path

import pytest
import torch

from lfmmi.errors import InputError
from lfmmi.files.array_file import map_arrays, save_arrays
from lfmmi.lm.ngram import ArpaLm
from tests.lm.plain import by_definition, random_model

FIXTURES = Path(__file__).parents[1] / "fixtures" / "eval"
SMALL = r"""Prose that mentions \data\
ngram 1=nr

\data\
ngram 1=4
ngram 2=2

\1-grams:
-99 <s> -0.25
-0.5 </s>
-0.4 a -0.125
-0.6 é

\2-grams:
-0.1 <s> a
-0.2 a é

\end\
"""


def read(tmp_path, text):
    (tmp_path / "lm.arpa").write_bytes(text.encode())
    return ArpaLm.read(tmp_path / "lm.arpa")


@pytest.mark.parametrize("seed", range(8))
def test_scores_follow_the_definition_through_every_stored_form(tmp_path, seed):
    rng = random.Random(seed)
    table, text = random_model(rng, 1 + seed % 4)
    lm = read(tmp_path, text)
    lm.write(tmp_path / "copy.arpa.gz")
    save_arrays(lm.state_dict(), tmp_path / "state")
    restored = ArpaLm.from_state_dict(map_arrays(tmp_path / "state"))
    sentences = [rng.choices("abc", k=rng.randrange(7)) for _ in range(40)]
    for model in (lm, ArpaLm.read(tmp_path / "copy.arpa.gz"), restored):
        for words, scores in zip(sentences, model.word_log_probs(sentences), strict=True):
            padded = ("<s>", *words, "</s>")
            expected = [by_definition(table, padded[: end + 1]) for end in range(1, len(padded))]
            assert scores / math.log(10) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("text", [SMALL, "\ufeff" + SMALL.replace("\n", " \r\n")])
def test_small_file(tmp_path, text):
    lm = read(tmp_path, text)
    assert (lm.order, lm.words, lm.unknown_word) == (2, ["a", "é"], None)
    assert lm.sentence_log_prob(["a", "é"]) == pytest.approx(-0.8 * math.log(10))
    assert lm.sentence_log_prob(["a", "missing"]) == -math.inf
    assert lm.word_log_probs([]) == []


@pytest.mark.parametrize("count", [4, 5])
@pytest.mark.parametrize("after", ["-99 <s> -0.25", "-0.6 é"])
def test_a_copy_of_the_start_s_line_does_not_replace_the_end(tmp_path, caplog, count, after):
    text = SMALL.replace(after, f"{after}\n-99 </s> -0.25").replace("1=4", f"1={count}")
    assert read(tmp_path, text).digest == read(tmp_path, SMALL).digest
    assert "</s> is listed twice" in caplog.text


def test_an4(shared):
    lm = ArpaLm.read(shared / "an4/etc/an4.lm")
    assert lm.sentence_log_prob([]) == 0
    assert "NOVEMBER" not in lm.words
    assert lm.sentence_log_prob(["NOVEMBER"]) == lm.sentence_log_prob([lm.unknown_word])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\n\\data\\", "", "not an ARPA file"),
        ("\\end\\", "", "stops before"),
        ("ngram 2=2", "ngram 2=999999999999", "and the limit is 1,000,000,000"),
        ("ngram 2=2", "ngram 2=9", "promises 9 2-grams, and there are 2"),
        ("ngram 2=2", "ngram 2=1", ":16: the header promises 1 2-grams, and there are more"),
        ("-0.2 a é", "-0.2 a b", ":16: 'b' is not among"),
        ("-0.2 a é", "-0.2 <s> a", ":16: '<s> a' is listed twice"),
        ("-0.6 é", "0.6 é", ":12: expected a log10"),
        ("-0.6 é", "nan é", ":12: expected a log10"),
        ("-0.6 é", "-0,6 é", ":12: expected a log10"),
        ("-0.6 é", "-0.6 a", ":12: 'a' is listed twice"),
        ("</s>", "</S>", "</s> is not among"),
    ],
)
def test_faults_are_named(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, SMALL.replace(old, new))


def test_damaged_files_give_our_error_or_a_usable_model(tmp_path):
    rng = random.Random(0)
    refused = 0
    for _ in range(300):
        at = rng.randrange(len(SMALL))
        tail = rng.choice(["", rng.choice("\n 0-\\xe") + SMALL[at + rng.randrange(3) :]])
        try:
            assert not math.isnan(read(tmp_path, SMALL[:at] + tail).sentence_log_prob(["a"]))
        except InputError:
            refused += 1
    assert refused > 150


@pytest.mark.parametrize("cached", [False, True])
def test_stored_state_of_version_1(monkeypatch, cached):
    if cached:
        monkeypatch.setattr("lfmmi.lm.ngram._MIN_NGRAMS_TO_CACHE", 0)
    state = torch.load(FIXTURES / "word_lm_v1.pt", weights_only=True)
    score = ArpaLm.from_state_dict(state).sentence_log_prob(["a", "é"])
    assert score == pytest.approx(-0.8 * math.log(10))
    with pytest.raises(InputError, match="Upgrade"):
        ArpaLm.from_state_dict({**state, "version": 3})
    state["levels"][1][0][-1] = 10**6
    with pytest.raises(InputError, match="damaged"):
        ArpaLm.from_state_dict(state)


@pytest.mark.parametrize("seed", range(6))
def test_any_words_numbers_and_spacing_are_read_across_blocks(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr("lfmmi.files.text._BLOCK", rng.choice([40, 300, 1 << 16]))
    # Words that share their first 32 bytes, look like numbers, or hold a no-break space.
    stems = ["", "x" * 30, "x" * 31, "я" * 16, "-1.", "a\u00a0", "\\"]
    ends = ["".join(rng.choices("ab1é語", k=rng.randint(1, 3))) for _ in range(400)]
    words = sorted({"<s>", "</s>", "x" * 32, *(rng.choice(stems) + end for end in ends)})
    pairs = sorted({tuple(rng.choices(words, k=2)) for _ in range(300)})
    rng.shuffle(pairs)
    table, rows = {}, {}
    lines = ["\\data\\", f"ngram 1={len(words)}", f"ngram 2={len(pairs)}"]
    for n, ngrams in enumerate([[(word,) for word in words], pairs], 1):
        lines.append(f"\\{n}-grams:")
        for ngram in ngrams:
            style = rng.choice([".0f", ".7g", ".3e", ".40f"])
            numbers = [format(rng.uniform(-9, 0), style) for _ in range(rng.randint(1, 2))]
            table[ngram] = [*map(float, numbers[: 3 - n]), 0][:2]  # A 2-gram cannot back off.
            lines += [" "] * (rng.random() < 0.1)
            lines.append(rng.choice([" ", "\t", " \t "]).join([numbers[0], *ngram, *numbers[1:]]))
            rows[ngram] = len(lines)
    lm = read(tmp_path, "\n".join([*lines, "\\end\\"]))
    assert lm.counts == [len(words), len(pairs)]
    for n in (1, 2):
        for ids, *weights in zip(*lm.ngrams(n), strict=True):
            expected = table[tuple(lm.vocabulary[i] for i in ids)]
            assert [weight / math.log(10) for weight in weights] == pytest.approx(expected, 1e-6)

    row = rows[rng.choice(pairs)]
    for line, message in [("-1 <s>", "expected a log10"), (f"-1 <s> {'x' * 40}", "'x+' is not")]:
        with pytest.raises(InputError, match=f":{row}: {message}"):
            read(tmp_path, "\n".join([*lines[: row - 1], line, "?", *lines[row:], "\\end\\"]))
