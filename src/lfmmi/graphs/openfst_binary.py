"""OpenFst's binary format.

A header and optional symbol tables come first. A vector FST then has, for each state, its final
cost, its number of arcs and those arcs. A const FST has an array of states and an array of arcs,
laid out as C structures.
"""

from __future__ import annotations

import struct
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from lfmmi.files.binary import MAX_TOKEN_LENGTH, BinaryReader
from lfmmi.graphs.fst import Fst

MAGIC = struct.pack("<i", 2125659606)
_SYMBOLS_MAGIC = struct.pack("<i", 2125658996)
_HEADER = "<iiQqqq"  # version, flags, properties, start, states, arcs
_HAS_INPUT_SYMBOLS, _HAS_OUTPUT_SYMBOLS, _IS_ALIGNED = 1, 2, 4
_EXPANDED, _MUTABLE = 1, 2
_ALIGNMENT = 16
_COST_TYPES = {"standard": "f", "log": "f", "log64": "d"}

Arrays = tuple[NDArray[Any], NDArray[Any], NDArray[Any]]  # final costs, arcs per state, arcs


def decode(reader: BinaryReader) -> Fst:
    """Read the FST that begins at the cursor. The caller checks its states and labels."""
    reader.read(len(MAGIC))
    fst_type, arc_type = _read_string(reader), _read_string(reader)
    version, flags, _, start, states, num_arcs = reader.unpack(_HEADER)
    if arc_type not in _COST_TYPES:
        raise reader.error(f"its arcs are of type {arc_type!r}", "Give standard or log arcs.")
    if (fst_type, version) not in (("vector", 2), ("const", 1), ("const", 2)):
        raise reader.error(
            f"an FST of type {fst_type!r}, version {version}, cannot be read",
            "Convert it with fstconvert --fst_type=vector.",
        )
    if not -1 <= states < 2**31:
        raise reader.error(f"its header claims {states} states")
    input_symbols = _read_symbols(reader) if flags & _HAS_INPUT_SYMBOLS else None
    output_symbols = _read_symbols(reader) if flags & _HAS_OUTPUT_SYMBOLS else None
    cost = _COST_TYPES[arc_type]
    if fst_type == "vector":
        final, counts, arcs = _read_vector(reader, cost, states)
    else:
        aligned = version == 1 or bool(flags & _IS_ALIGNED)
        final, counts, arcs = _read_const(reader, cost, states, num_arcs, aligned)
    with np.errstate(over="ignore", invalid="ignore"):
        return Fst(
            start,
            np.repeat(np.arange(len(counts), dtype=np.int32), counts),
            arcs["dst"].copy(),
            arcs["ilabel"].copy(),
            arcs["olabel"].copy(),
            arcs["cost"].astype(np.float32),
            final.astype(np.float32),
            input_symbols,
            output_symbols,
        )


def encode(fst: Fst, arc_type: str = "standard") -> bytes:
    """A vector FST."""
    cost = _COST_TYPES[arc_type]
    tables = {_HAS_INPUT_SYMBOLS: fst.input_symbols, _HAS_OUTPUT_SYMBOLS: fst.output_symbols}
    present = {flag: table for flag, table in tables.items() if table is not None}
    parts = [_header(fst, "vector", arc_type, sum(present), _EXPANDED | _MUTABLE)]
    parts += map(_encode_symbols, present.values())
    arcs = np.empty(fst.num_arcs, _arc_dtype(cost, padded=False))
    for name in ("ilabel", "olabel", "cost", "dst"):
        arcs[name] = getattr(fst, name)
    arcs = arcs[np.argsort(fst.src, kind="stable")]
    counts = np.bincount(fst.src, minlength=fst.num_states).tolist()
    first = 0
    for final, count in zip(fst.final_cost.tolist(), counts, strict=True):
        parts += struct.pack(f"<{cost}q", final, count), arcs[first : first + count].tobytes()
        first += count
    return b"".join(parts)


def write_const(fst: Fst, file: BinaryIO) -> None:
    """Write a const FST of standard arcs, without symbols. Unlike `encode`, it has no loop."""
    degree = np.bincount(fst.src, minlength=fst.num_states)
    epsilons = [
        np.bincount(fst.src[labels == 0], minlength=fst.num_states)
        for labels in (fst.ilabel, fst.olabel)
    ]
    states = [fst.final_cost.astype(np.float32).view(np.int32), np.cumsum(degree) - degree, degree]
    arcs = [fst.ilabel, fst.olabel, fst.cost.astype(np.float32).view(np.int32), fst.dst]
    file.write(_header(fst, "const", "standard", 0, _EXPANDED))
    np.stack([*states, *epsilons], 1, dtype=np.int32).tofile(file)
    np.stack(arcs, 1, dtype=np.int32)[np.argsort(fst.src, kind="stable")].tofile(file)


def _header(fst: Fst, fst_type: str, arc_type: str, flags: int, properties: int) -> bytes:
    fields = struct.pack(_HEADER, 2, flags, properties, fst.start, fst.num_states, fst.num_arcs)
    return MAGIC + _string(fst_type) + _string(arc_type) + fields


def _arc_dtype(cost: str, padded: bool) -> np.dtype[Any]:
    fields = [("ilabel", "<i4"), ("olabel", "<i4"), ("cost", f"<{cost}"), ("dst", "<i4")]
    return np.dtype(fields, align=padded)


def _read_vector(reader: BinaryReader, cost: str, states: int) -> Arrays:
    state, arc = struct.Struct(f"<{cost}q"), _arc_dtype(cost, padded=False)
    finals: list[float] = []
    counts: list[int] = []
    arcs = bytearray()
    # A writer that could not count its states says -1, and they run to the end of the file.
    while len(finals) < states or (states == -1 and reader.peek(1)):
        final, count = state.unpack(reader.read(state.size))
        arcs += reader.read(count * arc.itemsize)
        finals.append(final)
        counts.append(count)
    return np.array(finals), np.array(counts, np.int64), np.frombuffer(arcs, arc)


def _read_const(
    reader: BinaryReader, cost: str, states: int, num_arcs: int, aligned: bool
) -> Arrays:
    def read_array(dtype: np.dtype[Any], count: int) -> NDArray[Any]:
        reader.read(-reader.tell() % _ALIGNMENT if aligned else 0)
        return reader.array(dtype, count)

    fields = [("final", f"<{cost}"), ("first", "<u4"), ("count", "<u4"), ("epsilons", "<u4", 2)]
    table = read_array(np.dtype(fields), states)
    arcs = read_array(_arc_dtype(cost, padded=True), num_arcs)
    counts = table["count"].astype(np.int64)
    if counts.sum() != num_arcs or (table["first"] != counts.cumsum() - counts).any():
        raise reader.error("damaged: its states and its arcs disagree")
    return table["final"], counts, arcs


def _read_string(reader: BinaryReader) -> str:
    (length,) = reader.unpack("<i")
    if length > MAX_TOKEN_LENGTH:
        raise reader.error(f"a name or symbol is longer than {MAX_TOKEN_LENGTH} bytes")
    return reader.read(length).decode(errors="replace")


def _read_symbols(reader: BinaryReader) -> dict[int, str]:
    if not reader.skip(_SYMBOLS_MAGIC):
        raise reader.error("damaged: the symbol table that its header promises is missing")
    _read_string(reader)
    _, size = reader.unpack("<qq")
    symbols = {}
    for _ in range(size):
        symbol = _read_string(reader)
        symbols[reader.unpack("<q")[0]] = symbol
    return symbols


def _string(text: str) -> bytes:
    data = text.encode()
    return struct.pack("<i", len(data)) + data


def _encode_symbols(symbols: dict[int, str]) -> bytes:
    sizes = struct.pack("<qq", max(symbols, default=-1) + 1, len(symbols))
    entries = (_string(symbol) + struct.pack("<q", label) for label, symbol in symbols.items())
    return b"".join([_SYMBOLS_MAGIC, _string("symbols"), sizes, *entries])
