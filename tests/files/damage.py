"""Seeded truncation and corruption of a file, for any reader."""

import random
import struct
import tracemalloc

from lfmmi.errors import InputError

NUMBERS = [-1, 0, 1 << 20, 1 << 26, 2**31 - 1, -(2**31)]
WORDS = [b"", b"-1", b"nan", b"1e999", b"999999999", b"9" * 5000, b"\xff", b"[", b"]", b"\n", b":"]


def damaged(data, count, seed):
    rng = random.Random(seed)
    for _ in range(count):
        # Headers come first, and are where the harm is.
        at = rng.randrange(min(len(data), rng.choice([100, len(data)])))
        kind = rng.randrange(5)
        if kind == 0:
            yield data[:at]
        elif kind == 1:
            yield data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :]
        elif kind == 2:
            yield data[:at] + struct.pack("<i", rng.choice(NUMBERS)) + data[at + 4 :]
        elif kind == 3:
            yield data[:at] + rng.choice(WORDS) + data[at + rng.randrange(4) :]
        else:
            yield data[:at] + rng.randbytes(8) + data[at + 8 :]


def assert_survives_damage(path, read, count=200, seed=0):
    """Damage `path` in place. `read()` must return, or name a file in an InputError."""
    original = path.read_bytes()
    read()
    refused = 0
    tracemalloc.start()
    try:
        for data in damaged(original, count, seed):
            path.write_bytes(data)
            try:
                read()
            except InputError as error:
                assert str(path.parent) in str(error)
                refused += 1
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 16 << 20
    assert refused > 0
