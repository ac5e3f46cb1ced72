import json
import math
from itertools import product

import numpy as np
import pytest
import torch

from lfmmi.graphs.fst_operations import from_arcs
from lfmmi.graphs.graph import graph_from_fst
from lfmmi.lang.config import LangConfig
from lfmmi.lang.lang import Lang
from lfmmi.lang.topology import Hmm, choose_biphones
from lfmmi.losses.likelihood import log_likelihood
from tests.lang.languages import AMBIGUOUS, lexicon_lang, paths, tokens_of, ways_to_say

every_shape = pytest.mark.parametrize(
    ("topology", "context"), list(product(["chain", "ctc"], ["monophone", "biphone"]))
)


def sentences(words, longest):
    return [" ".join(each) for n in range(longest + 1) for each in product(words, repeat=n)]


def total(graphs, scores):
    batch = scores.expand(len(graphs), -1, -1)
    lengths = torch.full([len(graphs)], scores.shape[1])
    return log_likelihood(batch, lengths, graphs, backend="reference").logsumexp(0).item()


def random_scores(lang, frames):
    generator = torch.Generator().manual_seed(0)
    return torch.randn(1, frames, lang.num_classes, dtype=torch.float64, generator=generator)


@every_shape
@pytest.mark.parametrize(("order", "smoothing"), [(1, True), (4, True), (4, False)])
def test_a_numerator_is_the_denominators_paths_for_its_text_once_each(
    tmp_path, topology, context, order, smoothing
):
    options = {"phone_lm_order": order, "phone_lm_smoothing": smoothing}
    lang = lexicon_lang(tmp_path, topology=topology, context=context, **options)
    assert (len(lang.hmm.biphones) > 0) == (context == "biphone")
    everything = paths(lang.denominator(), 5)
    assert {len(weights) for weights in everything.values()} == {1}
    spoken = {columns: tokens_of(lang, columns) for columns in everything}
    assert None not in spoken.values()
    for text in sentences(AMBIGUOUS, 2):
        ways = ways_to_say(lang, AMBIGUOUS, text)
        found = paths(lang.numerator(text), 5)
        assert found.keys() == {columns for columns in everything if spoken[columns] in ways}
        assert found or not smoothing or lang.min_frames(text) > 5
        for columns, weights in found.items():
            assert weights == pytest.approx(everything[columns], abs=1e-5)


@every_shape
def test_the_smoothed_denominator_has_all_that_the_topology_allows(tmp_path, topology, context):
    lang = lexicon_lang(tmp_path, topology=topology, context=context)
    every = product(range(lang.num_classes), repeat=3)
    allowed = {columns for columns in every if tokens_of(lang, columns) is not None}
    assert paths(lang.denominator(), 3).keys() == allowed


@every_shape
@pytest.mark.parametrize("smoothing", [True, False])
def test_posteriors_sum_to_one(tmp_path, topology, context, smoothing):
    text = ["A B A", "B B", "A", "B A A B", "A A B", ""] * 8
    options = {"topology": topology, "context": context, "phone_lm_smoothing": smoothing}
    lang = lexicon_lang(tmp_path, {"A": ["a"], "B": ["b"]}, text, silence_phone=None, **options)
    scores = random_scores(lang, 5)
    numerators = [lang.numerator(each) for each in sentences("AB", 5)]
    assert total(numerators, scores) == pytest.approx(total([lang.denominator()], scores), abs=1e-6)


def test_plain_ctc_probabilities_sum_to_one():
    lang = Lang.build(["A B"], LangConfig(units="words", unknown_word=None), mmi=False)
    numerators = [lang.numerator(each) for each in sentences("AB", 4)]
    assert total(numerators, random_scores(lang, 4).log_softmax(2)) == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("topology", ["chain", "ctc"])
def test_characters_keep_word_boundaries_apart(topology):
    lang = Lang.build(["ab a", "b"], LangConfig(topology=topology))
    found = [paths(lang.numerator(text), 4).keys() for text in ("ab", "a b", "ba", "")]
    assert all(found)
    assert sum(map(len, found)) == len(set().union(*found))


@every_shape
def test_min_frames_is_the_shortest_path(tmp_path, topology, context):
    for lang, words in [
        (lexicon_lang(tmp_path, topology=topology, context=context), AMBIGUOUS),
        (Lang.build(["aa b"], LangConfig(topology=topology, context=context)), ["aa", "ab", "b"]),
    ]:
        for text in sentences(words, 3):
            assert lang.min_frames(text) == lang.numerator(text).min_frames


def test_min_frames_of_plain_ctc_is_that_of_its_target(tmp_path):
    (tmp_path / "lexicon").write_text("X a a b\nX b\n")
    lang = Lang.build(["X"], LangConfig(lexicon=tmp_path / "lexicon"), mmi=False)
    assert lang.min_frames("X") == lang.numerator("X").min_frames == 4


@every_shape
def test_a_state_is_entered_by_one_column_and_loops_on_one(tmp_path, topology, context):
    graph = lexicon_lang(tmp_path, topology=topology, context=context).denominator()
    # A token that follows itself is a second loop, on the entering column.
    for state in range(1, graph.num_states):
        entering = set(graph.label[(graph.dst == state) & (graph.src != state)])
        loops = set(graph.label[(graph.dst == state) & (graph.src == state)])
        assert len(entering) <= 1
        assert len(entering | loops) <= 2


def test_rare_biphones_share_a_unit_that_has_enough_data():
    counts = {(0, 1): 50, (1, 1): 6, (2, 1): 7, (0, 2): 30, (1, 2): 20, (2, 2): 1, (2, 0): 99}
    pairs = sorted(counts)
    codes = np.array([3 * left + token for left, token in pairs])
    own = choose_biphones(codes, np.array([counts[pair] for pair in pairs]), 3, 10)
    assert [divmod(code, 3) for code in own.tolist()] == [(0, 1), (0, 2)]


def test_the_ctc_topology_gives_k2s_denominator_totals(shared):
    folder = shared / "reference/k2"
    bigram = np.load(folder / "mmi_bigram.npy")
    size = len(bigram)
    arcs = [(h, p, p, 0, bigram[h, p]) for h in range(size) for p in range(1, size)]
    hmm = Hmm("ctc", size, np.zeros(0, np.int64))
    graph = graph_from_fst(hmm.expand(from_arcs(arcs, bigram[:, 0])), "bigram")
    lengths = torch.tensor(json.loads((folder / "mmi_cases.json").read_text())["lengths"])
    scores = torch.tensor(np.load(folder / "mmi_log_probs.npy"), dtype=torch.float64)
    scores.requires_grad_()
    totals = log_likelihood(scores, lengths, graph, backend="reference")
    totals.sum().backward()
    np.testing.assert_allclose(totals.detach(), np.load(folder / "mmi_den_tot.npy"), atol=1e-5)
    np.testing.assert_allclose(scores.grad, np.load(folder / "mmi_den_grad.npy"), atol=1e-5)


def test_every_an4_sentence_of_known_words_has_a_path_by_default(shared):
    def read(name):
        lines = (shared / f"an4/etc/an4_{name}.transcription").read_text().splitlines()
        return [" ".join(word for word in line.split()[:-1] if word[0] != "<") for line in lines]

    def impossible(lang):
        known = [text for text in read("test") if not lang.unknown_words(text)]
        return sum(lang.numerator(text).final.max(initial=-math.inf) == -math.inf for text in known)

    lexicon = shared / "an4/etc/an4.dic"
    smoothed = Lang.build(read("train"), LangConfig(lexicon=lexicon))
    sparse = Lang.build(read("train"), LangConfig(lexicon=lexicon, phone_lm_smoothing=False))
    assert impossible(smoothed) == 0 < impossible(sparse)
    assert smoothed.denominator().num_arcs < 2 * sparse.denominator().num_arcs
