"""Where to cut a recording, judged by its loudness and its background noise.

Features are normalised over whatever is decoded at once. A long silence, or a second speaker,
shifts that mean far from anything seen in training, and silence alone is normalised into what
looks like speech. So pieces must resemble utterances. But a few words are too little to normalise
by, and too little context for an LM, so a piece is as long as its sound stays the same.
"""

import math
from bisect import bisect
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from lfmmi.audio.samples import Samples
from lfmmi.support.masks import runs

Energies = NDArray[np.float64]
Mask = NDArray[np.bool_]

BLOCK_SECONDS = 0.05
# In blocks.
LONGEST_PIECE = 400
_SHORTEST_PIECE = 50
_PAUSE = 4
_DIGITAL_PAUSE = 6
_MARGIN = 4
_STEADY = 10
_LONG_SILENCE = 18
_NEARBY = 60
_VOICE = 80
# A pause is worth its blocks, up to the first, and more for each dB that the voice changes by.
_LONG_PAUSE, _BLOCKS_PER_DB, _WORTH_A_CUT = 24, 2, 30
# Ratios of energy.
_QUIET = 0.01
_STEADY_RANGE = 2.0
_BANDS, _HIGHEST_HERTZ = 8, 8000
# In half blocks.
_SIDE = 3
_REACH = 20
_APART = 12
# In dB.
_STEP = 2.0
_ABOVE_FLOOR = 4.0
_WAVER = 1.6


def block_energies(samples: Samples, size: int) -> Energies:
    """(blocks,) for (samples,). Taking differences leaves out offsets and rumble."""
    padded = np.pad(samples, (0, -len(samples) % size), mode="reflect") if len(samples) else samples
    return np.square(np.diff(padded.reshape(-1, size)), dtype=np.float64).mean(1)


def band_levels(samples: Samples, size: int, rate: int) -> Samples:
    """(half blocks, bands) in dB for (samples,). A last, partial block is left out."""
    half, whole = size // 2, len(samples) // size
    halves = samples[: whole * size].reshape(-1, size)[:, : 2 * half].reshape(-1, half)
    width = max(min(half // 2, half * _HIGHEST_HERTZ // rate) // _BANDS, 1)
    spectra = np.fft.rfft(halves * np.hanning(half).astype(np.float32))[:, 1 : 1 + width * _BANDS]
    powers = np.square(np.abs(spectra)).reshape(-1, _BANDS, width).mean(2)
    return 10 * np.log10(powers + np.float32(1e-12))


def background_changes(levels: Samples) -> list[float]:
    """Where, in blocks, one steady background gives way to another, as at an edit or a new call.

    A hiss before a pause is such a step too, but is not the quietest sound on its own side.

    Args:
        levels: (half blocks, bands) from `band_levels`.
    """
    if len(levels) <= 2 * _SIDE:
        return []
    means = sliding_window_view(levels, _SIDE, axis=0).mean(2)
    squares = sliding_window_view(np.square(levels), _SIDE, axis=0).mean(2)
    steady = (squares - np.square(means)).mean(1) < _WAVER**2
    padded = np.pad(means, ((_REACH, _REACH), (0, 0)), "edge")
    floors = sliding_window_view(padded, _REACH + 1, axis=0).min(2)
    before, after = (
        steady & ((means - floor).max(1) < _ABOVE_FLOOR)
        for floor in (floors[:-_REACH], floors[_REACH:])
    )
    apart = _SIDE + 1  # The half block between the sides may hold some of each.
    steps = np.square(means[apart:] - means[:-apart]).mean(1) * (before[:-apart] & after[apart:])
    around = sliding_window_view(np.pad(steps, _APART), 2 * _APART + 1).max(1)
    return ((np.flatnonzero((steps == around) & (steps > _STEP**2)) + _SIDE + 0.5) / 2).tolist()


def speech_spans(energy: Energies, levels: Samples) -> Iterator[tuple[float, float]]:
    """Yield the ranges of blocks to decode, given `block_energies` and `band_levels`.

    A short recording stays whole, as in an evaluation, unless it holds long digital silence.
    """
    if len(energy) < _STEADY:
        yield 0, len(energy)
        return
    long = len(energy) > LONGEST_PIECE
    kept = np.ones(len(energy), bool)
    for start, end in runs(energy == 0, _DIGITAL_PAUSE if long else _LONG_SILENCE):
        kept[start:end] = False
    quiet = energy <= _QUIET * sliding_window_view(np.pad(energy, _NEARBY), 2 * _NEARBY + 1).max(1)
    if long:
        _drop_long_pauses(energy, quiet, kept)
    for start, end in runs(kept, 1):
        changes = background_changes(levels[2 * start : 2 * end]) if long else []
        inside = [start + each for each in changes if _STEADY <= each <= end - start - _STEADY]
        for first, last in pairwise([start, *inside, end]):
            whole = math.ceil(first), int(last)
            cuts = _pause_cuts(quiet, levels, *whole) if long else []
            for a, b in pairwise([first, *cuts, last]):
                if b - a < _STEADY or not _is_steady(energy[math.ceil(a) : int(b)]):
                    yield from _short_enough(energy, a, b)


def _drop_long_pauses(energy: Energies, quiet: Mask, kept: Mask) -> None:
    """Only what is steady leaves `kept`, since a second speaker can be as quiet as a pause."""
    for start, end in runs(_is_steady(sliding_window_view(energy, _STEADY)), 1):
        end += _STEADY - 1
        # A held vowel is steady too, but neither quiet nor so long.
        if end - start > _LONG_SILENCE * (1 if quiet[start:end].all() else 2):
            kept[start + _MARGIN * (start > 0) : end - _MARGIN * (end < len(kept))] = False


def _pause_cuts(quiet: Mask, levels: Samples, start: int, end: int) -> list[int]:
    """Cut at the best pause, and so on in each part, while that is too long or the pause good."""

    def voice(first: int, last: int) -> Samples:
        near = levels[2 * max(first, start) : 2 * min(last, end)]
        return near[near.mean(1) >= np.median(near.mean(1))].mean(0)

    pauses = []
    for first, last in start + np.array(runs(quiet[start:end], _PAUSE), np.int64).reshape(-1, 2):
        if start < first and last < min(end, len(levels) // 2):
            change = voice(first - _VOICE, first) - voice(last, last + _VOICE)
            worth = min(last - first, _LONG_PAUSE) + _BLOCKS_PER_DB * np.sqrt(np.mean(change**2))
            pauses.append((worth, int(first + last) // 2))
    cuts = [start, end]
    for worth, cut in sorted(pauses, reverse=True):
        index = bisect(cuts, cut)
        before, after = cut - cuts[index - 1], cuts[index] - cut
        if min(before, after) >= _SHORTEST_PIECE and (
            worth > _WORTH_A_CUT or before + after > LONGEST_PIECE
        ):
            cuts.insert(index, cut)
    return cuts[1:-1]


def _short_enough(energy: Energies, start: float, end: float) -> Iterator[tuple[float, float]]:
    """Cut what has no pause at the quietest place in the second half of each longest piece."""
    while end - start > LONGEST_PIECE:
        middle = int(start) + LONGEST_PIECE // 2
        windows = sliding_window_view(energy[middle : int(start) + LONGEST_PIECE], _MARGIN)
        cut = middle + int(windows.sum(1).argmin()) + _MARGIN // 2
        yield start, cut
        start = cut
    yield start, end


def _is_steady(energy: Energies) -> Mask:
    return energy.max(-1) <= _STEADY_RANGE * energy.min(-1)
