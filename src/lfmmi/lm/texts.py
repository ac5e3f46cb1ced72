"""Reading the texts and transcripts that a model is estimated from."""

import logging
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from lfmmi.errors import InputError
from lfmmi.files.text import StrPath, read_line_blocks

logger = logging.getLogger(__name__)

_ARPA_HEADING = re.compile(r"\n(\\data\\|\\end\\|\\\d+-grams:|ngram[ \t]+\d+[ \t]*=)")
_ARPA_NGRAM = re.compile(r"\n-\d+(\.\d+)?[ \t]")
_SPOKEN_NUMBER = re.compile(r"\W?[1-9][\d.,:]{0,5}[^\W\d]{0,2} ")  # As in "2nd floor".


class ArpaAsText(InputError):
    """A file that was being read as text is an ARPA file, or a piece of one.

    Attributes:
        blocks: the rest of the file, from the block that showed this. A pipe cannot be reopened.
    """

    def __init__(self, path: StrPath, blocks: Iterator[tuple[int, list[str]]]) -> None:
        super().__init__(f"{path}: this is an ARPA file, not a text. Give one sentence a line.")
        self.blocks = blocks


def read_text(path: StrPath) -> Iterator[str]:
    """Yield the sentences of a text, one a line, without their ids if they have them."""
    has_ids = False
    for index, lines in enumerate(_text_blocks(path)):
        if index == 0:
            has_ids = notice_ids(path, lines)
        yield from map(_without_id, lines) if has_ids else lines


def read_transcripts(path: StrPath) -> Iterator[str]:
    """Yield the lines of `transcript_files(path)`, each without the utterance id that starts it."""
    for file in transcript_files(path):
        for lines in _text_blocks(file):
            yield from map(_without_id, lines)


def transcript_files(path: StrPath) -> list[Path]:
    """A file itself, a Kaldi directory's `text`, or LibriSpeech's `*.trans.txt` below a folder."""
    path = Path(path)
    if not path.is_dir():
        return [path]
    if (path / "text").is_file():
        return [path / "text"]
    # Not `**`: it would skip chapters that are links, and reach the test sets from a corpus's root.
    for pattern in ("*.trans.txt", "*/*.trans.txt", "*/*/*.trans.txt"):
        if files := sorted(file for file in path.glob(pattern) if not file.name.startswith(".")):
            return files
    raise InputError(
        f"{path}: holds neither a `text` file nor SPEAKER/CHAPTER/*.trans.txt. Give a Kaldi data "
        "directory, one part of LibriSpeech such as train-clean-100, or a file of transcripts."
    )


def starts_as_arpa(path: StrPath) -> bool:
    """Whether a regular file's first lines show it to be ARPA."""
    try:
        next(_text_blocks(path))
    except ArpaAsText:
        return True
    return False


def _text_blocks(path: StrPath) -> Iterator[list[str]]:
    """Yield the lines that are not blank, many at a time."""
    is_first = True
    blocks = read_line_blocks(path)
    for number, block in blocks:
        if lines := list(filter(None, block)):
            text = "\n" + "\n".join(lines)
            starts_with_ngrams = is_first and len(_ARPA_NGRAM.findall(text)) > len(lines) / 2
            if starts_with_ngrams or _ARPA_HEADING.search(text):
                raise ArpaAsText(path, chain([(number, block)], blocks))
            is_first = False
            yield lines
    if is_first:
        raise InputError(f"{path}: holds no words. Give a text with one sentence a line.")


def notice_ids(path: StrPath, lines: list[str]) -> bool:
    """Whether these lines, none of them blank, are like those of Kaldi's `text`. It says so too."""
    rows = [line.split(maxsplit=1) for line in lines]
    firsts = {row[0] for row in rows}
    has_ids = (
        len(firsts) == len(lines) > 2
        and all(any(map(str.isdigit, word)) for word in firsts)
        and 2 * sum(len(row) > 1 for row in rows) > len(rows)
        and not all(map(_SPOKEN_NUMBER.match, lines))
    )
    if has_ids:
        logger.warning(
            "%s: each line starts with an id, such as %s, which is left out.", path, rows[0][0]
        )
    return has_ids


def _without_id(line: str) -> str:
    return "".join(line.split(maxsplit=1)[1:])
