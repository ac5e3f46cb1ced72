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
_MIN_SHARE_OF_PIECES = 0.05  # Of the vocabulary. Text from the web has a few such words.
_SPACES = {"|", "_", "▁", "#", "<space>", "<sp>", "<spc>", "<sb>", "<w>"}


def piece_examples(symbols: Iterable[str]) -> list[str]:
    """Some of the symbols that show a vocabulary to be of subwords or characters, if it is."""
    symbols = set(symbols)
    spaces = sorted(symbol for symbol in symbols if symbol.lower() in _SPACES)
    words = sorted(symbol for symbol in symbols if not is_tag(symbol))
    if spaces and all(len(word) == 1 for word in words):
        return [*spaces, *words[-2:]]
    pieces = list(filter(_PIECE.fullmatch, words))
    return pieces[:3] if len(pieces) >= _MIN_SHARE_OF_PIECES * len(words) else []


def check_word_lm(symbols: list[str], units: Units | None, name: object = "The LM") -> None:
    """Refuse an LM whose symbols are not the words that the search strings together."""
    examples, kind = piece_examples(symbols), "subwords or characters"
    # A model that was trained on such pieces has them for its words.
    if units and units.kind != "subwords" and all(map(units.own_spellings, examples)):
        examples = []
    if not examples and units and units.kind == "phones":
        phones = {_plain(units.name(token)) for token in units.ids.values()}
        found = [symbol for symbol in symbols if _plain(symbol) in phones]
        num_words = sum(not is_tag(symbol) for symbol in symbols)
        # A lexicon may have a word for each phone, as one for phone recognition does.
        if len(found) >= 0.9 * num_words:
            listed = set(map(str.lower, units.words))
            if not listed.issuperset(map(str.lower, found)):
                examples, kind = found[:3], "phones"
    if examples:
        raise InputError(
            f"{name} is over {kind}, such as {' '.join(examples)}, and this search needs an LM "
            "over words. Make one from text with `lfmmi lm`."
        )


def _plain(phone: str) -> str:
    return phone.lower().rstrip("012")
