"""Words and phrases that the search favours: reading them, and the trie that rewards them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lfmmi.errors import InputError
from lfmmi.files.text import StrPath, read_lines
from lfmmi.text.words import split_words

Array = NDArray[Any]
Phrase = tuple[str, ...]
Phrases = dict[Phrase, float]  # The reward for each word of each, in nats.
Respell = Callable[[str], str]  # Gives a word as the search writes it.

_MAX_WEIGHT = 1000.0


class PhraseTrie(NamedTuple):
    """An Aho-Corasick automaton over words. Going from node p to node q costs
    `credit[p] - credit[q] - reward[q]`, and the end of the sentence leads to node 0.
    """

    keys: Array  # (nodes,) int64, increasing: parent << 32 | word. -1 for node 0.
    suffix: Array  # (nodes,) uint32, the longest proper suffix that is a node.
    credit: Array  # (nodes,) float32, lent to an unfinished phrase to keep it in the beam.
    reward: Array  # (nodes,) float32, earned by the phrases that end here.
    # These two spare most words the search for their node.
    max_gain: Array  # (nodes,) float32. No step from the node costs less than minus this.
    is_listed: Array  # (labels,) bool, whether a word is in any phrase. Later labels are in none.

    @classmethod
    def build(cls, phrases: Phrases, labels: Mapping[str, int]) -> PhraseTrie:
        """Each whole occurrence of a phrase earns its weight for each word, overlapping or not.

        A phrase with a word that has no label is left out.
        """
        weights = {
            tuple(labels[word] for word in words): weight
            for words, weight in phrases.items()
            if all(word in labels for word in words)
        }
        prefixes = {(), *(phrase[: end + 1] for phrase in weights for end in range(len(phrase)))}
        ordered = sorted(prefixes, key=lambda prefix: (len(prefix), prefix))
        nodes = {prefix: node for node, prefix in enumerate(ordered)}
        keys, suffix = np.full(len(nodes), -1), np.zeros(len(nodes), np.uint32)
        credit, reward = np.zeros((2, len(nodes)), np.float32)
        for node, prefix in enumerate(ordered[1:], 1):
            keys[node] = nodes[prefix[:-1]] << 32 | prefix[-1]
            endings = (prefix[start:] for start in range(1, len(prefix) + 1))
            suffix[node] = next(nodes[ending] for ending in endings if ending in nodes)
            reward[node] = weights.get(prefix, 0) * len(prefix) + reward[suffix[node]]
        for phrase, weight in weights.items():
            for size in range(1, len(phrase)):
                credit[nodes[phrase[:size]]] = max(credit[nodes[phrase[:size]]], size * weight)
        best_next = np.zeros(len(nodes), np.float32)
        np.maximum.at(best_next, keys[1:] >> 32, (credit + reward)[1:])
        for node in range(1, len(nodes)):
            best_next[node] = max(best_next[node], best_next[suffix[node]])
        is_listed = np.bincount(keys[1:] & 0xFFFFFFFF) > 0
        return cls(keys, suffix, credit, reward, best_next - credit, is_listed)

    def cost(self, old: Array, new: Array | int) -> Array:
        return self.credit[old] - self.credit[new] - self.reward[new]


def read_phrases(path: StrPath, weight: float, respell: Respell) -> Phrases:
    """Read a phrase a line. One that ends like `NEW YORK :2.5` has a weight of its own."""
    lines = ((f"{path}:{number}", line) for number, line in read_lines(path))
    if not (phrases := _parse_phrases(lines, weight, respell)):
        raise InputError(f"{path}: lists no phrases. Give one a line.")
    return phrases


def listed_phrases(entries: Iterable[str], weight: float, respell: Respell) -> Phrases:
    """As `read_phrases`, from a list."""
    lines = ((f"phrases[{index}]", entry) for index, entry in enumerate(entries))
    return _parse_phrases(lines, weight, respell)


def listed_vocabulary(entries: Iterable[str], respell: Respell) -> list[Phrase]:
    """The distinct words and phrases of the `vocabulary=` of a call."""
    phrases = []
    for index, entry in enumerate(entries):
        if not (words := split_words(entry)):
            raise InputError(f"vocabulary[{index}]: expected words, not {entry[:80]!r}.")
        phrases.append(tuple(map(respell, words)))
    if not phrases:
        raise InputError("vocabulary is empty. Give words or phrases, or None for the LM's words.")
    return list(dict.fromkeys(phrases))


def _parse_phrases(lines: Iterable[tuple[str, str]], default: float, respell: Respell) -> Phrases:
    phrases: Phrases = {}
    for place, line in lines:
        words, weight = split_words(line), default
        if words and words[-1].startswith(":"):
            try:
                weight = float(words.pop()[1:])
            except ValueError:
                weight = math.nan
        if not (words and abs(weight) <= _MAX_WEIGHT):
            raise InputError(
                f"{place}: expected words, and perhaps a weight of at most "
                f"{_MAX_WEIGHT:.0f}, as in 'NEW YORK :2.5', not {line[:80]!r}."
            )
        if phrases.setdefault(tuple(map(respell, words)), weight) != weight:
            raise InputError(f"{place}: {line[:80]!r} has two weights. Keep one.")
    return phrases
