"""What every search does."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from lfmmi.errors import InputError
from lfmmi.formats.results import Interval, Transcription
from lfmmi.models.base import Outputs
from lfmmi.models.checkpoint import System
from lfmmi.models.encoders.base import frame_mask
from lfmmi.recognizer.searches.config import DecodeConfig


class Search:
    """From a network's outputs to words.

    This class itself is the search "none", of a model that cannot give words: a language model, or
    one trained on imported graphs that has not been given a decoding graph.
    """

    method: ClassVar[str] = "none"

    def __init__(self, system: System, config: DecodeConfig) -> None:
        self.system = system
        self.config = config

    @classmethod
    def suits(cls, system: System, config: DecodeConfig) -> bool:
        """Whether the system's units, or the given files, let this search give words."""
        return True

    @property
    def case(self) -> str | None:
        """Is "upper" or "lower" if it writes only that case."""
        return self.system.lang.case if self.system.lang else None

    def settings(self) -> dict[str, Any]:
        """The settings that bear on this search."""
        return {"method": self.method} | {key: getattr(self.config, key) for key in self._keys()}

    def describe(self) -> str:
        keys = ", ".join(self._keys()) or "no settings"
        return f"This model's search is decode.method={self.method}, with {keys}."

    def varied(self, **settings: float) -> Self:
        """The same graph and LM, searched with other numbers."""
        if idle := settings.keys() - self.settings().keys():
            raise InputError(f"sweep.{min(idle)} does not affect the result. {self.describe()}")
        other = copy.copy(self)
        other.config = replace(self.config, **settings)  # type: ignore[arg-type]
        return other

    @torch.no_grad()
    def __call__(self, outputs: Outputs) -> list[Transcription]:
        """Decode each utterance, with times from its start. Scores that hold NaN give no words."""
        return self._decode(outputs.scores, sound_lengths(outputs))

    def words_only(self) -> "Search":
        """A search with the same words, which may be quicker for giving nothing else."""
        return self

    def sweep(self, outputs: Outputs, grid: Sequence[Mapping[str, float]]) -> list[list[str]]:
        """Each utterance's text, for each of several sets of numbers."""
        return [[each.text for each in self.varied(**point)(outputs)] for point in grid]

    def _keys(self) -> list[str]:
        return []

    def _decode(self, scores: Tensor, lengths: Tensor) -> list[Transcription]:
        """Search `scores` (batch, frames, dims) up to `lengths` (batch,)."""
        raise InputError("decode.method is none, which gives no words. Choose a search.")

    def _intervals(self, words: list[str], spans: list[tuple[int, int]]) -> list[Interval]:
        """`spans` are each word's output frames, end exclusive."""
        seconds = self.system.frame_seconds
        return [
            Interval(word, first * seconds, end * seconds)
            for word, (first, end) in zip(words, spans, strict=True)
        ]


def sound_lengths(outputs: Outputs) -> Tensor:
    """(batch,) the lengths, with 0 for an utterance whose scores hold NaN or +inf."""
    scores, lengths = outputs.scores, outputs.lengths
    if scores.numel() and scores.max().item() < torch.inf:
        return lengths
    live = frame_mask(lengths, scores.shape[1], scores.device)
    sound = (scores < torch.inf).all(2) | ~live  # NaN compares as false.
    return lengths * sound.all(1).cpu()
