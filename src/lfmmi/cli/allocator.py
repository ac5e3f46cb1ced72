"""A setting of the C allocator that speeds up training on CPU."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # glibc's numbers for these options


def keep_freed_memory() -> None:
    """Have glibc reuse the memory of freed tensors.

    By default it hands large blocks back to the kernel, and every step pays again to fault them
    in. This is process-wide, so commands call it and the library does not.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_THRESHOLD, 32 << 20)
        mallopt(_TRIM_THRESHOLD, 256 << 20)
