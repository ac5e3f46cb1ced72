"""Extending a trained model's `Lang` to the words and units of new transcripts.

Old tokens keep their names and their order, so what is sorted by token stays sorted.
"""

import logging
from collections import Counter
from collections.abc import Sequence

import numpy as np

from lfmmi.lang.config import LangConfig
from lfmmi.lang.grammar.phone_lm import PhoneLm
from lfmmi.lang.grammar.token_counts import TokenCounts, sample_streams
from lfmmi.lang.grammar.word_loop import WordLoop
from lfmmi.lang.lang import Lang, check_coverage
from lfmmi.lang.lexicon import Entries
from lfmmi.lang.topology import Hmm
from lfmmi.lang.units.base import Units
from lfmmi.support.arrays import Ints
from lfmmi.text.words import Compounds

logger = logging.getLogger(__name__)


def extend_lang(
    lang: Lang,
    texts: Sequence[str],
    config: LangConfig,
    entries: Entries,
    compounds: Compounds | None = None,
) -> Lang:
    """Add what `texts` need. The denominator changes only if it lacks a path for them.

    Extending the result again, with the same arguments, changes nothing.

    Args:
        entries: for phones, pronunciations that add to or replace those of `lang`. Those of a
            user's lexicon must have been through `PhoneMatcher`.
        compounds: for phones, in place of those of `lang`. `texts` are joined by them.
    """
    words = Counter(word for text in texts for word in text.split())
    units = lang.units.extended(words, config, entries)
    if compounds is not None:
        units.compounds = compounds
    if added := [token for token in units.ids if token not in lang.units.ids]:
        names = " ".join(added if len(added) <= 40 else [*added[:40], "..."])
        logger.warning(
            "Added %d %s that the model has yet to learn: %s", len(added), units.kind, names
        )
    oov = check_coverage(words, units, config)
    usable = [text for text in texts if oov.isdisjoint(text.split())]
    moved, size = _moved_tokens(lang.units, units), len(units.tokens)
    left, token = np.divmod(lang.hmm.biphones, len(moved))
    hmm = Hmm(lang.topology, size, moved[left] * size + moved[token])
    grammar = lang.grammar
    if isinstance(grammar, PhoneLm):
        counts = TokenCounts.count(sample_streams(usable, units, config), grammar.order, size)
        grammar = grammar.extended(moved, counts)
    elif isinstance(grammar, WordLoop):
        grammar = WordLoop.build(units, {*grammar.words, *(words.keys() - oov)})
    return Lang(units, hmm, grammar, lang.case)


def moved_columns(old: Lang, new: Lang) -> Ints:
    """(old classes,) the column that each of `old`'s has in `new`, its extension."""
    biphones = len(new.tokens) + np.arange(len(old.hmm.biphones))
    units = np.append(_moved_tokens(old.units, new.units), biphones)
    if old.topology == "ctc":
        return units
    return (2 * units[1:, None] - [2, 1]).ravel()  # A unit's first frame, then its later ones.


def _moved_tokens(old: Units, new: Units) -> Ints:
    return np.array([0, *(new.ids[token] for token in old.tokens[1:])])
