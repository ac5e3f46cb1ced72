import itertools
import math
import random

import pytest
import torch

from lfmmi.decoding import Hypothesis, transducer_beam_search, transducer_greedy_search
from lfmmi.errors import InputError
from tests.decoding.plain_transducer import plain_search
from tests.decoding.toys import (
    CONTEXTS,
    TableLm,
    TableScorer,
    assert_same,
    context_of,
    log_sum,
    random_log_probs,
    transducer_alignments,
    transducer_path_score,
)

INF = math.inf
UNPRUNED = {"valid_eos_max_logit_delta": INF, "local_eos_threshold": -INF, "margin": INF}


def search(tables, lengths, **options):
    return transducer_beam_search(TableScorer(), tables.flatten(2), lengths, **options)


def search_rows(*rows, **options):
    """Search one utterance whose frames score `rows`, whatever the history."""
    tables = torch.tensor(rows, dtype=torch.float64)[None, :, None].expand(-1, -1, CONTEXTS, -1)
    return search(tables, [len(rows)], **options)[0]


def every_alignment(tables, max_labels):
    """Map each sequence of labels 1 and 2 to its {times: score}."""
    rows = tables.tolist()
    return {
        labels: {
            times: transducer_path_score(
                len(rows), labels, times, lambda t, n, at=labels: rows[t][context_of(at[:n], 0)]
            )
            for times in transducer_alignments(len(rows), count)
        }
        for count in range(max_labels + 1)
        for labels in itertools.product([1, 2], repeat=count)
    }


@pytest.mark.parametrize("frames", range(1, 6))
@pytest.mark.parametrize("fused", [False, True])
def test_unpruned_search_equals_enumeration(frames, fused):
    tables = random_log_probs(frames, 1, frames, CONTEXTS, 3)
    lm = TableLm(random_log_probs(9, CONTEXTS, 3))
    fusion = {"lm": lm, "lm_weight": 0.7, "insertion_bonus": 0.4} if fused else {}
    (found,) = search(tables, [frames], beam_size=31, max_labels=4, **UNPRUNED, **fusion)
    expected = {
        labels: log_sum(paths.values())
        + fused * (0.7 * lm.sentence_score(labels) + 0.4 * len(labels))
        for labels, paths in every_alignment(tables[0], 4).items()
    }
    assert [tuple(h.tokens) for h in found] == sorted(expected, key=expected.get, reverse=True)
    assert {tuple(h.tokens): h.score for h in found} == pytest.approx(expected)


def test_without_merging_each_sequence_gets_its_best_alignment():
    tables = random_log_probs(0, 1, 3, CONTEXTS, 3)
    (found,) = search(tables, [3], beam_size=200, max_labels=3, merge=False, **UNPRUNED)
    expected = every_alignment(tables[0], 3)
    assert len(found) == len(expected)
    for hypothesis in found:
        paths = expected[tuple(hypothesis.tokens)]
        assert tuple(hypothesis.frames) == max(paths, key=paths.get)
        assert hypothesis.score == pytest.approx(max(paths.values()))


def random_case(seed):
    """Tables, lengths and options. A third of the cases are on a coarse grid, and full of ties."""
    pick = random.Random(seed).choice
    classes = pick([2, 3, 4, 6, 9])
    blank = pick([0, 0, classes - 1, classes // 2])
    tables = random_log_probs(seed, 4, 6, CONTEXTS, classes, scale=pick([0.5, 2, 4]))
    lm_table = random_log_probs(seed + 1, CONTEXTS, classes)
    options = {
        "beam_size": pick([1, 2, 3, 5]),
        "n_best": pick([None, 1, 20]),
        "blank": blank,
        "eos": pick([None, (blank + 1) % classes]),
        "max_labels": pick([None, 0, 2, 5, 5]),
        "merge": pick([True, True, False]),
        "force_eos_in_top_k": pick([True, False]),
        "force_last_chunk_eoc_in_top_k": pick([True, False]),
        "combine_eos_and_eoc_strategy": pick(["higher", "lower"]),
        "valid_eos_max_logit_delta": pick([1.0, 5.0, INF]),
        "local_eos_threshold": pick([-2.0, -100.0, -100.0]),
        "margin": pick([0.0, 3.0, INF]),
        "length_normalization": pick([0.0, 0.0, 0.8]),
        "lm_weight": pick([0.0, 0.5]),
        "insertion_bonus": pick([0.0, 0.0, 1.0, -0.5]),
    }
    if seed % 3 == 0:
        # Merged scores leave the grid, and whether they then tie would hang on rounding.
        tables, lm_table, options["merge"] = tables.round(), lm_table.round(), False
    if pick([True, False, False]):
        tables[tables < -3], lm_table[lm_table < -4] = -INF, -INF
    options["lm"] = pick([None, TableLm(lm_table, blank)])
    return tables, [pick(range(7)) for _ in range(4)], options


@pytest.mark.parametrize(
    "seeds", [range(first, first + 50) for first in range(0, 300, 50)], ids=str
)
def test_agrees_with_a_plain_search_under_every_option(seeds):
    for seed in seeds:
        tables, lengths, options = random_case(seed)
        found = search(tables, lengths, **options)
        for table, length, hypotheses in zip(tables, lengths, found, strict=True):
            assert_same(hypotheses, plain_search(table[:length].tolist(), **options))
            assert all(math.isfinite(h.score) for h in hypotheses)


@pytest.mark.parametrize(("frames", "classes", "rounded"), [(90, 3, False), (5, 300, True)])
def test_agrees_with_a_plain_search_on_long_histories_and_many_classes(frames, classes, rounded):
    tables = random_log_probs(1, 1, frames, CONTEXTS, classes, scale=1.0)
    tables = tables.round() if rounded else tables
    options = {"beam_size": 5, "merge": not rounded, "n_best": 20}
    assert_same(search(tables, [frames], **options)[0], plain_search(tables[0].tolist(), **options))


def test_a_batch_equals_its_utterances_one_by_one_whatever_pads_it():
    for seed in range(15):
        tables, lengths, options = random_case(seed)
        alone = [
            search(t[None, :n], [n], **options)[0] for t, n in zip(tables, lengths, strict=True)
        ]
        tables[torch.arange(6) >= torch.tensor(lengths)[:, None]] = math.nan
        for together, expected in zip(search(tables, lengths, **options), alone, strict=True):
            assert_same(together, expected)


def test_fewer_symbols_than_the_list_holds():
    found = search_rows([-1.0, -2.0], beam_size=8, margin=INF, max_labels=2)
    assert [(h.tokens, h.score) for h in found] == [([], -1), ([1], -3), ([1, 1], -5)]
    assert search_rows([0.0], [0.0]) == [Hypothesis([], 0.0, [])]


def test_a_final_blank_below_the_list_ends_its_hypothesis_only_if_forced():
    rows = [-0.5, -3, -3, -3, -3], [-4.0, -1, -2, -2, -2]
    forced = search_rows(*rows, beam_size=1, force_last_chunk_eoc_in_top_k=True)
    assert forced == [Hypothesis([], -4.5, [])]
    left_out = search_rows(*rows, beam_size=1, force_last_chunk_eoc_in_top_k=False)
    assert left_out == [Hypothesis([], -0.5, [], finished=False)]


def test_an_end_symbol_below_the_list_ends_its_hypothesis_only_if_forced():
    rows = [-0.5, -2, -2, -2, -3.0], [-9.0, -1, -1, -1, -INF]
    options = {"beam_size": 1, "eos": 4}
    assert search_rows(*rows, **options, force_eos_in_top_k=True) == [Hypothesis([], -3.0, [])]
    assert not search_rows(*rows, **options, force_eos_in_top_k=False)[0].finished


@pytest.mark.parametrize("forced", [False, True])
def test_a_forced_ending_displaces_the_worst_extension(forced):
    # Label 1 is last in the second frame's list, and counts only through its merge.
    rows = [-1.0, -1, -9, -9, -9, -50], [-1.0, -8.5, -7, -8, -20, -50]
    found = search_rows(*rows, beam_size=2, eos=5, force_eos_in_top_k=forced)
    expected = -3.0 if forced else log_sum([-3.0, -10.5])
    assert found[1] == Hypothesis([1], pytest.approx(expected), [0])


@pytest.mark.parametrize(("strategy", "score"), [("higher", -1.0), ("lower", -2.0)])
@pytest.mark.parametrize("row", [[-1.0, -INF, -2.0], [-2.0, -INF, -1.0]])
def test_two_valid_endings_are_never_added(strategy, score, row):
    found = search_rows(row, eos=2, combine_eos_and_eoc_strategy=strategy)
    assert found == [Hypothesis([], score, [])]


def test_the_lower_ending_must_itself_be_valid():
    found = search_rows([-1.0, -INF, -7.0], eos=2, combine_eos_and_eoc_strategy="lower")
    assert found == [Hypothesis([], -1.0, [])]


@pytest.mark.parametrize("by_eos", [False, True])
@pytest.mark.parametrize(
    ("ending", "options", "finishes"),
    [
        (-6.0, {}, False),
        (-5.999, {}, True),
        (-100.0, {"valid_eos_max_logit_delta": INF}, False),
        (-99.999, {"valid_eos_max_logit_delta": INF}, True),
    ],
)
def test_both_thresholds_are_strict_even_when_forced(by_eos, ending, options, finishes):
    row = [-INF, -1, -1, -1, ending] if by_eos else [ending, -1, -1, -1, -INF]
    (found,) = search_rows(
        row, beam_size=1, eos=4, max_labels=0, force_eos_in_top_k=True, **options
    )
    assert found.finished == finishes


def test_the_margin_is_strict():
    assert [h.tokens for h in search_rows([-1.0, -4.0])] == [[]]
    assert [h.tokens for h in search_rows([-1.0, -3.999])] == [[], [1]]


def test_an_ending_is_judged_before_merging_and_against_its_own_parent():
    # [1] ends 5.5 below the first step's best, but is its own parent's best extension.
    found = search_rows([-0.5, -5.5], margin=INF, max_labels=1, valid_eos_max_logit_delta=1.0)
    assert [(h.tokens, h.score) for h in found] == [([], -0.5), ([1], -6.0)]


def test_ties_go_to_the_lower_token_then_the_lower_parent():
    found = search_rows([-1.0, -1.0, -1.0], beam_size=3, n_best=9, max_labels=2, margin=INF)
    assert [h.tokens for h in found] == [[], [1], [2], [1, 1], [2, 1], [1, 2]]


@pytest.mark.parametrize(("blank", "frame"), [(0, 0), (1, 1)])
def test_a_tied_merge_keeps_the_lower_symbols_times(blank, frame):
    found = search_rows([-1.0, -1.0], [-1.0, -1.0], blank=blank, max_labels=1)
    assert found[1] == Hypothesis([1 - blank], pytest.approx(math.log(2) - 3), [frame])


def test_length_normalisation_changes_the_order_and_not_the_scores():
    options = {"max_labels": 1, "margin": INF}
    plain = search_rows([-4.0, -0.5], **options)
    assert [h.tokens for h in plain] == [[], [1]]
    assert search_rows([-4.0, -0.5], length_normalization=1.0, **options) == plain[::-1]


def test_zero_frames_and_an_empty_batch():
    tables = torch.zeros(2, 0, CONTEXTS, 3)
    assert search(tables, [0, 0]) == [[Hypothesis([], 0.0, [])]] * 2
    assert search(tables[:0], []) == []
    greedy = transducer_greedy_search(TableScorer(), tables.flatten(2), [0, 0])
    assert greedy == [Hypothesis([], 0.0, [])] * 2


def plain_greedy(tables, eos, max_labels):
    labels, times, score, frame = [], [], 0.0, 0
    while frame < len(tables):
        row = tables[frame][context_of(labels, 0)]
        symbol = row.index(max(row))
        if symbol not in (0, eos) and len(labels) == max_labels:
            return Hypothesis(labels, score, times, finished=False)
        score += row[symbol]
        if symbol == eos:
            break
        if symbol:
            labels.append(symbol)
            times.append(frame)
        else:
            frame += 1
    return Hypothesis(labels, score, times)


@pytest.mark.parametrize("eos", [None, 2])
@pytest.mark.parametrize("max_labels", [0, 3, 50])
def test_greedy_search_agrees_with_a_plain_one(eos, max_labels):
    tables, lengths = random_log_probs(3, 12, 7, CONTEXTS, 3), [7, 0, 1, 4] * 3
    tables[torch.arange(7) >= torch.tensor(lengths)[:, None]] = math.nan
    found = transducer_greedy_search(
        TableScorer(), tables.flatten(2), lengths, eos=eos, max_labels=max_labels
    )
    rows = zip(tables.tolist(), lengths, strict=True)
    assert_same(found, [plain_greedy(table[:n], eos, max_labels) for table, n in rows])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"beam_size": 0}, "beam_size"),
        ({"beam_size": None}, "beam_size"),
        ({"n_best": 0}, "n_best"),
        ({"blank": 3}, "blank is 3"),
        ({"eos": 0}, "both 0"),
        ({"eos": 3}, "eos is 3"),
        ({"max_labels": -1}, "max_labels"),
        ({"combine_eos_and_eoc_strategy": "sum"}, "higher"),
        ({"margin": -1}, "margin"),
        ({"valid_eos_max_logit_delta": math.nan}, "valid_eos"),
        ({"local_eos_threshold": math.nan}, "local_eos"),
        ({"length_normalization": INF}, "length_norm"),
        ({"lm": TableLm(random_log_probs(0, CONTEXTS, 4))}, "same units"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        search(random_log_probs(0, 1, 2, CONTEXTS, 3), [2], **options)


def test_bad_scorers_are_named():
    tables = random_log_probs(0, 2, 2, CONTEXTS, 3)
    with pytest.raises(InputError, match="log-probabilities"):
        search(tables.exp(), [2, 2])
    tables[1, 0] = math.nan
    with pytest.raises(InputError, match="nan for utterance 1"):
        search(tables, [2, 2])

    class LayersFirst(TableScorer):
        def step(self, tokens, state):
            return tokens, (torch.zeros(2, len(tokens), 4),)

    with pytest.raises(InputError, match="first axis"):
        transducer_beam_search(LayersFirst(), tables.flatten(2), [2, 2])
