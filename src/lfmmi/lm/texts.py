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


class ArpaAsText(InputError):
    """A file that was being read as text is an ARPA file, or a piece of one.

    Attributes:
        blocks: the rest of the file, from the block that showed this. A pipe cannot be reopened.
    """

    def __init__(self, path: StrPath, blocks: Iterator[tuple[int, list[str]]]) -> None:
        super().__init__(f"{path}: this is an ARPA file, not a text. Give one sentence a line.")
        self.blocks = blocks


def read_text(path: StrPath) -> Iterator[str]:
    """Yield the sentences of a text, one a line."""
    for index, lines in enumerate(_text_blocks(path)):
        if index == 0 and start_with_ids(lines):
            logger.warning(
                "%s: each line seems to start with an utterance id, which would become a word. "
                "If so, make the LM with `lfmmi lm --transcripts`.",
                path,
            )
        yield from lines


def read_transcripts(path: StrPath) -> Iterator[str]:
    """Yield the lines of `transcript_files(path)`, each without the utterance id that starts it."""
    for file in transcript_files(path):
        for lines in _text_blocks(file):
            yield from ("".join(line.split(maxsplit=1)[1:]) for line in lines)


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


def start_with_ids(lines: list[str]) -> bool:
    """Whether these lines, none of them blank, look like those of Kaldi's `text`."""
    firsts = {line.split(maxsplit=1)[0] for line in lines}
    return len(firsts) == len(lines) > 2 and all(any(map(str.isdigit, word)) for word in firsts)
