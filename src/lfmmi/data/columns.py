"""Sequences that keep a million utterances small, and shared between forked workers.

A list of Python objects is copied page by page into every worker as reference counts change.
These hold a few flat buffers instead.
"""

from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Item = TypeVar("Item")


class Strings(Sequence[str]):
    """Strings packed end to end."""

    def __init__(self, strings: Iterable[str] = ()) -> None:
        self._bytes = bytearray()
        self._offsets = array("q", [0])
        for string in strings:
            self.append(string)

    def append(self, string: str) -> None:
        self._bytes += string.encode(errors="surrogatepass")
        self._offsets.append(len(self._bytes))

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, index: Any) -> Any:
        row = range(len(self))[index]
        if isinstance(row, range):
            return [self[each] for each in row]
        return self._between(self._offsets[row], self._offsets[row + 1])

    def __iter__(self) -> Iterator[str]:
        return (self._between(start, end) for start, end in pairwise(self._offsets))

    def _between(self, start: int, end: int) -> str:
        return self._bytes[start:end].decode(errors="surrogatepass")


class Lazy(Sequence[Item]):
    """Item i is `load(i)`, called at each access. `load` must pickle, as a bound method does."""

    def __init__(self, length: int, load: Callable[[int], Item]) -> None:
        self._rows = range(length)
        self._load = load

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> Any:
        row = self._rows[index]
        return list(map(self._load, row)) if isinstance(row, range) else self._load(row)

    def __iter__(self) -> Iterator[Item]:
        return map(self._load, self._rows)


class Selection(Lazy[Item]):
    """Some rows of another column, uncopied."""

    def __init__(self, column: Sequence[Item], rows: NDArray[np.int64]) -> None:
        super().__init__(len(rows), self._pick)
        self._column = column
        self._picked = rows

    def _pick(self, row: int) -> Item:
        return self._column[self._picked.item(row)]


class Mapped(Lazy[Item]):
    """A function of each item of another column."""

    def __init__(self, function: Callable[[Any], Item], column: Sequence[Any]) -> None:
        super().__init__(len(column), self._apply)
        self._function = function
        self._column = column

    def _apply(self, row: int) -> Item:
        return self._function(self._column[row])
