"""Kaldi's tables: objects by key, in an archive or listed by an scp file."""

from __future__ import annotations

import os
import re
from array import array
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from lfmmi.errors import InputError
from lfmmi.files.atomic import atomic_path
from lfmmi.files.binary import BinaryReader, open_binary
from lfmmi.files.keyed import Report, refuse
from lfmmi.files.scp import Location, ScpFile, is_pipe
from lfmmi.files.strings import Strings
from lfmmi.files.text import StrPath

Item = TypeVar("Item")
BINARY_MARK = b"\0B"
_SPECIFIER = re.compile(r"(?:\w{1,3},)*(ark|scp)(?:,\w{1,3})*:(.+)")


def read_archive(path: StrPath, read: Callable[[BinaryReader], Item]) -> Iterator[tuple[str, Item]]:
    """Yield the keys and objects of an archive, in its order."""
    seen = set()
    with open_binary(path) as reader:
        reader.skip(b"\xef\xbb\xbf")
        while token := reader.token():
            key = token.decode(errors="replace")
            if not key.isprintable() or "\ufffd" in key:
                raise reader.error(
                    "a key was expected next: this is not a Kaldi archive, or it is damaged",
                    "Give an archive, or an scp file whose name ends in .scp.",
                )
            reader.where = f"{path}: {key}"
            if key in seen:
                raise reader.error("the key is in the archive twice", "Remove one of them.")
            seen.add(key)
            yield key, read(reader)


def split_specifier(specifier: StrPath) -> tuple[bool, str]:
    """Whether this is an scp file, and its path. Kaldi's `ark:` and `scp:` are understood."""
    path = os.fspath(specifier)
    if is_pipe(path.rstrip()):
        raise InputError(f"{path}: commands are not run here. Give a file, which may be gzipped.")
    if match := _SPECIFIER.fullmatch(path):
        return match[1] == "scp", match[2]
    kinds = [suffix for suffix in Path(path).suffixes if suffix in (".scp", ".ark")]
    return kinds[-1:] == [".scp"], path


class Table(Mapping[str, Item]):
    """The objects of an archive or an scp file, each read from disk when it is asked for.

    An archive is read through once to find them. A gzipped one cannot be entered in the middle,
    so its objects stay in memory.
    """

    def __init__(
        self, specifier: StrPath, read: Callable[[BinaryReader], Item], report: Report = refuse
    ) -> None:
        is_scp, self.path = split_specifier(specifier)
        self._read = read
        self._scp = ScpFile(self.path, report) if is_scp else None
        self._archive = os.path.abspath(self.path)
        self._offsets = array("q")
        self._kept: list[Item] = []
        if self._scp is None:
            self.ids = Strings(key for key, _ in read_archive(self.path, self._index))
        else:
            self.ids = self._scp.ids

    def _index(self, reader: BinaryReader) -> None:
        self._offsets.append(reader.tell())
        item = self._read(reader)
        if reader.compressed:
            self._kept.append(item)

    def where(self, row: int) -> str:
        return self.path if self._scp is None else self._scp.where(row)

    def location(self, row: int) -> Location:
        if self._scp is not None:
            return self._scp.location(row)
        return Location(self._archive, self._offsets[row], f"{self.path}: {self.ids[row]}")

    def at(self, row: int) -> Item:
        return self._kept[row] if self._kept else self._load(self.location(row))

    def _load(self, location: Location) -> Item:
        if location.rows or location.columns:
            raise InputError(f"{location.where}: only a matrix can have a range. Remove it.")
        with location.open() as reader:
            return self._read(reader)

    def __len__(self) -> int:
        return len(self.ids)

    def __iter__(self) -> Iterator[str]:
        return iter(self.ids)

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and self.ids.find(key) >= 0

    def __getitem__(self, key: str) -> Item:
        if not isinstance(key, str) or (row := self.ids.find(key)) < 0:
            raise KeyError(key)
        return self.at(row)


@contextmanager
def archive_writer(
    ark: StrPath, scp: StrPath | None, encode: Callable[[Item], bytes]
) -> Iterator[Callable[[str, Item], None]]:
    """Yield `write(key, item)`. The files appear when the block ends without an error.

    The scp names the archive by its absolute path, so Kaldi finds it from any directory.
    """
    offsets: dict[str, int] = {}
    with atomic_path(ark) as partial, partial.open("wb") as file:

        def write(key: str, item: Item) -> None:
            if key.split() != [key] or not key.isprintable() or key in offsets:
                raise InputError(
                    f"{ark}: cannot write the key {key!r}. Kaldi's keys are unique and hold no "
                    "spaces; rename the utterance."
                )
            file.write(key.encode() + b" ")
            offsets[key] = file.tell()
            file.write(encode(item))

        yield write
    if scp is not None:
        name = os.path.abspath(ark)
        with atomic_path(scp) as partial, partial.open("w", encoding="utf-8") as listing:
            listing.writelines(f"{key} {name}:{offset}\n" for key, offset in offsets.items())
