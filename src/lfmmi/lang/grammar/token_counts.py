"""Counting the token n-grams of transcripts."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from lfmmi.errors import InputError
from lfmmi.graphs.fst_operations import ranges
from lfmmi.lang.config import LangConfig
from lfmmi.lang.units.base import Spelling, Units
from lfmmi.support.arrays import Ints

_SENTENCES_AT_ONCE = 20_000


@dataclass(frozen=True, eq=False)
class TokenCounts:
    """An n-gram is a number in base `num_tokens`, with the newest token as its last digit.

    Token 0 stands for what is before a sentence, and for its end.
    """

    order: int
    num_tokens: int
    ngrams: Ints  # (ngrams,) sorted
    counts: Ints  # (ngrams,)

    @classmethod
    def count(cls, streams: Iterable[Ints], order: int, num_tokens: int) -> TokenCounts:
        """Count streams of tokens, each of whole sentences with a 0 after every one."""
        if 2 * num_tokens**order >= 2**63:
            raise InputError(
                f"{order}-grams over {num_tokens} tokens are too many. Lower lang.phone_lm_order."
            )
        ngrams: Ints = np.zeros(0, np.int64)
        counts: Ints = np.zeros(0, np.int64)
        for stream in streams:
            codes = stream.astype(np.int64)
            older = np.ones_like(codes)
            for age in range(1, order):
                # Once a history meets a 0, all of it before that is 0.
                before = np.concatenate([np.zeros(age, np.int64), stream])[: len(stream)]
                older = before * (older > 0)
                codes += older * num_tokens**age
            new, new_counts = np.unique(codes, return_counts=True)
            ngrams, counts = sum_by_key(np.append(ngrams, new), np.append(counts, new_counts))
        return cls(order, num_tokens, ngrams, counts)

    def lowered(self, order: int) -> TokenCounts:
        ngrams, counts = sum_by_key(self.ngrams % self.num_tokens**order, self.counts)
        return TokenCounts(order, self.num_tokens, ngrams, counts)


def sum_by_key(keys: Ints, counts: Ints) -> tuple[Ints, Ints]:
    unique, index = np.unique(keys, return_inverse=True)
    return unique, np.bincount(index, counts, len(unique)).astype(np.int64)


def sample_streams(transcripts: Sequence[str], units: Units, config: LangConfig) -> Iterator[Ints]:
    """Spell each transcript once, drawing its pronunciations and silences by their probabilities.

    The draws have a fixed seed and do not depend on the transcripts' order. Every word must have
    a spelling.
    """
    random = np.random.default_rng(0)
    ordered = sorted(transcripts)
    for first in range(0, len(ordered), _SENTENCES_AT_ONCE):
        # The empty word stands for the end of a sentence.
        block = ordered[first : first + _SENTENCES_AT_ONCE]
        words = [word for text in block for word in (*text.split(), "")]
        ids = {word: index for index, word in enumerate(dict.fromkeys(["", *words]))}
        word = np.array([ids[name] for name in words])
        options = [units.spellings(name) if name else (Spelling((0,)),) for name in ids]
        spellings = [tokens for tokens, _ in chain.from_iterable(options)]
        spellings.append((units.separator or units.silence or 0,))

        at_edge = (word == 0) | (np.roll(word, 1) == 0)
        between = config.silence_prob if units.silence else 0.0
        if units.separator:
            between = 1.0
        chance = np.where(at_edge, config.edge_silence_prob if units.silence else 0.0, between)
        if units.silence:
            chance[(word == 0) & (np.roll(word, 1) == 0)] = 1.0  # An empty sentence is silence.
        gap = np.where(random.random(len(word)) < chance, len(spellings) - 1, -1)
        chosen = np.stack([gap, _draw(options, word, random)], axis=1).ravel()
        chosen = chosen[chosen >= 0]

        sizes = np.array([len(spelling) for spelling in spellings])
        tokens = np.fromiter(chain.from_iterable(spellings), np.int64)
        yield tokens[ranges((np.cumsum(sizes) - sizes)[chosen], sizes[chosen])]


def _draw(options: Sequence[Sequence[Spelling]], word: Ints, random: np.random.Generator) -> Ints:
    """Return an index into all the options, end to end, for each word."""
    # Word w's options share the interval from w to w + 1.
    starts = []
    for index, spellings in enumerate(options):
        total, position = sum(probability for _, probability in spellings), float(index)
        for _, probability in spellings:
            starts.append(position)
            position = min(position + probability / total, index + 1)
    point = np.minimum(word + random.random(len(word)), np.nextafter(word + 1.0, 0))
    return np.searchsorted(starts, point, side="right") - 1
