"""Kaldi's matrices and integer vectors.

Matrices are float (FM), double (DM), compressed (CM, CM2, CM3) or text. kaldi_native_io trusts
headers and runs commands, so it sees only a compressed matrix whose header has been checked here.
"""

from __future__ import annotations

import math
import os
import struct
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lfmmi.errors import InputError
from lfmmi.files.archive import BINARY_MARK, Table, archive_writer
from lfmmi.files.binary import BinaryReader
from lfmmi.files.scp import Location
from lfmmi.files.text import StrPath

Matrix = NDArray[np.float32]

_PLAIN = {b"FM": "<f4", b"DM": "<f8"}
_COMPRESSED = {b"CM": (1, 8), b"CM2": (2, 0), b"CM3": (1, 0)}  # Bytes per value, per column.
# Where the rows and columns lie, by a matrix's first bytes.
_SHAPES = {
    b"\0BFM ": struct.Struct("<6xixi"),
    b"\0BCM ": struct.Struct("<13xii"),
    b"\0BCM2": struct.Struct("<14xii"),
    b"\0BCM3": struct.Struct("<14xii"),
}
_LONGEST_HEADER = 22
# Kaldi lets a range end this far past the last row, since segment times are rounded.
_ROW_OVERSHOOT = 3
_STALE = "Check that the archive holds {} and that its scp is current."


class _Header(NamedTuple):
    kind: bytes
    rows: int
    columns: int
    size: int  # The bytes that follow.


class MatrixTable(Table[Matrix]):
    def __init__(self, specifier: StrPath) -> None:
        super().__init__(specifier, read_matrix_entry)

    def _load(self, location: Location) -> Matrix:
        return read_matrix(location)


def read_matrices(path: StrPath) -> Mapping[str, Matrix]:
    """Open a Kaldi archive or scp file of matrices. Each is read when it is asked for."""
    return MatrixTable(path)


def read_matrix(location: Location, dtype: type[np.floating] = np.float32) -> NDArray[Any]:
    """A new (rows, columns) array, cut to the location's ranges."""
    with location.open() as reader:
        matrix = _read(reader)
    rows, columns = _select(location, *matrix.shape)
    return _cast(matrix[rows.start : rows.stop, columns.start : columns.stop], dtype)


def read_matrix_entry(reader: BinaryReader) -> Matrix:
    """Read the matrix at the cursor of an archive."""
    return _cast(_read(reader), np.float32)


def count_rows(location: Location) -> int:
    """The length of the matrix at `location`, from its header if it has one."""
    with location.open() as reader:
        shape = _read_header(reader)[1:3] if reader.skip(BINARY_MARK) else _read_text(reader).shape
    return len(_select(location, *shape)[0])


def skim_rows(path: str, offsets: list[str]) -> list[int]:
    """`count_rows` for many matrices of one archive, at one system call each.

    It gives -1 unless the offset is a plain number that leads to a plausible binary header. Call
    `count_rows` for those, which also reports their errors.
    """
    rows = [-1] * len(offsets)
    if not os.path.isfile(path):
        return rows
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        size = os.path.getsize(path)
        for index, text in enumerate(offsets):
            if text.isdecimal() and len(text) < 19:
                head = os.pread(file.fileno(), _LONGEST_HEADER, int(text))
                if (layout := _SHAPES.get(head[:5])) and len(head) == _LONGEST_HEADER:
                    height, width = layout.unpack_from(head)
                    if height > 0 and 0 < height * width < size - int(text):
                        rows[index] = height
    return rows


def matrix_writer(
    ark: StrPath, scp: StrPath | None = None
) -> AbstractContextManager[Callable[[str, ArrayLike], None]]:
    """`with matrix_writer(ark, scp) as write: write(key, matrix)` makes Kaldi's float matrices."""
    return archive_writer(ark, scp, _encode)


def read_int_vector_entry(reader: BinaryReader) -> NDArray[np.int32]:
    """Read the integers, such as an alignment, at the cursor of an archive."""
    problem = reader.error("no vector of integers begins here", _STALE.format("alignments"))
    if reader.skip(BINARY_MARK):
        if reader.peek(1) != b"\4":
            raise problem
        items = reader.array([("size", "i1"), ("value", "<i4")], reader.int32())
        if (items["size"] != 4).any():
            raise problem
        return items["value"].copy()
    try:
        return np.array([int(field) for field in reader.line().split()], np.int32)
    except (ValueError, OverflowError):
        raise problem from None


def _cast(matrix: NDArray[Any], dtype: type[np.floating]) -> NDArray[Any]:
    with np.errstate(over="ignore", invalid="ignore"):
        return matrix.astype(dtype)


def _read(reader: BinaryReader) -> NDArray[Any]:
    start = reader.tell()
    if not reader.skip(BINARY_MARK):
        return _read_text(reader)
    header = _read_header(reader)
    data = reader.read(header.size)
    if header.kind in _PLAIN:
        return np.frombuffer(data, _PLAIN[header.kind]).reshape(header.rows, header.columns)
    if not header.size:
        reader.skip(bytes(4))  # Kaldi writes one more field for an empty compressed matrix.
        return np.zeros((0, 0), np.float32)
    if reader.compressed:
        raise reader.error("compressed matrices cannot be read from a gzipped file", "Gunzip it.")
    import kaldi_native_io

    try:
        # The library takes an absolute path that ends in an offset for a file, never a command.
        name = os.fsencode(f"{os.path.abspath(reader.path)}:{start}")
        matrix = kaldi_native_io.FloatMatrix.read(name)
    except RuntimeError:
        raise reader.error("the compressed matrix cannot be decoded") from None
    return np.array(matrix.numpy())  # The library's array is a view of its own buffer.


def _read_header(reader: BinaryReader) -> _Header:
    kind = reader.peek(4).partition(b" ")[0]
    if (kind not in _PLAIN and kind not in _COMPRESSED) or not reader.skip(kind + b" "):
        raise reader.error("no matrix begins here", _STALE.format("matrices"))
    if kind in _PLAIN:
        rows, columns = reader.int32(), reader.int32()
        size = rows * columns * np.dtype(_PLAIN[kind]).itemsize
    else:
        minimum, span, rows, columns = reader.unpack("<ffii")
        if not math.isfinite(minimum + span):
            raise reader.error("damaged: the range of its values is not finite")
        value_size, column_size = _COMPRESSED[kind]
        size = (rows * value_size + column_size) * columns
    if min(rows, columns) < 0 or (rows == 0) != (columns == 0):
        raise reader.error(f"damaged: its header claims {rows} rows and {columns} columns")
    reader.require(size)
    return _Header(kind, rows, columns, size)


def _read_text(reader: BinaryReader) -> NDArray[np.float64]:
    rows: list[NDArray[np.float64]] = []
    for line in _bracketed_lines(reader):
        try:
            row = np.array(line.split(), np.float64)
        except ValueError:
            raise reader.error(f"row {len(rows)} of the matrix is not all numbers") from None
        if row.size:
            rows.append(row)
            if row.size != rows[0].size:
                raise reader.error(f"row {len(rows) - 1} is not as long as the first")
    return np.stack(rows) if rows else np.zeros((0, 0))


def _bracketed_lines(reader: BinaryReader) -> Iterator[bytes]:
    while reader.peek(1).isspace():
        reader.read(1)
    if not reader.skip(b"["):
        raise reader.error("no matrix begins here", _STALE.format("matrices"))
    for line in iter(reader.line, b""):
        inside, end, after = line.partition(b"]")
        if after.strip():
            raise reader.error("more follows the matrix on its last line")
        yield inside
        if end:
            return
    raise reader.error("truncated: no ] ends the matrix")


def _select(location: Location, rows: int, columns: int) -> tuple[range, range]:
    wanted_rows, wanted_columns = location.rows or range(rows), location.columns or range(columns)
    if (
        (location.rows and wanted_rows.start >= rows)
        or wanted_rows.stop > rows + _ROW_OVERSHOOT
        or wanted_columns.stop > columns
    ):
        raise InputError(
            f"{location.where}: the range is outside the matrix, which has {rows} rows and "
            f"{columns} columns. Correct it."
        )
    return range(wanted_rows.start, min(wanted_rows.stop, rows)), wanted_columns


def _encode(values: ArrayLike) -> bytes:
    matrix = np.asarray(values).astype("<f4", copy=False)
    if matrix.ndim != 2:
        raise InputError(f"A Kaldi matrix is (rows, columns), not {matrix.shape}.")
    rows, columns = matrix.shape if matrix.size else (0, 0)  # Kaldi's only empty shape.
    return BINARY_MARK + b"FM " + struct.pack("<bibi", 4, rows, 4, columns) + matrix.tobytes()
