"""The frames that layers look back to, kept from one piece of a stream to the next.

Without them, a stream computes the whole left context again for each piece. Only exports use this.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor
from torch.nn import functional

_active: ContextVar["History | None"] = ContextVar("history", default=None)


class History:
    """One call of a network on a single utterance.

    Args:
        state: (size,) the last call's `new_state`. None stands for zeros, as at a stream's start.
        advance: how many output frames later the next call starts.
    """

    def __init__(self, state: Tensor | None, advance: int) -> None:
        self._state, self._advance = state, advance
        self._kept: list[Tensor] = []

    @contextmanager
    def active(self) -> Iterator[None]:
        token = _active.set(self)
        try:
            yield
        finally:
            _active.reset(token)

    @property
    def new_state(self) -> Tensor:
        """(size,) what each layer will look back to, end to end."""
        return torch.cat(self._kept) if self._kept else torch.zeros(0)

    def prepend(self, frames: Tensor, count: int, rate: int) -> Tensor:
        """As `pad_start`, with the frames that came before in place of zeros.

        Layers must call it in the same order each time.
        """
        shape = torch.Size([*frames.shape[:-2], count, frames.shape[-1]])
        if self._state is None:
            earlier = frames.new_zeros(shape)
        else:
            start = sum(len(part) for part in self._kept)
            earlier = self._state[start : start + shape.numel()].view(shape)
        joined = torch.cat([earlier, frames], dim=-2)
        wanted = torch.arange(count) + self._advance * rate
        self._kept.append(joined.index_select(-2, wanted).flatten())
        return joined


def active_history() -> History | None:
    # Reading a ContextVar would break the graph of torch.compile.
    return None if torch.compiler.is_dynamo_compiling() else _active.get()


def pad_start(frames: Tensor, count: int, rate: int = 1) -> Tensor:
    """Put `count` frames of zeros before (..., frames, dims), or else the active history's.

    Args:
        rate: how many of these frames make one output frame.
    """
    if history := active_history():
        return history.prepend(frames, count, rate)
    return functional.pad(frames, (0, 0, count, 0))
