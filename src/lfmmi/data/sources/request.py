"""What a source of data is asked for, and the settings that say where its sets are."""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from lfmmi.data.corpus import Problems
from lfmmi.errors import InputError

logger = logging.getLogger(__name__)

# The name of the split that `data.unlabeled` gives. No reader takes a transcript for it.
UNLABELED = "unlabeled audio"


@dataclass(frozen=True)
class Request:
    """What a loader is asked for.

    Attributes:
        splits: some of "train", "val" and "test".
        source: which to use where there is both audio and stored features. "auto" is the audio if
            it can be read, since only a model of audio can transcribe new recordings.
    """

    cache_dir: Path
    splits: tuple[str, ...] = ("train", "val", "test")
    problems: Problems = field(default_factory=Problems)
    source: Literal["auto", "audio", "features"] = "auto"


@dataclass(frozen=True)
class SetOptions:
    """Where a user's sets are. Each is a place or a list; `test` may be a mapping of these."""

    train: Any = None
    val: Any = None
    test: Any = None

    def requested(self, request: Request) -> dict[str, list[Any]]:
        """The places of each set that is both given and asked for, by its split's name."""
        given = {"train": self.train, "val": self.val, "test": self.test}
        sets = {name: place for name, place in given.items() if name in request.splits}
        if isinstance(sets.get("test"), Mapping):
            for name, place in sets.pop("test").items():
                # Names become folders of results, beside those of the other splits.
                if name in ("train", "val", "", ".", "..") or "/" in str(name):
                    raise InputError(
                        f"data.test: {name!r} cannot name a test set. Choose another name."
                    )
                sets[str(name)] = place
        places = {
            name: list(place) if isinstance(place, list | tuple) else [place]
            for name, place in sets.items()
            if place is not None
        }
        for name, listed in places.items():
            if not listed:
                raise InputError(f"{set_key(name)} is an empty list. Give at least one path.")
        return places

    def requested_paths(self, request: Request) -> dict[str, list[Path]]:
        return {
            name: [as_path(place, set_key(name)) for place in places]
            for name, places in self.requested(request).items()
        }


def set_key(name: str) -> str:
    """The setting that gives the split of this name."""
    if name == UNLABELED:
        return "data.unlabeled"
    return f"data.{name}" if name in ("train", "val", "test") else f"data.test.{name}"


def as_path(value: Any, key: str) -> Path:
    # A command line turns a folder called 2024 into a number.
    if isinstance(value, bool) or not isinstance(value, str | int | os.PathLike):
        raise InputError(f"{key} must be a path, not {value!r}.")
    return Path(str(value)).expanduser()


def log_audio_preferred() -> None:
    logger.info("Computing features from the audio. features.kind=stored takes the stored ones.")
