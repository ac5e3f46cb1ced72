"""Sharing Python objects between ranks."""

from collections.abc import Iterable
from typing import Any, TypeVar

import torch

Item = TypeVar("Item")


def gathered(items: Iterable[Item]) -> list[Item]:
    """Every rank's items."""
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return list(items)
    parts: list[Any] = [None] * torch.distributed.get_world_size()
    torch.distributed.all_gather_object(parts, list(items))
    return [item for part in parts for item in part]
