"""Splitting text as another toolkit did, to count the tokens behind its loss."""

import ast
import math
from collections.abc import Callable, Collection, Iterator
from functools import cache
from itertools import pairwise

from lfmmi.errors import InputError
from lfmmi.files.sentencepiece_model import read_sentencepiece_model
from lfmmi.files.text import StrPath, read_lines

CONTINUES = "@@"
WORD_START = "▁"

_WORD_END = "</w>"

# From a sentence's words to its tokens.
Segmenter = Callable[[list[str]], list[str]]


def characters(words: list[str]) -> list[str]:
    """Characters, and a `▁` between words."""
    return list(WORD_START.join(words))


def join_pieces(pieces: list[str]) -> list[str]:
    """Undo SentencePiece's splitting, or subword-nmt's."""
    if any(piece.startswith(WORD_START) for piece in pieces):
        return "".join(pieces).replace(WORD_START, " ").split()
    return " ".join(pieces).replace(f"{CONTINUES} ", "").removesuffix(CONTINUES).split()


def read_sentencepiece(path: StrPath) -> tuple[Segmenter, set[str]]:
    """Return a model's segmenter, which gives an unknown piece as its text, and its pieces."""
    model, _ = read_sentencepiece_model(path)
    pieces = {model.id_to_piece(i) for i in range(len(model)) if not model.is_unknown(i)}
    return lambda words: model.encode(" ".join(words), out_type=str), pieces


def read_vocabulary(path: StrPath) -> set[str]:
    """Read tokens, each first on its line, or RETURNN's `{"token": id, ...}`."""
    lines = [line for _, line in read_lines(path)]
    if not lines:
        raise InputError(f"{path}: holds no token. Give one token a line.")
    if not (lines[0].startswith("{") and lines[-1].endswith("}")):
        return {line.split()[0] for line in lines}
    try:
        return set(ast.literal_eval("\n".join(lines)))
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        raise InputError(f"{path}: expected one token a line, or a dictionary of them.") from None


class BpeCodes:
    """The merges that subword-nmt learnt.

    Args:
        vocabulary: pieces outside it are split again, as by `apply-bpe --vocabulary`.
    """

    def __init__(self, path: StrPath, vocabulary: Collection[str] | None = None) -> None:
        self._vocabulary = vocabulary
        self._ranks: dict[tuple[str, ...], int] = {}
        self._end_is_symbol = True  # As in version 0.1, whose files have no header.
        for index, (number, line) in enumerate(read_lines(path)):
            pair = tuple(line.split())
            if index == 0 and line.startswith("#version:"):
                if pair[-1] not in ("0.1", "0.2"):
                    raise InputError(f"{path}:{number}: only versions 0.1 and 0.2 can be read.")
                self._end_is_symbol = pair[-1] == "0.1"
            elif len(pair) == 2:
                self._ranks.setdefault(pair, index)
            else:
                raise InputError(
                    f"{path}:{number}: expected two symbols. Give subword-nmt's codes."
                )
        symbols = {"".join(pair) for pair in self._ranks} | {_WORD_END}
        parts = (part for pair in self._ranks for part in pair)
        # A vocabulary has two fields a line too, but its counts are not the results of merges.
        if not self._ranks or any(
            part not in symbols and len(part.removesuffix(_WORD_END)) > 1 for part in parts
        ):
            raise InputError(f"{path}: not a list of merges. Give what `learn-bpe` wrote.")
        self._halves = {"".join(pair): pair for pair in reversed(self._ranks)}
        self._pieces = cache(self._split_word)

    def __call__(self, words: list[str]) -> list[str]:
        return [piece for word in words for piece in self._pieces(word)]

    def _split_word(self, word: str) -> list[str]:
        symbols = [*word, _WORD_END] if self._end_is_symbol else [*word[:-1], word[-1] + _WORD_END]
        while len(symbols) > 1:
            best = min(pairwise(symbols), key=lambda pair: self._ranks.get(pair, math.inf))
            if best not in self._ranks:
                break
            merged: list[str] = []
            for symbol in symbols:
                if merged and (merged[-1], symbol) == best:
                    merged[-1] += symbol
                else:
                    merged.append(symbol)
            symbols = merged
        if symbols[-1] == _WORD_END:
            symbols[-2:] = [symbols[-2] + _WORD_END]
        return [piece for symbol in symbols for piece in self._within_vocabulary(symbol)]

    def _within_vocabulary(self, symbol: str) -> Iterator[str]:
        final = symbol.endswith(_WORD_END)
        piece = symbol.removesuffix(_WORD_END) if final else symbol + CONTINUES
        if not self._vocabulary or piece in self._vocabulary or symbol not in self._halves:
            yield piece
        else:
            for half in self._halves[symbol]:
                yield from filter(None, self._within_vocabulary(half))
