"""A decoding graph with its whole LM compiled in, as Kaldi's HCLG has, for other decoders."""

import numpy as np

from lfmmi.decoding.graph.lexicon_tree import TokenGraph, WordArc
from lfmmi.decoding.graph.speller import Speller
from lfmmi.graphs.fst import Fst
from lfmmi.lang.lang import Lang
from lfmmi.lang.word_style import WordStyle
from lfmmi.lm.automaton import IMPOSSIBLE_COST, ROOT, Acceptor
from lfmmi.lm.load import in_style
from lfmmi.lm.ngram import BOS, EOS, ArpaLm

_START = 0  # The LM's state s is 1 + s.


def build_static_graph(lang: Lang, word_lm: ArpaLm) -> tuple[Fst, list[str]]:
    """Return the graph and its words. Input label k reads column k - 1, and output k is word k - 1.

    Back-offs are epsilon arcs, which a path may take even where the LM lists its n-gram.
    """
    lm, speller = in_style(word_lm, WordStyle.of_lang(lang)), Speller(lang)
    spellings = [() if word in (BOS, EOS) else speller.spell(word) for word in lm.vocabulary]
    is_spelt = np.array([bool(options) for options in spellings])
    labels = is_spelt.cumsum().tolist()
    ngrams = lm.acceptor()
    states = 1 + np.arange(len(ngrams.backoff_state))
    silence, separator = lang.units.silence, lang.units.separator
    # With a separator, a word ends in a twin of its state, which the separator then leaves.
    twin = len(states) if separator else 0

    tokens = TokenGraph(1 + len(states) + twin)
    kept = is_spelt[ngrams.word] & (ngrams.cost < IMPOSSIBLE_COST)
    columns = (array[kept].tolist() for array in (ngrams.src, ngrams.dst, ngrams.word, ngrams.cost))
    tokens.add_words(
        WordArc(1 + src, 1 + dst + twin, labels[word], spellings[word], cost)
        for src, dst, word, cost in zip(*columns, strict=True)
    )
    tokens.add(_START, 1 + lm.automaton.start, 0)
    backs_off = (states != 1 + ROOT) & (ngrams.backoff_cost < IMPOSSIBLE_COST)
    targets, costs = 1 + ngrams.backoff_state[backs_off], ngrams.backoff_cost[backs_off]
    tokens.add(states[backs_off], targets, 0, 0, costs)
    if separator:
        tokens.add(states + twin, states, separator)
    if silence:
        pauses = _START if separator else states
        tokens.add(pauses, pauses, silence)
    end_costs = _end_costs(ngrams, lm.automaton.end_word, lm.order).tolist()
    finals = dict(zip([*states.tolist(), *(states + twin).tolist()], end_costs * 2, strict=True))
    words = [word for word, options in zip(lm.vocabulary, spellings, strict=True) if options]
    return lang.hmm.expand(tokens.fst(finals)), words


def _end_costs(ngrams: Acceptor, end_word: int, order: int) -> np.ndarray:
    """(states,) the cost of ending the sentence in each of the LM's states."""
    costs = np.full(len(ngrams.backoff_state), np.inf)
    ends = ngrams.word == end_word
    for _ in range(order + 1):
        costs = ngrams.backoff_cost + costs[ngrams.backoff_state]
        costs[ngrams.src[ends]] = ngrams.cost[ends]
    return costs
