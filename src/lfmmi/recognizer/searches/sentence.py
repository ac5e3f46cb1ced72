"""A search of one sentence whose scores arrive bit by bit."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from lfmmi.formats.results import Transcription
from lfmmi.support.arrays import Floats


class Progress(NamedTuple):
    """The best path so far, whether or not a sentence can end there.

    Attributes:
        silent_frames: the frames of silence at its end.
        end_cost: how far the best whole sentence is behind it, or None if no LM says.
    """

    text: str
    silent_frames: int
    end_cost: float | None


class Sentence(ABC):
    """What `Search.start_sentence` returns. It keeps its scores, so that a part can be redone."""

    def __init__(self) -> None:
        self.num_frames = 0
        self._chunks: list[Floats] = []

    def advance(self, scores: Floats) -> None:
        """Read the next (frames, dims)."""
        scores = scores.copy()  # They may be a view of a much larger window's.
        self._read(scores)
        self._chunks.append(scores)
        self.num_frames += len(scores)

    def scores(self) -> Floats:
        """(frames, dims) all that it has read, which must be something."""
        return np.concatenate(self._chunks)

    @abstractmethod
    def progress(self) -> Progress:
        """This is cheap enough to ask for after every few frames."""

    @abstractmethod
    def result(self) -> Transcription:
        """What the search gives for these scores as a whole utterance."""

    @abstractmethod
    def _read(self, scores: Floats) -> None:
        """Search (frames, dims), which `num_frames` does not count yet."""
