"""Kaldi's `key value` text files."""

from __future__ import annotations

import logging
import re
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, compress, repeat
from pathlib import Path
from typing import Literal

from lfmmi.errors import InputError
from lfmmi.files.strings import Strings
from lfmmi.files.text import StrPath, read_line_blocks, separator_problem

logger = logging.getLogger(__name__)

_BOM_AFTER_KEY = re.compile("^([^ \t]+[ \t]+)\ufeff+")  # As from `echo "$id $(cat file)"`.

# Takes the message of a problem after which reading can go on.
Report = Callable[[str], None]


def refuse(problem: str) -> None:
    """The `Report` that stops at the first problem."""
    raise InputError(problem) from None


class KeyedFile(Mapping[str, str]):
    """The lines of a file such as `text` or `feats.scp`: a key, then the rest of the line.

    Args:
        like: the keys of another file. If this one's are the same, as in most of a data
            directory, they are held only once.
        rest: what follows a key. A "path" or command is one field, "fields" are separated only by
            spaces and tabs, and the words of a "transcript" by any white space.
        blocks: the file's lines as `read_line_blocks` gives them, if they have been read.

    Attributes:
        ids: the keys, in the file's order.
        rests: what follows each key, which may be nothing.
    """

    def __init__(
        self,
        path: StrPath,
        report: Report = refuse,
        like: Strings | None = None,
        *,
        rest: Literal["path", "fields", "transcript"] = "path",
        blocks: Iterable[tuple[int, list[str]]] | None = None,
    ) -> None:
        self.path = Path(path)
        self.ids, self.rests = Strings(), Strings()
        self._lines = array("I")
        warn = rest == "transcript"
        if blocks is None:
            blocks = read_line_blocks(path)
        for first, lines in blocks:
            if separator_problem("\n".join(lines)):
                lines = [
                    _checked(f"{path}:{n}", line, rest == "fields", report)
                    for n, line in enumerate(lines, first)
                ]
                odd = (n for n, line in enumerate(lines, first) if separator_problem(line))
                if warn and (n := next(odd, None)):
                    warn = False
                    logger.warning(
                        f"{path}:{n}: here and in any later line, white space such as a no-break "
                        "space separates words. Kaldi would keep it inside a word."
                    )
            fields = _keys_and_rests(lines)
            self.ids.extend(fields[::2])
            self.rests.extend(fields[1::2])
            self._lines.extend(compress(range(first, first + len(lines)), lines))
        if like is not None and like.same_as(self.ids):
            self.ids = like
        else:
            self._drop_repeats(report)

    def _drop_repeats(self, report: Report) -> None:
        if not (repeats := self.ids.repeats()):
            return
        kept = [True] * len(self)
        for row, first in repeats:
            report(
                f"{self.where(row)}: duplicate key {self.ids[row]}, first on line "
                f"{self._lines[first]}. Remove one of them."
            )
            kept[row] = False
        self.ids = Strings(compress(self.ids, kept))
        self.rests = Strings(compress(self.rests, kept))
        self._lines = array("I", compress(self._lines, kept))

    def where(self, row: int) -> str:
        return f"{self.path}:{self._lines[row]}"

    def __len__(self) -> int:
        return len(self.ids)

    def __iter__(self) -> Iterator[str]:
        return iter(self.ids)

    def __getitem__(self, key: str) -> str:
        if (row := self.ids.find(key)) < 0:
            raise KeyError(key)
        return str(self.rests[row])


def _checked(where: str, line: str, fields: bool, report: Report) -> str:
    """The line, or a blank one after reporting that its fields are ambiguous."""
    line = _BOM_AFTER_KEY.sub(r"\1", line)
    key = line.partition(" ")[0].partition("\t")[0]
    # Any other BOM may be the start of another file's first line.
    if problem := separator_problem(line if fields or "\ufeff" in line else key):
        report(f"{where}: {problem}")
        return ""
    return line


def _keys_and_rests(lines: list[str]) -> list[str]:
    """[key, rest, key, rest, ...]. A list for each line would keep the garbage collector busy."""
    fields = list(chain.from_iterable(map(str.split, lines, repeat(None), repeat(1))))
    if len(fields) == 2 * (len(lines) - lines.count("")):
        return fields
    return [field for line in lines if line for field in [*line.split(None, 1), ""][:2]]
