"""Building decoding graphs: the lexicon tree of an LM's words, or a loop over a few phrases.

No n-gram is compiled into a graph, so its size follows the vocabulary. See `look_ahead`.
"""

from __future__ import annotations

import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from lfmmi.decoding.graph.arc_table import ArcTable
from lfmmi.decoding.graph.extension import GraphExtender
from lfmmi.decoding.graph.lexicon_tree import TokenGraph, Tree, WordArc
from lfmmi.decoding.graph.lm_index import build_look_ahead
from lfmmi.decoding.graph.phrases import Phrase
from lfmmi.decoding.graph.speller import Speller
from lfmmi.decoding.graph.store import FORMAT, DecodingGraph
from lfmmi.errors import InputError
from lfmmi.files.array_file import map_arrays, save_arrays
from lfmmi.files.cache import user_cached
from lfmmi.lang.lang import Lang
from lfmmi.lang.units.base import Spelling
from lfmmi.lang.units.lm_units import check_word_lm
from lfmmi.lang.word_style import WordStyle
from lfmmi.lm.automaton import IMPOSSIBLE_COST
from lfmmi.lm.load import in_style
from lfmmi.lm.ngram import BOS, EOS, ArpaLm
from lfmmi.text.words import words_in_case

logger = logging.getLogger(__name__)

# Words begin and end in _ROOT. The states after it are those inside phrases.
_START, _CONTEXT, _ROOT = range(3)


def cached_decoding_graph(lang: Lang, word_lm: ArpaLm) -> DecodingGraph:
    """`build_decoding_graph`, kept in the user's cache. The LM has its own entry there."""
    word_lm = in_style(word_lm, WordStyle.of_lang(lang))
    graph = user_cached(
        "graph",
        [FORMAT, lang.fingerprint, word_lm.digest],
        make=lambda: _lm_graph(lang, word_lm, Speller(lang)),
        save=lambda made, path: save_arrays(made.state_dict(), path),
        load=lambda path: DecodingGraph.from_state_dict(map_arrays(path), word_lm),
    )
    logger.debug("Decoding with %s.", graph.coverage)
    return graph


def warn_of_missing_words(graph: DecodingGraph) -> None:
    """For an LM that the user has just named. A list of the words would bury other messages."""
    if missing := _lost_words(graph):
        logger.warning(
            "The model cannot spell %s of the LM's %s words, so it will never recognise them. "
            "`lfmmi graph` gives examples, and takes a lexicon for them.",
            f"{len(missing):,}",
            f"{len(graph.words) + len(graph.missing_words):,}",
        )


def build_decoding_graph(
    lang: Lang, word_lm: ArpaLm, *, speller: Speller | None = None, add_words: Iterable[str] = ()
) -> DecodingGraph:
    """Compile topology, context and spellings into a graph, and tie the LM to it.

    Args:
        speller: one with a lexicon, whose pronunciations add to or replace those of `lang`.
        add_words: words to add to the LM, each as likely as its average word.
    """
    speller = speller or Speller(lang)
    word_lm = in_style(word_lm, WordStyle.of_lang(lang, speller.lexicon_words))
    graph = _lm_graph(lang, word_lm, speller)
    speller.log_guesses(graph.words, "the LM")
    added = words_in_case(
        [word for word in add_words if word not in (BOS, EOS)], lang.case, known=lang.units.ids
    )
    spellings = {word: speller.spell(word) for word in added if word not in graph.vocabulary}
    if oov := [word for word in spellings if not spellings[word]]:
        raise InputError(f"The added words are OOV: {', '.join(oov[:10])}. Give them in a lexicon.")
    if spellings:
        speller.log_guesses(spellings, "the added words")
        graph = GraphExtender(graph, lang).extended(spellings)
    level = logging.WARNING if _lost_words(graph) else logging.INFO
    logger.log(level, "The graph has %s.", graph.coverage)
    speller.warn_of_unused_entries(graph.words)
    return graph


def build_phrase_loop(
    lang: Lang, phrases: Sequence[Phrase], spellings: Mapping[str, Sequence[Spelling]]
) -> DecodingGraph:
    """A graph in which any whole phrase, or the end, is equally likely after each phrase."""
    labels = {word: label for label, word in enumerate(spellings, 1)}
    cost = math.log(len(phrases) + 1)
    states: dict[Phrase, int] = {(): _ROOT}
    arcs: dict[tuple[int, int, str], WordArc] = {}
    for phrase in phrases:
        for index, word in enumerate(phrase):
            src, dst = states[phrase[:index]], _ROOT
            if index + 1 < len(phrase):
                dst = states.setdefault(phrase[: index + 1], _ROOT + len(states))
            arc = WordArc(src, dst, labels[word], spellings[word], cost if index == 0 else 0.0)
            arcs[src, dst, word] = arc
    return _spelt_out(lang, [*spellings], arcs.values(), len(states), final_cost=cost)[0]


def _lm_graph(lang: Lang, lm: ArpaLm, speller: Speller) -> DecodingGraph:
    if not speller.lexicon_words:  # One's own lexicon can spell any symbol.
        check_word_lm(lm.words, lang.units)
    if lm.automaton.costs[lm.automaton.end_word] >= IMPOSSIBLE_COST and not _lists_an_end(lm):
        raise InputError(f"The LM gives {EOS} no probability, so no sentence can end. Give it one.")
    names = lm.vocabulary
    spellings = {
        lm_word: speller.spell(name) for lm_word, name in enumerate(names) if name not in (BOS, EOS)
    }
    lm_words = [lm_word for lm_word, options in spellings.items() if options]
    if not lm_words:
        raise InputError(
            f"All the LM's words are OOV, such as {', '.join(lm.words[:5])}. "
            "Check that the LM is for the same language and script."
        )
    arcs = (
        WordArc(_ROOT, _ROOT, label, spellings[lm_word])
        for label, lm_word in enumerate(lm_words, 1)
    )
    words = [names[lm_word] for lm_word in lm_words]
    graph, tree = _spelt_out(lang, words, arcs, 1, label_branches=True)
    return replace(
        graph,
        missing_words=[names[lm_word] for lm_word, options in spellings.items() if not options],
        lm=lm,
        look_ahead=build_look_ahead(lm.automaton, np.array(lm_words), tree),
    )


def _lists_an_end(lm: ArpaLm) -> bool:
    arcs = lm.acceptor()
    return bool((arcs.cost[arcs.word == lm.automaton.end_word] < IMPOSSIBLE_COST).any())


def _spelt_out(
    lang: Lang,
    words: list[str],
    arcs: Iterable[WordArc],
    num_word_states: int,
    *,
    final_cost: float = 0.0,
    label_branches: bool = False,
) -> tuple[DecodingGraph, Tree]:
    """Replace each word by its spellings, and allow the silence or demand the separator.

    Args:
        num_word_states: how many states the arcs join, numbered from `_ROOT`.
    """
    silence, separator = lang.units.silence, lang.units.separator
    states = _ROOT + np.arange(num_word_states)
    # With a separator, a word ends in a twin of its state, which the separator then leaves.
    twin = num_word_states if separator else 0
    tokens = TokenGraph(_ROOT + num_word_states + twin)
    tree = tokens.add_words(
        (arc._replace(dst=arc.dst + twin) for arc in arcs), label_branches=label_branches
    )
    tokens.add(_START, _ROOT, 0)
    if separator:
        tokens.add(states + twin, states, separator)
    if silence:
        pauses = _START if separator else states
        tokens.add(pauses, pauses, silence)
    if len(lang.hmm.biphones):
        # No path comes this way. It gives the root a copy for each token, for added words.
        tokens.add(_START, _CONTEXT, range(1, len(lang.tokens)), 0, np.inf)
        tokens.add(_CONTEXT, _ROOT, 0)
    fst = lang.hmm.expand(tokens.fst(dict.fromkeys([_CONTEXT, _ROOT, _ROOT + twin], final_cost)))
    gaps = [0, silence or 0, separator or 0]
    graph = DecodingGraph(
        ArcTable.from_fst(fst),
        words,
        lang.num_classes,
        lang.topology,
        fillers=np.flatnonzero(np.isin(lang.hmm.column_tokens, gaps)).tolist(),
        fingerprint=lang.columns_fingerprint,
    )
    return graph, tree


def _lost_words(graph: DecodingGraph) -> list[str]:
    return [word for word in graph.missing_words if word.lower() != "<unk>"]
