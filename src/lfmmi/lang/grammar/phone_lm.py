"""The token n-gram behind the denominator.

There are no back-off arcs, which a denominator cannot have. A state is a history, and each token
of the text is counted at the longest state that ends its own history. Short histories are always
states. Longer ones are added within a budget, those that raise the likelihood most first.

Unsmoothed, as in Kaldi, a state has an arc for each token seen there, and every history of two
tokens is a state. Smoothed, a state has an arc for every token, so only histories of one token
are free, and a longer one must gain half a nat for each arc that it adds.

A history of n tokens is coded as V^n plus its digits in base V, for V tokens.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from lfmmi.errors import InputError
from lfmmi.graphs.fst import Fst
from lfmmi.graphs.fst_operations import distinct
from lfmmi.lang.grammar.token_counts import TokenCounts, sum_by_key
from lfmmi.support.arrays import Floats, Ints

MAX_ARCS = 50_000_000
MIN_GAIN_PER_ARC = 0.5  # In nats of the training text, for a smoothed state to be added.
_BUDGETED_ARCS_PER_STATE = 64  # A smoothed state with more arcs uses up more of the budget.


@dataclass(frozen=True, eq=False)
class PhoneLm:
    """The states' histories, and the count of each token at each state."""

    num_tokens: int
    smoothed: bool
    histories: Ints  # (states,) sorted, so the start is first
    events: Ints  # (events,) sorted: state * num_tokens + token, where token 0 is the end
    counts: Ints  # (events,)

    @classmethod
    def estimate(cls, counts: TokenCounts, extra_states: int, smoothed: bool) -> PhoneLm:
        size = counts.num_tokens
        free = min(counts.order - 1, 1 if smoothed else 2)
        if smoothed:
            if size**2 > MAX_ARCS:
                raise InputError(
                    f"A smoothed denominator over {size - 1} tokens has over {MAX_ARCS:,} arcs. "
                    "Use fewer units, such as lang.units=bpe, or lang.phone_lm_smoothing=false."
                )
            basic = size**free + np.arange(size**free)
            budget = extra_states * min(size, _BUDGETED_ARCS_PER_STATE) // size
            min_gain = MIN_GAIN_PER_ARC * size
        else:
            basic = distinct(_suffix(counts.ngrams // size, free, size))
            budget, min_gain = extra_states - 1, 1e-6  # Kaldi counts the start as an extra.
        histories = _grow(counts, basic, free, budget, min_gain)
        state = _longest_suffix(histories, counts.ngrams // size, counts.order - 1, size)
        return cls(
            size,
            smoothed,
            histories,
            *sum_by_key(state * size + counts.ngrams % size, counts.counts),
        )

    @property
    def order(self) -> int:
        return int(self._lengths[-1]) + 1

    def extended(self, moved: Ints, counts: TokenCounts) -> PhoneLm:
        """This LM if it allows all of `counts`, or else one that has counted them too.

        Args:
            moved: (tokens,) increasing: each of our tokens' number in `counts`.
        """
        old, size, lengths = self.num_tokens, counts.num_tokens, self._lengths
        known = size**lengths
        for age in range(self.order - 1):
            known += moved[self.histories // old**age % old] * size**age * (age < lengths)
        free = min(self.order - 1, 1 if self.smoothed else 2)
        seen = np.arange(size) if self.smoothed else counts.ngrams // size
        histories = np.union1d(known, _suffix(seen, free, size))
        ours = histories.searchsorted(known)[self.events // old] * size + moved[self.events % old]
        state = _longest_suffix(histories, counts.ngrams // size, self.order - 1, size)
        theirs = state * size + counts.ngrams % size
        if size == old and (self.smoothed or np.isin(theirs, ours).all()):
            return self
        events = sum_by_key(np.append(ours, theirs), np.append(self.counts, counts.counts))
        return PhoneLm(size, self.smoothed, histories, *events)

    @cached_property
    def fst(self) -> Fst:
        """The LM as a deterministic acceptor, with its arcs sorted by state."""
        size, states = self.num_tokens, len(self.histories)
        events: Ints
        if self.smoothed:
            events, probability = np.arange(states * size), self._interpolated().ravel()
        else:
            totals = np.bincount(self.events // size, self.counts)
            events, probability = self.events, self.counts / totals[self.events // size]
        src, token = np.divmod(events, size)
        final = np.full(states, -np.inf)
        final[src[token == 0]] = np.log(probability[token == 0])
        src, probability, token = src[token > 0], probability[token > 0], token[token > 0]
        length = self._lengths[src]
        extended = (self.histories[src] - size**length) * size + token
        dst = _longest_suffix(self.histories, extended, length + 1, size).astype(np.int32)
        return Fst(0, src, dst, token, np.zeros_like(src), -np.log(probability), -final)

    def arcs(self, state: int) -> dict[int, tuple[int, float]]:
        """Each token's next state and log-probability."""
        if state not in self._rows:
            fst = self.fst
            row = slice(*np.searchsorted(fst.src, np.array([state, state + 1], fst.src.dtype)))
            arcs = zip(fst.dst[row].tolist(), (-fst.cost[row]).tolist(), strict=True)
            self._rows[state] = dict(zip(fst.ilabel[row].tolist(), arcs, strict=True))
        return self._rows[state]

    @cached_property
    def _rows(self) -> dict[int, dict[int, tuple[int, float]]]:
        return {}

    @cached_property
    def _lengths(self) -> Ints:
        powers = [1]
        while powers[-1] * self.num_tokens <= int(self.histories[-1]):
            powers.append(powers[-1] * self.num_tokens)
        return np.searchsorted(powers, self.histories, side="right") - 1

    def _interpolated(self) -> Floats:
        """(states, tokens) Witten-Bell probabilities, down to an add-one unigram."""
        size = self.num_tokens
        table = np.zeros((len(self.histories), size))
        table.ravel()[self.events] = self.counts
        unigram = (table.sum(0) + 1) / (table.sum() + size)
        for length in np.unique(self._lengths).tolist():
            rows = self._lengths == length
            lower = unigram
            if length > 1:
                shorter = _suffix(self.histories[rows], length - 1, size)
                lower = table[np.searchsorted(self.histories, shorter)]
            seen = table[rows]
            kinds = np.count_nonzero(seen, axis=1, keepdims=True).clip(min=1)
            table[rows] = (seen + kinds * lower) / (seen.sum(1, keepdims=True) + kinds)
        return table

    def state_dict(self) -> dict[str, Any]:
        arrays = {name: getattr(self, name).copy() for name in _ARRAYS}
        return {"num_tokens": self.num_tokens, "smoothed": self.smoothed, **arrays}

    @classmethod
    def from_state_dict(cls, state: dict[str, Any]) -> PhoneLm:
        arrays = (np.asarray(state[name]) for name in _ARRAYS)
        return cls(state["num_tokens"], state["smoothed"], *arrays)


_ARRAYS = ("histories", "events", "counts")


def _suffix(digits: Ints, length: int, size: int) -> Ints:
    return size**length + digits % size**length


def _longest_suffix(histories: Ints, digits: Ints, lengths: Ints | int, size: int) -> Ints:
    """Return the index of the longest of `histories` that ends each history."""
    found = np.zeros(len(digits), np.int64)
    for length in range(int(np.max(lengths, initial=0)) + 1):
        code = _suffix(digits, length, size)
        index = np.searchsorted(histories, code).clip(max=len(histories) - 1)
        found = np.where((histories[index] == code) & (length <= lengths), index, found)
    return found


class _Level:
    """The counts, grouped by histories of one length and by events: a history and a token."""

    def __init__(self, counts: TokenCounts, length: int) -> None:
        size = counts.num_tokens
        events, self.event_row, self.row_event = np.unique(
            counts.ngrams % size ** (length + 1), return_index=True, return_inverse=True
        )
        self.histories, first, self.event_history = np.unique(
            _suffix(events // size, length, size), return_index=True, return_inverse=True
        )
        self.history_row = self.event_row[first]
        self.row_history = self.event_history[self.row_event]
        self.event_counts = np.bincount(self.row_event, counts.counts)
        self.history_counts = np.bincount(self.row_history, counts.counts)


def _grow(counts: TokenCounts, basic: Ints, free: int, budget: int, min_gain: float) -> Ints:
    """Add up to `budget` longer histories to the basic ones, in rounds."""
    size = counts.num_tokens
    levels = {length: _Level(counts, length) for length in range(free, counts.order)}
    chosen: set[int] = set()

    def missing(code: int, length: int) -> set[int]:
        """A state needs its prefix, to be reached, and its suffix, to be smoothed with."""
        if length <= free or code in chosen:
            return set()
        suffix = size ** (length - 1) + code % size ** (length - 1)
        return {code} | missing(code // size, length - 1) | missing(suffix, length - 1)

    while len(levels) > 1 and (before := len(chosen)) < budget:
        # Gains go stale as states are added, so a round spends only part of what is left.
        for code, length in _best_splits(counts, levels, chosen, min_gain):
            if len(chosen) + len(added := missing(code, length)) <= budget:
                chosen |= added
            if len(chosen) > before + (budget - before) // 4:
                break
        if len(chosen) == before:
            break
    return np.sort(np.append(basic, np.fromiter(chosen, np.int64)))


def _best_splits(
    counts: TokenCounts, levels: dict[int, _Level], chosen: set[int], min_gain: float
) -> list[list[int]]:
    """For each state, the code and length of the history best split off it; largest gain first."""
    free = min(levels)
    codes = np.fromiter(chosen, np.int64)
    depth = np.full(len(counts.ngrams), free)  # The length of the state that counts each n-gram.
    for length, level in levels.items():
        depth[np.isin(level.histories, codes)[level.row_history]] = length
    event_counts, state_counts = np.zeros((2, len(depth)))
    state = np.zeros_like(depth)
    for length, level in levels.items():
        rows = np.flatnonzero(depth == length)
        event, history = level.row_event[rows], level.row_history[rows]
        event_counts[rows] = np.bincount(event, counts.counts[rows])[event]
        state_counts[rows] = np.bincount(history, counts.counts[rows])[history]
        state[rows] = level.histories[history]

    gains, splits = [], []
    for length, level in list(levels.items())[1:]:
        rows = level.history_row
        by_event = _split_entropy(level.event_counts, event_counts[level.event_row])
        gain = _split_entropy(level.history_counts, state_counts[rows])
        gain -= np.bincount(level.event_history, by_event)
        steps = length - depth[rows]
        gain /= steps.clip(min=1)
        # A history that starts with two start symbols says no more than its suffix.
        padded = level.histories < counts.num_tokens**length + counts.num_tokens ** (length - 2)
        good = (steps > 0) & (gain > min_gain) & ~padded
        gains.append(gain[good])
        splits.append(np.stack([level.histories, np.full_like(rows, length), state[rows]], 1)[good])
    ranked = np.concatenate(splits)[np.argsort(-np.concatenate(gains), kind="stable")]
    return ranked[np.sort(np.unique(ranked[:, 2], return_index=True)[1]), :2].tolist()


def _split_entropy(part: Floats | Ints, whole: Floats) -> Floats:
    """`whole` times the entropy of dividing it into `part` and the rest."""
    whole_term, part_term, rest_term = (
        x * np.log(x.clip(min=1)) for x in (whole, part, whole - part)
    )
    return whole_term - part_term - rest_term
