"""When two spellings are one word. Transcripts, lexicons, LMs and references all match here.

Stored words are never rewritten, and an exact match always wins, so a checkpoint keeps its meaning.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Container, Iterable, Iterator
from functools import cache, cached_property
from unicodedata import normalize

# Not the backtick, which is a letter of its own in transliterations.
APOSTROPHES = "'\u2019\u02bc\u2018\u02bb\u00b4\u2032\uff07"
# The soft hyphen, direction marks, the word joiner and the byte-order mark.
_INVISIBLE = "\u00ad\u200e\u200f\u202a\u202b\u202c\u2060\ufeff"
_PLAIN = str.maketrans(APOSTROPHES, "'" * len(APOSTROPHES), _INVISIBLE)
_TAG = re.compile(r"<[^<>]+>|\[[^\[\]]+\]|\{[^{}]+\}|!SIL", re.IGNORECASE)
_SENTENCE_MARK = re.compile(r"</?[sS]>")
# Turkish, Azeri and Crimean Tatar pair I with a dotless i, and i with a dotted capital.
_TURKIC = re.compile(r"(tr|tur|az|aze|azj|crh)([-_].*)?", re.IGNORECASE)
_DOTLESS_I, _DOTTED_CAPITAL_I = "\u0131", "\u0130"


def split_words(text: str) -> list[str]:
    """The words of a transcript. The sentence marks `<s>` and `</s>` are not words."""
    return (_SENTENCE_MARK.sub(" ", text) if "<" in text else text).split()


def is_tag(word: str) -> bool:
    """Whether it names a sound, as `<unk>`, `[noise]` and `!SIL` do, and so has no letters."""
    return bool(_TAG.fullmatch(word))


def composed(text: str) -> str:
    """The text in NFC, with one kind of apostrophe and no invisible marks."""
    return text if text.isascii() else normalize("NFC", text.translate(_PLAIN))


def word_key(word: str, ignore_case: bool = False) -> str:
    """Equal for one word in any Unicode form, with any apostrophe. Tags have no case."""
    if word.isascii():
        return word.lower() if ignore_case or (not word.isalpha() and is_tag(word)) else word
    word = normalize("NFKC", word.translate(_PLAIN)) or word
    if ignore_case or is_tag(word):
        # Turkish pairs I with a dotless i, and i with a dotted capital.
        return normalize("NFC", word.casefold().replace("i\u0307", "i").replace("\u0131", "i"))
    capitals = word.replace("ß", "SS").replace("\u1e9e", "SS")
    return capitals if capitals.isupper() and len(word) > 1 else word


def word_keys(text: str, ignore_case: bool = False) -> list[str]:
    return [word_key(word, ignore_case) for word in split_words(text)]


def letter_case(words: Iterable[str]) -> str | None:
    """Return "upper" or "lower" if all the words are, tags such as `<unk>` and `!SIL` aside."""
    letters = set("".join(word for word in words if word[:1].isalpha()))
    # A letter with no partner in the other case, such as ß or º, is written in both.
    text = "".join(filter(_has_other_case, letters))
    if text.isupper():
        return "upper"
    return "lower" if text.islower() else None


def _has_other_case(letter: str) -> bool:
    other = letter.swapcase()
    return len(other) == 1 and other != letter


def in_case(
    word: str, case: str | None, language: str | None = None, known: Container[str] = ()
) -> str:
    """The word as a model of one case writes it. A tag, such as `<unk>`, stays as it is.

    Args:
        case: "upper" or "lower", as `letter_case` gives it. None changes nothing.
        language: a code such as "tr", if it is known. It decides what the capital of i is.
        known: the model's words, or its letters. In capitals, ß becomes SS unless these have
            the ß, or the word has it among capitals already.
    """
    if case is None or (not word.isalpha() and is_tag(word)):
        return word
    if case == "lower":
        return lower_case(word, language)
    if "ß" in word:
        with_eszett = _upper_case_with_eszett(word, language)
        if "ß" in known or with_eszett in known or (with_eszett == word and word != "ß"):
            return with_eszett
    return _upper_case(word, language)


def words_in_case(
    words: Iterable[str], case: str | None, language: str | None = None, known: Container[str] = ()
) -> list[str]:
    """`in_case` of each word, in order. Spellings that become equal are all kept."""
    if case is None:
        return list(words)
    if _is_turkic(language):
        return [in_case(word, case, language, known) for word in words]
    recase = str.lower if case == "lower" else str.upper
    return [
        recase(word) if word.isascii() and word.isalpha() else in_case(word, case, language, known)
        for word in words
    ]


def lower_case(text: str, language: str | None = None) -> str:
    """The whole text in lower case, tags included."""
    # Python would give the i of a dotted capital a second dot.
    text = text.replace(_DOTTED_CAPITAL_I, "i").replace("I\u0307", "i")
    if _is_turkic(language):
        text = text.replace("I", _DOTLESS_I)
    return text.lower()


def _upper_case(text: str, language: str | None) -> str:
    if _is_turkic(language):
        text = text.replace("i", _DOTTED_CAPITAL_I)
    return text.upper()


def _upper_case_with_eszett(text: str, language: str | None = None) -> str:
    return "ß".join(_upper_case(part, language) for part in text.split("ß"))


@cache
def _is_turkic(language: str | None) -> bool:
    return language is not None and bool(_TURKIC.fullmatch(language))


class Vocabulary:
    """Finds a word in a list, however it is spelt. A list in one case matches text in any.

    Args:
        words: is kept, not copied, and should be quick to search: a set or a dict.
    """

    def __init__(self, words: Collection[str]) -> None:
        self._words = words

    @cached_property
    def case(self) -> str | None:
        return letter_case(self._words)

    def __contains__(self, word: str) -> bool:
        return self.find(word) is not None

    def find(self, word: str) -> str | None:
        """The word as the list spells it, or None."""
        if word in self._words:
            return word
        key, caseless = word_key(word), word_key(word, ignore_case=True)
        found = [form for form in (key, caseless, caseless.upper()) if form in self._words]
        found += self._unusual.get(caseless, ())
        if self.case is None:
            found = [form for form in found if word_key(form) == key]

        def likeness(form: str) -> list[bool]:
            ways = (composed, _lower_turkish, _lower, word_key)
            return [way(form) == way(word) for way in ways]

        return max(found, key=likeness) if len(found) > 1 else next(iter(found), None)

    def respell(self, word: str) -> str:
        """The word as the list spells it, or unchanged if the list lacks it."""
        return self.find(word) or word

    @cached_property
    def _unusual(self) -> dict[str, list[str]]:
        """The words that `find` cannot derive from a key. An English lexicon has few."""
        index: dict[str, list[str]] = {}
        for word in self._words:
            if not (word.isascii() and word[:1].isalpha()):
                index.setdefault(word_key(word, ignore_case=True), []).append(word)
        return index


def _lower(word: str) -> str:
    return composed(word).lower()


def _lower_turkish(word: str) -> str:
    return lower_case(composed(word), "tr")


class Compounds:
    """Puts back together the words that normalising took apart.

    Args:
        words: each word, by its parts with spaces between them.
    """

    def __init__(self, words: dict[str, str]) -> None:
        self.words = words
        self._most_parts = max((parts.count(" ") + 1 for parts in words), default=0)

    def join(self, text: str) -> str:
        if not self.words:
            return text
        words = text.split()
        for start in range(len(words)):
            for end in range(min(start + self._most_parts, len(words)), start + 1, -1):
                if whole := self.words.get(" ".join(words[start:end])):
                    words[start:end] = [whole]
                    break
        return " ".join(words)


def merge_spellings(counts: Counter[str]) -> dict[str, str]:
    """Map each word of a text to its commonest spelling there."""
    keys = {word: word_key(word) for word in counts}
    if len(set(keys.values())) == len(keys):
        return dict(zip(keys, keys, strict=True))
    best = {keys[word]: word for word in sorted(counts, key=lambda word: (counts[word], word))}
    return {word: best[key] for word, key in keys.items()}


def other_spellings(word: str, case: str | None) -> Iterator[str]:
    """The ways to write a word, itself first, for units that have letters and no list of words."""
    yield word
    plain = composed(word)
    recased = [plain, in_case(plain, case)]
    if case == "upper":
        recased.insert(1, _upper_case_with_eszett(plain))
    for spelling in dict.fromkeys(recased):
        for form in dict.fromkeys(normalize(name, spelling) for name in ("NFC", "NFD", "NFKC")):
            yield from dict.fromkeys(form.replace("'", mark) for mark in APOSTROPHES)


def recase_reference(reference: str, hypothesis: str, case: str | None) -> str:
    """The reference in the one `case` that a model writes, since it cannot get case wrong."""
    words = reference.split()
    recased = words_in_case(words, case)
    if recased == words:
        return reference
    heard = Vocabulary(dict.fromkeys(hypothesis.split()))
    return " ".join(
        word if word == plain else heard.find(word) or plain
        for word, plain in zip(words, recased, strict=True)
    )
