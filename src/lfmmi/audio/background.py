"""Telling, as audio arrives, when it holds nothing but a steady background.

A network has seen no long silence in training, and the running mean slowly raises one to the level
of speech, so it would hear words there. `pauses` drops such stretches from a recording.
"""

from __future__ import annotations

import math

import numpy as np

from lfmmi.audio.pauses import (
    BLOCK_SECONDS,
    KEPT_MARGIN,
    LONG_SILENCE,
    QUIET_RATIO,
    STEADY_BLOCKS,
    block_energies,
    is_steady,
)
from lfmmi.audio.samples import Samples

_MAX_QUIET_SPREAD = 4  # The ratio of energies within which quiet sound counts as steady.
LOUDNESS_DECAY = 0.5 ** (BLOCK_SECONDS / 30)  # Per block: the loudest so far halves in 30 s.


class BackgroundDetector:
    """It can judge the latest `reach` seconds, and no more."""

    def __init__(self, sample_rate: int, reach: float) -> None:
        self._block = round(BLOCK_SECONDS * sample_rate)
        self._quiet_blocks = max(math.ceil(reach / BLOCK_SECONDS) + KEPT_MARGIN, STEADY_BLOCKS)
        # A held vowel is steady too, but neither quiet nor so long.
        self._loud_blocks = max(self._quiet_blocks, 2 * LONG_SILENCE)
        self._unmeasured = np.zeros(0, np.float32)
        self._energies = np.zeros(0)
        self._loudest = 0.0

    def is_background(self, samples: Samples) -> bool:
        """Take the next (samples,), and judge the latest `reach` seconds and a margin before."""
        held = np.concatenate([self._unmeasured, samples])
        whole = len(held) // self._block * self._block
        new, self._unmeasured = block_energies(held[:whole], self._block), held[whole:]
        energies = self._energies = np.concatenate([self._energies, new])[-self._loud_blocks :]
        self._loudest = max([self._loudest * LOUDNESS_DECAY ** len(new), *new.tolist()])
        if len(energies) < self._quiet_blocks:
            return False
        latest = energies[-self._quiet_blocks :].tolist()
        if max(latest) > _MAX_QUIET_SPREAD * min(latest):
            return False
        if max(latest) <= QUIET_RATIO * self._loudest:
            return True
        return len(energies) == self._loud_blocks and bool(is_steady(energies))
