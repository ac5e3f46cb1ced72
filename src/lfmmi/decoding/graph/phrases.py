"""Words and phrases that the search favours."""

from __future__ import annotations

import logging
import math
from collections.abc import Mapping, Sequence

import numpy as np

from lfmmi.decoding.graph.token_passing import PhraseTrie
from lfmmi.errors import InputError
from lfmmi.files.text import StrPath, read_lines
from lfmmi.lang.lang import Lang
from lfmmi.lang.units.base import Spelling
from lfmmi.lang.units.phones import Phones
from lfmmi.lang.units.word_position import token_ids
from lfmmi.text.words import Vocabulary, in_case, split_words

logger = logging.getLogger(__name__)

Phrases = Mapping[tuple[str, ...], float]  # The reward for each word of each, in nats.

_MAX_WEIGHT = 1000.0


def read_phrases(path: StrPath, weight: float, vocabulary: Sequence[str]) -> Phrases:
    """Read a phrase a line. One that ends like `NEW YORK :2.5` has a weight of its own.

    Words are spelt as in the vocabulary, and new ones are put in its case, if it has only one.
    """
    if not abs(weight) <= _MAX_WEIGHT:
        raise InputError(f"phrase_weight is {weight}. Give a number of nats, such as 5.")
    known = Vocabulary(dict.fromkeys(vocabulary))
    phrases: dict[tuple[str, ...], float] = {}
    for number, line in read_lines(path):
        words, own = split_words(line), weight
        if words and words[-1].startswith(":"):
            try:
                own = float(words.pop()[1:])
            except ValueError:
                own = math.nan
        if not (words and abs(own) <= _MAX_WEIGHT):
            raise InputError(
                f"{path}:{number}: expected words, and perhaps a weight of at most "
                f"{_MAX_WEIGHT:.0f}, as in 'NEW YORK :2.5', not {line[:80]!r}."
            )
        phrase = tuple(known.find(word) or in_case(word, known.case) for word in words)
        if phrases.setdefault(phrase, own) != own:
            raise InputError(f"{path}:{number}: {line[:80]!r} has two weights. Keep one line.")
    if not phrases:
        raise InputError(f"{path}: lists no phrases. Give one a line.")
    return phrases


def spell_new_words(words: list[str], lang: Lang, path: StrPath) -> list[Sequence[Spelling]]:
    """Each word's spellings. If the model has phones and no G2P, one is trained on its lexicon."""
    units = lang.units
    found = {word: units.own_spellings(word) for word in words}
    units.log_guesses(words, str(path))
    missing = [word for word in words if not found[word]]
    if missing and isinstance(units, Phones) and units.g2p is None:
        logger.warning(
            "%s: the lexicon lacks %d words, such as %s. G2P will guess them.",
            *(path, len(missing), ", ".join(missing[:5])),
        )
        g2p = units.train_g2p()
        for word in missing:
            tokens = token_ids(g2p.pronounce(word), units.ids)
            found[word] = (Spelling(tokens),) if tokens else ()
    if missing := [word for word in words if not found[word]]:
        raise InputError(
            f"{path}: OOV for the model's {units.kind}: {', '.join(map(repr, missing[:10]))}. "
            "Write words as the training transcripts do, and a weight as in 'NEW YORK :2.5'."
        )
    return list(found.values())


def phrase_trie(phrases: Phrases, vocabulary: Sequence[str]) -> PhraseTrie:
    """Each whole occurrence of a phrase earns its weight for each word, overlapping or not."""
    labels = {word: label for label, word in enumerate(vocabulary, 1)}
    weights = {tuple(map(labels.__getitem__, words)): each for words, each in phrases.items()}
    prefixes = {phrase[:size] for phrase in weights for size in range(len(phrase) + 1)}
    nodes = {prefix: n for n, prefix in enumerate(sorted(prefixes, key=lambda p: (len(p), p)))}
    keys, suffix = np.full(len(nodes), -1), np.zeros(len(nodes), np.uint32)
    credit, reward = np.zeros((2, len(nodes)), np.float32)
    for prefix, node in list(nodes.items())[1:]:
        keys[node] = nodes[prefix[:-1]] << 32 | prefix[-1]
        suffix[node] = next(nodes[p] for n in range(len(prefix)) if (p := prefix[n + 1 :]) in nodes)
        reward[node] = weights.get(prefix, 0) * len(prefix) + reward[suffix[node]]
    for phrase, weight in weights.items():
        for size in range(1, len(phrase)):
            credit[nodes[phrase[:size]]] = max(credit[nodes[phrase[:size]]], size * weight)
    return PhraseTrie(keys, suffix, credit, reward)
