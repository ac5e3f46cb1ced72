"""What every kind of unit has: a list of tokens, and spellings in them. Token 0 is the blank."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from lfmmi.errors import InputError
from lfmmi.lang.config import LangConfig
from lfmmi.lang.lexicon import Entries
from lfmmi.text.words import (
    Compounds,
)

BLANK = "<blank>"
SILENCE = "<sil>"
SPACE = "<space>"
UNKNOWN_WORDS = ("<unk>", "<UNK>")


class UnknownWordError(InputError):
    """A transcript holds `words` that are out of vocabulary (OOV), and nothing stands for them."""

    def __init__(self, words: Sequence[str], remedy: str = "") -> None:
        super().__init__(list(words), remedy)  # As arguments, so that it pickles.
        self.words = list(words)

    def __str__(self) -> str:
        return f"Out-of-vocabulary (OOV) words: {', '.join(map(repr, self.words))}. {self.args[1]}"


class Spelling(NamedTuple):
    tokens: tuple[int, ...]
    probability: float = 1.0


class Units(ABC):
    """A token list, and a way to spell words in it.

    Attributes:
        silence: the token that may stand before, between and after words.
        separator: the token that must stand between words.
        unknown: the spellings of a word that has none of its own; empty if it is an error.
        compounds: the words that normalised text must have whole again, to be spelt.
    """

    kind: str
    remedy: str
    separator: int | None = None
    unknown: tuple[Spelling, ...] = ()
    compounds = Compounds({})

    def __init__(self, tokens: Sequence[str], silence: int | None) -> None:
        self.tokens = list(tokens)
        self.silence = silence
        self.ids = {token: index for index, token in enumerate(tokens) if index}
        self._cache: dict[str, tuple[Spelling, ...]] = {}

    @abstractmethod
    def own_spellings(self, word: str) -> tuple[Spelling, ...]:
        """The word's spellings, likeliest first, without resort to the unknown word or piece."""

    @abstractmethod
    def extended(self, counts: Counter[str], config: LangConfig, entries: Entries) -> Units:
        """These units, in the same order, with those that the words of `counts` need."""

    def spellings(self, word: str) -> tuple[Spelling, ...]:
        if word not in self._cache:
            self._cache[word] = self.own_spellings(word) or self._oov_spellings(word)
        return self._cache[word]

    @property
    def words(self) -> list[str]:
        """Every word with a spelling of its own. Empty for units that spell words out."""
        return []

    def lists(self, word: str) -> bool:
        """Whether a lexicon has the word, so that its pronunciation is no guess."""
        return False

    def _oov_spellings(self, word: str) -> tuple[Spelling, ...]:
        return self.unknown

    def log_guesses(self, words: Iterable[str], source: str) -> None:  # noqa: B027
        """Say how many of these words have a pronunciation from G2P, if any do."""

    @property
    def unknown_token(self) -> int | None:
        alone = self.unknown and len(self.unknown[0].tokens) == 1
        return self.unknown[0].tokens[0] if alone else None

    def name(self, token: int) -> str:
        """What to call a token in results. A copy of a phone is called as the phone."""
        return self.tokens[token]

    def decode(self, tokens: Sequence[int]) -> str:
        return " ".join(self.name(token) for token in tokens if token != self.silence)

    def state_dict(self) -> dict[str, Any]:
        """The constructor's arguments."""
        return {"tokens": self.tokens, "silence": self.silence}


def with_silence(names: Iterable[str], silence: str | None) -> tuple[list[str], int | None]:
    """Number the names after the blank, adding the silence unless it is among them."""
    tokens = [BLANK, *names]
    if silence is None:
        return tokens, None
    if silence not in tokens[1:]:
        tokens.append(silence)
    return tokens, tokens.index(silence, 1)
