"""How the words of a decoding graph are written, and how they are spelt in a model's tokens."""

from __future__ import annotations

import logging
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property

from lfmmi.errors import InputError
from lfmmi.files.text import StrPath
from lfmmi.lang.g2p import G2p
from lfmmi.lang.lang import Lang
from lfmmi.lang.lexicon import Lexicon
from lfmmi.lang.phone_sets import PhoneMatcher
from lfmmi.lang.units.base import Spelling
from lfmmi.lang.units.phones import Phones
from lfmmi.lang.units.word_position import token_ids
from lfmmi.lm.ngram import BOS, EOS
from lfmmi.support.wording import counted
from lfmmi.text.words import Vocabulary

logger = logging.getLogger(__name__)


class Speller:
    """Spells from the user's lexicon first, if there is one, and then from the model's units."""

    def __init__(self, lang: Lang, lexicon: StrPath | None = None) -> None:
        self._units, self._path = lang.units, lexicon
        self._entries = Lexicon.read(lexicon).entries if lexicon else {}
        self._listed = Vocabulary(self._entries)

    @property
    def lexicon_words(self) -> Collection[str]:
        return self._entries.keys()

    def spell(self, word: str) -> Sequence[Spelling]:
        """Empty if the word is OOV."""
        if len(word.split()) > 1:  # An ARPA word may hold a no-break space. No transcript's can.
            return ()
        if self._entries and (headword := self._listed.find(word)):
            return self._from_lexicon(word, headword)
        spellings = self._units.own_spellings(word)
        if word.lower() == "<unk>" and self._units.kind in ("characters", "subwords"):
            # Without a token of its own, it would be recognised by its letters.
            return [spelling for spelling in spellings if len(spelling.tokens) == 1]
        return spellings

    def spell_or_guess(self, words: Iterable[str], source: str) -> dict[str, Sequence[Spelling]]:
        """Spell every word. If the model has phones and no G2P, one is trained on its lexicon.

        Args:
            source: where the words are from, for messages.
        """
        units = self._units
        found = {word: self.spell(word) for word in words}
        self.log_guesses(found, source)
        missing = [word for word in found if not found[word]]
        if missing and isinstance(units, Phones) and units.g2p is None:
            logger.info(
                "%s: the lexicon lacks %s, such as %s. G2P will guess them.",
                source,
                counted(len(missing), "word"),
                ", ".join(missing[:5]),
            )
            for word in missing:
                if tokens := token_ids(self._g2p.pronounce(word), units.ids):
                    found[word] = [Spelling(tokens)]
        if missing := [word for word in found if not found[word]]:
            examples = ", ".join(map(repr, missing[:10]))
            raise InputError(
                f"{source}: OOV for the model's {units.kind}: {examples}. Write words as the "
                "training transcripts do, and a phrase's weight as in 'NEW YORK :2.5'."
            )
        return found

    def log_guesses(self, words: Iterable[str], source: str) -> None:
        unlisted = (word for word in words if not (self._entries and word in self._listed))
        self._units.log_guesses(unlisted, source)

    def warn_of_unused_entries(self, words: Iterable[str]) -> None:
        """Name the words of the user's lexicon that spell none of `words`."""
        used = {BOS, EOS, *map(self._listed.find, words)} if self._entries else set()
        if unused := [word for word in self._entries if word not in used]:
            logger.warning(
                "%s: %s not in the LM and cannot be recognised, such as %s. "
                "List those you want with --add-words.",
                self._path,
                counted(len(unused), "word is", "words are"),
                ", ".join(unused[:5]),
            )

    @cached_property
    def _g2p(self) -> G2p:
        assert isinstance(self._units, Phones)
        return self._units.train_g2p()

    @cached_property
    def _matcher(self) -> PhoneMatcher:
        return PhoneMatcher(self._units, self._entries, self._path)

    def _from_lexicon(self, word: str, headword: str) -> list[Spelling]:
        units, entries = self._units, self._matcher.pronunciations(headword)
        # A homophone keeps the copies of its phones that it was trained with.
        trained = {
            tuple(map(units.name, tokens)): tokens for tokens, _ in units.own_spellings(word)
        }
        return [
            Spelling(trained.get(phones) or token_ids(phones, units.ids), probability)
            for phones, probability in entries.items()
        ]
