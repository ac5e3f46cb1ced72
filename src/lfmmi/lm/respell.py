"""Merging the spellings of each word, as "The", "the" and "the," are one word to a recogniser.

A text is respelt before it is counted. For a finished model, with W a merged word, H a history of
them, and the sums over all their spellings,

    P(W | H) = sum_h sum_w P(h) P(w | h) / sum_h P(h).

The forward algorithm computes this on the automaton: reading H leaves a distribution over states,
and reading W from there has that probability. A symbol with no word, such as a comma, may be passed
over between any two words. Every n-gram that has a listed spelling gets this probability, and the
rest back off.
"""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple, Protocol

import numpy as np

from lfmmi.errors import InputError
from lfmmi.lm.arpa import BOS, EOS
from lfmmi.lm.automaton import IMPOSSIBLE_COST, ROOT, Automaton, advance
from lfmmi.lm.counts import BOS_ID, EOS_ID, number_words
from lfmmi.lm.levels import ngram_ids
from lfmmi.lm.mix import approximate_lm
from lfmmi.lm.ngram import ArpaLm
from lfmmi.support.arrays import Floats, Ints
from lfmmi.support.jit import helper, kernel

_MIN_SHARE = 1e-4  # A less likely way to spell a history is dropped.
_MAX_STATES = 2 * round(1 / _MIN_SHARE)
_MAX_COST = IMPOSSIBLE_COST + 3  # Keeps a history possible, such as <s>, that is never predicted.


class Style(Protocol):
    """How a model writes words: see `lang.word_style`."""

    @property
    def key(self) -> list[object]:
        """Plain values that determine `respell`, for a cache."""
        ...

    def respell(self, words: Sequence[str]) -> list[list[str]]: ...


def respell_text(symbols: list[str], tokens: Ints, style: Style) -> tuple[list[str], Ints]:
    """Respell what `encode` gave. A symbol may become several words, or none."""
    words = style.respell(symbols[2:])
    if words == [[symbol] for symbol in symbols[2:]]:
        return symbols, tokens
    parts = [[BOS], [EOS], *words]
    symbols, new_ids = number_words(list(chain.from_iterable(parts)))
    lengths = np.array([len(part) for part in parts], np.int32)
    counts = lengths[tokens]
    positions = np.repeat(lengths.cumsum(dtype=np.int32)[tokens] - counts.cumsum(), counts)
    tokens = new_ids[positions + np.arange(len(positions))]
    # A line of nothing but punctuation is no sentence.
    empty = np.flatnonzero((tokens[:-1] == BOS_ID) & (tokens[1:] == EOS_ID))
    tokens = np.delete(tokens, np.append(empty, empty + 1))
    if not len(tokens):
        raise InputError("The LM's text holds only punctuation. Give one sentence a line.")
    return symbols, tokens


def respell_lm(lm: ArpaLm, style: Style) -> ArpaLm:
    """Return the model over the respelt words, which is `lm` itself if none changes."""
    names = {BOS: BOS, EOS: EOS}
    for word, parts in zip(lm.words, style.respell(lm.words), strict=True):
        # N-grams cannot be split, so "well-known" stays one word, which the graph may lack.
        names[word] = "-".join(parts)
    renamed = [names[word] for word in lm.vocabulary]
    vocabulary = list(dict.fromkeys(filter(None, renamed)))
    if len(vocabulary) == len(renamed):
        return lm if renamed == lm.vocabulary else lm.renamed(renamed)
    index = {word: position for position, word in enumerate(vocabulary)}
    no_word = len(vocabulary)
    new_ids = np.array([index.get(word, no_word) for word in renamed], np.int32)
    spellings = _Spellings(
        starts=np.append(0, np.bincount(new_ids, minlength=no_word + 1).cumsum()),
        ids=new_ids.argsort(kind="stable"),
    )

    def merged_log_probs(ids: Ints) -> Floats:
        log_probs, shape = np.empty(len(ids)), (ids.shape[1] + 1, _MAX_STATES)
        forward = _Forward(np.ones(shape[0], np.int64), np.full(shape, ROOT), np.ones(shape))
        _merged_log_probs(lm.automaton, spellings, ids, forward, log_probs)
        return log_probs

    return approximate_lm(vocabulary, _merged_ngrams(lm, new_ids, no_word), merged_log_probs)


def _merged_ngrams(lm: ArpaLm, new_ids: Ints, no_word: int) -> Iterator[Ints]:
    """Yield the respelt n-grams of each order. One that loses a symbol moves to a lower order."""
    levels = lm.levels()
    by_order: list[list[Ints]] = [[] for _ in levels]
    for n, level in enumerate(levels, 1):
        ids = new_ids[ngram_ids(levels[:n], np.arange(len(level.keys)))]
        lengths = np.count_nonzero(ids != no_word, axis=1)
        for length in range(1, n + 1):
            rows = ids[lengths == length]
            by_order[length - 1].append(rows[rows != no_word].reshape(-1, length))
    del levels
    while by_order and len(ids := np.concatenate(by_order.pop(0))):
        yield ids


class _Spellings(NamedTuple):
    """The old ids of each merged word. After the last word's come those that have no word."""

    starts: Ints  # (merged words + 2,)
    ids: Ints  # (old words,)


class _Forward(NamedTuple):
    """Row i is the distribution over states after the first i words of an n-gram."""

    sizes: Ints  # (n + 1,)
    states: Ints  # (n + 1, _MAX_STATES)
    shares: Floats  # (n + 1, _MAX_STATES)


@kernel
def _merged_log_probs(
    lm: Automaton, spellings: _Spellings, ids: Ints, forward: _Forward, log_probs: Floats
) -> None:
    """`ids` (ngrams, n) are sorted, so most share their history with the one before."""
    last = ids.shape[1] - 1
    for ngram in range(len(ids)):
        shared = 0
        while ngram and shared < last and ids[ngram, shared] == ids[ngram - 1, shared]:
            shared += 1
        for row in range(shared, last + 1):
            word = ids[ngram, row]
            probability = _probability(lm, spellings, forward, row, word)
            log_probs[ngram] = min(np.log(probability), 0.0)
            if row < last:
                _read_word(lm, spellings, forward, row, word, probability)
                _skip_symbols(lm, spellings, forward, row + 1)


@helper
def _step(lm: Automaton, forward: _Forward, row: int, entry: int, word: int) -> tuple[int, float]:
    state, cost = advance(lm, forward.states[row, entry], word)
    return state, forward.shares[row, entry] * np.exp(-min(cost, _MAX_COST))


@helper
def _probability(
    lm: Automaton, spellings: _Spellings, forward: _Forward, row: int, word: int
) -> float:
    total = 0.0
    for spelling in spellings.ids[spellings.starts[word] : spellings.starts[word + 1]]:
        for entry in range(forward.sizes[row]):
            total += _step(lm, forward, row, entry, spelling)[1]
    if row == 0:  # With no history, the skipped symbols' share is spread over the words.
        skipped = 0.0
        for symbol in spellings.ids[spellings.starts[-2] :]:
            skipped += _step(lm, forward, row, 0, symbol)[1]
        return total / max(1 - skipped, _MIN_SHARE)
    return total


@helper
def _read_word(
    lm: Automaton, spellings: _Spellings, forward: _Forward, row: int, word: int, total: float
) -> None:
    """Fill the next row with the states after `word`, whose probability is `total`."""
    states, shares = forward.states[row + 1], forward.shares[row + 1]
    size, kept = 0, 0.0
    for spelling in spellings.ids[spellings.starts[word] : spellings.starts[word + 1]]:
        first = size  # Other spellings lead to other states.
        for entry in range(forward.sizes[row]):
            state, share = _step(lm, forward, row, entry, spelling)
            slot = first
            while slot < size and states[slot] != state:
                slot += 1
            if slot == size:
                if size == _MAX_STATES or (size and share < _MIN_SHARE * total):
                    continue
                states[slot], shares[slot], size = state, 0.0, size + 1
            shares[slot] += share
            kept += share
    for slot in range(size):
        shares[slot] /= kept
    forward.sizes[row + 1] = size


@helper
def _skip_symbols(lm: Automaton, spellings: _Spellings, forward: _Forward, row: int) -> None:
    """Add to a row the states that one or more symbols with no word lead to."""
    entry = 0
    while entry < forward.sizes[row]:
        for symbol in spellings.ids[spellings.starts[-2] :]:
            state, share = _step(lm, forward, row, entry, symbol)
            size = forward.sizes[row]
            if share >= _MIN_SHARE and size < _MAX_STATES:
                forward.states[row, size], forward.shares[row, size] = state, share
                forward.sizes[row] += 1
        entry += 1
