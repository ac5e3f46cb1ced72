"""Pruning a Kneser-Ney model by relative entropy, on its counts.

Kneser-Ney's lower orders model only what the higher ones miss, so deleting n-grams from a finished
model leaves them wrong for their new job. Here, as in revised Kneser pruning (Siivola, Hirsimäki
and Virpioja, 2007), a pruned n-gram's count goes to its context's back-off mass and to its suffix,
and the model is smoothed again. Every context therefore still sums to one.
"""

import math
from itertools import pairwise

import numpy as np

from lfmmi.lm.counts import NgramCounts, Smoothed, smooth

_BLOCK = 1 << 16
_ROUNDS = (0.7, 0.7, 0.7, 0.7, 0.7, 1.0)  # The share of the excess that each removes.


def prune(tables: list[NgramCounts], max_ngrams: int) -> None:
    """Remove the n-grams that matter least, until `max_ngrams` or only the 1-grams are left."""
    size = max(max_ngrams, len(tables[0]))
    # Removing an n-gram makes its suffix matter more, so the costs are renewed on the way.
    for share in _ROUNDS:
        if (excess := sum(map(len, tables)) - size) > 0:
            _remove(tables, _cheapest(tables, math.ceil(share * excess)))


def remove_last_word(tables: list[NgramCounts]) -> None:
    """Remove the word with the highest id, and every n-gram that holds it."""
    masks = [tables[0].words == len(tables[0]) - 1]
    for table in tables[1:]:
        masks.append(masks[-1][table.contexts] | masks[-1][table.suffixes])
    _remove(tables, masks)
    for table in tables:
        table.pruned[:] = 0  # Probabilities are given that the next word is in the vocabulary.


def _cheapest(tables: list[NgramCounts], number: int) -> list[np.ndarray]:
    """Mark `number` n-grams, none of them the context or the suffix of an unmarked one."""
    costs = [np.full(len(tables[0]), np.inf, np.float32)]
    for table, (lower, upper) in zip(tables[1:], pairwise(smooth(tables)), strict=True):
        costs.append(_costs(table, lower, upper))
    for n in reversed(range(2, len(tables))):
        np.maximum.at(costs[n - 1], tables[n].contexts, costs[n])
        np.maximum.at(costs[n - 1], tables[n].suffixes, costs[n])
    threshold = np.partition(np.concatenate(costs), number - 1)[number - 1]
    masks = [cost < threshold for cost in costs]
    number -= sum(map(np.count_nonzero, masks))
    for cost, mask in zip(costs[::-1], masks[::-1], strict=True):  # Of equals, the longest go.
        ties = np.flatnonzero(cost == threshold)[:number]
        mask[ties] = True
        number -= len(ties)
    return masks


def _costs(table: NgramCounts, lower: Smoothed, upper: Smoothed) -> np.ndarray:
    """For each n-gram, the log-likelihood that new text would lose if it alone were removed."""
    costs = np.empty(len(table), np.float32)
    for start in range(0, len(table), _BLOCK):
        block = slice(start, start + _BLOCK)
        contexts = table.contexts[block]
        prob, lower_prob = upper.probs[block], lower.probs[table.suffixes[block]]
        backoff, unlisted = upper.backoffs[contexts], upper.unlisted[contexts]
        new_backoff = (backoff * unlisted + prob) / (unlisted + lower_prob)
        # Stolcke's (1998) relative entropy: of this word, and of those that already back off.
        entropy = prob * np.log(prob / (new_backoff * lower_prob))
        entropy += backoff * unlisted * np.log(backoff / new_backoff)
        # A rare n-gram's entropy is mostly chance, so it is discounted as its count is.
        trust = 1 - table.discounts[1] / table.counts[block]
        costs[block] = upper.totals[contexts] * entropy * trust
    return costs


def _remove(tables: list[NgramCounts], masks: list[np.ndarray]) -> None:
    """Remove the marked n-grams, whose extensions must be marked too."""
    for n in reversed(range(len(tables))):
        table, gone = tables[n], masks[n]
        counts = table.counts[gone]
        np.add.at(table.pruned, table.contexts[gone], counts)
        kept = ~gone
        if n:
            # The suffix had counted this n-gram once, as a distinct predecessor.
            np.add.at(tables[n - 1].counts, table.suffixes[gone], counts - 1)
            positions = (~masks[n - 1]).cumsum(dtype=np.int32) - 1
            table.pruned = table.pruned[~masks[n - 1]]
        else:
            positions = np.zeros(1, np.int32)
        table.contexts = positions[table.contexts[kept]]
        table.suffixes = positions[table.suffixes[kept]]
        table.words, table.counts = table.words[kept], table.counts[kept]
    tables[:] = [table for table in tables if len(table)]
