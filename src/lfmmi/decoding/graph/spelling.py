"""Words that a model of characters or subwords spells for itself, with `spelling_cost`."""

from __future__ import annotations

from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from lfmmi.decoding.lattices.lattice import Lattice
from lfmmi.errors import InputError
from lfmmi.graphs.fst_operations import ranges
from lfmmi.lang.topology import continues

if TYPE_CHECKING:
    from lfmmi.lang.lang import Lang

OOV_WORD = "<OOV word>"  # Stands for any string of tokens. No real word has a space.


def word_pieces(lang: Lang) -> tuple[list[int], list[int]]:
    """The tokens that can begin a word, and those that can go on with one."""
    units = lang.units
    if units.kind not in ("characters", "subwords"):
        raise InputError(f"spelling_cost is for characters or subwords, not {units.kind}. Drop it.")
    tokens = [token for token in range(1, len(lang.tokens)) if token != units.unknown_token]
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
    spelt = {spelling: lang.units.decode(spelling) for spelling in set(spellings)}
    words = lattice.word.copy()
    words[arcs] = [spelt[spelling] for spelling in spellings]
    return replace(lattice, word=words)
