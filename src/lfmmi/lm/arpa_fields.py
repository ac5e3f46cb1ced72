"""Turning the fields of many ARPA lines into numbers and word ids, with no Python object for each.

A field is copied into a row of `_WIDTH` bytes, so that numpy can convert or hash a column at once.
The few that are longer, or that lose their slot in the hash table, take Python's slower way.
"""

import numpy as np

_WIDTH = 32
_MASKS = np.tri(_WIDTH + 1, _WIDTH, -1, np.uint8)  # Row n keeps n bytes.
_MULTIPLIERS = np.random.default_rng(0).integers(1 << 64, size=_WIDTH // 8, dtype=np.uint64) | 1
# Only spaces and tabs part fields: other toolkits keep a no-break space inside a word.
_IN_FIELD = bytes(byte not in b" \t\n" for byte in range(256))


class Fields:
    """The fields of some lines, numbered from the first line's first.

    Attributes:
        firsts: (lines,) the number of each line's first field.
        widths: (lines,) how many fields each line has.
    """

    def __init__(self, lines: list[str]) -> None:
        self._data = "\n".join(["", *lines, " " * _WIDTH]).encode()
        data = np.frombuffer(self._data, np.uint8)
        self._windows = np.ndarray(len(data) - _WIDTH, f"V{_WIDTH}", self._data, strides=(1,))
        inside = np.frombuffer(self._data.translate(_IN_FIELD), bool)
        edges = np.flatnonzero(inside[1:] != inside[:-1]) + 1
        self._starts, self._lengths = edges[::2].copy(), edges[1::2] - edges[::2]
        bounds = self._starts.searchsorted(np.flatnonzero(data == ord("\n")))
        self.firsts, self.widths = bounds[:-1], np.diff(bounds)

    def strings(self, fields: np.ndarray) -> list[str]:
        spans = zip(self._starts[fields].tolist(), self._lengths[fields].tolist(), strict=True)
        return [self._data[start : start + length].decode() for start, length in spans]

    def floats(self, fields: np.ndarray) -> np.ndarray:
        """Raises ValueError if one of `fields` (n,) is not a number."""
        if (self._lengths[fields] > _WIDTH).any():
            return np.array([float(field) for field in self.strings(fields)])
        return self.padded(fields).view(f"S{_WIDTH}")[:, 0].astype(float)

    def padded(self, fields: np.ndarray) -> np.ndarray:
        """Return the bytes (n, _WIDTH) of `fields` (n,), cut or filled with zeros."""
        rows = self._windows[self._starts[fields]].view(np.uint8).reshape(-1, _WIDTH)
        rows *= _MASKS.take(self._lengths[fields], axis=0, mode="clip")
        return rows


class WordIndex:
    """A hash table of `ids`, which must number its words from 0, in order."""

    def __init__(self, ids: dict[str, int]) -> None:
        self._ids = ids
        # A word that fills its row may have been cut, so it is stored as one that matches nothing.
        encoded = [each if len(each) < _WIDTH else b"" for each in map(str.encode, ids)]
        self._rows = np.array([*encoded, b""], f"S{_WIDTH}")[:, None].view(np.uint64)
        self._bits = (8 * len(self._rows)).bit_length()
        self._table = np.zeros(1 << self._bits, np.int32)
        self._table[self._slots(self._rows)] = np.arange(len(self._rows))

    def find(self, source: Fields, fields: np.ndarray) -> np.ndarray:
        """Return the ids (n,) of `fields` (n,). Raises KeyError for the first unknown word."""
        rows = source.padded(fields).view(np.uint64)
        ids = self._table.take(self._slots(rows))
        differs = self._rows.take(ids, axis=0) != rows
        missed = np.flatnonzero(differs.view(f"u{differs.shape[1]}"))  # A faster any(axis=1).
        ids[missed] = [self._ids[word] for word in source.strings(fields[missed])]
        return ids

    def _slots(self, rows: np.ndarray) -> np.ndarray:
        return ((rows @ _MULTIPLIERS) >> (64 - self._bits)).astype(np.intp)
