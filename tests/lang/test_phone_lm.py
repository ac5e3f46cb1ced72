import math
from collections import Counter

import numpy as np
import pytest

from lfmmi.errors import InputError
from lfmmi.graphs.fst_file import read_fst
from lfmmi.lang.config import LangConfig
from lfmmi.lang.grammar.phone_lm import PhoneLm
from lfmmi.lang.grammar.token_counts import TokenCounts, sample_streams
from lfmmi.lang.lang import Lang
from tests.lang.languages import SENTENCES, lexicon_lang

# States, arcs and log-likelihood of `chain-est-phone-lm --num-extra-lm-states=50`, Kaldi 5.5.1172.
KALDI_WITH_50_EXTRA = {"e2e": (160, 393, -13537.67), "reg": (162, 407, -3219.04)}


def estimate(sequences, order=4, extra_states=2000, smoothed=False):
    stream = np.array([token for sequence in sequences for token in (*sequence, 0)])
    counts = TokenCounts.count([stream], order, int(stream.max()) + 1)
    return PhoneLm.estimate(counts, extra_states, smoothed)


def log_prob(lm, sequence):
    state, total = 0, 0.0
    for token in sequence:
        state, weight = lm.arcs(state)[token]
        total += weight
    return total - float(lm.fst.final_cost[state])


def read_sequences(path):
    return [tuple(map(int, line.split()[1:])) for line in path.read_text().splitlines()]


def markov_sequences(seed):
    """Sequences over three tokens, where each token depends on the four before it."""
    random = np.random.default_rng(seed)
    table = random.dirichlet([0.2, 0.5, 0.5, 0.5], (4,) * 4)
    sequences = []
    for _ in range(150):
        tokens = [0, 0, 0, 0]
        while len(tokens) < 30 and (token := random.choice(4, p=table[tuple(tokens[-4:])])):
            tokens.append(int(token))
        sequences.append(tuple(tokens[4:]))
    return sequences


@pytest.mark.parametrize("name", ["e2e", "reg"])
def test_unsmoothed_probabilities_are_kaldis(shared, name):
    folder = shared / "kaldi_exp/exp" / name
    sequences = read_sequences(folder / "phone_lm_input.int")
    lm, fst = estimate(sequences), read_fst(folder / "phone_lm.fst")
    for sequence in set(sequences):
        state, cost = fst.start, 0.0
        for token in sequence:
            (arc,) = np.flatnonzero((fst.src == state) & (fst.ilabel == token))
            state, cost = fst.dst[arc], cost + float(fst.cost[arc])
        assert log_prob(lm, sequence) == pytest.approx(-cost - fst.final_cost[state], abs=1e-4)


@pytest.mark.parametrize("name", ["e2e", "reg"])
def test_a_budget_does_as_well_as_kaldis(shared, name):
    sequences = read_sequences(shared / "kaldi_exp/exp" / name / "phone_lm_input.int")
    lm = estimate(sequences, extra_states=50)
    states, arcs, likelihood = KALDI_WITH_50_EXTRA[name]
    assert lm.fst.num_states <= states
    assert len(lm.fst.src) <= arcs
    assert sum(log_prob(lm, each) for each in sequences) == pytest.approx(likelihood, rel=0.01)


@pytest.mark.parametrize("order", [1, 2, 3, 4, 5])
def test_with_no_budget_it_is_the_maximum_likelihood_ngram(order):
    sequences = markov_sequences(order)
    padded = [(*[0] * (order - 1), *sequence, 0) for sequence in sequences]
    ngrams = Counter(each[i : i + order] for each in padded for i in range(len(each) - order + 1))
    histories = Counter(ngram[:-1] for ngram in ngrams.elements())
    wanted = sum(count * math.log(count / histories[ngram[:-1]]) for ngram, count in ngrams.items())
    lm = estimate(sequences, order)
    assert sum(log_prob(lm, each) for each in sequences) == pytest.approx(wanted, rel=1e-6)


@pytest.mark.parametrize("smoothed", [True, False])
def test_a_larger_budget_buys_likelihood_and_every_state_sums_to_one(smoothed):
    sequences = markov_sequences(0)
    basic = estimate(sequences, 5, 0, smoothed).fst.num_states
    likelihoods = []
    for budget in (0, 4, 12, 40):
        lm = estimate(sequences, 5, budget, smoothed)
        a = lm.fst
        assert a.num_states <= basic + budget
        sums = np.bincount(a.src, np.exp(-a.cost), a.num_states) + np.exp(-a.final_cost)
        np.testing.assert_allclose(sums[[0, *a.dst]], 1, atol=1e-6)
        likelihoods.append(sum(log_prob(lm, each) for each in sequences))
    assert (np.diff(likelihoods) > 0).all()


def test_smoothing_keeps_no_history_that_tells_nothing():
    random = np.random.default_rng(0)
    sequences = [random.integers(1, 40, random.geometric(0.05)) for _ in range(100)]
    assert estimate(sequences, smoothed=True).fst.num_states == 40


def test_counts_do_not_depend_on_where_a_stream_is_cut():
    whole = TokenCounts.count([np.array([1, 2, 0, 0, 2, 1, 1, 0])], 4, 3)
    cut = TokenCounts.count([np.array([1, 2, 0]), np.array([0]), np.array([2, 1, 1, 0])], 4, 3)
    assert whole.ngrams.tolist() == cut.ngrams.tolist()
    assert whole.counts.tolist() == cut.counts.tolist()


def test_pronunciations_and_silence_are_drawn_by_their_probabilities(tmp_path):
    (tmp_path / "lexiconp.txt").write_text("X 1.0 a\nX 0.25 b\n")
    config = LangConfig(lexicon=tmp_path, silence_prob=0.3, edge_silence_prob=0.9)
    lang = Lang.build(["X"], config)
    (stream,) = sample_streams(["X X X X"] * 2000, lang.units, config)
    share = dict(zip(lang.tokens, np.bincount(stream) / 2000, strict=True))
    assert share == pytest.approx({"<blank>": 1, "a": 3.2, "b": 0.8, "SIL": 2.7}, abs=0.06)


def test_the_order_of_the_transcripts_does_not_matter(tmp_path):
    forward, backward = (lexicon_lang(tmp_path, sentences=SENTENCES[::step]) for step in (1, -1))
    assert forward.fingerprint == backward.fingerprint
    assert forward.fingerprint != lexicon_lang(tmp_path, silence_prob=0.9).fingerprint


def test_a_model_too_large_to_hold_is_refused():
    with pytest.raises(InputError, match="phone_lm_order"):
        Lang.build(["abcdefghij"], LangConfig(phone_lm_order=20))
    with pytest.raises(InputError, match="fewer units"):
        Lang.build([" ".join(map(str, range(8000)))], LangConfig(units="words"))
