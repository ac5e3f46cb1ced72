"""Adding words to a finished decoding graph, as 1-grams of its LM.

The new words get a small graph of their own, and epsilons lead into it from the root, where words
begin, and back. With biphones the root has a copy for each token that can precede it, and so have
the small graph's two ends; like is joined to like. On the way in, the LM backs off to its 1-grams.

The roots are found from the arcs alone, so a stored graph of any format will do: a root is a final
state that backs off no further. In formats 1 and 2, a token that ends none of the LM's words has no
root, and the word after it gets the context of a sentence's start.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from lfmmi.decoding.graph.lexicon_tree import TokenGraph, WordArc
from lfmmi.decoding.graph.look_ahead import OUTSIDE_LM
from lfmmi.decoding.graph.spelling import OOV_WORD, word_pieces
from lfmmi.decoding.graph.store import DecodingGraph
from lfmmi.graphs.fst import Fst
from lfmmi.graphs.fst_operations import select_arcs
from lfmmi.support.arrays import Floats, Ints

if TYPE_CHECKING:
    from lfmmi.lang.lang import Lang
    from lfmmi.lang.units.base import Spelling

_START, _CONTEXT, _ROOT, _INSIDE, _WORD_END, _SEPARATED, _EXIT = range(7)
_ENTERS, _LEAVES = -1, -2  # Output labels that mark the small graph's ends through the topology.


class GraphExtender:
    """Finds a graph's roots once, so that each extension costs little more than a copy."""

    def __init__(self, graph: DecodingGraph, lang: Lang) -> None:
        self._graph, self._lang = graph, lang
        is_root = graph.table.final_cost < np.inf
        into_final = graph.table.to_fst(np.flatnonzero(is_root[graph.table.arcs["dst"]]))
        left = _left_tokens(into_final, lang)
        backoffs = select_arcs(into_final, into_final.ilabel == 0)
        first_root = graph.table.start
        while len(onward := backoffs.dst[backoffs.src == first_root]):
            first_root = onward[0]
        is_root[backoffs.src] = False
        if separator := lang.units.separator:
            is_root &= (left == separator) | (left == 0)  # The rest end a word, and wait for it.
        if not len(lang.hmm.biphones):
            left[:] = 0
        self._roots = np.flatnonzero(is_root)
        self._root_contexts = left[self._roots].tolist()
        self._final_cost = graph.table.final_cost[first_root]
        # For each last token, the root to return to. One that an epsilon enters has no self-loop.
        self._exits = np.full(len(lang.tokens), first_root)
        entered = np.intersect1d(self._roots, backoffs.dst)
        self._exits[left[entered]], self._exits[0] = entered, first_root

    def extended(
        self,
        spellings: Mapping[str, Sequence[Spelling]],
        rewards: Mapping[str, float] | None = None,
        spelling_cost: float | None = None,
    ) -> DecodingGraph:
        """Return a copy with these words after its own, each as likely as the LM's average word.

        Args:
            rewards: what the search will pay at each word's end. That much of its cost waits until
                then, so that the word is not pruned before it is paid.
            spelling_cost: if given, any string of tokens is a word too, at this further cost a
                token. Its label is `OOV_WORD`, which `spell_words` replaces.
        """
        graph, lang = self._graph, self._lang
        word_cost = math.log(len(graph.words) + 1)
        deferred = np.clip([(rewards or {}).get(word, 0) for word in spellings], 0, word_cost)
        tokens = self._token_graph([*spellings.values()], deferred, word_cost, spelling_cost)
        side, offset = lang.hmm.expand(tokens), graph.num_states
        left = (
            _left_tokens(side, lang) if len(lang.hmm.biphones) else np.zeros(side.num_states, int)
        )
        # With CTC, a context's last entrance is the one after a blank, which forbids nothing.
        enters = np.flatnonzero(side.olabel == _ENTERS)
        enters = enters[np.argsort(side.src[enters], kind="stable")]
        entrances = dict(zip(left[side.src[enters]], side.dst[enters] + offset, strict=True))
        dst = np.where(side.olabel == _LEAVES, self._exits[left[side.src]], side.dst + offset)
        labels = np.where(side.olabel > 0, side.olabel + len(graph.words), 0)
        zeros = np.zeros(len(self._roots), np.int32)
        added = Fst(
            start=graph.table.start,
            src=np.append(side.src + offset, self._roots),
            dst=np.append(dst, [entrances[token] for token in self._root_contexts]),
            ilabel=np.append(side.ilabel, zeros),
            olabel=np.append(labels, zeros if graph.lm is None else zeros + OUTSIDE_LM),
            cost=np.append(side.cost, zeros),
            final_cost=np.append(graph.table.final_cost, side.final_cost),
        )
        words = [*graph.words, *spellings]
        if spelling_cost is not None:
            words.append(OOV_WORD)
        return replace(graph, table=graph.table.with_arcs(added), words=words)

    def _token_graph(
        self,
        spellings: Sequence[Sequence[Spelling]],
        deferred: Floats,
        word_cost: float,
        spelling_cost: float | None,
    ) -> Fst:
        lang, tokens = self._lang, TokenGraph(_EXIT + 1)
        tokens.add(_START, _ROOT, 0, _ENTERS)
        if len(lang.hmm.biphones):
            tokens.add(_START, _CONTEXT, range(1, len(lang.tokens)))
            tokens.add(_CONTEXT, _ROOT, 0, _ENTERS)
        if spellings:
            tokens.add_words(
                WordArc(_ROOT, _WORD_END, index + 1, options, word_cost - deferred[index])
                for index, options in enumerate(spellings)
            )
        if spelling_cost is not None:
            first, later = word_pieces(lang)
            whole, label = [token for token in first if lang.decode([token])], len(spellings) + 1
            tokens.add(_ROOT, _INSIDE, first, 0, word_cost + spelling_cost)
            tokens.add(_ROOT, _WORD_END, whole, label, word_cost + spelling_cost)
            tokens.add(_INSIDE, _INSIDE, later, 0, spelling_cost)
            tokens.add(_INSIDE, _WORD_END, later, label, spelling_cost)
        if separator := lang.units.separator:
            tokens.add(_WORD_END, _SEPARATED, separator)
        tokens.add(_SEPARATED if separator else _WORD_END, _EXIT, 0, _LEAVES)
        fst = tokens.fst({_WORD_END: self._final_cost} if separator else {})
        return replace(fst, cost=fst.cost + np.r_[0, deferred, 0][fst.olabel.clip(0)])


def _left_tokens(fst: Fst, lang: Lang) -> Ints:
    """(states,) the last token read before each, or one of them, or 0 for none."""
    token = np.append(0, lang.hmm.column_tokens)[fst.ilabel]
    left = np.zeros(fst.num_states, np.int32)
    left[fst.dst[token > 0]] = token[token > 0]
    src, dst = fst.src[token == 0], fst.dst[token == 0]
    while (passed := (left[dst] == 0) & (left[src] > 0)).any():
        left[dst[passed]] = left[src[passed]]
    return left
