"""Adding words to a finished decoding graph, as 1-grams of its LM.

Every LM state backs off to the 1-gram state, the root. The new words get a small graph of their
own, and epsilons lead from the root into it and back. With biphones the root has a copy for each
token that can precede it, and so have the small graph's two ends; like is joined to like. After
a token that ends none of the LM's words, the next word has the context of a sentence's start.

The roots are found from the arcs alone, so a stored graph of any format will do: the LM's states
are the final ones, and a root is one that backs off no further.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from lfmmi.decoding.graph.arc_table import ArcTable
from lfmmi.decoding.graph.builder import TreeBuilder
from lfmmi.decoding.graph.store import DecodingGraph
from lfmmi.decoding.lattices.lattice import Lattice
from lfmmi.errors import InputError
from lfmmi.graphs.fst import Fst
from lfmmi.graphs.fst_operations import ranges, select_arcs
from lfmmi.lang.lang import Lang
from lfmmi.lang.topology import continues
from lfmmi.lang.units.base import Spelling
from lfmmi.support.arrays import Floats, Ints

OOV_WORD = "<OOV word>"  # Stands for any string of tokens. No real word has a space.

_START, _CONTEXT, _ROOT, _INSIDE, _WORD_END, _SEPARATED, _EXIT = range(7)
_ENTERS, _LEAVES = -1, -2  # Output labels that mark the small graph's ends through the topology.


def extend_graph(
    graph: DecodingGraph,
    lang: Lang,
    words: Sequence[str],
    spellings: Sequence[Sequence[Spelling]],
    rewards: Sequence[float],
    spelling_cost: float | None = None,
) -> DecodingGraph:
    """Return a copy with `words`, each as likely as the LM's average word.

    Args:
        rewards: what the search will pay at each word's end. That much of its cost waits until
            then, so that the word is not pruned before it is paid.
        spelling_cost: if given, any string of tokens is a word too, at this further cost a token.
            Its label is `OOV_WORD`, which `spell_words` replaces.
    """
    main, cost = graph.fst, math.log(len(graph.words) + 1)
    final = main.final_cost < np.inf
    into_lm = select_arcs(main, final[main.dst])
    left, backs = _left_tokens(into_lm, lang), select_arcs(into_lm, into_lm.ilabel == 0)
    first_root = main.start
    while len(onward := backs.dst[backs.src == first_root]):
        first_root = onward[0]
    final[backs.src] = False
    if separator := lang.units.separator:
        final &= (left == separator) | (left == 0)  # The rest are at a word's end, before it.
    roots = np.flatnonzero(final)

    waits = np.clip(rewards, 0, cost)
    tokens = _token_graph(lang, spellings, waits, cost, spelling_cost, main.final_cost[first_root])
    side, offset = lang.hmm.expand(tokens), main.num_states
    side_left = _left_tokens(side, lang)
    if not len(lang.hmm.biphones):
        left[:] = side_left[:] = 0
    # With CTC, the last of a context's entrances is the one after a blank, which forbids nothing.
    enters, leaves = np.flatnonzero(side.olabel == _ENTERS), side.olabel == _LEAVES
    enters = enters[np.argsort(side.src[enters], kind="stable")]
    entrance = dict(zip(side_left[side.src[enters]], side.dst[enters] + offset, strict=True))
    exits = np.full(len(lang.tokens), first_root)
    backed = np.intersect1d(roots, backs.dst)
    exits[left[backed]], exits[0] = backed, first_root
    dst = np.where(leaves, exits[side_left[side.src]], side.dst + offset)
    labels = np.where(side.olabel > 0, side.olabel + len(graph.words), 0)
    none = np.zeros(len(roots), np.int32)
    joined = Fst(
        main.start,
        np.concatenate([main.src, side.src + offset, roots], dtype=np.int32),
        np.concatenate([main.dst, dst, [entrance[each] for each in left[roots]]], dtype=np.int32),
        np.concatenate([main.ilabel, side.ilabel, none]),
        np.concatenate([main.olabel, labels, none]),
        np.concatenate([main.cost, side.cost, none], dtype=np.float32),
        np.concatenate([main.final_cost, side.final_cost]),
    )
    return replace(graph, table=ArcTable.from_fst(joined), words=[*graph.words, *words, OOV_WORD])


def _left_tokens(fst: Fst, lang: Lang) -> Ints:
    """(states,) the last token read before each, or one of them, or 0 for none."""
    token = np.append(0, lang.hmm.column_tokens)[fst.ilabel]
    left = np.zeros(fst.num_states, np.int32)
    left[fst.dst[token > 0]] = token[token > 0]
    src, dst = fst.src[token == 0], fst.dst[token == 0]
    while (passed := (left[dst] == 0) & (left[src] > 0)).any():
        left[dst[passed]] = left[src[passed]]
    return left


def _token_graph(
    lang: Lang,
    spellings: Sequence[Sequence[Spelling]],
    waits: Floats,
    cost: float,
    spelling_cost: float | None,
    final_cost: float,
) -> Fst:
    builder = TreeBuilder(spellings, _EXIT + 1)

    def add(src: int, dst: int, labels: Sequence[int], output: int = 0, cost: float = 0) -> None:
        builder.add(np.array(src), np.array(dst), np.array(labels), output, np.array(-cost))

    add(_START, _ROOT, [0], _ENTERS)
    if len(lang.hmm.biphones):
        add(_START, _CONTEXT, range(1, len(lang.tokens)))
        add(_CONTEXT, _ROOT, [0], _ENTERS)
    if spellings:
        labels = np.arange(1, len(spellings) + 1)
        builder.add_words(0 * labels + _ROOT, 0 * labels + _WORD_END, labels, waits - cost)
    if spelling_cost is not None:
        first, later = _word_pieces(lang, spelling_cost)
        whole, label = [t for t in first if lang.decode([t])], len(spellings) + 1
        add(_ROOT, _INSIDE, first, 0, cost + spelling_cost)
        add(_ROOT, _WORD_END, whole, label, cost + spelling_cost)
        add(_INSIDE, _INSIDE, later, 0, spelling_cost)
        add(_INSIDE, _WORD_END, later, label, spelling_cost)
    if separator := lang.units.separator:
        add(_WORD_END, _SEPARATED, [separator])
    add(_SEPARATED if separator else _WORD_END, _EXIT, [0], _LEAVES)
    src, dst, token, output, weight = map(np.concatenate, zip(*builder.arcs, strict=True))
    final = np.full(builder.num_states, np.inf)
    final[_WORD_END] = final_cost if separator else np.inf
    return Fst(0, src, dst, token, output, np.r_[0, waits, 0][output.clip(0)] - weight, final)


def _word_pieces(lang: Lang, spelling_cost: float) -> tuple[list[int], list[int]]:
    """The tokens that can begin a word, and those that can go on with one."""
    units = lang.units
    if units.kind not in ("characters", "subwords"):
        raise InputError(f"spelling_cost is for characters or subwords, not {units.kind}. Drop it.")
    if not 0 <= spelling_cost < math.inf:
        raise InputError(f"spelling_cost is {spelling_cost}. Give a finite number, at least 0.")
    tokens = [t for t in range(1, len(lang.tokens)) if t != units.unknown_token]
    written = [token for token in tokens if lang.decode([token])]
    if units.separator:
        return written, written
    first = [token for token in tokens if lang.tokens[token].startswith("▁")]
    return first, sorted({*written} - {*first})


def spell_words(lattice: Lattice, lang: Lang) -> Lattice:
    """Give each `OOV_WORD` arc the word that its frames spell."""
    if OOV_WORD not in lattice.word.tolist():
        return lattice
    arcs = np.flatnonzero(lattice.word == OOV_WORD)
    entering = np.zeros(lattice.num_states, np.int64)
    entering[lattice.dst] = np.arange(lattice.num_arcs)
    # The first frames may prolong the last token of the word before, so its last frame goes first.
    src, size = lattice.src[arcs], lattice.end[arcs] - lattice.begin[arcs] + 1
    ends, columns = size.cumsum(), lattice.columns[ranges(lattice.begin[arcs] - 1, size)]
    columns[ends - size] = lattice.columns[lattice.end[entering[src]] - 1] * (src > 0)
    begins = ~continues(lattice.topology, columns)
    begins[ends - size], begins[ends - 1] = False, True
    tokens = lang.hmm.column_tokens[columns] * begins
    frames = np.flatnonzero(tokens)
    kept, bounds = tuple(tokens[frames].tolist()), [0, *frames.searchsorted(ends).tolist()]
    spellings = [kept[first:end] for first, end in pairwise(bounds)]
    spelt = {each: lang.units.decode(each) for each in set(spellings)}
    words = lattice.word.copy()
    words[arcs] = [spelt[each] for each in spellings]
    return replace(lattice, word=words)
