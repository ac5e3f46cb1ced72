"""Samples as a matrix of frames, so that waveforms are batched and timed as features are.

A row is 20 ms at 16 kHz, in [-1, 1], and then the number of those samples that are only padding.
That number restores the exact length, on which an utterance's normalisation depends.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from lfmmi.audio.samples import Samples

if TYPE_CHECKING:
    from torch import Tensor

SAMPLE_RATE = 16_000
FRAME_SAMPLES = 320
FRAME_SHIFT = FRAME_SAMPLES / SAMPLE_RATE
DIMS = FRAME_SAMPLES + 1


def to_frames(samples: Samples) -> NDArray[np.float32]:
    """(samples,) to (frames, DIMS)."""
    padding = -len(samples) % FRAME_SAMPLES
    rows = np.pad(samples, (0, padding)).reshape(-1, FRAME_SAMPLES)
    frames = np.pad(rows, ((0, 0), (0, 1)))
    frames[-1:, -1] = padding
    return frames


def from_frames(frames: Tensor, lengths: Tensor) -> list[Tensor]:
    """(batch, frames, DIMS) and (batch,) on the host, to each utterance's (samples,)."""
    import torch

    padding = frames[torch.arange(len(frames)), lengths - 1, -1].long().cpu()
    counts = (lengths * FRAME_SAMPLES - padding).clamp(min=0).tolist()
    return [rows[:, :-1].flatten()[:count] for rows, count in zip(frames, counts, strict=True)]
