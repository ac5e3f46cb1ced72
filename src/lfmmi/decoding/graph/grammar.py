"""A word LM as an acceptor: a state for each history, and an epsilon for each back-off."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from lfmmi.errors import InputError
from lfmmi.graphs.fst import Fst
from lfmmi.graphs.fst_operations import select_arcs
from lfmmi.lm.arpa_text import LOG10_ZERO
from lfmmi.lm.ngram import BOS, EOS, ArpaLm, Level
from lfmmi.support.arrays import Ints

_IMPOSSIBLE = (LOG10_ZERO + 1) * math.log(10)


def word_list_lm(words: Iterable[str]) -> ArpaLm:
    """Return the LM in which any of the words, or the end, is equally likely at every point."""
    vocabulary = list(dict.fromkeys([BOS, EOS, *words]))
    size = len(vocabulary)
    log_probs = np.full(size, -math.log(size - 1), np.float32)
    log_probs[0] = LOG10_ZERO * math.log(10)
    return ArpaLm(vocabulary, [Level(np.arange(size), log_probs, np.zeros(size, np.float32))])


def grammar(lm: ArpaLm, labels: Ints, added: Ints) -> Fst:
    """Build the acceptor.

    Args:
        labels: (vocabulary,) each word's label, or 0 to leave it out.
        added: (words,) labels to add as 1-grams, each as likely as the LM's average word.
    """
    bos, eos = lm.vocabulary.index(BOS), lm.vocabulary.index(EOS)
    trie = _Trie(lm, labels > 0, bos, eos)
    parent, word, suffix = trie.parent, trie.word, trie.suffix
    ends = trie.usable & (word == eos)
    moves = trie.usable & (labels[word] > 0) & (trie.log_prob > _IMPOSSIBLE)
    is_state = np.zeros(len(word), bool)
    is_state[[0, 1 + bos]] = True
    is_state[parent[moves | ends]] = True

    # A history that predicts nothing of its own hands on to its suffix, for its back-off weight.
    target, toll = np.arange(len(word)), np.zeros(len(word), np.float32)
    final = np.full(len(word), np.nan, np.float32)
    final[parent[ends]] = trie.log_prob[ends]
    for nodes in trie.levels:
        idle = nodes[~is_state[nodes]]
        target[idle], toll[idle] = target[suffix[idle]], trie.backoff[idle] + toll[suffix[idle]]
        open_ = nodes[np.isnan(final[nodes])]
        final[open_] = trie.backoff[open_] + final[suffix[open_]]

    states = np.flatnonzero(is_state)
    states = states[np.argsort(states != 1 + bos, kind="stable")]
    number = np.zeros(len(word), np.int32)
    number[states] = np.arange(len(states))
    backs = states[states > 0]
    root = np.zeros(len(added), np.int64)
    label = np.concatenate([labels[word[moves]], np.zeros_like(backs), added])
    weight = np.concatenate(
        [
            trie.log_prob[moves] + toll[moves],
            trie.backoff[backs] + toll[suffix[backs]],
            np.full(len(added), -math.log(len(lm.vocabulary) - 1)),
        ]
    )
    src = number[np.concatenate([parent[moves], backs, root])]
    dst = number[np.concatenate([target[moves], target[suffix[backs]], root])]
    final = np.where(final[states] > _IMPOSSIBLE, final[states], -np.inf)
    if final.max() == -np.inf:
        raise InputError(f"The LM gives {EOS} no probability, so no sentence can end. Give it one.")
    return select_arcs(Fst(0, src, dst, label, label, -weight, -final), weight > _IMPOSSIBLE)


class _Trie:
    """The n-grams as nodes, shortest first. Node 0 is the empty history, and 1 + w is word w.

    Attributes:
        parent: (nodes,) the n-gram without its last word.
        suffix: (nodes,) the longest n-gram that is left by dropping first words.
        usable: (nodes,) whether a sentence of known words can hold it.
        levels: the nodes of each order.
    """

    def __init__(self, lm: ArpaLm, known: NDArray[np.bool_], bos: int, eos: int) -> None:
        self._size = len(lm.vocabulary)
        total = 1 + sum(lm.counts)
        self.parent, self.word, self.suffix = np.zeros((3, total), np.int64)
        self.log_prob, self.backoff = np.zeros((2, total), np.float32)
        self.usable = np.zeros(total, bool)
        self.levels = np.split(np.arange(1, total), np.cumsum(lm.counts[:-1], dtype=np.int64))
        self._keys = np.array([-1])
        for order, nodes in enumerate(self.levels, 1):
            ids, self.log_prob[nodes], backoffs = lm.ngrams(order)
            self.backoff[nodes] = backoffs if order < lm.order else 0
            self.parent[nodes], self.word[nodes] = self._find(ids[:, :-1]), ids[:, -1]
            for dropped in range(order - 1, 0, -1):
                found = self._find(ids[:, dropped:])
                self.suffix[nodes[found > 0]] = found[found > 0]
            allowed = known[ids]
            allowed[:, 0] |= ids[:, 0] == bos
            allowed[:, -1] |= ids[:, -1] == eos
            self.usable[nodes] = allowed.all(1)
            self._keys = np.append(self._keys, self.parent[nodes] * self._size + ids[:, -1])

    def _find(self, ids: Ints) -> Ints:
        """Return the node of each row of words, or -1."""
        node = np.zeros(len(ids), np.int64)
        for column in ids.T:
            key = node * self._size + column
            index = np.searchsorted(self._keys, key).clip(max=len(self._keys) - 1)
            node = np.where((self._keys[index] == key) & (node >= 0), index, -1)
        return node
