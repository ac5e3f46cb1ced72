"""`data=text`: a sentence a line, for language models."""

from array import array
from functools import partial
from pathlib import Path
from typing import Any

from lfmmi.data.columns import Mapped
from lfmmi.data.corpus import Corpus, Request, SetOptions, Split, as_path, set_key
from lfmmi.files.strings import Strings
from lfmmi.files.text import read_lines
from lfmmi.support.settings import configured


def load_text(options: dict[str, Any], request: Request) -> Corpus:
    places = configured(SetOptions, "data", options).requested(request)
    return Corpus().with_splits(
        {name: _read_text(name, as_path(path, set_key(name))) for name, path in places.items()}
    )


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
