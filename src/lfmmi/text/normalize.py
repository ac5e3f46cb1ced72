"""Plain normalisation of transcripts, for any script."""

import re
import unicodedata
from functools import cache

from lfmmi.text.words import lower_case

# Round brackets are left out: they usually hold words that were spoken.
_NOISES = re.compile(r"\[[^\[\]]*\]|<(?![ \d])[^<>]*(?<! )>|\{[^{}]*\}")
_WHOLE_REMARK = re.compile(r"\s*\([^()]*\)\s*")
_LOOSE_APOSTROPHES = re.compile(r"(?<![^ '])'+|'+(?![^ '])")
# Unicode's punctuation that is part of a word's spelling: the joiners of Persian and Indic words,
# Catalan's l·l, Hebrew's geresh and gershayim, and Tibetan's mark between syllables.
_SPELLING = re.compile(
    '([\u200c\u200d]|(?<=l)\u00b7(?=l)|(?<=[\u05d0-\u05ea])(?:\u05f3|[\u05f4"](?=[\u05d0-\u05ea]))'
    "|(?<=[\u0f40-\u0fbc])\u0f0b(?=[\u0f40-\u0fbc]))"
)
# Typed for an apostrophe. NFKC would make the acute accent a space and a combining mark.
_APOSTROPHES = str.maketrans("\u2018\u2019\u00b4\u2032\u055a", "'" * 5)
_ARMENIAN_TONES = "\u055b\u055c\u055e"  # Its ! and ? stand inside the word.


def normalize_text(text: str, language: str | None = None) -> str:
    """Lower-case the text, and remove its punctuation and bracketed noises.

    Noises are `[...]`, `<...>`, `{...}`, and a transcript wholly in `(...)`. An apostrophe inside
    a word stays. Letters, accents, vowel signs, digits and symbols such as `$` stay as they are.
    A `language` such as "tr" decides what the lower case of I is.
    """
    text = lower_case(unicodedata.normalize("NFKC", text.translate(_APOSTROPHES)), language)
    if _WHOLE_REMARK.fullmatch(text):
        return ""
    parts = _SPELLING.split(_NOISES.sub(" ", text))
    parts[::2] = ["".join(map(_replacement, part)) for part in parts[::2]]
    plain = "".join(parts)
    return unicodedata.normalize("NFC", " ".join(_LOOSE_APOSTROPHES.sub("", plain).split()))


@cache
def _replacement(character: str) -> str:
    if character in "'%&#@":
        return character
    if character in _ARMENIAN_TONES:
        return ""
    category = unicodedata.category(character)
    if category[0] in "PZ" or category == "Cc" or character == "\u200b":
        return " "
    return "" if category == "Cf" else character
