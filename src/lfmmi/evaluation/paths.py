"""Keeping absolute paths out of records and reports, which people pass around."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import Any

from lfmmi.evaluation.records import Header

# The folders of a setting that is an absolute path, perhaps after a prefix such as `hf:`.
_FOLDERS = re.compile(r"^(\w+:)?/(?:.*/)?(?=.)")


def without_absolute_paths(headers: Sequence[Header]) -> list[Header]:
    """Checkpoints and data sets get short names that still differ; settings keep a file's name."""
    checkpoints = _short_names(header.checkpoint for header in headers)
    data = _short_names(header.data for header in headers)
    return [
        replace(
            header,
            checkpoint=checkpoints[header.checkpoint],
            data=data[header.data],
            settings=_without_folders(header.settings),
        )
        for header in headers
    ]


def _short_names(names: Iterable[str]) -> dict[str, str]:
    distinct = set(names)
    for parts in range(2, 2 + max((name.count("/") for name in distinct), default=0) + 1):
        short = {name: _shortened(name, parts) for name in distinct}
        if len(set(short.values())) == len(distinct):
            break
    return short


def _shortened(name: str, parts: int) -> str:
    """An absolute path from the working folder if it lies there, or else its last `parts`."""
    prefix = "hf:" if name.startswith("hf:") else ""
    path, here = PurePath(name.removeprefix(prefix)), PurePath(os.getcwd())
    if not path.is_absolute():
        return name
    if here in path.parents and here != here.parent:
        return prefix + str(path.relative_to(here))
    return prefix + "/".join(path.parts[1:][-parts:])


def _without_folders(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_folders(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_folders(item) for item in value]
    if isinstance(value, str | PurePath):
        return _FOLDERS.sub(r"\1", str(value))
    return value
