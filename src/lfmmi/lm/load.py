"""The word LM that a file stands for: an ARPA model, or a text to estimate one from."""

import logging
import os
import re
from collections.abc import Callable
from pathlib import Path

from lfmmi.errors import InputError
from lfmmi.files.array_file import map_arrays, save_arrays
from lfmmi.files.cache import user_cached
from lfmmi.files.digest import content_digest
from lfmmi.files.text import StrPath, read_line_blocks
from lfmmi.lm.arpa import check_header, parse_arpa
from lfmmi.lm.counts import encode
from lfmmi.lm.estimate import check_options, estimate_from_tokens
from lfmmi.lm.limits import out_of_memory
from lfmmi.lm.ngram import STATE_VERSION, ArpaLm
from lfmmi.lm.respell import Style, respell_lm, respell_text
from lfmmi.lm.texts import ArpaAsText, read_text, starts_as_arpa

logger = logging.getLogger(__name__)

MAX_NGRAMS_FROM_TEXT = 2_000_000
_ARPA_NAME = re.compile(r"\.(arpa|lm)(\.gz|\.xz|\.bz2)?$", re.IGNORECASE)


def read_word_lm(
    path: StrPath,
    *,
    order: int = 3,
    max_ngrams: int | None = MAX_NGRAMS_FROM_TEXT,
    style: Style | None = None,
) -> ArpaLm:
    """Open an ARPA file, or the model of a text with one sentence a line.

    The model is compiled at its first use, and after that is mapped from the user's cache. One
    from a pipe is compiled each time.

    A file is read as ARPA if it is named `.arpa` or `.lm`, has an ARPA heading, or has mostly
    lines that start with a negative number. So a damaged model is an error, and is not taken for
    text.

    Args:
        order, max_ngrams: for a text, as in `estimate_lm`.
        style: how the recogniser writes words. The model is brought to it.
    """
    if has_arpa_name(path) or (os.path.isfile(path) and starts_as_arpa(path)):
        return in_style(read_arpa(path), style)
    check_options(order, max_ngrams)

    def make() -> ArpaLm:
        try:
            symbols, tokens = encode(read_text(path))
        except ArpaAsText as found:  # In a pipe, or after long prose.
            return in_style(ArpaLm.from_levels(*parse_arpa(path, found.blocks)), style)
        if style is not None:
            symbols, tokens = respell_text(symbols, tokens, style)
        lm = estimate_from_tokens(symbols, tokens, order, max_ngrams)
        size = f"{lm.order}-gram LM of {sum(lm.counts):,} n-grams"
        logger.info("%s is text, so a %s was estimated from it.", path, size)
        return lm

    return _cached_for_file(path, [order, max_ngrams, style and style.key], make)


def read_arpa(path: StrPath) -> ArpaLm:
    """`ArpaLm.read`, through the user's cache."""
    if os.path.isfile(path):  # Refuse a model that is too large before its gigabytes are hashed.
        check_header(path, read_line_blocks(path))
    return _cached_for_file(path, [], lambda: ArpaLm.read(path))


def in_style(lm: ArpaLm, style: Style | None) -> ArpaLm:
    """`respell_lm`, through the user's cache, so that a later start looks at no word."""
    if style is None:
        return lm

    # An empty entry says that the model is right as it is.
    def save(respelt: ArpaLm, entry: Path) -> None:
        save_arrays({} if respelt is lm else respelt.state_dict(), entry)

    def load(entry: Path) -> ArpaLm:
        state = map_arrays(entry)
        return ArpaLm.from_state_dict(state) if state else lm

    sources = [STATE_VERSION, lm.digest, style.key]
    try:
        return user_cached("lm", sources, make=lambda: respell_lm(lm, style), save=save, load=load)
    except MemoryError:
        raise out_of_memory("The LM") from None


def _cached_for_file(path: StrPath, options: list[object], make: Callable[[], ArpaLm]) -> ArpaLm:
    def make_and_check() -> ArpaLm:
        lm = make()
        # Otherwise the model of the new content would be cached as that of the old.
        if _version(path) != version:
            raise InputError(f"{path}: changed while it was being read. Try again.")
        return lm

    try:
        if not os.path.isfile(path):
            return make()
        version = _version(path)
        return ArpaLm.cached("lm", [content_digest(path), *options], make_and_check)
    except MemoryError:
        raise out_of_memory(path) from None


def _version(path: StrPath) -> tuple[int, int, int]:
    status = os.stat(path)
    return status.st_ino, status.st_size, status.st_mtime_ns


def has_arpa_name(path: StrPath) -> bool:
    return bool(_ARPA_NAME.search(os.fspath(path)))
