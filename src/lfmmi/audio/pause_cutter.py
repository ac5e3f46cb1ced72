"""Cutting live audio at pauses, for a model that needs whole utterances.

`pauses` does this for a recording, where it can look at both sides of every cut.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lfmmi.audio.background import LOUDNESS_DECAY
from lfmmi.audio.pauses import (
    BLOCK_SECONDS,
    KEPT_MARGIN,
    QUIET_RATIO,
    STEADY_BLOCKS,
    Energies,
    block_energies,
    is_steady,
    quietest_cut,
)
from lfmmi.audio.samples import Samples

# Quiet sound whose energy varies by less than this ratio is background. A soft voice varies more.
_MAX_BACKGROUND_RATIO = 30


class PauseCutter:
    """Holds at most `max_seconds` of audio. A pause is `pause_seconds` of quiet or steady sound."""

    def __init__(self, sample_rate: int, pause_seconds: float, max_seconds: float) -> None:
        self._rate, self._block = sample_rate, round(BLOCK_SECONDS * sample_rate)
        # A held vowel is steady too, so a shorter pause cannot be told from one.
        self._pause_blocks = max(round(pause_seconds / BLOCK_SECONDS), STEADY_BLOCKS)
        self._max_blocks = max(round(max_seconds / BLOCK_SECONDS), 2 * STEADY_BLOCKS)
        self._held = np.zeros(0, np.float32)
        self._energies: Energies = np.zeros(0)  # Of the whole blocks that are held.
        self._start = 0  # The first held sample's place in the stream.
        self._speech_energy = 0.0  # Of the loudest block in the latest piece, fading.

    def accept(self, samples: Samples, *, last: bool = False) -> list[tuple[float, Samples]]:
        """The pieces that end in these (samples,), each with its start in seconds."""
        self._held = np.concatenate([self._held, samples])
        unmeasured = self._held[len(self._energies) * self._block :]
        if not last:
            unmeasured = unmeasured[: len(unmeasured) // self._block * self._block]
        self._energies = np.append(self._energies, block_energies(unmeasured, self._block))
        pieces: list[tuple[float, Samples]] = []
        while blocks := self._next_cut():
            pieces += self._cut(blocks)
        if last and len(self._energies):
            pieces += self._cut(len(self._energies))
        return pieces

    def _next_cut(self) -> int:
        """After how many blocks to cut, or 0 to wait for more."""
        energies = self._energies
        if len(energies) >= self._pause_blocks:
            windows = sliding_window_view(energies, self._pause_blocks)
            steady = is_steady(windows)
            if steady[0]:
                return self._pause_blocks - KEPT_MARGIN
            is_pause = steady | (windows.max(1) <= QUIET_RATIO * energies.max())
            starts = np.flatnonzero(is_pause[1:] & ~is_pause[:-1]) + 1
            if len(starts):
                return int(starts[0]) + KEPT_MARGIN
        if len(energies) >= self._max_blocks:
            return quietest_cut(energies, self._max_blocks // 2, self._max_blocks)
        return 0

    def _cut(self, blocks: int) -> Iterator[tuple[float, Samples]]:
        """Let go of the first blocks, and yield them unless they are only background."""
        energies, self._energies = np.split(self._energies, [blocks])
        piece, self._held = np.split(self._held, [blocks * self._block])
        start, self._start = self._start, self._start + len(piece)
        loudest = energies.max()
        # Without fading, one bang would make background of all later speech in a noisy room.
        self._speech_energy *= LOUDNESS_DECAY**blocks
        is_quiet = loudest <= QUIET_RATIO * self._speech_energy
        if is_steady(energies) or (is_quiet and loudest <= _MAX_BACKGROUND_RATIO * energies.min()):
            return
        self._speech_energy = loudest
        yield start / self._rate, piece
