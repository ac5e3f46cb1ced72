"""The automaton against the definition of back-off and against KenLM, and its stored form."""

import math
import pickle
import random
from pathlib import Path

import numpy as np
import pytest

from lfmmi.errors import InputError
from lfmmi.files.array_file import map_arrays
from lfmmi.lm.automaton import ROOT, advance, arc_range, arc_word
from lfmmi.lm.estimate import estimate_lm
from lfmmi.lm.ngram import ArpaLm
from lfmmi.support.jit import numba
from tests.lm.plain import by_definition, random_model

FIXTURES = Path(__file__).parents[1] / "fixtures" / "eval"


@numba.njit
def step(automaton, state, word):
    return advance(automaton, state, word)


@numba.njit
def listed_words(automaton, state):
    first, end = arc_range(automaton, state)
    return [arc_word(automaton, arc) for arc in range(first, end)]


def zipf_sentences(seed, count, num_words=300):
    rng = random.Random(seed)
    words, weights = [f"w{rank}" for rank in range(num_words)], 1 / np.arange(1, num_words + 1)
    return [" ".join(rng.choices(words, weights, k=rng.randint(1, 12))) for _ in range(count)]


@pytest.mark.parametrize("seed", range(12))
def test_a_state_is_the_longest_history_that_matters(tmp_path, seed):
    rng, order = random.Random(seed), 1 + seed % 6
    table, text = random_model(rng, order, share=rng.choice([0.03, 0.3]))
    (tmp_path / "lm.arpa").write_text(text)
    lm = ArpaLm.read(tmp_path / "lm.arpa")
    contexts = {ngram[:end] for ngram in table for end in range(len(ngram))}
    longest = max(map(len, table))
    matters = contexts | {ngram for ngram in table if table[ngram][1] and len(ngram) < longest}
    states = {(): ROOT}
    for _ in range(50):
        state, history = lm.automaton.start, ("<s>",)
        for word in rng.choices("abc", k=8):
            state, cost = step(lm.automaton, state, lm.vocabulary.index(word))
            history += (word,)
            if longest == order:  # A file's empty top order takes its back-off weights with it.
                assert -cost / math.log(10) == pytest.approx(by_definition(table, history), 1e-5)
            suffix = next(history[i:] for i in range(len(history) + 1) if history[i:] in matters)
            assert states.setdefault(suffix, state) == state
    assert len(set(states.values())) == len(states)
    for history, state in states.items():
        following = {ngram[-1] for ngram in {*table, *contexts} if ngram and ngram[:-1] == history}
        found = listed_words(lm.automaton, state)
        assert found == sorted(map(lm.vocabulary.index, following))


@pytest.mark.parametrize(("order", "max_ngrams"), [(2, None), (3, 3000), (5, None), (6, 9000)])
def test_every_word_s_score_is_kenlm_s(tmp_path, order, max_ngrams):
    kenlm = pytest.importorskip("kenlm")
    text = zipf_sentences(0, 2000)
    estimate_lm(text, order, vocabulary=["<unk>"], max_ngrams=max_ngrams).write(tmp_path / "a.arpa")
    ours, theirs = ArpaLm.read(tmp_path / "a.arpa"), kenlm.Model(str(tmp_path / "a.arpa"))
    sentences = [*text[:100], *zipf_sentences(1, 200, num_words=330), ""]
    found = ours.word_log_probs(map(str.split, sentences))
    for sentence, scores in zip(sentences, found, strict=True):
        expected = [score for score, _, _ in theirs.full_scores(sentence)]
        assert scores / math.log(10) == pytest.approx(expected, abs=2e-6)


@pytest.mark.parametrize(("order", "most"), [(3, 10), (4, 12), (8, 16)])
def test_bytes_per_ngram(order, most):
    lm = estimate_lm(zipf_sentences(0, 3000), order)
    arrays = [value for value in lm.state_dict().values() if isinstance(value, np.ndarray)]
    assert sum(array.nbytes for array in arrays) <= most * sum(lm.counts)


def test_kernels_see_one_type_however_the_model_was_made():
    lm = estimate_lm(["a b"])
    copied = {
        name: value.copy() if isinstance(value, np.ndarray) else value
        for name, value in lm.state_dict().items()
    }
    others = [
        ArpaLm.from_state_dict(copied),
        ArpaLm.from_state_dict(map_arrays(FIXTURES / "word_lm_v2.lfmmi")),
        pickle.loads(pickle.dumps(lm)),
        ArpaLm.uniform(["a"]),
    ]
    assert {numba.typeof(other.automaton) for other in others} == {numba.typeof(lm.automaton)}
    assert np.shares_memory(others[0].automaton.costs, copied["costs"])


def test_stored_state_of_version_2():
    state = map_arrays(FIXTURES / "word_lm_v2.lfmmi")
    lm = ArpaLm.from_state_dict(state)
    assert (state["version"], lm.words, lm.counts) == (2, ["a", "é"], [4, 2])
    assert lm.sentence_log_prob(["a", "é"]) == pytest.approx(-0.8 * math.log(10))
    assert lm.sentence_log_prob(["é", "a"]) == pytest.approx(-1.875 * math.log(10))


@pytest.mark.parametrize("seed", range(40))
def test_a_damaged_state_is_refused_or_stays_within_its_arrays(seed):
    rng, text = np.random.default_rng(seed), zipf_sentences(0, 40, num_words=20)
    state = estimate_lm(text, 4).state_dict()
    name = sorted(set(state) - {"version", "digest", "vocabulary", "counts"})[seed % 10]
    if not isinstance(state[name], np.ndarray):
        state[name] = int(rng.choice([-1, 10**6]))
    elif seed >= 30:
        state[name] = state[name][:-1]
    else:
        state[name] = np.frombuffer(rng.bytes(state[name].nbytes), state[name].dtype)
    try:
        lm = ArpaLm.from_state_dict(state)
    except InputError as error:
        assert "damaged" in str(error)
        return
    num_states = len(lm.automaton.backoff_costs)
    for history in range(num_states):
        assert set(listed_words(lm.automaton, history)) <= set(range(lm.counts[0]))
        word = rng.integers(lm.counts[0])
        assert 0 <= step(lm.automaton, history, word)[0] < num_states
    assert lm.acceptor().dst.max() < num_states
