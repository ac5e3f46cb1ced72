"""A CUDA driver that runs the kernels' compiled sm_90 code on the CPU, in a chosen thread order.

It refuses an access that is misaligned or outside the arguments, and threads that wait at different
places. It does not model ptxas, weak memory ordering, the error of approximate functions, or time.
"""

import ctypes
import struct
import subprocess
import tempfile
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np
import torch
from triton.runtime.cache import get_cache_manager

from tests.triton.driver import Driver
from tests.triton.ptx import OPCODES, Program

ASCENDING, DESCENDING, SHUFFLED = range(3)  # Of blocks, of warps and of lanes alike.
_FAULTS = (None, "out of bounds", "misaligned", "divergent warp", "divergent barrier")


class Simulator(Driver):
    """Launches on CPU tensors. `edit` may change each kernel's PTX, to plant a fault.

    Attributes:
        slowest: for each kernel, the instructions of each launch's slowest warp, summed.
        stores: and the elements that it wrote to its tensors.
    """

    def __init__(self, order=SHUFFLED, edit=str):
        super().__init__(90)
        self.order, self.edit = order, edit
        self.slowest, self.stores = Counter(), Counter()

    def launch(self, metadata, grid, arguments):
        super().launch(metadata, grid, arguments)
        program = _decoded(self.edit(_ptx(metadata.hash, metadata.name)))
        constants = np.array(program.constants, np.uint64)
        # Triton adds pointers to scratch memory, which these kernels do not use.
        constants[: len(arguments)] = list(map(_bits, arguments, program.parameters))
        regions = np.array([_extent(each) for each in arguments if torch.is_tensor(each)], np.int64)
        pointers = [each.ctypes.data for each in (program.code, constants, regions)]
        sizes = [len(regions), len(program.registers), metadata.shared, metadata.num_warps]
        launch = np.array([*pointers, *sizes, *grid, self.order, 0, 0], np.int64)
        if fault := _FAULTS[_machine().run(ctypes.c_void_p(launch.ctypes.data))]:
            raise RuntimeError(f"{metadata.name}: {fault}")
        self.slowest[metadata.name] += int(launch[-2])
        self.stores[metadata.name] += int(launch[-1])


_decoded = cache(Program)


@cache
def _ptx(key, name):
    return Path(get_cache_manager(key).get_file(f"{name}.ptx")).read_text()


@cache
def _machine():
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_name("machine.c"), f"{folder}/machine.so"
        flags = ["-O2", "-fwrapv", "-fno-strict-aliasing", "-shared", "-fPIC"]
        opcodes = f"-DOPCODES={','.join(OPCODES).upper()}"
        subprocess.run(["cc", *flags, opcodes, source, "-o", library, "-lm"], check=True)
        return ctypes.CDLL(library)


def _bits(argument, kind):
    if torch.is_tensor(argument):
        return argument.data_ptr()
    return struct.unpack("I", struct.pack("f", argument))[0] if kind == "f32" else argument % 2**64


def _extent(tensor):
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    elements = last + 1 if tensor.numel() else 0
    return tensor.data_ptr(), tensor.data_ptr() + elements * tensor.element_size()
