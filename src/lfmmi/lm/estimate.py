"""Estimating a word n-gram model from text, by interpolated modified Kneser-Ney."""

import logging
from collections.abc import Callable, Iterable
from itertools import compress

import numpy as np

from lfmmi.errors import InputError
from lfmmi.lm.counts import count_ngrams, encode, smoothed_levels
from lfmmi.lm.ngram import ArpaLm
from lfmmi.lm.prune import prune, remove_last_word

logger = logging.getLogger(__name__)


def estimate_lm(
    transcripts: Iterable[str],
    order: int = 3,
    *,
    vocabulary: Iterable[str] = (),
    max_ngrams: int | None = None,
    keep_word: Callable[[str], bool] | None = None,
) -> ArpaLm:
    """Estimate a model in which every sentence of known words has a probability above zero.

    Args:
        transcripts: sentences, with spaces between their words. They are read once.
        order: the longest n-gram. The result's is lower if no sentence is that long.
        vocabulary: further words, which get a share although the text lacks them.
        max_ngrams: prune to this many n-grams of all orders. The 1-grams are never pruned.
        keep_word: limits the vocabulary. No n-gram holds or spans a word that it rejects.
    """
    check_options(order, max_ngrams)
    if isinstance(transcripts, str) or isinstance(vocabulary, str):
        raise InputError("transcripts and vocabulary are lists of strings, not one string or path.")
    symbols, tokens = encode(transcripts, vocabulary)
    if keep_word is not None:
        symbols, tokens = _limit_vocabulary(symbols, tokens, keep_word)
    return estimate_from_tokens(symbols, tokens, order, max_ngrams)


def check_options(order: int, max_ngrams: int | None) -> None:
    if order < 1:
        raise InputError(f"An n-gram model's order must be at least 1, not {order}.")
    if max_ngrams is not None and max_ngrams < 1:
        raise InputError(f"The number of n-grams must be at least 1, not {max_ngrams}.")


def estimate_from_tokens(
    symbols: list[str], tokens: np.ndarray, order: int, max_ngrams: int | None
) -> ArpaLm:
    """`tokens` (tokens,) are as `encode` gives them. The id after the last symbol's is OOV."""
    has_oov = bool(tokens.max() == len(symbols))
    tables = count_ngrams(tokens, len(symbols) + has_oov, order)
    if has_oov:
        remove_last_word(tables)
    if max_ngrams is not None:
        if max_ngrams < len(symbols):
            logger.warning(
                "The LM keeps its %d 1-grams, though that is over the limit of %d n-grams. "
                "Raise the limit, or limit the vocabulary.",
                len(symbols),
                max_ngrams,
            )
        prune(tables, max_ngrams)
    return ArpaLm.from_levels(symbols, smoothed_levels(tables))


def _limit_vocabulary(
    symbols: list[str], tokens: np.ndarray, keep_word: Callable[[str], bool]
) -> tuple[list[str], np.ndarray]:
    """Renumber `tokens` (tokens,), giving all rejected words the id after the last symbol's."""
    kept = np.array([True, True, *map(keep_word, symbols[2:])], dtype=bool)
    counts = np.bincount(tokens, minlength=len(symbols))
    if not counts[kept][2:].any():
        raise InputError(
            f"The vocabulary has none of the text's words, such as {' '.join(symbols[2:5])!r}. "
            "Check that the lexicon is for this text."
        )
    dropped = np.flatnonzero(~kept)
    commonest = dropped[np.argsort(-counts[dropped], kind="stable")[:5]]
    examples = ", ".join(symbols[word] for word in commonest)
    logger.info(
        "Dropped %s of %s distinct words as OOV, %.2f%% of the running text%s.",
        f"{len(dropped):,}",
        f"{len(symbols) - 2:,}",
        100 * counts[dropped].sum() / max(counts[2:].sum(), 1),
        f". The commonest: {examples}" if examples else "",
    )
    ids = np.where(kept, kept.cumsum() - 1, kept.sum()).astype(np.int32)
    return list(compress(symbols, kept)), ids[tokens]
