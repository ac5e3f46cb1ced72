"""What `data` makes and `models` take."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from lfmmi.graphs.batch import GraphBatch

logger = logging.getLogger(__name__)


@dataclass
class Batch:
    """Utterances padded to one length, as every model takes them.

    Chain models learn from `numerators`. CTC, transducer and language models learn from `targets`.
    Plain text has no frames: `features` is (batch, 0, 0) and `lengths` is zero.

    Attributes:
        texts: the transcripts, as the corpus wrote them, with single spaces.
        features: (batch, frames, dims) float32, zero past each length.
        lengths: (batch,) int64, each utterance's number of frames.
        scorable: (batch,) False where a transcript has a word that the units cannot spell. Such an
            utterance has no loss, but is still decoded.
        numerators: the graph of each transcript.
        targets: (batch, tokens) int64 from 1, zero past each length.
        target_lengths: (batch,) int64.
        frame_weights: (batch, output frames), which fade out the edges of chunks.
        filler: True if the batch only keeps this process in step with the others in distributed
            training, and counts for nothing.
    """

    ids: list[str]
    speakers: list[str]
    texts: list[str]
    features: Tensor
    lengths: Tensor
    scorable: Tensor
    numerators: GraphBatch | None = None
    targets: Tensor | None = None
    target_lengths: Tensor | None = None
    frame_weights: Tensor | None = None
    filler: bool = False

    @classmethod
    def of_one(cls, features: Tensor) -> Batch:
        """An utterance with no id or transcript, from its (frames, dims) features."""
        lengths, scorable = torch.tensor([len(features)]), torch.tensor([True])
        # Audio too short for any frame still makes a valid batch: one frame of padding.
        padded = features if len(features) else features.new_zeros(1, features.shape[1])
        return cls([""], [""], [""], padded[None], lengths, scorable)

    def __len__(self) -> int:
        return len(self.ids)

    def to(self, device: torch.device | str, non_blocking: bool = False) -> Batch:
        """Move the frames. Lengths and labels stay on the CPU, so checking them needs no sync."""
        return self._map_frames(lambda tensor: tensor.to(device, non_blocking=non_blocking))

    def pin_memory(self) -> Batch:
        return self._map_frames(Tensor.pin_memory)

    def _map_frames(self, function: Callable[[Tensor], Tensor]) -> Batch:
        weights = None if self.frame_weights is None else function(self.frame_weights)
        return replace(self, features=function(self.features), frame_weights=weights)


@contextmanager
def naming_on_failure(batch: Batch) -> Iterator[None]:
    """Log the batch's shape and ids if the block raises."""
    try:
        yield
    except Exception:
        shape = " x ".join(map(str, batch.features.shape))
        logger.error("This batch failed (%s): %s", shape, " ".join(batch.ids))
        raise
