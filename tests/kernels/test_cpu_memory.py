"""Large blocks are reused, but never while anything still refers to them."""

import numpy as np
import pytest
import torch

from lfmmi.kernels.cpu import memory
from lfmmi.kernels.cpu.memory import aligned, release_memory

MEGABYTE = 1 << 20


@pytest.fixture(autouse=True)
def empty_pool():
    release_memory()


def idle_megabytes():
    return [len(block) // MEGABYTE for block in memory._idle]


def test_a_block_is_reused_only_after_its_last_view_is_gone():
    view = torch.from_numpy(aligned((4, MEGABYTE), np.float32).T)[5:].detach()
    view.fill_(1)
    other = aligned((4, MEGABYTE), np.float32)
    other[:] = 2
    assert (view == 1).all() and not idle_megabytes()
    del view
    assert idle_megabytes() == [16]
    again = aligned((3, MEGABYTE), np.float32)
    assert (again[0, 5:] == 1).all() and again.ctypes.data % 64 == 0 and not idle_megabytes()


def test_growing_sizes_leave_one_block():
    for size in range(4, 12):
        aligned((size * MEGABYTE,), np.uint8)
    assert idle_megabytes() == [11]
    release_memory()
    assert not idle_megabytes()


def test_idle_memory_is_capped(monkeypatch):
    monkeypatch.setattr(memory, "_MAX_IDLE_BYTES", 10 * MEGABYTE)
    held = [aligned((size * MEGABYTE,), np.uint8) for size in (3, 4, 5, 20)]
    while held:
        held.pop(0)
    assert idle_megabytes() == [4, 5]
