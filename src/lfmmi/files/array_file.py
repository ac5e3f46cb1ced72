"""Plain values and numpy arrays in one file, whose arrays are memory-mapped when it is opened.

The file has a line of JSON, then each array's bytes at a multiple of 64, then a CRC-32. The CRC
covers the whole of a file of up to 128 MB, and that much of a larger one, evenly spread, so that
opening takes a bounded time. Nothing in the file is run.
"""

import json
import math
import mmap
import os
import zlib
from collections.abc import Mapping
from typing import IO, Any

import numpy as np

from lfmmi.errors import InputError, check_format
from lfmmi.files.text import StrPath

FORMAT = 1
_MAGIC = b"lfmmi arrays\n"
_ALIGNMENT = 64
_CRC_BYTES = 4
_CHECKED_BLOCKS, _BLOCK_BYTES = 512, 1 << 18


def save_arrays(state: Mapping[str, Any], path: StrPath) -> None:
    """Write a flat mapping, each of whose values is an array or something that JSON can hold."""
    arrays = {name: value for name, value in state.items() if isinstance(value, np.ndarray)}
    header = {
        "format": FORMAT,
        "values": {name: value for name, value in state.items() if name not in arrays},
        "arrays": {name: [array.dtype.str, array.shape] for name, array in arrays.items()},
    }
    with open(path, "w+b") as file:
        file.write(_MAGIC + json.dumps(header).encode() + b"\n")
        for array in arrays.values():
            file.write(bytes(-file.tell() % _ALIGNMENT))
            file.write(np.ascontiguousarray(array).data)
        size = file.tell()
        crc = _crc(file, size)
        file.seek(size)
        file.write(crc)


def map_arrays(path: StrPath) -> dict[str, Any]:
    """Return what `save_arrays` wrote. The arrays are read-only, and processes share them."""
    damaged = InputError(f"{path}: the file is damaged. Copy or make it again.")
    with open(path, "rb") as file:
        if file.read(len(_MAGIC)) != _MAGIC:
            raise damaged
        size = os.fstat(file.fileno()).st_size - _CRC_BYTES
        crc = _crc(file, size)
        file.seek(size)
        if file.read() != crc:
            raise damaged
        file.seek(len(_MAGIC))
        header = json.loads(file.readline())
        check_format(path, header["format"], FORMAT)
        offset = file.tell()
        memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    state: dict[str, Any] = header["values"]
    for name, (dtype, shape) in header["arrays"].items():
        offset += -offset % _ALIGNMENT
        state[name] = np.frombuffer(memory, dtype, math.prod(shape), offset).reshape(shape)
        offset += state[name].nbytes
    return state


def _crc(file: IO[bytes], size: int) -> bytes:
    # Read, not mapped: mapped pages would count as this process's memory.
    crc = size & 0xFFFFFFFF
    for start in range(0, size, max(_BLOCK_BYTES, size // _CHECKED_BLOCKS)):
        file.seek(start)
        crc = zlib.crc32(file.read(min(_BLOCK_BYTES, size - start)), crc)
    return crc.to_bytes(_CRC_BYTES, "little")
