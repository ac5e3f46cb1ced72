"""`data=text`: a sentence a line, for language models."""

from array import array
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lfmmi.data.columns import Mapped
from lfmmi.data.corpus import Corpus, Request, Split, as_path, named_paths
from lfmmi.files.strings import Strings
from lfmmi.files.text import read_lines
from lfmmi.settings import configured


@dataclass(frozen=True)
class TextOptions:
    train: Any = None
    val: Any = None
    test: Any = None


def load_text(options: dict[str, Any], request: Request) -> Corpus:
    given = configured(TextOptions, "data", options)

    def asked(name: str, value: Any) -> Split | None:
        if value is None or name not in request.splits:
            return None
        return read_text(name, as_path(value, f"data.{name}"))

    tests = named_paths(given.test) if "test" in request.splits else {}
    return Corpus(
        asked("train", given.train),
        asked("val", given.val),
        {name: read_text(name, path) for name, path in tests.items()},
    )


def read_text(name: str, path: Path) -> Split:
    """A plain or gzipped file. An id is the line's number; blank lines are not sentences."""
    texts, lines = Strings(), array("q")
    for number, line in read_lines(path):
        texts.append(" ".join(line.split()))
        lines.append(number)
    ids = Mapped("line-{:09d}".format, lines)
    return Split(name, ids, texts, ids, origins=Mapped(f"{path}:".__add__, Mapped(str, lines)))
