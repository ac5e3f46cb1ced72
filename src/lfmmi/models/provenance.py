"""Where a model came from, as its checkpoint records it and `lfmmi info` shows it."""

import os
from dataclasses import dataclass, field
from pathlib import PurePath

from lfmmi.files.text import StrPath
from lfmmi.version import RELEASE


@dataclass(frozen=True)
class Provenance:
    """None stands for what is not known. No value is an absolute path: see `portable_name`.

    Attributes:
        version: of the lfmmi that trained the model.
        parent: the model that it was fine-tuned from, or took its encoder from.
        train_hours: of audio in an epoch, with `data.weights` but before any augmentation.
        unlabeled_hours: of further audio, which the model labelled itself.
        metrics: for each test set by its name, numbers such as "wer", as in `metrics.json`.
    """

    version: str | None = RELEASE
    seed: int | None = None
    parent: str | None = None
    train_utterances: int | None = None
    train_hours: float | None = None
    metrics: dict[str, dict[str, float]] = field(default_factory=dict)
    unlabeled_hours: float | None = None


def portable_name(source: StrPath) -> str:
    """A name for a file or model that tells nothing of the machine that held it.

    A model on the Hub keeps its whole name. A checkpoint keeps its run's folder, since nearly all
    are called final.ckpt. Anything else keeps its last part.
    """
    name = os.fspath(source)
    if name.startswith("hf:"):
        folder = name.removeprefix("hf:")
        return f"hf:{portable_name(folder)}" if folder.startswith(("/", "~", ".")) else name
    path = PurePath(os.path.abspath(name))
    if path.name == "final.ckpt":
        return str(PurePath(path.parent.name, path.name))
    return path.name
