"""Columns that make a row's value only when it is asked for, so a large corpus stays small."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, chain, compress
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from lfmmi.files.strings import Strings

Item = TypeVar("Item")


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

    def __iter__(self) -> Iterator[Item]:
        column, rows = self._column, self._picked
        # Packed strings decode several times faster in blocks than one by one.
        if isinstance(column, Strings) and 2 * len(rows) > len(column):
            wanted = np.zeros(len(column), bool)
            wanted[rows] = True
            if np.array_equal(np.flatnonzero(wanted), rows):
                return compress(self._column, wanted.tobytes())
        return super().__iter__()


class Mapped(Lazy[Item]):
    """A function of each item of another column."""

    def __init__(self, function: Callable[[Any], Item], column: Sequence[Any]) -> None:
        super().__init__(len(column), self._apply)
        self._function = function
        self._column = column

    def _apply(self, row: int) -> Item:
        return self._function(self._column[row])


class Chained(Lazy[Item]):
    """The rows of several columns, one after another, uncopied."""

    def __init__(self, columns: Sequence[Sequence[Item]]) -> None:
        self._columns = columns
        self._starts = [0, *accumulate(map(len, columns))]
        super().__init__(self._starts[-1], self._pick)

    def _pick(self, row: int) -> Item:
        number = bisect_right(self._starts, row) - 1
        return self._columns[number][row - self._starts[number]]

    def __iter__(self) -> Iterator[Item]:
        return chain.from_iterable(self._columns)
