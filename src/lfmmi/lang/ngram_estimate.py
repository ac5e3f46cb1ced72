"""Estimating a word n-gram model from text, by interpolated modified Kneser-Ney.

With a(h w) the count of an n-gram, D its discount and h' the history h less its first word,

    P(w | h) = (a(h w) - D(a(h w))) / a(h *) + gamma(h) P(w | h')

where gamma(h) is the mass that the discounts freed, and the recursion ends in the uniform
distribution. Below the top order, a counts the distinct words seen before an n-gram, unless it
starts a sentence. gamma is then exactly the back-off weight of an ARPA file.
"""

from array import array
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from lfmmi.errors import InputError
from lfmmi.lang.arpa import BOS, EOS, ArpaLm, Level

# For counts of 0, 1, 2 and more, where the text is too small or too regular to estimate them.
_DEFAULT_DISCOUNTS = np.array([0.0, 0.5, 1.0, 1.5])
_BOS_ID = 0


class _Counts(NamedTuple):
    keys: np.ndarray  # As in `Level`.
    counts: np.ndarray
    suffixes: np.ndarray  # The position of each n-gram less its first word, one order down.
    initial: np.ndarray  # Whether it starts with <s>.


def estimate_lm(
    transcripts: Iterable[str], order: int = 3, *, vocabulary: Iterable[str] = ()
) -> ArpaLm:
    """Estimate a model in which every sentence of known words has a probability above zero.

    Args:
        transcripts: sentences, with spaces between their words.
        order: the longest n-gram. The result's is lower if no sentence is that long.
        vocabulary: further words, which get a share although the text lacks them.
    """
    if order < 1:
        raise InputError(f"An n-gram model's order must be at least 1, not {order}.")
    if isinstance(transcripts, str) or isinstance(vocabulary, str):
        raise InputError("transcripts and vocabulary are lists of strings, not one string or path.")
    symbols, tokens = _encode(transcripts, vocabulary)
    tables = _count(tokens, len(symbols), order)

    levels: list[Level] = []
    lower = np.array([1 / (len(symbols) - 1)])
    for n, table in enumerate(tables, 1):
        counts = table.counts
        if n < len(tables):
            predecessors = np.bincount(tables[n].suffixes, minlength=len(counts))
            counts = np.where(table.initial, counts, predecessors)
        contexts = table.keys // len(symbols)
        discounts = _discounts(counts)[np.minimum(counts, 3)]
        totals = np.bincount(contexts, counts, len(lower))
        freed = np.bincount(contexts, discounts, len(lower))
        gamma = np.divide(freed, totals, out=np.ones(len(lower)), where=totals > 0)
        lower = (counts - discounts) / totals[contexts] + gamma[contexts] * lower[table.suffixes]
        if levels:
            levels[-1].backoffs[:] = np.log(gamma)
        log_probs = np.log(lower).astype(np.float32)
        levels.append(Level(table.keys, log_probs, np.zeros_like(log_probs)))
    levels[0].log_probs[_BOS_ID] = -np.inf
    return ArpaLm(symbols, levels)


def _encode(transcripts: Iterable[str], vocabulary: Iterable[str]) -> tuple[list[str], np.ndarray]:
    """Return the symbols, and the ids of all sentences in a row, each between <s> and </s>."""
    ids = {BOS: _BOS_ID, EOS: 1}
    tokens = array("q")
    for text in transcripts:
        # Some corpora write the sentence's ends themselves.
        words = [word for word in text.split() if word not in (BOS, EOS)]
        tokens.extend([ids.setdefault(word, len(ids)) for word in (BOS, *words, EOS)])
    if not tokens:
        raise InputError("There is no text to estimate a word LM from. Give an ARPA file.")
    # Files part words at white space, so no word may hold any, such as a line's end.
    further = (word for entry in vocabulary for word in entry.split())
    # Sorted, so that the model does not depend on the order of the sentences.
    symbols = [BOS, EOS, *sorted({*ids, *further} - {BOS, EOS})]
    ranks = {symbol: rank for rank, symbol in enumerate(symbols)}
    return symbols, np.array([ranks[symbol] for symbol in ids])[np.asarray(tokens)]


def _count(tokens: np.ndarray, num_symbols: int, order: int) -> list[_Counts]:
    keys = np.arange(num_symbols)
    counts = np.bincount(tokens[tokens != _BOS_ID], minlength=num_symbols)
    tables = [_Counts(keys, counts, np.zeros_like(keys), keys == _BOS_ID)]
    nodes = tokens  # The position in the last table of the n-gram that ends at each token, or -1.
    while len(tables) < order:
        ends = np.flatnonzero((nodes[:-1] >= 0) & (tokens[1:] != _BOS_ID)) + 1
        if not len(ends):
            break
        keys, first, inverse, counts = np.unique(
            nodes[ends - 1] * num_symbols + tokens[ends],
            return_index=True,
            return_inverse=True,
            return_counts=True,
        )
        initial = tables[-1].initial[keys // num_symbols]
        tables.append(_Counts(keys, counts, nodes[ends[first]], initial))
        nodes = np.full_like(tokens, -1)
        nodes[ends] = inverse
    return tables


def _discounts(counts: np.ndarray) -> np.ndarray:
    """Chen and Goodman's discounts for counts of 0, 1, 2 and more."""
    seen = np.bincount(np.minimum(counts, 5), minlength=6)[1:5]
    if not seen.all():
        return _DEFAULT_DISCOUNTS
    k = np.arange(1, 4)
    discounts = k - (k + 1) * seen[0] / (seen[0] + 2 * seen[1]) * seen[1:] / seen[:-1]
    return np.append(0.0, discounts) if (discounts > 0).all() else _DEFAULT_DISCOUNTS
