"""The words of punctuated text, as a lexicon would list them."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from unicodedata import category

from lfmmi.text.words import composed, is_tag

_QUOTED = re.compile(r"(?<!\w)['\u2018](\w.*?)['\u2019](?!\w)")
_BREAK = re.compile(r"--+|\.\.+")
_SENTENCE_MARKS = '.,;:!?"()[]-'
# Another mark is a letter if it begins this share of the words, as * does in Buckwalter's Arabic.
_MIN_SHARE_AS_LETTER = 0.002
_MIN_WORDS_AS_LETTER = 3


class WordFinder:
    """Takes punctuation off words, except where the lexicon has it too: `Mr.`, `don't`, `'em`.

    Args:
        words: those of the lexicon.
        is_listed: whether it has a word, in any case or Unicode form.
    """

    def __init__(self, words: Collection[str], is_listed: Callable[[str], bool]) -> None:
        self._is_listed = is_listed
        marked = [composed(word) for word in words if not (word.isalpha() or is_tag(word))]
        self._inner_marks = {mark for word in marked for mark in word[1:-1]}
        least = max(_MIN_SHARE_AS_LETTER * len(words), _MIN_WORDS_AS_LETTER)
        firsts = Counter(word[:1] for word in marked)
        self._letters = {mark for mark, count in firsts.items() if count >= least}
        self._letters -= {"'", *_SENTENCE_MARKS}

    def words(self, line: str) -> Iterator[str]:
        tokens = line.split()
        if not all(map(self._is_listed, tokens)):
            tokens = _QUOTED.sub(r'"\1"', line).split()
        for token in tokens:
            yield from self._words_in(token, is_alone=len(tokens) == 1)

    def _words_in(self, token: str, is_alone: bool) -> Iterator[str]:
        letters = [index for index, character in enumerate(token) if not self._is_mark(character)]
        if self._is_listed(token) or is_tag(token):
            yield token
            return
        if not letters:
            return
        start, end = letters[0], letters[-1] + 1
        # A listed word or a tag may include the mark on either side of it.
        for first, last in ((start - 1, end + 1), (start, end + 1), (start - 1, end)):
            whole = token[first:last]
            if first >= 0 and last <= len(token) and (self._is_listed(whole) or is_tag(whole)):
                yield whole
                return
        parts = (
            [token[start:end]]
            if self._is_listed(token[start:end])
            else self._split(token[start:end])
        )
        if len(parts) > 1:
            for part in parts:
                yield from self._words_in(part, is_alone=False)
            return
        if "'" in self._inner_marks:
            # An apostrophe that closes no quotation is the word's, as in dogs'. One before a word
            # usually opens a quotation, but not in a list of words.
            if composed(token[end:][:1]) == "'":
                end += 1
            if is_alone and start == 1 and composed(token[0]) == "'":
                start = 0
        yield token[start:end]

    def _split(self, token: str) -> list[str]:
        """Cut at dashes and ellipses, and at any mark that no listed word has inside it."""
        kept = self._inner_marks | {"'"}  # "didn" and "t" are no words.
        spaced = (
            " " if self._is_mark(character) and composed(character) not in kept else character
            for character in _BREAK.sub(" ", token)
        )
        return "".join(spaced).split()

    def _is_mark(self, character: str) -> bool:
        return category(character).startswith("P") and character not in self._letters
