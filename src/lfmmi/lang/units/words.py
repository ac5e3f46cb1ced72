"""Whole words as units."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from lfmmi.lang.config import LangConfig
from lfmmi.lang.lexicon import Entries
from lfmmi.lang.units.base import (
    SILENCE,
    UNKNOWN_WORDS,
    Spelling,
    Units,
    with_silence,
)
from lfmmi.text.words import (
    Vocabulary,
    merge_spellings,
)


class Words(Units):
    """One token per word."""

    kind = "words"
    remedy = "Set lang.unknown_word, or raise lang.vocab_size."

    def __init__(self, tokens: Sequence[str], silence: int | None, unknown: str | None) -> None:
        super().__init__(tokens, silence)
        self._vocabulary = Vocabulary(self.ids)
        self.unknown_word = unknown
        self.unknown = self.own_spellings(unknown) if unknown else ()

    @classmethod
    def build(cls, counts: Counter[str], config: LangConfig, silence: bool) -> Words:
        by_spelling, counts = counts, Counter()
        for word, commonest in merge_spellings(by_spelling).items():
            counts[commonest] += by_spelling[word]
        unknown = config.unknown_word
        if unknown == "auto":
            unknown = next((word for word in UNKNOWN_WORDS if word in counts), UNKNOWN_WORDS[0])
        ranked = sorted(counts.keys() - {unknown}, key=lambda word: (-counts[word], word))
        words = ([unknown, *ranked] if unknown else ranked)[: config.vocab_size]
        return cls(*with_silence(words, SILENCE if silence else None), unknown)

    def extended(self, counts: Counter[str], config: LangConfig, entries: Entries) -> Units:
        oov = {word for word in merge_spellings(counts).values() if not self.own_spellings(word)}
        new = sorted(oov, key=lambda word: (-counts[word], word))
        if config.vocab_size is not None:
            new = new[: max(config.vocab_size - len(self.words), 0)]
        return Words([*self.tokens, *new], self.silence, self.unknown_word)

    @property
    def words(self) -> list[str]:
        return [word for word, token in self.ids.items() if token != self.silence]

    def own_spellings(self, word: str) -> tuple[Spelling, ...]:
        found = self._vocabulary.find(word)
        return () if found is None else (Spelling((self.ids[found],)),)

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "unknown": self.unknown_word}
