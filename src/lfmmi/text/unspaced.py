"""Scripts that put no spaces between words: Chinese, Japanese, Thai, Lao, Khmer and Burmese.

Without a lexicon, a "word" of theirs is one character with the marks that belong to it. That is
what gets a time, and where a subtitle may break. Korean has spaces, and is not among them.
"""

import re
import unicodedata
from collections.abc import Callable, Iterable
from itertools import pairwise

from lfmmi.text.words import is_tag

_SCRIPTS = (
    "\u0e01-\u0e3a\u0e40-\u0e4f\u0e81-\u0ecf"  # Thai and Lao, without their digits
    "\u1000-\u103f\u104a-\u109f\u1780-\u17dd"  # Burmese and Khmer
    "\u3005-\u3007\u3041-\u312f\u31f0-\u31ff\uff66-\uff9f"  # Kana and Bopomofo
    "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"  # Han
)
_WIDE_PUNCTUATION = "\u3001-\u3003\u3008-\u301f\uff01-\uff0f\uff1a-\uff20\uff5b-\uff65"
_UNSPACED = re.compile(f"[{_SCRIPTS}]")
_NEEDS_NO_SPACE = re.compile(f"[{_SCRIPTS}{_WIDE_PUNCTUATION}]")
# The vowels of Thai and Lao that precede their consonant, and the signs that stack two consonants.
_JOINS_THE_NEXT = re.compile("[\u0e40-\u0e44\u0ec0-\u0ec4\u1039\u17d2]")
# The vowels of Thai and Lao that follow their consonant, and the kana that only alter a syllable.
_JOINS_THE_PREVIOUS = re.compile(
    "[\u0e30\u0e32\u0e33\u0e45\u0eb0\u0eb2\u0eb3ぁぃぅぇぉっゃゅょゎァィゥェォッャュョヮー"
    "\uff67-\uff70\uff9e\uff9f]"
)


def has_unspaced(text: str) -> bool:
    return not text.isascii() and bool(_UNSPACED.search(text))


def split_unspaced(word: str) -> list[str]:
    """Divide what stands between two spaces. Joined again, the parts give it back.

    A numeral, or a run of another script's letters, stays whole. Punctuation stays with its
    neighbour: an opening mark with the next part, and any other with the one before.
    """
    if not has_unspaced(word) or is_tag(word):
        return [word]
    starts, previous = [0], None
    for index, character in enumerate(word):
        if not character.isalnum():
            continue
        if previous is not None and _starts_a_word(word, previous, index):
            start = index
            while opens(word[start - 1]):
                start -= 1
            starts.append(start)
        previous = index
    return [word[start:end] for start, end in pairwise([*starts, len(word)])]


def _starts_a_word(text: str, previous: int, index: int) -> bool:
    """Whether the letter or digit at `index` is in another word than the one at `previous`."""
    if not _NEEDS_NO_SPACE.search(text, previous, index + 1):
        return False
    if text[previous].isdecimal() and text[index].isdecimal() and text[index - 1] == "\uff0e":
        return False  # A wide decimal point.
    return not _JOINS_THE_NEXT.match(text, index - 1) and not _JOINS_THE_PREVIOUS.match(text, index)


def join_listed(parts: list[str], is_listed: Callable[[str], bool], max_parts: int) -> list[str]:
    """Join parts into a lexicon's words, with the fewest parts left over, then the fewest words."""
    # For each end: the parts left over, the words, and where the last word starts.
    best = [(0, 0, 0)]
    for end in range(1, len(parts) + 1):
        options = [(best[-1][0] + 1, best[-1][1] + 1, end - 1)]
        for start in range(max(end - max_parts, 0), end):
            if is_listed("".join(parts[start:end])):
                options.append((best[start][0], best[start][1] + 1, start))
        best.append(min(options))
    bounds = [len(parts)]
    while bounds[-1]:
        bounds.append(best[bounds[-1]][2])
    return ["".join(parts[start:end]) for start, end in pairwise(reversed(bounds))]


def opens(mark: str) -> bool:
    """Whether the character belongs with what follows: an opening bracket or quote, or a `$`."""
    return unicodedata.category(mark) in ("Ps", "Pi", "Sc")


def needs_space(before: str, after: str) -> bool:
    """Whether people write a space between these two words."""
    return not (_NEEDS_NO_SPACE.search(before) or _NEEDS_NO_SPACE.search(after))


def join_words(words: Iterable[str]) -> str:
    """The words as people write them: with spaces, except beside a script that has none."""
    parts: list[str] = []
    for word in words:
        if parts and needs_space(parts[-1], word):
            parts.append(" ")
        parts.append(word)
    return "".join(parts)


def join_with(words: Iterable[str], space_before: Iterable[bool]) -> str:
    """The words, with a space before those that have one."""
    pairs = zip(words, space_before, strict=True)
    return "".join(f" {word}" if has_space else word for word, has_space in pairs).lstrip(" ")
