"""The few utterances whose posteriors the report draws."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from lfmmi.errors import InputError, check_format
from lfmmi.evaluation.migrations import embedded_clips, has_posteriors
from lfmmi.files.atomic import atomic_path
from lfmmi.files.text import StrPath

EXAMPLES_FILE = "examples.npz"

_VERSION = 2


@dataclass
class Example:
    """An utterance's input and output. Classes that share a label are drawn as one."""

    id: str
    features: np.ndarray  # (frames, dims)
    posteriors: np.ndarray  # (output frames, classes) probabilities
    labels: list[str] | None = None  # (classes,)


def write_examples(examples: list[Example], path: StrPath) -> None:
    names = [[example.id, example.labels] for example in examples]
    arrays: dict = {"index": json.dumps({"version": _VERSION, "examples": names})}
    for row, example in enumerate(examples):
        arrays[f"features{row}"] = np.asarray(example.features, dtype=np.float32)
        arrays[f"posteriors{row}"] = np.asarray(example.posteriors, dtype=np.float16)
    with atomic_path(path) as partial:
        np.savez_compressed(partial, **arrays)


def read_examples(path: StrPath, *, of_chain_model: bool = False) -> list[Example]:
    with _opened(path) as (index, arrays):
        if not has_posteriors(index, of_chain_model):
            return []
        return [
            Example(key, arrays[f"features{row}"], arrays[f"posteriors{row}"], labels)
            for row, (key, labels) in enumerate(index["examples"])
        ]


def read_clips(path: StrPath) -> dict[str, bytes]:
    """The report's recordings by id, if the file holds them."""
    with _opened(path) as (index, arrays):
        return embedded_clips(index, arrays)


@contextmanager
def _opened(path: StrPath) -> Iterator[tuple[dict[str, Any], Any]]:
    try:
        with open(path, "rb") as file, np.load(file) as arrays:
            index = json.loads(str(arrays["index"]))
            check_format(path, index["version"], _VERSION)
            yield index, arrays
    except InputError:
        raise
    except Exception:  # A damaged archive can fail in any way.
        raise InputError(f"{path}: damaged. Delete it to score without the pictures.") from None
