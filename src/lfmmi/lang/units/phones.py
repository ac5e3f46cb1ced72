"""Phones as units, from a lexicon and from G2P."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

from lfmmi.errors import InputError
from lfmmi.lang.config import LangConfig
from lfmmi.lang.g2p import G2p
from lfmmi.lang.lexicon import Entries, Lexicon, phones_of
from lfmmi.lang.units.base import (
    UNKNOWN_WORDS,
    Spelling,
    Units,
    with_silence,
)
from lfmmi.lang.units.homophones import plain_phone, split_homophones
from lfmmi.lang.units.word_position import initial_copies, token_ids
from lfmmi.text.words import (
    Compounds,
    Vocabulary,
    in_case,
)

logger = logging.getLogger(__name__)

_MAX_KEPT_GUESSES = 100_000  # A server is asked for new words without end.


class Phones(Units):
    """Pronunciations from a lexicon. If that is all in one case, it matches text in any.

    Args:
        lexicon: one line per word: the word, then for each pronunciation a tab, its probability
            and its token ids. One string loads far faster than 200,000 lists.
        g2p: the state of a model that pronounces any other word. Its guesses never join `words`
            or the stored state, so a test set's words cannot reach a vocabulary through them.
    """

    kind = "phones"
    remedy = "Add them to the lexicon, or train with lang.g2p=true or lang.unknown_word."

    def __init__(
        self,
        tokens: Sequence[str],
        silence: int | None,
        lexicon: str,
        unknown: str | None,
        g2p: dict[str, Any] | None,
        compounds: dict[str, str],
    ) -> None:
        super().__init__(tokens, silence)
        self.compounds = Compounds(compounds)
        self._lines = dict(line.split("\t", 1) for line in lexicon.split("\n"))
        self._vocabulary = Vocabulary(self._lines)
        self.g2p = G2p.from_state_dict(g2p) if g2p else None
        self.trained_g2p: G2p | None = None  # The result of `train_g2p`, if it is at hand.
        self._guesses: dict[str, tuple[Spelling, ...]] = {}
        if self.g2p:
            self.remedy = (
                "G2P pronounces no tags, and no letters that the lexicon lacks. Write them out "
                "in its letters, or add them to it."
            )
        self.unknown_word = unknown
        self.unknown = self.own_spellings(unknown) if unknown else ()

    @classmethod
    def build(
        cls,
        counts: Counter[str],
        config: LangConfig,
        silence: bool,
        normalize: Callable[[str], str] | None = None,
    ) -> Phones:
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
        entries, compounds = lexicon.normalized(normalize) if normalize else (lexicon.entries, {})
        g2p = None
        if config.g2p:
            g2p = G2p.train(entries)
            entries = entries | _guess_entries(g2p, entries, counts, config.lexicon)
        if (min_count := config.homophone_min_count) is not None:
            entries = split_homophones(entries, counts, min_count, silence_phone)
            phones = phones | phones_of(entries)
        if (min_count := config.word_initial_min_count) is not None:
            phones = phones | initial_copies(entries, counts, min_count, silence_phone)
        tokens, silence_id = with_silence(sorted(phones), silence_phone)
        lines = "\n".join(_lexicon_lines(entries, tokens))
        return cls(tokens, silence_id, lines, unknown, g2p.state_dict() if g2p else None, compounds)

    def extended(self, counts: Counter[str], config: LangConfig, entries: Entries) -> Units:
        new: Entries = {}
        for word, options in entries.items():
            # A homophone keeps the copies of its phones that it was trained with.
            spellings = self.own_spellings(word) if self.lists(word) else ()
            trained = {
                tuple(map(self.name, tokens)): tuple(self.tokens[token] for token in tokens)
                for tokens, _ in spellings
            }
            headword = self._vocabulary.find(word) or in_case(word, self._vocabulary.case)
            for phones, probability in options.items():
                new.setdefault(headword, {})[trained.get(phones, phones)] = probability
        state = self.state_dict()
        state["tokens"] = [*self.tokens, *sorted(phones_of(new) - self.ids.keys())]
        state["lexicon"] = "\n".join([state["lexicon"], *_lexicon_lines(new, state["tokens"])])
        if config.g2p and self.g2p is None:
            state["g2p"] = Phones(**state).train_g2p().state_dict()
        units = Phones(**state)
        if units.g2p:
            known: Entries = {word: {} for word in units.words}
            guesses = _guess_entries(units.g2p, known, counts, "the lexicon")
            lines = _lexicon_lines(guesses, units.tokens)
            state["lexicon"] = "\n".join([state["lexicon"], *lines])
            units = Phones(**state)
        return units

    def train_g2p(self) -> G2p:
        if self.trained_g2p is None:
            pronunciations = {
                word: [[*map(self.name, tokens)] for tokens, _ in self.own_spellings(word)]
                for word in self._lines
            }
            self.trained_g2p = G2p.train(pronunciations)
        return self.trained_g2p

    def lists(self, word: str) -> bool:
        return self._line(word) is not None

    @property
    def words(self) -> list[str]:
        return list(self._lines)

    def name(self, token: int) -> str:
        return plain_phone(self.tokens[token])

    def own_spellings(self, word: str) -> tuple[Spelling, ...]:
        line = self._line(word)
        if line is None:
            return self._guess(word)
        return tuple(
            Spelling(tuple(map(int, tokens)), float(probability))
            for probability, *tokens in map(str.split, line.split("\t"))
        )

    def log_guesses(self, words: Iterable[str], source: str) -> None:
        if self.g2p is None:
            return
        unlisted = (word for word in dict.fromkeys(words) if not self.lists(word))
        if guessed := list(filter(self._guess, unlisted)):
            examples = ", ".join(guessed if len(guessed) <= 5 else [*guessed[:5], "..."])
            logger.info("G2P guessed %d of the words of %s: %s", len(guessed), source, examples)

    def _line(self, word: str) -> str | None:
        line = self._lines.get(self._vocabulary.respell(word))
        if line is None and self.g2p:
            return self._lines.get(self._headwords.get(self.g2p.letters(word), ""))
        return line

    @cached_property
    def _headwords(self) -> dict[str, str]:
        return self.g2p.headwords(self._lines) if self.g2p else {}

    def _guess(self, word: str) -> tuple[Spelling, ...]:
        if self.g2p is None:
            return ()
        if (guess := self._guesses.get(word)) is None:
            if len(self._guesses) >= _MAX_KEPT_GUESSES:
                self._guesses.clear()
            tokens = token_ids(self.g2p.pronounce(word), self.ids)
            guess = self._guesses[word] = (Spelling(tokens),) if tokens else ()
        return guess

    def state_dict(self) -> dict[str, Any]:
        lexicon = "\n".join(f"{word}\t{line}" for word, line in self._lines.items())
        return {
            **super().state_dict(),
            "lexicon": lexicon,
            "unknown": self.unknown_word,
            "g2p": self.g2p.state_dict() if self.g2p else None,
            "compounds": self.compounds.words,
        }


def _lexicon_lines(entries: Entries, tokens: Sequence[str]) -> Iterator[str]:
    ids = {token: index for index, token in enumerate(tokens)}
    for word, options in entries.items():
        ranked = sorted(options.items(), key=lambda option: -option[1])
        fields = (
            " ".join([repr(probability), *map(str, token_ids(phones, ids))])
            for phones, probability in ranked
        )
        yield "\t".join([word, *fields])


def _guess_entries(g2p: G2p, entries: Entries, counts: Counter[str], path: str) -> Entries:
    """Entries for the training words that the lexicon lacks, stored as they were trained."""
    headwords, listed = g2p.headwords(entries), Vocabulary(entries)
    missing: Counter[str] = Counter()
    for word, count in sorted(counts.items()):
        if word in listed:
            continue
        if (letters := g2p.letters(word)) not in headwords:
            # In the lexicon's case, since a word in another would make it one of mixed case.
            headwords[letters] = in_case(word, listed.case)
        if (headword := headwords[letters]) not in entries:
            missing[headword] += count
    guesses = {word: {phones: 1.0} for word in missing if (phones := g2p.pronounce(word))}
    if guesses:
        guessed = Counter({word: missing[word] for word in guesses})
        logger.warning(
            "G2P guessed %d of the transcripts' words (%.2f%% of the text), which %s lacks. "
            "Commonest: %s",
            len(guessed),
            100 * guessed.total() / counts.total(),
            path,
            ", ".join(f"{word} ({count})" for word, count in guessed.most_common(10)),
        )
    return guesses
