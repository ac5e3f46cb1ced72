"""Telling an n-gram LM over pieces, characters or phones from one over words."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

from lfmmi.errors import InputError
from lfmmi.text.words import is_tag

if TYPE_CHECKING:
    from lfmmi.lang.units.base import Units

# subword-nmt, SentencePiece, WordPiece, Hugging Face's BPEs, and Morfessor.
_PIECE = re.compile(r".+(@@|</w>)|(▁|##|Ġ).+|\+\w+\+?|\w+\+")
_LEAST_PIECES = 0.05  # Of the vocabulary. Text from the web has a few such words.
_SPACES = {"|", "_", "▁", "#", "<space>", "<sp>", "<spc>", "<sb>", "<w>"}


def piece_examples(symbols: Iterable[str]) -> list[str]:
    """Some of the symbols that show a vocabulary to be of subwords or characters, if it is."""
    symbols = set(symbols)
    spaces = sorted(each for each in symbols if each.lower() in _SPACES)
    words = sorted(each for each in symbols if not is_tag(each))
    if spaces and all(len(word) == 1 for word in words):
        return [*spaces, *words[-2:]]
    pieces = list(filter(_PIECE.fullmatch, words))
    return pieces[:3] if len(pieces) >= _LEAST_PIECES * len(words) else []


def check_word_lm(symbols: list[str], units: Units | None, name: object = "The LM") -> None:
    """Refuse an LM whose symbols are not the words that the search strings together."""
    examples, kind = piece_examples(symbols), "subwords or characters"
    # A model that was trained on such pieces has them for its words.
    if units and units.kind != "subwords" and all(map(units.own_spellings, examples)):
        examples = []
    if not examples and units and units.kind == "phones":
        phones = {_plain(units.name(token)) for token in units.ids.values()}
        found = [each for each in symbols if _plain(each) in phones]
        plain = sum(not is_tag(each) for each in symbols)
        # A lexicon may have a word for each phone, as one for phone recognition does.
        listed = set(map(str.lower, units.words)) if len(found) >= 0.9 * plain else None
        if listed is not None and not listed.issuperset(map(str.lower, found)):
            examples, kind = found[:3], "phones"
    if examples:
        raise InputError(
            f"{name} is over {kind}, such as {' '.join(examples)}, and this search needs an LM "
            "over words. Make one from text with `lfmmi lm`."
        )


def _plain(phone: str) -> str:
    return phone.lower().rstrip("012")
