"""A joint-sequence model: an n-gram over the graphones of an aligned lexicon."""

from __future__ import annotations

import logging
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from lfmmi.errors import InputError, check_format
from lfmmi.files.array_file import map_arrays, save_arrays
from lfmmi.files.cache import user_cached
from lfmmi.lang.g2p.alignment import Graphone, align
from lfmmi.support.arrays import Ints
from lfmmi.support.wording import counted
from lfmmi.text.words import is_tag, other_spellings

if TYPE_CHECKING:
    from lfmmi.lm.ngram import ArpaLm

FORMAT = 1
BOUNDARY = 0  # The symbol before and after each word.
MAX_LETTERS = 100  # Of a word, and phones of a pronunciation. Alignment costs their product.
_ORDER = 8
_BEAM = 32

logger = logging.getLogger(__name__)


class G2p:
    """Pronounces words as a lexicon would. Make one with `train`.

    What is stored is the aligned lexicon. The n-gram is many times larger, and is estimated from
    it when the first word is pronounced. Both are kept in the user's cache.

    Args:
        graphones: sorted. Symbol i + 1 is graphone i.
        stream: (symbols,) the aligned entries, with a boundary around each.
        cased: whether capitals are letters of their own.
    """

    def __init__(
        self, graphones: Sequence[Graphone], stream: Ints, order: int, cased: bool
    ) -> None:
        self.graphones = list(graphones)
        self.stream = stream
        self.order = order
        self.cased = cased
        self._sounded = np.array([0, *(bool(phones) for _, phones in graphones)], np.int64)
        self._spans: dict[str, tuple[int, int]] = {}
        for symbol, (letter, _) in enumerate(graphones, 1):
            self._spans[letter] = (self._spans.get(letter, (symbol,))[0], symbol + 1)

    @classmethod
    def train(cls, lexicon: Mapping[str, Iterable[Sequence[str]]], order: int = _ORDER) -> G2p:
        """Learn from each word's pronunciations. Tags, such as `<unk>`, are left out."""
        pairs = [(word, tuple(phones)) for word in lexicon for phones in lexicon[word]]
        return user_cached(
            "g2p",
            [FORMAT, order, pairs],
            make=lambda: cls._train([pair for pair in pairs if not is_tag(pair[0])], order),
            save=lambda model, entry: save_arrays(model.state_dict(), entry),
            load=lambda entry: cls.from_state_dict(map_arrays(entry)),
        )

    @classmethod
    def _train(cls, pairs: list[tuple[str, tuple[str, ...]]], order: int) -> G2p:
        words = {word for word, _ in pairs}
        logger.info("Learning from the lexicon's %d words how to pronounce others.", len(words))
        # Capitals inside many words are a transliteration's, such as Buckwalter's for Arabic.
        cased = 20 * sum(map(_has_inner_capital, words)) > len(words)
        every = {(_letters(word, cased), phones) for word, phones in pairs}
        entries = sorted(entry for entry in every if max(map(len, entry)) <= MAX_LETTERS)
        if len(entries) < len(every):
            logger.warning(
                "G2P does not learn from %s with over %d letters or phones, such as %.40s.",
                counted(len(every) - len(entries), "entry", "entries"),
                MAX_LETTERS,
                min(every.difference(entries))[0],
            )
        if not entries:
            raise InputError(
                "The lexicon has no word for G2P to learn from. Give lines such as 'ONE W AH N'."
            )
        aligned = align(entries)
        graphones = sorted({graphone for word in aligned for graphone in word})
        symbols = {graphone: symbol for symbol, graphone in enumerate(graphones, 1)}
        stream = [BOUNDARY]
        for word in aligned:
            stream += [*map(symbols.__getitem__, word), BOUNDARY]
        return cls(graphones, np.array(stream, np.int32), order, cased)

    def letters(self, word: str) -> str:
        """The word as the model reads it: decomposed (NFD), and in lower case unless `cased`."""
        forms = (_letters(spelling, self.cased) for spelling in other_spellings(word, None))
        known = (form for form in forms if all(letter in self._spans for letter in form))
        return next(known, "") or _letters(word, self.cased)

    def headwords(self, words: Iterable[str]) -> dict[str, str]:
        """Index words by their `letters`, so that another case or Unicode form finds the first."""
        return {self.letters(word): word for word in reversed(list(words))}

    def pronounce(self, word: str) -> tuple[str, ...]:
        """The likeliest phones. Empty if there are none, and `why_not` then gives the reason."""
        from lfmmi.lang.g2p.search import best_graphones  # Loading a model needs no numba.

        if self._obstacle(word):
            return ()
        spans = [self._spans[letter] for letter in self.letters(word)]
        path = best_graphones(self._lm, self._sounded, spans, _BEAM)
        return tuple(phone for symbol in path for phone in self.graphones[symbol - 1][1])

    def why_not(self, word: str) -> str:
        """Why `pronounce` gave this word no phones."""
        return self._obstacle(word) or "its letters are always silent"

    def _obstacle(self, word: str) -> str | None:
        letters = self.letters(word)
        if is_tag(word):
            return "it is a tag, not a word"
        if len(letters) > MAX_LETTERS:
            return f"it has over {MAX_LETTERS} letters"
        if unseen := [letter for letter in dict.fromkeys(letters) if letter not in self._spans]:
            names = ", ".join(f"{letter!r} (U+{ord(letter):04X})" for letter in unseen)
            return f"no word of the lexicon has {names}"
        return None

    @cached_property
    def _lm(self) -> ArpaLm:
        from lfmmi.lang.g2p.search import graphone_lm
        from lfmmi.lm.ngram import ArpaLm

        sources = [self.stream, self.order]
        return ArpaLm.cached("g2p-lm", sources, lambda: graphone_lm(self.stream, self.order))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.graphones, self.stream, self.order, self.cased)  # No n-gram.

    def state_dict(self) -> dict[str, Any]:
        """Plain values and one array."""
        lines = (" ".join([letter, *phones]) for letter, phones in self.graphones)
        narrow = len(self.graphones) <= np.iinfo(np.int16).max
        return {
            "format": FORMAT,
            "graphones": "\n".join(lines),
            "stream": self.stream.astype(np.int16 if narrow else np.int32),
            "order": self.order,
            "cased": self.cased,
        }

    @classmethod
    def from_state_dict(cls, state: dict[str, Any]) -> G2p:
        check_format("The stored G2P model", state["format"], FORMAT)
        graphones = [(line[0], tuple(line[1:].split())) for line in state["graphones"].split("\n")]
        stream = np.asarray(state["stream"]).astype(np.int32)
        return cls(graphones, stream, state["order"], state["cased"])


def _letters(word: str, cased: bool) -> str:
    # Decomposing makes Hangul's 11,172 syllables 67 letters, and an accent a letter of its own.
    return unicodedata.normalize("NFD", word if cased else word.lower())


def _has_inner_capital(word: str) -> bool:
    return not word.isupper() and not word.istitle() and word[1:] != word[1:].lower()
