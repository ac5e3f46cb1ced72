"""Building a decoding graph from a `Lang` and a word LM.

The words that leave each state of the LM become a prefix tree, with the best word's weight pushed
towards the root. Where a branch is down to one word, it joins a tail that all arcs into the same
state share. That is what determinising and minimising would give, found directly, and it leaves
each word's label on its last token, so that word times are exact.
"""

from __future__ import annotations

import logging
from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np

from lfmmi.decoding.graph.arc_table import ArcTable
from lfmmi.decoding.graph.grammar import grammar
from lfmmi.decoding.graph.store import DecodingGraph
from lfmmi.errors import InputError
from lfmmi.files.text import StrPath
from lfmmi.graphs.fst import Fst
from lfmmi.graphs.fst_operations import ranges, select_arcs
from lfmmi.lang.lang import Lang
from lfmmi.lang.lexicon import Lexicon
from lfmmi.lang.units.base import Spelling
from lfmmi.lang.units.lm_units import check_word_lm
from lfmmi.lang.units.word_position import token_ids
from lfmmi.lm.ngram import BOS, EOS, ArpaLm
from lfmmi.support.arrays import Floats, Ints
from lfmmi.text.words import Vocabulary, in_case, is_tag, letter_case

logger = logging.getLogger(__name__)


def build_decoding_graph(
    lang: Lang, word_lm: ArpaLm, *, lexicon: StrPath | None = None, add_words: Iterable[str] = ()
) -> DecodingGraph:
    """Compile topology, context, spellings and LM into one graph.

    Args:
        lexicon: pronunciations, in the model's tokens, that add to or replace those of `lang`.
        add_words: words to add to the LM, each as likely as its average word.
    """
    speller = _Speller(lang, lexicon)
    lm_words, new_words = word_lm.words, [word for word in add_words if word not in (BOS, EOS)]
    if lexicon is None:  # One's own lexicon can spell any symbol.
        check_word_lm(lm_words, lang.units)
    names = dict(zip(lm_words, _in_model_case(lm_words, lang), strict=True))
    in_lm = Vocabulary(dict.fromkeys(names.values()))
    new = dict.fromkeys(map(in_lm.respell, _in_model_case(new_words, lang)))
    spellings = {word: speller.spell(word) for word in chain(names.values(), new)}
    lang.units.log_guesses((word for word in spellings if not speller.lists(word)), "the LM")
    if oov := [word for word in new if not spellings[word]]:
        raise InputError(f"The added words are OOV: {', '.join(oov[:10])}. Give them in a lexicon.")
    words = [word for word, options in spellings.items() if options]
    if not words:
        raise InputError(
            f"All the LM's words are OOV, such as {', '.join(lm_words[:5])}. "
            "Check that the LM is for the same language and script."
        )
    label = {word: index for index, word in enumerate(words, 1)}
    listed = set(names.values())
    word_graph = grammar(
        word_lm,
        np.array([label.get(names.get(word, ""), 0) for word in word_lm.vocabulary]),
        np.array([label[word] for word in new if word not in listed], np.int64),
    )
    fst = lang.hmm.expand(_spell_out(word_graph, [spellings[word] for word in words], lang))
    gaps = [0, lang.units.silence or 0, lang.units.separator or 0]
    graph = DecodingGraph(
        ArcTable.from_fst(fst),
        words,
        lang.num_classes,
        lang.topology,
        fillers=np.flatnonzero(np.isin(lang.hmm.column_tokens, gaps)).tolist(),
        fingerprint=lang.columns_fingerprint,
        missing_words=[word for word, options in spellings.items() if not options],
    )
    lost = any(word.lower() != "<unk>" for word in graph.missing_words)
    logger.log(logging.WARNING if lost else logging.INFO, "Decoding with %s.", graph.coverage)
    if unused := speller.unused():
        logger.warning(
            "%s: %d words are not in the LM and cannot be recognised, such as %s. "
            "List those you want with --add-words.",
            lexicon,
            len(unused),
            ", ".join(unused[:5]),
        )
    return graph


def _in_model_case(words: list[str], lang: Lang) -> list[str]:
    """Hypotheses must be in the case of the references, whichever one case the LM is in."""
    if lang.case is None or letter_case(words) in (None, lang.case):
        return words
    logger.info("Putting the LM's words in %s case, as the training transcripts are.", lang.case)
    return [word if is_tag(word) else in_case(word, lang.case) for word in words]


class _Speller:
    """Spells from a new lexicon first, and from the model's own units otherwise."""

    def __init__(self, lang: Lang, path: StrPath | None) -> None:
        self.units = lang.units
        self.path = path
        self.entries = Lexicon.read(path).entries if path else {}
        self.listed = Vocabulary(self.entries)
        self.used: set[str] = {BOS, EOS}

    def lists(self, word: str) -> bool:
        return word in self.listed

    def spell(self, word: str) -> Sequence[Spelling]:
        key = self.listed.respell(word)
        # An ARPA word may hold a no-break space, and no transcript's can.
        if len(word.split()) > 1:
            return ()
        if key not in self.entries:
            spelt_out = self.units.kind in ("characters", "subwords")
            own = self.units.own_spellings(word)
            # Without a token of its own, it would be recognised by its letters.
            return (
                () if spelt_out and word.lower() == "<unk>" and own and own[0].tokens[1:] else own
            )
        self.used.add(key)
        ids = self.units.ids
        if strange := [phone for each in self.entries[key] for phone in each if phone not in ids]:
            names = dict.fromkeys(map(self.units.name, ids.values()))
            raise InputError(
                f"{self.path}: {key!r} uses {strange[0]!r}, which the model was not trained with. "
                f"Spell it with: {' '.join(list(names)[:100])}"
            )
        # A homophone keeps the copies of its phones that it was trained with.
        trained = {
            tuple(map(self.units.name, each.tokens)): each.tokens
            for each in self.units.own_spellings(word)
        }
        return [
            Spelling(trained.get(phones) or token_ids(phones, ids), probability)
            for phones, probability in self.entries[key].items()
        ]

    def unused(self) -> list[str]:
        return [word for word in self.entries if word not in self.used]


def _spell_out(words: Fst, spellings: Sequence[Sequence[Spelling]], lang: Lang) -> Fst:
    """Replace each word by its spellings, and allow the silence or demand the separator."""
    silence, separator = lang.units.silence, lang.units.separator
    states = np.arange(words.num_states)
    # With a separator, a word ends in a twin of its LM state, which the separator then leaves.
    twin = len(states) if separator else 0
    builder = TreeBuilder(spellings, len(states) + twin)
    moves, backs = select_arcs(words, words.ilabel > 0), select_arcs(words, words.ilabel == 0)
    builder.add_words(moves.src, moves.dst + twin, moves.ilabel, -moves.cost)
    builder.add(backs.src, backs.dst, 0, 0, -backs.cost)
    final = np.full(builder.num_states, np.inf, np.float32)
    final[states] = final[states + twin] = words.final_cost
    if separator:
        builder.add(states + twin, states, separator, 0, 0)
    if silence:
        pauses = states[:1] if separator else states
        builder.add(pauses, pauses, silence, 0, 0)
    src, dst, label, output, weight = map(np.concatenate, zip(*builder.arcs, strict=True))
    return Fst(0, src, dst, label, output, -weight, final)


class TreeBuilder:
    """Collects arcs, growing all the prefix trees together, one token of depth at a time."""

    def __init__(self, spellings: Sequence[Sequence[Spelling]], num_states: int) -> None:
        flat = list(chain.from_iterable(spellings))
        self.options = np.array([len(options) for options in spellings], np.int64)
        self.word = np.repeat(np.arange(1, len(spellings) + 1), self.options)
        self.log_prob = np.log([each.probability for each in flat])
        self.size = np.array([len(each.tokens) for each in flat])
        self.first = np.cumsum(self.size) - self.size
        self.tokens = np.fromiter(chain.from_iterable(each.tokens for each in flat), np.int64)
        self.num_states = num_states
        self.arcs: list[list[Ints]] = []

    def add(
        self, src: Ints, dst: Ints, label: Ints | int, output: Ints | int, weight: Floats | int
    ) -> None:
        *indices, weights = np.broadcast_arrays(src, dst, label, output, weight)
        self.arcs.append([*(each.astype(np.int32) for each in indices), weights.astype(np.float32)])

    def add_words(self, src: Ints, dst: Ints, word: Ints, weight: Floats) -> None:
        options = self.options[word - 1]
        spelling = ranges((np.cumsum(self.options) - self.options)[word - 1], options)
        node, dst = np.repeat(src, options).astype(np.int64), np.repeat(dst, options)
        owed = np.repeat(weight, options) + self.log_prob[spelling]
        depth = np.zeros_like(node)
        width = int(self.tokens.max()) + 1
        sharing = np.arange(len(node))
        while len(sharing := sharing[depth[sharing] + 1 < self.size[spelling[sharing]]]):
            branch = (
                node[sharing] * width + self.tokens[self.first[spelling[sharing]] + depth[sharing]]
            )
            _, group, members = np.unique(branch, return_inverse=True, return_counts=True)
            together = members[group] > 1
            sharing = sharing[together]
            branches, group = np.unique(branch[together], return_inverse=True)
            best = np.full(len(branches), -np.inf)
            np.maximum.at(best, group, owed[sharing])
            children = self.num_states + np.arange(len(branches))
            self.num_states += len(branches)
            self.add(branches // width, children, branches % width, 0, best)
            node[sharing] = children[group]
            owed[sharing] -= best[group]
            depth[sharing] += 1
        self._add_tails(node, dst, spelling, self.size[spelling] - depth - 1, owed)

    def _add_tails(self, node: Ints, dst: Ints, spelling: Ints, left: Ints, owed: Floats) -> None:
        """Finish each word, which has `left` tokens to read after the next one."""
        codes, tail = np.unique(
            dst.astype(np.int64) * len(self.size) + spelling, return_inverse=True
        )
        tail_dst, tail_spelling = np.divmod(codes, len(self.size))
        length = np.zeros(len(codes), np.int64)
        np.maximum.at(length, tail, left)
        base = self.num_states + np.cumsum(length) - length  # The state with one token to read.
        self.num_states += int(length.sum())

        def step(src: Ints, tail: Ints, left: Ints, weight: Floats | int) -> None:
            spelt = tail_spelling[tail]
            token = self.tokens[self.first[spelt] + self.size[spelt] - 1 - left]
            following = np.where(left > 0, base[tail] + left - 1, tail_dst[tail])
            self.add(src, following, token, np.where(left > 0, 0, self.word[spelt]), weight)

        step(node, tail, left, owed)
        tail, left = np.repeat(np.arange(len(codes)), length), ranges(np.zeros_like(length), length)
        step(base[tail] + left, tail, left, 0)
