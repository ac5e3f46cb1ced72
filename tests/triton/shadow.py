"""Shadow memory for Triton's interpreter, which runs programs in turn and hides their races.

Every load and store is checked against the tensor that its pointer came from, and against what the
same launch has already done to that element. Any two operations of one program may run on
different threads, so only a barrier orders them. The one exception is an update in place: a store
to exactly the addresses that one load read.
"""

import functools
from collections import Counter

import numpy as np
import torch
from triton.runtime import interpreter

NOBODY, SEVERAL = -1, -2
launches = Counter()  # of each kernel, by name
stores = Counter()  # elements that each has written


class MemoryFault(Exception):
    pass


class _Region:
    """What one launch has done to each element of one argument."""

    def __init__(self, tensor):
        offsets = np.zeros((), np.int64)
        for size, stride in zip(tensor.shape, tensor.stride(), strict=True):
            offsets = offsets[..., None] + np.arange(size) * stride
        self.offsets = np.unique(offsets) if not tensor.is_contiguous() else offsets.ravel()
        self.base, self.itemsize = tensor.data_ptr(), tensor.element_size()
        history = np.full((5, len(self.offsets)), NOBODY)
        self.writer, self.written_in, self.reader, self.read_in, self.read_at = history

    def locate(self, addresses):
        offsets = (addresses.astype(np.int64) - self.base) // self.itemsize
        elements = np.searchsorted(self.offsets, offsets)
        if elements.max() == len(self.offsets) or (self.offsets[elements] != offsets).any():
            raise MemoryFault("out of bounds")
        return elements


class _Launch:
    def __init__(self, name, arguments):
        self.name = name
        tensors = sorted((each for each in arguments if torch.is_tensor(each)), key=torch.numel)
        self.regions = {tensor.data_ptr(): _Region(tensor) for tensor in tensors}
        self.program = 0
        self.phase = 0  # Advances with each program and at each barrier.

    def _find(self, pointers, mask):
        positions = np.flatnonzero(np.broadcast_to(mask.data, pointers.data.shape))
        if not len(positions):
            return None, None, None
        region = self.regions[_origin(pointers)]
        return region, region.locate(pointers.data.ravel()[positions]), positions

    def _check_writes(self, region, elements):
        writer = region.writer[elements]
        if ((writer != NOBODY) & (writer != self.program)).any():
            raise MemoryFault("race: another program writes this")
        if (region.written_in[elements] == self.phase).any():
            raise MemoryFault("missing barrier after a store")

    def load(self, pointers, mask, other):
        if other is None and not mask.data.all():
            raise MemoryFault("a masked load has no fill value")
        region, elements, positions = self._find(pointers, mask)
        if region is None:
            return
        self._check_writes(region, elements)
        reader = region.reader[elements]
        is_mine = (reader == NOBODY) | (reader == self.program)
        region.reader[elements] = np.where(is_mine, self.program, SEVERAL)
        again = region.read_in[elements] == self.phase
        region.read_at[elements] = positions
        again |= region.read_at[elements] != positions
        region.read_at[elements[again]] = SEVERAL
        region.read_in[elements] = self.phase

    def store(self, pointers, mask):
        region, elements, positions = self._find(pointers, mask)
        if region is None:
            return
        self._check_writes(region, elements)
        if len(np.unique(elements)) < len(elements):
            raise MemoryFault("race: one store writes this twice")
        reader = region.reader[elements]
        if ((reader != NOBODY) & (reader != self.program)).any():
            raise MemoryFault("race: another program reads this")
        if (
            (region.read_in[elements] == self.phase) & (region.read_at[elements] != positions)
        ).any():
            raise MemoryFault("missing barrier after a load")
        region.writer[elements], region.written_in[elements] = self.program, self.phase
        stores[self.name] += len(elements)


def _origin(pointers):
    """The address of the argument that these pointers were derived from."""
    return pointers.attr.get("origin") or int(pointers.data.ravel()[0])


def install():
    builder, launch = interpreter.InterpreterBuilder, None

    def before(owner, name, observe):
        original = getattr(owner, name)

        @functools.wraps(original)
        def observed(self, *args, **kwargs):
            observe(self, *args)
            return original(self, *args, **kwargs)

        setattr(owner, name, observed)

    def begin_launch(executor, *arguments):
        nonlocal launch
        launch = _Launch(executor.fn.__name__, arguments)
        launches[launch.name] += 1

    def begin_program(*_):
        launch.program += 1
        launch.phase += 1

    def barrier(*_):
        launch.phase += 1

    before(interpreter.GridExecutor, "__call__", begin_launch)
    before(builder, "set_grid_idx", begin_program)
    before(builder, "create_barrier", barrier)
    before(builder, "create_masked_load", lambda _, *args: launch.load(*args[:3]))
    before(builder, "create_masked_store", lambda _, *args: launch.store(args[0], args[2]))
    for name in ("create_addptr", "create_splat", "create_broadcast", "create_expand_dims"):
        setattr(builder, name, _keeping_origin(getattr(builder, name)))


def _keeping_origin(original):
    def derive(self, *args):
        result = original(self, *args)
        source = next(each for each in args if isinstance(each, interpreter.TensorHandle))
        if source.dtype.is_ptr():
            result.attr["origin"] = _origin(source)
        return result

    return derive
