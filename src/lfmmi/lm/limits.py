"""How large a model may be, checked before the memory is spent."""

import os
import resource

from lfmmi.errors import InputError

MAX_NGRAMS = 1_000_000_000  # Of all orders together. States and arcs are numbered in int32.
MAX_TEXT_TOKENS = 1_000_000_000
# Less than compiling and counting ever need, so that nothing which would fit is refused.
_MIN_BYTES_PER_NGRAM = 32
_MIN_BYTES_PER_TOKEN = 24


def memory_limit() -> int:
    """The most bytes that this process could get: the machine's memory, or its `ulimit`."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            limits.append(limit)
    return min(limits)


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
