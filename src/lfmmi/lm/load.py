"""The word LM that a file stands for: an ARPA model, or a text to estimate one from."""

import logging
import os
import re
from collections.abc import Iterator
from pathlib import Path

from lfmmi.errors import InputError
from lfmmi.files.text import StrPath, read_line_blocks
from lfmmi.lm.estimate import estimate_lm
from lfmmi.lm.ngram import ArpaLm

logger = logging.getLogger(__name__)

_ARPA_NAME = re.compile(r"\.(arpa|lm)(\.gz|\.xz|\.bz2)?$", re.IGNORECASE)
_ARPA_HEADING = re.compile(r"\n(\\data\\|\\end\\|\\\d+-grams:|ngram[ \t]+\d+[ \t]*=)")
_ARPA_NGRAM = re.compile(r"\n-\d+(\.\d+)?[ \t]")


class _ArpaAsText(InputError):
    """A file that was being read as text is an ARPA file, or a piece of one."""


def read_word_lm(path: StrPath, *, order: int = 3, max_ngrams: int | None = 2_000_000) -> ArpaLm:
    """Read an ARPA file, or estimate a model from a text with one sentence a line.

    A file is read as ARPA if it is named `.arpa` or `.lm`, has an ARPA heading, or has mostly
    lines that start with a negative number. So a damaged model is an error, and is not taken for
    text. A pipe can be read only once, and must be ARPA too.

    Args:
        order, max_ngrams: for a text, as in `estimate_lm`.
    """
    if has_arpa_name(path) or not os.path.isfile(path):
        return ArpaLm.read(path)
    try:
        lm = estimate_lm(read_text(path), order, max_ngrams=max_ngrams)
    except _ArpaAsText:
        lm = None
    if lm is None:
        return ArpaLm.read(path)
    logger.info(
        "%s is text, so a %d-gram LM of %s n-grams was estimated from it. `lfmmi lm` can save one.",
        path,
        lm.order,
        f"{sum(lm.counts):,}",
    )
    return lm


def has_arpa_name(path: StrPath) -> bool:
    return bool(_ARPA_NAME.search(os.fspath(path)))


def read_text(path: StrPath) -> Iterator[str]:
    """Yield the sentences of a text, one a line."""
    for index, lines in enumerate(_blocks(path)):
        if index == 0 and _start_with_ids(lines):
            logger.warning(
                "%s: each line seems to start with an utterance id, which would become a word. "
                "If so, make the LM with `lfmmi lm --transcripts`.",
                path,
            )
        yield from lines


def read_transcripts(path: StrPath) -> Iterator[str]:
    """Yield the lines of `transcript_files(path)`, each without the utterance id that starts it."""
    for file in transcript_files(path):
        for lines in _blocks(file):
            yield from ("".join(line.split(maxsplit=1)[1:]) for line in lines)


def transcript_files(path: StrPath) -> list[Path]:
    """A file itself, a Kaldi directory's `text`, or LibriSpeech's `*.trans.txt` below a folder."""
    path = Path(path)
    if not path.is_dir():
        return [path]
    if (path / "text").is_file():
        return [path / "text"]
    # Chapters may be links. `**` would skip them, and reach the test sets from a corpus's root.
    for pattern in ("*.trans.txt", "*/*.trans.txt", "*/*/*.trans.txt"):
        if files := sorted(each for each in path.glob(pattern) if each.name[0] != "."):
            return files
    raise InputError(
        f"{path}: holds neither a `text` file nor SPEAKER/CHAPTER/*.trans.txt. Give a Kaldi data "
        "directory, one part of LibriSpeech such as train-clean-100, or a file of transcripts."
    )


def _blocks(path: StrPath) -> Iterator[list[str]]:
    """Yield the lines that are not blank, many at a time."""
    empty = True
    for _, block in read_line_blocks(path):
        if lines := list(filter(None, block)):
            text = "\n" + "\n".join(lines)
            if _ARPA_HEADING.search(text) or (
                empty and len(_ARPA_NGRAM.findall(text)) > len(lines) / 2
            ):
                raise _ArpaAsText(
                    f"{path}: this is an ARPA file, not a text. Give one sentence a line."
                )
            empty = False
            yield lines
    if empty:
        raise InputError(f"{path}: holds no words. Give a text with one sentence a line.")


def _start_with_ids(lines: list[str]) -> bool:
    firsts = {line.split(maxsplit=1)[0] for line in lines}
    return len(firsts) == len(lines) > 2 and all(any(map(str.isdigit, word)) for word in firsts)
