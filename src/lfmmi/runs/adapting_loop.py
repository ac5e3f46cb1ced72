"""Running a model over a split one speaker at a time, adapted to each: `adapt=speaker`."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from lfmmi.batch import Batch
from lfmmi.errors import InputError
from lfmmi.evaluation.passes.loop import Loop, OnBatch
from lfmmi.evaluation.passes.step import score_batch
from lfmmi.recognizer.searches import Search
from lfmmi.support.arrays import Floats
from lfmmi.support.progress import progress
from lfmmi.training.adaptation.adapter import SpeakerAdapter, check_can_adapt

logger = logging.getLogger(__name__)


class AdaptingLoop:
    """A `Loop` with the model, data and device of another.

    Attributes:
        adapted_speakers: those of the latest split who had enough speech.
    """

    rank, world_size = 0, 1

    def __init__(self, loop: Loop, search: Search[Any]) -> None:
        if loop.world_size > 1:
            raise InputError(
                "adapt=speaker runs in one process. Drop trainer=ddp, or set trainer.devices=1. To "
                "use several devices, give each a command with some of the speakers."
            )
        check_can_adapt(loop.system)
        if search.method == "none":
            raise InputError("adapt=speaker needs words, and decode.method is none. Drop one.")
        self.system, self.data, self.device = loop.system, loop.data, loop.device
        self.adapted_speakers: list[str] = []

    def run(self, name: str, search: Search[Any], on_batch: OnBatch) -> None:
        model = self.system.model.to(self.device).eval()
        adapter = SpeakerAdapter(self.system, search)
        loaders = self.data.speaker_loaders(name)
        self.adapted_speakers = []
        with progress(f"Adapting to {name}", len(loaders), "speakers") as advance:
            for speaker, batches in loaders.items():
                with adapter.adapted_to(_features(batches)) as is_adapted, torch.no_grad():
                    for batch in batches:
                        batch = batch.to(self.device)
                        on_batch(batch, score_batch(model, batch, search))
                if is_adapted:
                    self.adapted_speakers.append(speaker)
                advance(1)
        if not self.adapted_speakers:
            logger.warning(
                "%s: no speaker was adapted to. For the last, %s. If the data does not name its "
                "speakers, as utt2spk does, each utterance counts as one.",
                name,
                adapter.why_not,
            )

    def barrier(self) -> None:
        pass


def _features(batches: Iterable[Batch]) -> Iterator[Floats]:
    """Each utterance's (frames, dims), which is all that adaptation gets to see."""
    for batch in batches:
        for features, length in zip(batch.features, batch.lengths.tolist(), strict=True):
            yield features[:length].numpy()
