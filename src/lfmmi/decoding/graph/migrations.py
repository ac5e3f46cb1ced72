"""Stored graphs of formats 1 and 2: NumPy archives with a JSON header, and the LM compiled in."""

from __future__ import annotations

import json
import math
import os
import zipfile
from typing import Any

import numpy as np

from lfmmi.decoding.graph.arc_table import ArcTable
from lfmmi.errors import InputError, check_format
from lfmmi.files.text import StrPath
from lfmmi.graphs.fst import Fst

_FORMAT_1_ARRAYS = ("src", "dst", "ilabel", "olabel", "cost", "final_cost")


def is_graph_archive(path: StrPath) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return "final_cost.npy" in archive.namelist()
    except (OSError, zipfile.BadZipFile):
        return False


def read_graph_archive(path: StrPath) -> dict[str, Any]:
    """Return what `DecodingGraph.state_dict` gives for a graph with no LM beside it."""
    with open(path, "rb") as file, np.lib.npyio.NpzFile(file) as archive:
        _check_sizes(zipfile.ZipFile(file), os.fstat(file.fileno()).st_size)
        state: dict[str, Any] = json.loads(archive["header"].tobytes())
        check_format("It", state["format"], 2)
        if state["format"] == 2:
            return state | {name: archive[name] for name in ("first", "arcs", "final_cost")}
        arrays: list[Any] = [archive[name] for name in _FORMAT_1_ARRAYS]
        return state | ArcTable.from_fst(Fst(state["start"], *arrays))._asdict()


def _check_sizes(archive: zipfile.ZipFile, size: int) -> None:
    """NumPy would allocate whatever an array's header claims."""
    for name in archive.namelist():
        with archive.open(name) as member:
            np.lib.format.read_magic(member)
            shape, _, dtype = np.lib.format.read_array_header_1_0(member)
        if math.prod(shape) * dtype.itemsize > size:
            raise InputError(
                f"damaged: its header claims {math.prod(shape):,} of {name.removesuffix('.npy')}, "
                f"in a file of {size:,} bytes. Make it again with `lfmmi graph`."
            )
