"""Kernels with a known fault, which the interpreter alone runs without complaint."""

import triton
import triton.language as tl


@triton.jit
def rotate(x_ptr, scratch_ptr, AFTER_STORE: tl.constexpr, AFTER_LOAD: tl.constexpr):
    index = tl.arange(0, 8)
    tl.store(scratch_ptr + index, tl.load(x_ptr + index))
    if AFTER_STORE:
        tl.debug_barrier()
    rotated = tl.load(scratch_ptr + (index + 1) % 8)
    if AFTER_LOAD:
        tl.debug_barrier()
    tl.store(scratch_ptr + index, rotated)


@triton.jit
def copy(source_ptr, target_ptr, read_shift, write_step):
    program = tl.program_id(0)
    tl.store(target_ptr + program * write_step, tl.load(source_ptr + program + read_shift))


@triton.jit
def load_without_fill(x_ptr):
    index = tl.arange(0, 8)
    tl.store(x_ptr + index, tl.load(x_ptr + index, index < 4))
