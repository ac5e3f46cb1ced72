"""Where to cut a recording, judged by its loudness alone.

Features are normalised over whatever is decoded at once. A long silence, or a second speaker,
shifts that mean far from anything seen in training, and silence alone is normalised into what
looks like speech. So pieces must resemble utterances.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from lfmmi.data.audio import Samples

Energies = NDArray[np.float64]
Mask = NDArray[np.bool_]

BLOCK_SECONDS = 0.05
# In blocks.
LONGEST_PIECE = 400
_SHORTEST_PIECE = 30
_PAUSE = 6
_MARGIN = 4
_STEADY = 10
_LONG_SILENCE = 18
_NEARBY = 60
# Ratios of energy.
_QUIET = 0.01
_STEADY_RANGE = 2.0


def block_energies(samples: Samples, size: int) -> Energies:
    """(blocks,) for (samples,). Taking differences leaves out offsets and rumble."""
    padded = np.pad(samples, (0, -len(samples) % size), mode="reflect") if len(samples) else samples
    return np.square(np.diff(padded.reshape(-1, size)), dtype=np.float64).mean(1)


def speech_spans(energy: Energies) -> Iterator[tuple[int, int]]:
    """Yield the ranges of blocks to decode, given each block's (blocks,) energy.

    A short recording stays whole, as in an evaluation, unless it holds long digital silence.
    """
    if len(energy) < _STEADY:
        yield 0, len(energy)
        return
    long = len(energy) > LONGEST_PIECE
    kept = np.ones(len(energy), bool)
    for start, end in _runs(energy == 0, _PAUSE if long else _LONG_SILENCE):
        kept[start:end] = False
    cuts = _cut_at_pauses(energy, kept) if long else np.zeros(0, np.int64)
    for start, end in _runs(kept, 1):
        bounds = [start]
        for cut in cuts[np.searchsorted(cuts, start) : np.searchsorted(cuts, end)].tolist():
            # A few words are too little to normalise by, and too little context for an LM.
            if min(cut - bounds[-1], end - cut) >= _SHORTEST_PIECE:
                bounds.append(cut)
        for first, last in pairwise([*bounds, end]):
            if last - first < _STEADY or not _is_steady(energy[first:last]):
                yield from _short_enough(energy, first, last)


def _cut_at_pauses(energy: Energies, kept: Mask) -> NDArray[np.int64]:
    """Take long pauses out of `kept` (blocks,), and return the middles of the short ones.

    Only what is steady is taken out, since a second speaker can be as quiet as a pause.
    """
    loudest = sliding_window_view(np.pad(energy, _NEARBY), 2 * _NEARBY + 1).max(1)
    quiet = energy <= _QUIET * loudest
    for start, end in _runs(_is_steady(sliding_window_view(energy, _STEADY)), 1):
        end += _STEADY - 1
        # A held vowel is steady too, but neither quiet nor so long.
        if quiet[start:end].all() or end - start > 2 * _LONG_SILENCE:
            kept[start + _MARGIN * (start > 0) : end - _MARGIN * (end < len(kept))] = False
    return np.array([(start + end) // 2 for start, end in _runs(quiet, _PAUSE)], np.int64)


def _short_enough(energy: Energies, start: int, end: int) -> Iterator[tuple[int, int]]:
    """Cut what has no pause at the quietest place in the second half of each longest piece."""
    while end - start > LONGEST_PIECE:
        middle = start + LONGEST_PIECE // 2
        windows = sliding_window_view(energy[middle : start + LONGEST_PIECE], _MARGIN)
        cut = middle + int(windows.sum(1).argmin()) + _MARGIN // 2
        yield start, cut
        start = cut
    yield start, end


def _is_steady(energy: Energies) -> Mask:
    return energy.max(-1) <= _STEADY_RANGE * energy.min(-1)


def _runs(mask: Mask, least: int) -> list[tuple[int, int]]:
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)
    return [(start, end) for start, end in edges.tolist() if end - start >= least]
