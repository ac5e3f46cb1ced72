"""Running a model over a split: what an evaluation asks for, and the plain way to do it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch

from lfmmi.batch import Batch
from lfmmi.data.speech_data import SpeechData
from lfmmi.evaluation.passes.step import ScoredBatch, score_batch
from lfmmi.models.checkpoint import System
from lfmmi.recognizer.searches import Search
from lfmmi.support.progress import progress

OnBatch = Callable[[Batch, ScoredBatch], None]


class Loop(Protocol):
    """A model, its data, and the processes that share the work. Each makes the same calls."""

    system: System
    data: SpeechData
    rank: int
    world_size: int
    device: torch.device

    def run(self, name: str, search: Search[Any], on_batch: OnBatch) -> None:
        """Score and decode this rank's batches of `data.evaluation_loader(name)`, but no filler."""

    def barrier(self) -> None:
        """Wait for the other ranks."""


@dataclass
class PlainLoop:
    """One process on the CPU, which needs no Lightning."""

    system: System
    data: SpeechData
    rank: int = 0
    world_size: int = 1
    device: torch.device = field(default=torch.device("cpu"), init=False)

    def run(self, name: str, search: Search[Any], on_batch: OnBatch) -> None:
        model, batches = self.system.model.eval(), self.data.evaluation_loader(name, 0, 1)
        with torch.no_grad(), progress(f"Evaluating {name}", len(batches), "batches") as advance:
            for batch in batches:
                on_batch(batch, score_batch(model, batch, search))
                advance(1)

    def barrier(self) -> None:
        pass
