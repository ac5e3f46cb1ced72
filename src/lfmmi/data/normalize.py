"""Plain normalisation of transcripts, for any script."""

import re
import unicodedata
from functools import cache

# Round brackets are left out: they usually hold words that were spoken.
_NOISES = re.compile(r"\[[^\[\]]*\]|<[^<>]*>|\{[^{}]*\}")
_WHOLE_REMARK = re.compile(r"\s*\([^()]*\)\s*")
_LOOSE_APOSTROPHES = re.compile(r"(?<![^ '])'+|'+(?![^ '])")
# These two shape the spelling of Persian and Indic words.
_JOINERS = "\u200c\u200d"


def normalize_text(text: str) -> str:
    """Lower-case the text, and remove its punctuation and bracketed noises.

    Noises are `[...]`, `<...>`, `{...}`, and a transcript wholly in `(...)`. An apostrophe inside
    a word stays. Letters, accents, vowel signs, digits and symbols such as `$` stay as they are.
    """
    # Python lowers the Turkish dotted capital to an i with a second dot.
    text = unicodedata.normalize("NFKC", text).replace("\u0130", "i").lower()
    if _WHOLE_REMARK.fullmatch(text):
        return ""
    plain = "".join(map(_replacement, _NOISES.sub(" ", text)))
    return unicodedata.normalize("NFC", " ".join(_LOOSE_APOSTROPHES.sub("", plain).split()))


@cache
def _replacement(character: str) -> str:
    if character in "'\u2019":
        return "'"
    if character in _JOINERS or character in "%&#@":
        return character
    category = unicodedata.category(character)
    if category[0] in "PZ" or category == "Cc" or character == "\u200b":
        return " "
    return "" if category == "Cf" else character
