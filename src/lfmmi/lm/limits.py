"""How large a model may be, checked before the memory is spent."""

import os
import resource
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from lfmmi.errors import InputError

MAX_NGRAMS = 1_000_000_000  # Of all orders together. States and arcs are numbered in int32.
MAX_TEXT_TOKENS = 1_000_000_000
# Less than compiling and counting ever need, so that nothing which would fit is refused.
_MIN_BYTES_PER_NGRAM = 32
_MIN_BYTES_PER_TOKEN = 24
_OWN_CGROUPS, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_CGROUP_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}  # Versions 2 and 1.


def memory_limit() -> int:
    """The most bytes that this process could get: the machine's, or its `ulimit` or cgroup's."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *_cgroup_limits()]
    for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            limits.append(limit)
    return min(limits)


def _cgroup_limits() -> Iterator[int]:
    """A container's or a Slurm job's caps. Past one, the process is killed with no message."""
    lines = _OWN_CGROUPS.read_text().splitlines() if os.path.exists(_OWN_CGROUPS) else []
    for line in lines:
        _, controller, name = line.split(":", 2)
        if controller in _CGROUP_LIMIT_FILES:
            group = Path(name.lstrip("/"))
            for folder in (group, *group.parents):
                path = _CGROUP_ROOT / controller / folder / _CGROUP_LIMIT_FILES[controller]
                with suppress(OSError, ValueError):  # A group with no cap has no file, or "max".
                    yield int(path.read_text())


def max_text_tokens() -> int:
    return min(MAX_TEXT_TOKENS, memory_limit() // _MIN_BYTES_PER_TOKEN)


def check_count(name: object, num_ngrams: int) -> None:
    if num_ngrams > MAX_NGRAMS:
        raise InputError(
            f"{name}: the header promises {num_ngrams:,} n-grams, and the limit is "
            f"{MAX_NGRAMS:,}. Give a pruned model."
        )


def check_memory(name: object, num_ngrams: int) -> None:
    needed = num_ngrams * _MIN_BYTES_PER_NGRAM
    if needed > memory_limit():
        raise InputError(
            f"{name}: compiling its {num_ngrams:,} n-grams needs over {needed / 1e9:.1f} GB of "
            f"memory, and there are {memory_limit() / 1e9:.1f} GB. Give a pruned model."
        )


def out_of_memory(name: object) -> InputError:
    return InputError(
        f"{name}: the n-grams do not fit in memory. Prune the model, or give less text."
    )
