"""`data=text`: a sentence a line, for language models."""

from array import array
from functools import partial
from pathlib import Path
from typing import Any

from lfmmi.data.columns import Mapped
from lfmmi.data.corpus import Corpus, Split
from lfmmi.data.sources.request import Request, SetOptions, set_key
from lfmmi.errors import InputError
from lfmmi.files.strings import Strings
from lfmmi.files.text import read_lines
from lfmmi.support.settings import configured


def load_text(options: dict[str, Any], request: Request) -> Corpus:
    splits = {}
    for name, paths in configured(SetOptions, "data", options).requested_paths(request).items():
        if len(paths) > 1:
            raise InputError(f"{set_key(name)}: data=text takes one file for each set. Join them.")
        splits[name] = _read_text(name, paths[0])
    return Corpus().with_splits(splits)


def _read_text(name: str, path: Path) -> Split:
    """A plain or gzipped file. An id is the line's number; blank lines are not sentences."""
    texts, lines = Strings(), array("q")
    for number, line in read_lines(path):
        texts.append(" ".join(line.split()))
        lines.append(number)
    ids = Mapped("line-{:09d}".format, lines)
    return Split(name, ids, texts, ids, origins=Mapped(partial(_origin, path), lines))


def _origin(path: Path, line: int) -> str:
    return f"{path}:{line}"
