"""Characters as units."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from unicodedata import normalize

from lfmmi.lang.config import LangConfig
from lfmmi.lang.lexicon import Entries
from lfmmi.lang.units.base import (
    BLANK,
    SPACE,
    Spelling,
    Units,
)
from lfmmi.text.words import (
    Vocabulary,
    composed,
    is_tag,
    merge_spellings,
    other_spellings,
)


class Characters(Units):
    """Unicode code points and whole tags, with a token between words that is also the silence."""

    kind = "characters"
    remedy = "A character is missing from the training transcripts."

    def __init__(self, tokens: Sequence[str], silence: int | None) -> None:
        super().__init__(tokens, silence)
        # A pretrained model of a script without spaces may have no token between words.
        self.separator = 1 if self.tokens[1:2] == [SPACE] else None

    @classmethod
    def build(cls, words: Iterable[str], silence: bool) -> Characters:
        counts = Counter(words)
        tags = merge_spellings(Counter({word: n for word, n in counts.items() if is_tag(word)}))
        seen = set("".join(counts))
        # Compose only into letters that the text has anyway: Korean may be decomposed on purpose.
        forms = ((word, normalize("NFC", word)) for word in counts if word not in tags)
        text = "".join(whole if seen.issuperset(whole) else word for word, whole in forms)
        if "'" in text:
            text = text.replace("\u2019", "'")
        names = sorted({*text, *tags.values()} - {BLANK, SPACE})
        return cls([BLANK, SPACE, *names], 1 if silence else None)

    def extended(self, counts: Counter[str], config: LangConfig, entries: Entries) -> Units:
        oov = [composed(word) for word in counts if not self.own_spellings(word)]
        new = Characters.build(oov, False).ids.keys() - {SPACE, *self.ids}
        return Characters([*self.tokens, *sorted(new)], self.silence)

    def own_spellings(self, word: str) -> tuple[Spelling, ...]:
        if is_tag(word) and (tag := self._vocabulary.find(word)) and tag != SPACE:
            return (Spelling((self.ids[tag],)),)
        word = normalize("NFC", word) if self._composes(word) else word
        for letters in other_spellings(word, self._vocabulary.case):
            if all(letter in self.ids for letter in letters):
                tokens = tuple([self.ids[letter] for letter in letters])
                return (Spelling(tokens),) if tokens else ()
        return ()

    def _composes(self, word: str) -> bool:
        """Whether the word's accented letters are tokens, to prefer to a letter plus an accent."""
        return not word.isascii() and all(letter in self.ids for letter in normalize("NFC", word))

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self.ids)

    def decode(self, tokens: Sequence[int]) -> str:
        names = (" " if token == self.separator else self.tokens[token] for token in tokens)
        text = "".join(f" {name} " if len(name) > 1 and is_tag(name) else name for name in names)
        return " ".join(text.split())
