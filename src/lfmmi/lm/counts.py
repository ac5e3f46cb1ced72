"""Counting the n-grams of a text, and the probabilities that modified Kneser-Ney gives them.

With a(h w) the count of an n-gram, D its discount and h' the history h less its first word,

    P(w | h) = (a(h w) - D(a(h w))) / a(h *) + gamma(h) P(w | h')

where gamma(h) is the mass that the discounts freed, and the recursion ends in the uniform
distribution. Below the top order, a counts the distinct words seen before an n-gram, unless it
starts a sentence. gamma is then exactly the back-off weight of an ARPA file.

After pruning, a(h *) still includes the pruned n-grams' counts. Their mass goes to the words that
are not listed after h, in proportion to P(w | h'), which raises the back-off weight above gamma.
"""

from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import count, pairwise
from typing import NamedTuple

import numpy as np

from lfmmi.errors import InputError
from lfmmi.lm.arpa import BOS, EOS
from lfmmi.lm.levels import Level
from lfmmi.lm.limits import max_text_tokens
from lfmmi.text.words import merge_spellings, split_words

BOS_ID = 0
EOS_ID = 1
# For counts of 1, 2 and more, where the text is too small or too regular to estimate them.
_DEFAULT_DISCOUNTS = np.array([0.5, 1.0, 1.5])


@dataclass
class NgramCounts:
    """The n-grams of one order, sorted by context and then by word."""

    contexts: np.ndarray  # (ngrams,) the position of each less its last word, one order down
    suffixes: np.ndarray  # (ngrams,) and of each less its first word
    words: np.ndarray  # (ngrams,) the last word
    counts: np.ndarray  # (ngrams,) a(h w)
    pruned: np.ndarray  # (ngrams one order down,) the counts that each context lost to pruning
    discounts: np.ndarray  # (4,) for counts of 0, 1, 2 and more

    def __len__(self) -> int:
        return len(self.words)


class Smoothed(NamedTuple):
    """The terms of the formula for the n-grams of one order."""

    probs: np.ndarray  # (ngrams,) P(w | h)
    totals: np.ndarray  # (ngrams one order down,) a(h *)
    backoffs: np.ndarray  # (ngrams one order down,)
    unlisted: np.ndarray  # (ngrams one order down,) the sum of P(w | h') over words that back off


def smooth(tables: list[NgramCounts]) -> Iterator[Smoothed]:
    """Interpolate each order with the one below, starting from the 1-grams."""
    probs = np.array([1 / (len(tables[0]) - 1)])  # <s> is never predicted.
    for table in tables:
        discounts = table.discounts[np.minimum(table.counts, 3)]
        totals = np.bincount(table.contexts, table.counts, len(probs)) + table.pruned
        freed = np.bincount(table.contexts, discounts, len(probs))
        gammas = np.divide(freed, totals, out=np.ones(len(probs)), where=totals > 0)
        probs = probs[table.suffixes]
        unlisted = 1 - np.bincount(table.contexts, probs, len(totals))
        probs *= gammas[table.contexts]
        probs += (table.counts - discounts) / totals[table.contexts]
        del discounts, freed
        lost = np.flatnonzero(table.pruned)
        gammas[lost] += table.pruned[lost] / totals[lost] / unlisted[lost]
        yield Smoothed(probs, totals, gammas, unlisted)


def smoothed_levels(tables: list[NgramCounts]) -> list[Level]:
    levels: list[Level] = []
    for table, (probs, _, backoffs, _) in zip(tables, smooth(tables), strict=True):
        if levels:
            levels[-1].backoffs[:] = np.log(backoffs)
        keys = table.contexts.astype(np.int64) * len(tables[0]) + table.words
        log_probs = np.log(probs).astype(np.float32)
        levels.append(Level(keys, log_probs, np.zeros_like(log_probs)))
    levels[0].log_probs[BOS_ID] = -np.inf
    return levels


def encode(
    sentences: Iterable[str], vocabulary: Iterable[str] = ()
) -> tuple[list[str], np.ndarray]:
    """Return the symbols, and the ids (tokens,) of all sentences, each between <s> and </s>."""
    ids: dict[str, int] = defaultdict(count(2).__next__, {BOS: BOS_ID, EOS: EOS_ID})
    tokens, limit = array("i"), max_text_tokens()
    for text in sentences:
        tokens.fromlist([BOS_ID, *map(ids.__getitem__, split_words(text)), EOS_ID])
        if len(tokens) > limit:
            raise InputError(
                f"The text has over {limit:,} words, more than can be counted in this memory. "
                "Give a part of it, or an ARPA file that KenLM made from it."
            )
    if not tokens:
        raise InputError("There is no text to estimate a word LM from. Give an ARPA file.")
    counts = Counter(dict(zip(ids, np.bincount(tokens).tolist(), strict=True)))
    # An entry may be a line of a file, and no word may hold white space.
    counts.update({word: 0 for entry in vocabulary for word in split_words(entry)})
    spelt = merge_spellings(counts)
    # The words of the text come first in `counts`, in the order of their ids.
    symbols, new_ids = number_words([spelt[word] for word in counts])
    return symbols, new_ids[np.asarray(tokens)]


def number_words(words: list[str]) -> tuple[list[str], np.ndarray]:
    """Return the symbols, and the id (words,) of each word."""
    # Sorted, so that the model does not depend on the order of the sentences.
    symbols = [BOS, EOS, *sorted(set(words) - {BOS, EOS})]
    ranks = {symbol: rank for rank, symbol in enumerate(symbols)}
    return symbols, np.array([ranks[word] for word in words], np.int32)


def optimal_discounts(counts_of_counts: np.ndarray) -> np.ndarray:
    """Chen and Goodman's discounts (3,) for counts of 1, 2 and more.

    Args:
        counts_of_counts: (4,) how many n-grams have a count of 1, 2, 3 and 4. None may be zero.
    """
    n, k = counts_of_counts, np.arange(1, 4)
    return k - (k + 1) * n[0] / (n[0] + 2 * n[1]) * n[1:] / n[:-1]


def _word_discounts(counts_of_counts: np.ndarray) -> np.ndarray:
    if counts_of_counts.all():
        discounts = optimal_discounts(counts_of_counts)
        if (discounts > 0).all():
            return discounts
    return _DEFAULT_DISCOUNTS


def count_ngrams(
    tokens: np.ndarray,
    num_symbols: int,
    order: int,
    discounts_for: Callable[[np.ndarray], np.ndarray] = _word_discounts,
) -> list[NgramCounts]:
    """Count `encode`'s tokens (tokens,), up to `order` or the length of the longest sentence.

    Args:
        discounts_for: chooses an order's discounts, and is called as `optimal_discounts` is.
    """
    words = np.arange(num_symbols, dtype=np.int32)
    counts = np.bincount(tokens, minlength=num_symbols)
    counts[BOS_ID] = 0
    tables = [_table(np.zeros_like(words), np.zeros_like(words), words, counts, 1)]
    nodes = tokens.copy()  # The position in the last table of the n-gram that ends at each token.
    while len(tables) < order and (table := _extend(tables[-1], nodes, tokens, num_symbols)):
        tables.append(table)

    initial = words == BOS_ID
    for table, longer in pairwise(tables):
        predecessors = np.bincount(longer.suffixes, minlength=len(table))
        np.copyto(table.counts, predecessors, where=~initial)
        initial = initial[longer.contexts]
    for table in tables:
        counts_of_counts = np.bincount(np.minimum(table.counts, 5), minlength=6)[1:5]
        table.discounts[1:] = discounts_for(counts_of_counts)
    return tables


def _extend(
    shorter: NgramCounts, nodes: np.ndarray, tokens: np.ndarray, num_symbols: int
) -> NgramCounts | None:
    """Count the next order, and move `nodes` (tokens,) on to it: -1 where none of it ends."""
    # np.unique would hold several more int64 arrays of the text's length.
    ends = np.flatnonzero((nodes[:-1] >= 0) & (tokens[1:] != BOS_ID)).astype(np.int32) + 1
    if not len(ends):
        return None
    keys = nodes[ends - 1].astype(np.int64) * num_symbols + tokens[ends]
    ends = ends[keys.argsort()]
    keys.sort()
    is_first = np.append(True, keys[1:] != keys[:-1])
    del keys
    first = ends[is_first]
    counts = np.diff(np.flatnonzero(is_first), append=len(ends))
    table = _table(nodes[first - 1], nodes[first], tokens[first], counts, len(shorter))
    nodes[:] = -1
    nodes[ends] = is_first.cumsum(dtype=np.int32) - 1
    return table


def _table(
    contexts: np.ndarray, suffixes: np.ndarray, words: np.ndarray, counts: np.ndarray, below: int
) -> NgramCounts:
    pruned = np.zeros(below, np.int32)
    return NgramCounts(contexts, suffixes, words, counts.astype(np.int32), pruned, np.zeros(4))
