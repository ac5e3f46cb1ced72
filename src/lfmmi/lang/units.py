"""Spelling words as tokens: phones, characters or whole words. Token 0 is the blank."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from lfmmi.errors import InputError
from lfmmi.lang.config import LangConfig
from lfmmi.lang.homophones import plain_phone, split_homophones
from lfmmi.lang.lexicon import Lexicon, in_case, letter_case

BLANK = "<blank>"
SILENCE = "<sil>"
SPACE = "<space>"
UNKNOWN_WORDS = ("<unk>", "<UNK>")


class UnknownWordError(InputError):
    """A transcript holds `words` that the model's units cannot spell."""

    def __init__(self, words: Sequence[str], remedy: str = "") -> None:
        super().__init__(list(words), remedy)  # As arguments, so that it pickles.
        self.words = list(words)

    def __str__(self) -> str:
        return f"The model's units cannot spell {', '.join(map(repr, self.words))}. {self.args[1]}"


class Spelling(NamedTuple):
    tokens: tuple[int, ...]
    probability: float = 1.0


class Units(ABC):
    """A token list, and a way to spell words in it.

    Attributes:
        silence: the token that may stand before, between and after words.
        separator: the token that must stand between words.
        unknown: the spellings of a word that has none of its own; empty if it is an error.
    """

    kind: str
    remedy: str
    separator: int | None = None
    unknown: tuple[Spelling, ...] = ()

    def __init__(self, tokens: Sequence[str], silence: int | None) -> None:
        self.tokens = list(tokens)
        self.silence = silence
        self.ids = {token: index for index, token in enumerate(tokens) if index}
        self._spelt: dict[str, tuple[Spelling, ...]] = {}

    @abstractmethod
    def own_spellings(self, word: str) -> tuple[Spelling, ...]:
        """The word's spellings, likeliest first, without resort to the unknown word or piece."""

    def spellings(self, word: str) -> tuple[Spelling, ...]:
        if word not in self._spelt:
            self._spelt[word] = self.own_spellings(word) or self._stand_in(word)
        return self._spelt[word]

    @property
    def words(self) -> list[str]:
        """Every word with a spelling of its own. Empty for units that spell words out."""
        return []

    def _stand_in(self, word: str) -> tuple[Spelling, ...]:
        return self.unknown

    @property
    def unknown_token(self) -> int | None:
        alone = self.unknown and len(self.unknown[0].tokens) == 1
        return self.unknown[0].tokens[0] if alone else None

    def name(self, token: int) -> str:
        """What to call a token in results. A word's own copy of a phone is called as the phone."""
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


class Characters(Units):
    """Unicode code points, with a token between words that also serves as the silence."""

    kind = "characters"
    remedy = "A character is missing from the training transcripts."
    separator = 1

    @classmethod
    def build(cls, words: Iterable[str], silence: bool) -> Characters:
        return cls([BLANK, SPACE, *sorted(set("".join(words)))], cls.separator if silence else None)

    def own_spellings(self, word: str) -> tuple[Spelling, ...]:
        try:
            return (Spelling(tuple([self.ids[character] for character in word])),)
        except KeyError:
            return ()

    def decode(self, tokens: Sequence[int]) -> str:
        text = "".join(" " if token == self.separator else self.tokens[token] for token in tokens)
        return " ".join(text.split())


class Words(Units):
    """One token a word."""

    kind = "words"
    remedy = "Set lang.unknown_word, or raise lang.vocab_size."

    def __init__(self, tokens: Sequence[str], silence: int | None, unknown: str | None) -> None:
        super().__init__(tokens, silence)
        self.unknown_word = unknown
        self.unknown = self.own_spellings(unknown) if unknown else ()

    @classmethod
    def build(cls, counts: Counter[str], config: LangConfig, silence: bool) -> Words:
        unknown = config.unknown_word
        if unknown == "auto":
            unknown = next((word for word in UNKNOWN_WORDS if word in counts), UNKNOWN_WORDS[0])
        ranked = sorted(counts.keys() - {unknown}, key=lambda word: (-counts[word], word))
        words = ([unknown, *ranked] if unknown else ranked)[: config.vocab_size]
        return cls(*with_silence(words, SILENCE if silence else None), unknown)

    @property
    def words(self) -> list[str]:
        return [word for word, token in self.ids.items() if token != self.silence]

    def own_spellings(self, word: str) -> tuple[Spelling, ...]:
        return (Spelling((self.ids[word],)),) if word in self.ids else ()

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "unknown": self.unknown_word}


class Phones(Units):
    """Pronunciations from a lexicon. If that is all in one case, it matches text in any.

    Args:
        lexicon: one line a word: the word, then for each pronunciation a tab, its probability
            and its token ids. One string loads far faster than 200,000 lists.
    """

    kind = "phones"
    remedy = "Add the missing words to the lexicon, or set lang.unknown_word."

    def __init__(
        self, tokens: Sequence[str], silence: int | None, lexicon: str, unknown: str | None
    ) -> None:
        super().__init__(tokens, silence)
        self._lines = dict(line.split("\t", 1) for line in lexicon.split("\n"))
        self.case = letter_case(self._lines)
        self.unknown_word = unknown
        self.unknown = self.own_spellings(unknown) if unknown else ()

    @classmethod
    def build(cls, counts: Counter[str], config: LangConfig, silence: bool) -> Phones:
        assert config.lexicon is not None
        lexicon = Lexicon.read(config.lexicon)
        phones = lexicon.phones
        silence_phone = config.silence_phone if silence else None
        if silence_phone == "auto":
            silence_phone = lexicon.silence_phone or ("sil" if "sil" in phones else "SIL")
        unknown = config.unknown_word
        if unknown == "auto":
            unknown = next((word for word in UNKNOWN_WORDS if word in lexicon.entries), None)
        elif unknown is not None and unknown not in lexicon.entries:
            raise InputError(
                f"{config.lexicon}: has no entry for lang.unknown_word, {unknown!r}. "
                f"Add a line such as '{unknown} SPN'."
            )
        entries = lexicon.entries
        if (least := config.homophone_min_count) is not None:
            entries = split_homophones(entries, counts, least, silence_phone)
            phones = {*phones, *(p for word in entries.values() for each in word for p in each)}
        tokens, silence_id = with_silence(sorted(phones), silence_phone)
        ids = {token: str(index) for index, token in enumerate(tokens)}
        lines = []
        for word, options in entries.items():
            ranked = sorted(options.items(), key=lambda option: -option[1])
            fields = (" ".join([repr(p), *(ids[phone] for phone in each)]) for each, p in ranked)
            lines.append("\t".join([word, *fields]))
        return cls(tokens, silence_id, "\n".join(lines), unknown)

    @property
    def words(self) -> list[str]:
        return list(self._lines)

    def name(self, token: int) -> str:
        return plain_phone(self.tokens[token])

    def own_spellings(self, word: str) -> tuple[Spelling, ...]:
        line = self._lines.get(word) or self._lines.get(in_case(word, self.case))
        if line is None:
            return ()
        return tuple(
            Spelling(tuple(map(int, tokens)), float(probability))
            for probability, *tokens in map(str.split, line.split("\t"))
        )

    def state_dict(self) -> dict[str, Any]:
        lexicon = "\n".join(f"{word}\t{line}" for word, line in self._lines.items())
        return {**super().state_dict(), "lexicon": lexicon, "unknown": self.unknown_word}
