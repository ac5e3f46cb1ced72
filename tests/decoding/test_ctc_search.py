import itertools
import math
import random
from collections import defaultdict

import numpy as np
import pytest
import torch

from lfmmi.decoding import Hypothesis, ctc_beam_search, ctc_greedy_search
from lfmmi.decoding.tokens.histories import Histories
from lfmmi.decoding.tokens.top import topk
from lfmmi.errors import InputError
from tests.decoding.toys import CONTEXTS, TableLm, assert_same, log_sum, random_log_probs

INF = math.inf


def collapse(path, blank):
    return tuple(symbol for symbol, _ in itertools.groupby(path) if symbol != blank)


def scores_of(hypotheses):
    scores = {tuple(h.tokens): h.score for h in hypotheses}
    assert list(scores.values()) == sorted((h.score for h in hypotheses), reverse=True)
    return scores


def peaks(*symbols, classes=4):
    return (8.0 * torch.eye(classes)[list(symbols)]).log_softmax(1)[None]


@pytest.mark.parametrize("frames", range(6))
@pytest.mark.parametrize("blank", range(3))
@pytest.mark.parametrize("fused", [False, True])
def test_unpruned_search_equals_enumeration(frames, blank, fused):
    log_probs = random_log_probs(frames, 1, frames, 3)
    rows, paths = log_probs[0].tolist(), defaultdict(list)
    for path in itertools.product(range(3), repeat=frames):
        paths[collapse(path, blank)].append(sum(rows[t][symbol] for t, symbol in enumerate(path)))
    lm = TableLm(random_log_probs(7, CONTEXTS, 3), blank)
    fusion = {"lm": lm, "lm_weight": 0.7, "insertion_bonus": 0.4} if fused else {}
    (found,) = ctc_beam_search(log_probs, [frames], beam_size=40, blank=blank, **fusion)
    expected = {
        labels: log_sum(scores) + fused * (0.7 * lm.sentence_score(labels) + 0.4 * len(labels))
        for labels, scores in paths.items()
    }
    assert scores_of(found) == pytest.approx(expected)


def test_an_unpruned_prefix_scores_minus_its_ctc_loss():
    log_probs = random_log_probs(0, 1, 7, 3).float()
    (found,) = ctc_beam_search(log_probs, [7], beam_size=128)
    losses = torch.nn.functional.ctc_loss(
        log_probs.transpose(0, 1).expand(-1, len(found), -1),
        torch.tensor([token for h in found for token in h.tokens]),
        [7] * len(found),
        [len(h.tokens) for h in found],
        reduction="none",
    )
    assert [h.score for h in found] == pytest.approx((-losses).tolist(), abs=1e-4)
    assert log_sum([h.score for h in found]) == pytest.approx(0, abs=1e-5)


def plain_search(rows, *, beam_size, blank=0, lm=None, lm_weight=0.3, insertion_bonus=0.0):
    """Every label extends every prefix. A prefix maps to its (blank, label) scores."""

    def lm_scores(prefix):
        return [lm_weight * s for s in lm.next_scores(prefix)] if lm else defaultdict(float)

    beam = {(): (0.0, -INF)}
    for row in rows:
        terms = defaultdict(lambda: ([-INF], [-INF]))
        for prefix, (by_blank, by_label) in beam.items():
            total, fusion = log_sum([by_blank, by_label]), lm_scores(prefix)
            terms[prefix][0].append(total + row[blank])
            for label in set(range(len(row))) - {blank}:
                repeat = prefix[-1:] == (label,)
                if repeat:
                    terms[prefix][1].append(by_label + row[label])
                gain = row[label] + fusion[label] + insertion_bonus
                terms[(*prefix, label)][1].append((by_blank if repeat else total) + gain)
        summed = {prefix: tuple(map(log_sum, pair)) for prefix, pair in terms.items()}
        beam = dict(sorted(summed.items(), key=lambda item: -log_sum(item[1]))[:beam_size])
    ended = {prefix: log_sum(pair) + lm_scores(prefix)[blank] for prefix, pair in beam.items()}
    return {prefix: score for prefix, score in ended.items() if score > -INF}


def random_case(seed):
    pick = random.Random(seed).choice
    classes = pick([1, 2, 3, 4, 7, 14])
    frames = pick([3, 12, 40])
    blank = pick(range(classes))
    log_probs = random_log_probs(seed, 3, frames, classes, scale=pick([0.3, 2, 5]))
    lm_table = random_log_probs(seed + 1, CONTEXTS, classes)
    if seed % 4 == 0:
        log_probs[log_probs < -3], lm_table[lm_table < -4] = -INF, -INF
    lengths = [pick(range(frames + 1)), frames, pick([0, 1, 2])]
    log_probs[torch.arange(frames) >= torch.tensor(lengths)[:, None]] = math.nan
    options = {
        "beam_size": pick([1, 2, 3, 4, 8]),
        "blank": blank,
        "lm": pick([None, None, TableLm(lm_table, blank)]),
        "insertion_bonus": pick([0.0, 1.5, -1.0]),
    }
    return log_probs, lengths, options


@pytest.mark.parametrize("seeds", [range(first, first + 50) for first in (0, 50, 100)], ids=str)
def test_agrees_with_a_plain_search_that_tries_every_label(seeds):
    for seed in seeds:
        log_probs, lengths, options = random_case(seed)
        found = ctc_beam_search(log_probs, lengths, **options)
        for rows, length, hypotheses in zip(log_probs.tolist(), lengths, found, strict=True):
            assert scores_of(hypotheses) == pytest.approx(plain_search(rows[:length], **options))
            for h in hypotheses:
                assert len(h.frames) == len(h.tokens)
                assert h.frames == sorted(set(h.frames) & set(range(length)))


@pytest.mark.parametrize(("classes", "frames"), [(500, 6), (3, 300)])
@pytest.mark.parametrize("fused", [False, True])
def test_agrees_with_a_plain_search_on_many_classes_and_long_histories(classes, frames, fused):
    log_probs = random_log_probs(2, 1, frames, classes)
    options = {
        "beam_size": 6,
        "lm": TableLm(random_log_probs(3, CONTEXTS, classes)) if fused else None,
    }
    (found,) = ctc_beam_search(log_probs, [frames], **options)
    assert scores_of(found) == pytest.approx(plain_search(log_probs[0].tolist(), **options))


def test_arrays_give_what_tensors_do_even_with_a_torch_lm():
    for scores, lengths, options in map(random_case, range(30)):
        expected = ctc_beam_search(scores, lengths, **options)
        assert ctc_beam_search(scores.numpy(), np.array(lengths), **options) == expected


def test_scores_may_carry_gradients_and_any_strides():
    log_probs = random_log_probs(0, 9, 2, 300).requires_grad_().transpose(0, 1)
    expected = ctc_beam_search(log_probs.detach().contiguous(), [9, 4])
    assert ctc_beam_search(log_probs, [9, 4]) == expected


def test_a_batch_equals_its_utterances_one_by_one():
    for seed in range(15):
        log_probs, lengths, options = random_case(seed)
        together = ctc_beam_search(log_probs, lengths, **options)
        for row, length, found in zip(log_probs, lengths, together, strict=True):
            assert_same(found, ctc_beam_search(row[None, :length], [length], **options)[0])


def test_tied_hypotheses_keep_their_order_beside_a_longer_utterance():
    log_probs = torch.full((2, 9, 4), math.log(0.25), dtype=torch.float64)
    together = ctc_beam_search(log_probs, [2, 9], beam_size=12)[0]
    assert_same(together, ctc_beam_search(log_probs[:1, :2], [2], beam_size=12)[0])


def test_merging_finds_what_the_best_alignment_misses():
    log_probs = torch.tensor([[[0.6, 0.4], [0.6, 0.4]]]).log()
    assert ctc_greedy_search(log_probs, [2])[0].tokens == []
    ((best,),) = ctc_beam_search(log_probs, [2], beam_size=2, n_best=1)
    assert (best.tokens, best.score) == ([1], pytest.approx(math.log(0.64)))


@pytest.mark.parametrize("beam_size", [1, 4, 50])
def test_tokens_are_timed_at_their_peaks_though_a_wide_beam_holds_them_sooner(beam_size):
    log_probs = peaks(0, 0, 0, 1, 1, 0, 0, 1, 2, 0, 0, 3)
    best = ctc_beam_search(log_probs, [12], beam_size=beam_size)[0][0]
    assert (best.tokens, best.frames) == ([1, 1, 2, 3], [3, 7, 8, 11])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_summed_in_single(dtype):
    log_probs = random_log_probs(0, 1, 60, 5).to(dtype)
    assert ctc_beam_search(log_probs, [60]) == ctc_beam_search(log_probs.float(), [60])


def test_nothing_impossible_is_returned():
    log_probs = torch.tensor([[[0.0, -INF], [-INF, 0.0]], [[0.0, -INF], [-INF, -INF]]])
    assert ctc_beam_search(log_probs, [2, 2]) == [[Hypothesis([1], 0.0, [1])], []]
    assert ctc_beam_search(log_probs[:0], []) == []
    forbids_everything = TableLm(torch.full((CONTEXTS, 2), -INF))
    assert ctc_beam_search(log_probs[:1], [2], lm=forbids_everything) == [[]]
    assert ctc_beam_search(log_probs[:1], [2], lm=forbids_everything, lm_weight=0)[0]


@pytest.mark.parametrize("blank", [0, 2])
def test_greedy_search_collapses_the_best_path(blank):
    log_probs, lengths = random_log_probs(0, 4, 30, 3), [30, 0, 1, 17]
    log_probs[torch.arange(30) >= torch.tensor(lengths)[:, None]] = math.nan
    found = ctc_greedy_search(log_probs, lengths, blank=blank)
    for rows, length, hypothesis in zip(log_probs.tolist(), lengths, found, strict=True):
        path = [row.index(max(row)) for row in rows[:length]]
        starts = [t for t, s in enumerate(path) if s != blank and path[t - 1 : t] != [s]]
        score = sum(map(max, rows[:length]))
        assert_same([hypothesis], [Hypothesis(list(collapse(path, blank)), score, starts)])
    assert ctc_greedy_search(log_probs[:1, :0], [0]) == [Hypothesis([], 0.0, [])]


@pytest.mark.parametrize("search", [ctc_greedy_search, ctc_beam_search])
def test_bad_input_is_named(search):
    log_probs = peaks(0, 1, 2).repeat(2, 1, 1)
    for lengths in [3], [3, 4], [-1, 3], [1.0, 0.5]:
        with pytest.raises(InputError, match="lengths must be 2 integers"):
            search(log_probs, lengths)
    with pytest.raises(InputError, match="batch, frames"):
        search(log_probs[0], [3])
    with pytest.raises(InputError, match="torch tensor"):
        search(log_probs.tolist(), [3, 3])
    with pytest.raises(InputError, match="blank is -1"):
        search(log_probs, [3, 3], blank=-1)
    log_probs[1, 2, 3] = math.nan
    with pytest.raises(InputError, match="nan for utterance 1"):
        search(log_probs, [3, 3])


def test_probabilities_and_bad_options_are_refused():
    with pytest.raises(InputError, match="log-probabilities"):
        ctc_beam_search(torch.full((1, 2, 20_000), 1 / 20_000), [2])
    with pytest.raises(InputError, match=r"LM's scores.*log-probabilities"):
        ctc_beam_search(peaks(1), [1], lm=TableLm(torch.full((CONTEXTS, 4), 0.25)))
    for name, value in {
        "beam_size": 0,
        "n_best": 0,
        "lm_weight": -1,
        "insertion_bonus": INF,
    }.items():
        with pytest.raises(InputError, match=name):
            ctc_beam_search(peaks(1), [1], **{name: value})


def test_parents_are_those_that_comparing_whole_histories_finds():
    pick, beam = random.Random(0), 12
    histories, labels = Histories(1, beam, 0), [()]
    for _ in range(200):
        grown = {
            (*old, new)[: len(old) + (new > 0)]: (place, new)
            for place, old in enumerate(labels)
            for new in range(3)
        }
        labels = pick.sample(sorted(grown), min(len(grown), pick.randint(9, beam)))
        moves = np.array([grown[new] for new in labels] + [(0, 0)] * (beam - len(labels)))
        sources, symbols = moves.T
        histories.advance(sources, symbols, 0)
        found, place = histories.parents(np.arange(beam) < len(labels))
        expected = [labels.index(h[:-1]) if h and h[:-1] in labels else -1 for h in labels]
        assert np.where(found, place, -1).tolist() == expected + [-1] * (beam - len(labels))


@pytest.mark.parametrize("width", [5, 191, 255, 256, 500, 1025, 5000])
@pytest.mark.parametrize("count", [1, 5, 10])
def test_the_fast_ranking_equals_a_sort(width, count):
    count = min(count, width)
    scores = random_log_probs(width, 6, width)
    scores[1], scores[2], scores[3, :-2] = scores[1].round(), -1.0, -INF
    scores[4, ::64] += 50
    expected = scores.sort(dim=1, descending=True, stable=True)
    possible = expected.values[:, :count] > -INF
    values, columns = map(torch.from_numpy, topk(scores.numpy(), count))
    assert torch.equal(values, expected.values[:, :count])
    assert torch.equal(columns[possible], expected.indices[:, :count][possible])
