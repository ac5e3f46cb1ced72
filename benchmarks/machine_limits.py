"""Measure what one core can do at best: arithmetic, and the bandwidth of each cache and of memory.

    python -m benchmarks.machine_limits

The loops are compiled as the CPU kernels are, so NUMBA_CPU_NAME and NUMBA_CPU_FEATURES apply.
Each figure is the best of several runs, in thread CPU time.
"""

import time
from dataclasses import dataclass

import numpy as np

from lfmmi.kernels.cpu.buffers import lanes_of
from lfmmi.kernels.cpu.memory import aligned
from lfmmi.support.jit import kernel, register_bytes
from lfmmi.support.jit.vector_math import fma
from lfmmi.support.jit.vectors import stream, vectors, width_of, zeros

# On current x86 cores, each size fits its cache and is far too large for the one before.
CACHE_BYTES = {"L1 cache": 16 << 10, "L2 cache": 192 << 10, "L3 cache": 6 << 20}
MEMORY_BYTES = 256 << 20
_BYTES_PER_RUN = 32 << 20


@dataclass(frozen=True)
class Limits:
    """Each is a rate per second."""

    multiply_adds: float  # Of float32.
    cache_reads: dict[str, float]  # Bytes, as are the rest.
    memory_reads: float
    memory_writes: float

    def table(self):
        rates = {f"Reading the {name}": rate for name, rate in self.cache_reads.items()}
        rates |= {"Reading memory": self.memory_reads, "Writing memory": self.memory_writes}
        lines = [f"| Limit, with {8 * register_bytes()}-bit vectors | A second |", "|---|--:|"]
        lines.append(f"| Multiply-adds of float32 | {self.multiply_adds / 1e9:.0f} billion |")
        lines += [f"| {name} | {rate / 1e9:.0f} GB |" for name, rate in rates.items()]
        return "\n".join(lines)


def measure_limits():
    steps, sums = 100_000, _ones(1 << 10)
    seconds = _least_seconds(lambda: _multiply_add(sums, steps, _lanes()), runs=30)
    memory = _ones(MEMORY_BYTES)
    return Limits(
        multiply_adds=12 * steps * len(_lanes()) / seconds,
        cache_reads={name: read_rate(size) for name, size in CACHE_BYTES.items()},
        memory_reads=MEMORY_BYTES / _least_seconds(lambda: _read(memory, 1, _lanes()), runs=5),
        memory_writes=MEMORY_BYTES / _least_seconds(lambda: _write(memory, _lanes()), runs=5),
    )


def read_rate(size):
    """Bytes a second, when `size` bytes are read over and over."""
    values = _ones(size)
    passes = max(_BYTES_PER_RUN // size, 1)
    return passes * values.nbytes / _least_seconds(lambda: _read(values, passes, _lanes()), runs=30)


def _lanes():
    return lanes_of(np.float32, register_bytes() // 4)


def _ones(size):
    """About `size` bytes, in whole steps of `_read`."""
    values = aligned((size // 512 * 128,), np.float32)
    values.fill(1)
    return values


def _least_seconds(function, runs):
    times = []
    for _ in range(runs):
        start = time.thread_time()
        function()
        times.append(time.thread_time() - start)
    return min(times)


@kernel
def _multiply_add(values, steps, lanes):
    """Twelve independent chains keep two units busy, with a latency of up to six cycles."""
    sums = vectors(values, 0, zeros(lanes))
    a, b, c, d, e, f = sums[0], sums[1], sums[2], sums[3], sums[4], sums[5]
    g, h, i, j, k, m = sums[6], sums[7], sums[8], sums[9], sums[10], sums[11]
    one = sums[12]
    for _ in range(steps):
        a, b, c, d = fma(a, one, one), fma(b, one, one), fma(c, one, one), fma(d, one, one)
        e, f, g, h = fma(e, one, one), fma(f, one, one), fma(g, one, one), fma(h, one, one)
        i, j, k, m = fma(i, one, one), fma(j, one, one), fma(k, one, one), fma(m, one, one)
    sums[13] = a + b + c + d + e + f + g + h + i + j + k + m


@kernel
def _read(values, passes, lanes):
    a = b = c = d = e = f = g = h = zeros(lanes)
    for _ in range(passes):
        for first in range(0, len(values), 8 * width_of(a)):
            row = vectors(values, first, a)
            a, b, c, d = a + row[0], b + row[1], c + row[2], d + row[3]
            e, f, g, h = e + row[4], f + row[5], g + row[6], h + row[7]
    # The compiler would drop a sum that is not used.
    vectors(values, 0, a)[0] = (a + b + c + d + e + f + g + h) * 0.0


@kernel
def _write(values, lanes):
    """Past the caches, as the denominator stores its betas."""
    one = zeros(lanes) + 1.0
    for index in range(len(values) // width_of(one)):
        stream(vectors(values, 0, one), index, one)


if __name__ == "__main__":
    print(measure_limits().table())
