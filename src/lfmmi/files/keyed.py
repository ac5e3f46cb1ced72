"""Kaldi's `key value` text files."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Iterator, Mapping
from itertools import compress
from pathlib import Path

from lfmmi.errors import InputError
from lfmmi.files.strings import Strings
from lfmmi.files.text import StrPath, read_lines

# Takes the message of a problem after which reading can go on.
Report = Callable[[str], None]

_BLOCK = 4096


def refuse(problem: str) -> None:
    """The `Report` that stops at the first problem."""
    raise InputError(problem) from None


class KeyedFile(Mapping[str, str]):
    """The lines of a file such as `text` or `feats.scp`: a key, then the rest of the line.

    Attributes:
        ids: the keys, in the file's order.
        rests: what follows each key, which may be nothing.
    """

    def __init__(self, path: StrPath, report: Report = refuse) -> None:
        self.path = Path(path)
        self.ids, self.rests = Strings(), Strings()
        self._lines = array("q")
        self._read()
        self._drop_repeats(report)

    def _read(self) -> None:
        keys: list[str] = []
        rests: list[str] = []
        for number, line in read_lines(self.path):
            fields = line.split(None, 1)
            keys.append(fields[0])
            rests.append(fields[1] if len(fields) > 1 else "")
            self._lines.append(number)
            if len(keys) == _BLOCK:
                self.ids.extend(keys)
                self.rests.extend(rests)
                keys, rests = [], []
        self.ids.extend(keys)
        self.rests.extend(rests)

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
        self._lines = array("q", compress(self._lines, kept))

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
