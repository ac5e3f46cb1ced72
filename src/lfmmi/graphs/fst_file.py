"""One OpenFst file, or one entry of an archive."""

from __future__ import annotations

import os
from collections.abc import Iterator

import numpy as np

from lfmmi.errors import InputError
from lfmmi.files.archive import BINARY_MARK
from lfmmi.files.atomic import atomic_path
from lfmmi.files.binary import BinaryReader, open_binary
from lfmmi.files.text import StrPath, read_lines
from lfmmi.graphs import openfst_binary, openfst_text
from lfmmi.graphs.fst import Fst


def read_fst(path: StrPath) -> Fst:
    """Read a vector or const FST with standard or log arcs, or OpenFst's text."""
    with open_binary(path) as reader:
        head = reader.peek(256)
        if head.startswith(openfst_binary.MAGIC):
            fst = openfst_binary.decode(reader)
            if reader.peek(1):
                raise reader.error("damaged: more follows the end of the FST")
        elif openfst_binary.MAGIC in head:
            raise reader.error("this is an archive of FSTs", "Read it with read_graphs.")
        elif b"\0" in head or not head:
            raise reader.error("not an OpenFst file, or an empty or damaged one")
        else:
            fst = openfst_text.parse(read_lines(path), os.fspath(path))
        return _checked(fst, reader)


def read_fst_entry(reader: BinaryReader) -> Fst:
    """Read the FST at the cursor of an archive."""
    whole_file = reader.tell() == 0
    reader.skip(BINARY_MARK)
    if reader.peek(4) == openfst_binary.MAGIC:
        return _checked(openfst_binary.decode(reader), reader)
    if not whole_file and not reader.line().isspace():
        raise reader.error(
            "no FST begins here", "Check that the archive holds FSTs and that its scp is current."
        )
    return _checked(openfst_text.parse(_text_lines(reader, whole_file), reader.where), reader)


def write_fst(fst: Fst, path: StrPath, *, text: bool = False, arc_type: str = "standard") -> None:
    """Write a vector FST with "standard" or "log" arcs, or OpenFst's text."""
    if arc_type not in ("standard", "log"):
        raise InputError(f"Unknown arc type {arc_type!r}. Use 'standard' or 'log'.")
    if text:
        # A blank line for the empty FST, since a file of no bytes is taken for a failed write.
        data = "".join(openfst_text.format_lines(fst) or "\n").encode()
    else:
        data = openfst_binary.encode(fst, arc_type)
    with atomic_path(path) as partial:
        partial.write_bytes(data)


def _text_lines(reader: BinaryReader, whole_file: bool) -> Iterator[tuple[int, str]]:
    """In an archive, a blank line ends each FST but perhaps the last."""
    line = b""
    for number, line in enumerate(iter(reader.line, b""), 1):
        if text := line.decode("utf-8-sig", errors="replace").strip():
            yield number, text
        elif not whole_file:
            return
    if not (whole_file or line.endswith(b"\n")):
        raise reader.error("truncated: the archive ends within a line of the FST")


def _checked(fst: Fst, reader: BinaryReader) -> Fst:
    if not -1 <= fst.start < fst.num_states:
        raise reader.error(f"its start state, {fst.start}, is not among its {fst.num_states}")
    if fst.num_arcs and not 0 <= fst.dst.min() <= fst.dst.max() < fst.num_states:
        raise reader.error(f"an arc enters a state that is not among its {fst.num_states}")
    if fst.num_arcs and min(fst.ilabel.min(), fst.olabel.min()) < 0:
        raise reader.error("an arc has a negative label")
    if fst.ilabel.max(initial=0) == np.iinfo(np.int32).max:
        raise reader.error("an arc's label is too large")
    if not ((fst.cost > -np.inf).all() and (fst.final_cost > -np.inf).all()):
        raise reader.error("a cost is NaN or -inf")
    return fst
