"""The word LM that a file stands for: an ARPA model, or a text to estimate one from."""

import logging
import os
import re
from collections.abc import Callable, Iterable

from lfmmi.files.array_file import map_arrays, save_arrays
from lfmmi.files.cache import user_cached
from lfmmi.files.digest import content_digest
from lfmmi.files.text import StrPath
from lfmmi.lm.arpa import parse_arpa
from lfmmi.lm.estimate import estimate_lm
from lfmmi.lm.limits import out_of_memory
from lfmmi.lm.ngram import STATE_VERSION, ArpaLm
from lfmmi.lm.texts import ArpaAsText, read_text

logger = logging.getLogger(__name__)

MAX_NGRAMS_FROM_TEXT = 2_000_000
_ARPA_NAME = re.compile(r"\.(arpa|lm)(\.gz|\.xz|\.bz2)?$", re.IGNORECASE)


def read_word_lm(
    path: StrPath, *, order: int = 3, max_ngrams: int | None = MAX_NGRAMS_FROM_TEXT
) -> ArpaLm:
    """Open an ARPA file, or the model of a text with one sentence a line.

    The model is compiled at its first use, and after that is mapped from the user's cache. One
    from a pipe is compiled each time.

    A file is read as ARPA if it is named `.arpa` or `.lm`, has an ARPA heading, or has mostly
    lines that start with a negative number. So a damaged model is an error, and is not taken for
    text.

    Args:
        order, max_ngrams: for a text, as in `estimate_lm`.
    """

    def make() -> ArpaLm:
        if has_arpa_name(path):
            return ArpaLm.read(path)
        try:
            lm = estimate_lm(read_text(path), order, max_ngrams=max_ngrams)
        except ArpaAsText as found:
            blocks = found.blocks
        else:
            size = f"{lm.order}-gram LM of {sum(lm.counts):,} n-grams"
            logger.info("%s is text, so a %s was estimated from it.", path, size)
            return lm
        return ArpaLm.from_levels(*parse_arpa(path, blocks))

    try:
        if not os.path.isfile(path):
            return make()
        options = [] if has_arpa_name(path) else [order, max_ngrams]
        return cached_lm("lm", [content_digest(path), *options], make)
    except MemoryError:
        raise out_of_memory(path) from None


def cached_lm(kind: str, sources: Iterable[object], make: Callable[[], ArpaLm]) -> ArpaLm:
    """Map the model that `sources` determine from the user's cache, after making it if need be."""
    return user_cached(
        kind,
        [STATE_VERSION, *sources],
        make=make,
        save=lambda lm, entry: save_arrays(lm.state_dict(), entry),
        load=lambda entry: ArpaLm.from_state_dict(map_arrays(entry)),
    )


def has_arpa_name(path: StrPath) -> bool:
    return bool(_ARPA_NAME.search(os.fspath(path)))
