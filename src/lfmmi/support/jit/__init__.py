"""How the kernels are compiled and cached.

Only this package imports numba and llvmlite. It uses their low-level extension API and some private
options, and tests/test_private_apis.py fails when one of those moves.
"""

from __future__ import annotations

import hashlib
import logging
from collections.abc import Callable
from functools import cache
from importlib import resources
from typing import Any

import numba
from llvmlite import binding
from numba.core.caching import FunctionCache

from lfmmi.errors import InputError

logger = logging.getLogger(__name__)

CACHE_LINE = 64  # Bytes.

# Kernels allocate nothing, so they need no reference counts. There is no fastmath either: the
# recursions rely on infinities, and on each sum being rounded the same way every time.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_INLINE: dict[str, Any] = {"forceinline": True, "no_cpython_wrapper": True}
_CONFIG: Any = numba.config  # Its attributes are made at import.
# The files, other than their own, whose code is compiled into the kernels of each package.
_SHARED_SOURCES = {
    "lfmmi": (
        "support/jit/__init__.py",
        "support/jit/tiles.py",
        "support/jit/vector_math.py",
        "support/jit/vectors.py",
    ),
    "lfmmi.lm": ("lm/automaton.py",),
    "lfmmi.lang.g2p": ("lm/automaton.py",),
    "lfmmi.decoding.graph": (
        "lm/automaton.py",
        "decoding/graph/arc_table.py",
        "decoding/graph/look_ahead.py",
    ),
    "lfmmi.kernels": (
        "kernels/cpu/buffers.py",
        "kernels/cpu/hmm_block.py",
        "kernels/cpu/hmm_frames.py",
        "kernels/cpu/hmm_layout.py",
        "kernels/cpu/sliced_matrix.py",
        "kernels/cpu/sliced_product.py",
    ),
}


class _KernelCache(FunctionCache):
    """numba's cache, without setting up the compiler before each look-up.

    That takes a third of a short command's time, and imports much of SciPy. A cached kernel needs
    none of it, having no reference counts, and compiling a new one sets the compiler up anyway.
    """

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile, on first use, a function that Python calls. It releases the GIL."""
    if _CONFIG.DISABLE_JIT:
        raise InputError(
            "The CPU kernels cannot run uncompiled. Unset NUMBA_DISABLE_JIT, or use "
            'backend="reference".'
        )
    # numba notices changes only to the function's own file, but names its cache after the function.
    function.__qualname__ += f"_{_shared_digest(function.__module__)}"
    compiled: Any = numba.njit(nogil=True, **_OPTIONS)(function)
    try:
        compiled._cache = _KernelCache(function)
    except RuntimeError:  # Neither the package's folder nor the user's cache is writable.
        _warn_uncached()
    return compiled


def helper(function: Callable[..., Any]) -> Any:
    """Compile a function into its callers. Other files than theirs go in `_SHARED_SOURCES`."""
    return numba.njit(**_INLINE, **_OPTIONS)(function)


def intrinsic(function: Callable[..., Any]) -> Any:
    """numba's decorator, whose annotations would have callers pass the typing context."""
    return numba.extending.intrinsic(function)


@cache
def register_bytes() -> int:
    """The size of vector to compute with: 64 where numba targets AVX-512, otherwise 32."""
    return 64 if cpu_has("avx512f") else 32


def cpu_has(feature: str) -> bool:
    """Whether numba targets a processor with this feature, by LLVM's name for it."""
    features = _CONFIG.CPU_FEATURES
    if features is None:
        try:
            features = binding.get_host_cpu_features().flatten()
        except RuntimeError:  # LLVM cannot tell on every platform.
            features = ""
    return f"+{feature}" in features.split(",")


@cache
def _shared_digest(module: str) -> str:
    digest = hashlib.sha256()
    for package, names in _SHARED_SOURCES.items():
        if module.startswith(f"{package}."):
            for name in names:
                digest.update(resources.files("lfmmi").joinpath(name).read_bytes())
    return digest.hexdigest()[:12]


@cache
def _warn_uncached() -> None:
    logger.warning(
        "There is no writable folder for compiled CPU kernels, so every process compiles them "
        "again. Set NUMBA_CACHE_DIR to keep them."
    )
