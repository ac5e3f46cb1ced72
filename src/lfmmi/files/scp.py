"""Kaldi's scp files: where each key's object lies."""

from __future__ import annotations

import os
import re
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from lfmmi.errors import InputError
from lfmmi.files.binary import BinaryReader, open_binary
from lfmmi.files.keyed import KeyedFile, Report, refuse
from lfmmi.files.text import StrPath

_SPAN = r"(?:(\d{1,10}):(\d{1,10})|:)?"
_RANGES = re.compile(rf"{_SPAN}(?:,{_SPAN})?", re.ASCII)
_OFFSET = re.compile(r"(.+):(\d{1,18})", re.ASCII)
_MAX_REMEMBERED_PATHS = 1 << 14


@dataclass(frozen=True)
class Location:
    """An object in a file.

    Attributes:
        where: the scp's line and key, for messages.
        rows, columns: the part of a matrix that is wanted, or None for all of it.
    """

    path: str
    offset: int
    where: str
    rows: range | None = None
    columns: range | None = None

    def open(self) -> AbstractContextManager[BinaryReader]:
        return open_binary(self.path, self.offset, self.where)


def resolve_path(name: str, listed_in: StrPath, working_dir: StrPath | None = None) -> str:
    """Find a file that another file names, and return its absolute path.

    A relative name is tried in the working directory, as Kaldi does, and then in the listing
    file's folder and each of its parents. If none has it, the first is returned.
    """
    if os.path.isabs(name):
        return name
    first = os.path.join(working_dir or os.getcwd(), name)
    if os.path.exists(first):
        return first
    listing = Path(working_dir or "", listed_in)
    for folder in (*Path(os.path.abspath(listing)).parents, *listing.resolve().parents):
        if os.path.exists(folder / name):
            return str(folder / name)
    return first


def is_pipe(entry: str) -> bool:
    return entry.endswith("|")


class ScpFile(KeyedFile):
    """Lines of `key file`, `key file:offset` or `key file:offset[rows,columns]`.

    An entry is parsed, and its file looked for, only when it is asked for.
    """

    def __init__(self, path: StrPath, report: Report = refuse) -> None:
        super().__init__(path, report)
        self.working_dir = os.getcwd()
        self._resolved: dict[str, str] = {}

    def location(self, row: int) -> Location:
        entry = self.rests[row]
        where = f"{self.where(row)}: {self.ids[row]}"
        if not entry:
            raise InputError(f"{where}: no file follows the key. Add one, or remove the line.")
        where = f"{where} ({entry})"
        if is_pipe(entry):
            raise InputError(
                f"{where}: commands run only in wav.scp. Write this one's output to an archive."
            )
        rows = columns = None
        if entry.endswith("]") and "[" in entry:
            entry, _, ranges = entry[:-1].rpartition("[")
            rows, columns = _parse_ranges(ranges, where)
        match = _OFFSET.fullmatch(entry)
        name, offset = (match[1], int(match[2])) if match else (entry, 0)
        return Location(self.resolve(name), offset, where, rows, columns)

    def resolve(self, name: str) -> str:
        if name not in self._resolved:
            if len(self._resolved) >= _MAX_REMEMBERED_PATHS:
                self._resolved.clear()
            self._resolved[name] = resolve_path(name, self.path, self.working_dir)
        return self._resolved[name]


def _parse_ranges(text: str, where: str) -> list[range | None]:
    """Kaldi's ranges include their last index."""
    if match := _RANGES.fullmatch(text):
        bounds = (match.group(1, 2), match.group(3, 4))
        ranges = [range(int(first), int(last) + 1) if first else None for first, last in bounds]
        if text and all(span is None or len(span) for span in ranges):
            return ranges
    raise InputError(f"{where}: bad range. Write [first:last] or [first:last,first:last].")
