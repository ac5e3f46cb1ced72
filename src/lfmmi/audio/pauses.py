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

# Lengths, in blocks.
LONGEST_PIECE = 400
_SHORTEST_PIECE = 50
_MIN_PAUSE = 4
_MIN_DIGITAL_SILENCE = 6  # A long recording is cut at so many blocks of zeros.
LONG_SILENCE = 18
KEPT_MARGIN = 4  # Of a silence that is dropped, at each end.
STEADY_BLOCKS = 10  # Sound is steady if its energy hardly changes for so long.
_LOUDNESS_REACH = 60  # A block is quiet compared with the loudest within this distance.
_VOICE_BLOCKS = 80  # The voice is compared over so long on each side of a pause.

# A pause scores its length in blocks, up to a limit, and more if the voice changes across it.
_MAX_LENGTH_SCORE = 24
_SCORE_PER_DB = 2
_MIN_SCORE_TO_CUT = 30

# Ratios of energy.
QUIET_RATIO = 0.01
_MAX_STEADY_RATIO = 2.0

_BANDS, _HIGHEST_HERTZ = 8, 8000

# Changes of background. Lengths are in half blocks.
_SIDE_LENGTH = 3  # The background is measured over so long on each side of a change.
_FLOOR_REACH = 20  # The noise floor is the lowest level within this distance.
_MIN_CHANGE_DISTANCE = 12
_MIN_CHANGE_DB = 2.0
_MAX_DB_ABOVE_FLOOR = 4.0
_MAX_DEVIATION_DB = 1.6


def block_energies(samples: Samples, size: int) -> Energies:
    """(blocks,) for (samples,). Taking differences leaves out offsets and rumble."""
    if missing := -len(samples) % size:
        samples = np.pad(samples, (0, missing), mode="reflect")
    blocks = samples.reshape(-1, size)
    return np.square(blocks[:, 1:] - blocks[:, :-1], dtype=np.float64).sum(1) / (size - 1)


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
    if len(levels) <= 2 * _SIDE_LENGTH:
        return []
    means = sliding_window_view(levels, _SIDE_LENGTH, axis=0).mean(2)
    squares = sliding_window_view(np.square(levels), _SIDE_LENGTH, axis=0).mean(2)
    steady = (squares - np.square(means)).mean(1) < _MAX_DEVIATION_DB**2
    padded = np.pad(means, ((_FLOOR_REACH, _FLOOR_REACH), (0, 0)), "edge")
    floors = sliding_window_view(padded, _FLOOR_REACH + 1, axis=0).min(2)
    before, after = (
        steady & ((means - floor).max(1) < _MAX_DB_ABOVE_FLOOR)
        for floor in (floors[:-_FLOOR_REACH], floors[_FLOOR_REACH:])
    )
    apart = _SIDE_LENGTH + 1  # The half block between the sides may hold some of each.
    steps = np.square(means[apart:] - means[:-apart]).mean(1) * (before[:-apart] & after[apart:])
    around = sliding_window_view(
        np.pad(steps, _MIN_CHANGE_DISTANCE), 2 * _MIN_CHANGE_DISTANCE + 1
    ).max(1)
    peaks = np.flatnonzero((steps == around) & (steps > _MIN_CHANGE_DB**2))
    return ((peaks + _SIDE_LENGTH + 0.5) / 2).tolist()


def speech_spans(energy: Energies, levels: Samples) -> Iterator[tuple[float, float]]:
    """Yield the ranges of blocks to decode, given `block_energies` and `band_levels`.

    A short recording stays whole, as in an evaluation, unless it holds long digital silence.
    """
    if len(energy) < STEADY_BLOCKS:
        yield 0, len(energy)
        return
    long = len(energy) > LONGEST_PIECE
    kept = np.ones(len(energy), bool)
    for start, end in runs(energy == 0, _MIN_DIGITAL_SILENCE if long else LONG_SILENCE):
        kept[start:end] = False
    nearby = sliding_window_view(np.pad(energy, _LOUDNESS_REACH), 2 * _LOUDNESS_REACH + 1)
    quiet = energy <= QUIET_RATIO * nearby.max(1)
    if long:
        _drop_long_pauses(energy, quiet, kept)
    for start, end in runs(kept, 1):
        changes = background_changes(levels[2 * start : 2 * end]) if long else []
        inside = [
            start + change
            for change in changes
            if STEADY_BLOCKS <= change <= end - start - STEADY_BLOCKS
        ]
        for first, last in pairwise([start, *inside, end]):
            cuts = _pause_cuts(quiet, levels, math.ceil(first), int(last)) if long else []
            for left, right in pairwise([first, *cuts, last]):
                blocks = energy[math.ceil(left) : int(right)]
                if right - left < STEADY_BLOCKS or not is_steady(blocks):
                    yield from _short_enough(energy, left, right)


def _drop_long_pauses(energy: Energies, quiet: Mask, kept: Mask) -> None:
    """Clear long, steady stretches in `kept`. Quiet is not enough: a second speaker can be so."""
    for start, end in runs(is_steady(sliding_window_view(energy, STEADY_BLOCKS)), 1):
        end += STEADY_BLOCKS - 1
        # A held vowel is steady too, but neither quiet nor so long.
        if end - start > LONG_SILENCE * (1 if quiet[start:end].all() else 2):
            first = start + KEPT_MARGIN if start > 0 else start
            last = end - KEPT_MARGIN if end < len(kept) else end
            kept[first:last] = False


def _pause_cuts(quiet: Mask, levels: Samples, start: int, end: int) -> list[int]:
    """Cut at pauses, best first. One is used if it scores well, or if its part is too long."""

    def voice(first: int, last: int) -> Samples:
        near = levels[2 * max(first, start) : 2 * min(last, end)]
        return near[near.mean(1) >= np.median(near.mean(1))].mean(0)

    pauses = []
    for first, last in start + np.array(runs(quiet[start:end], _MIN_PAUSE), np.int64).reshape(
        -1, 2
    ):
        if start < first and last < min(end, len(levels) // 2):
            change = voice(first - _VOICE_BLOCKS, first) - voice(last, last + _VOICE_BLOCKS)
            score = min(last - first, _MAX_LENGTH_SCORE) + _SCORE_PER_DB * np.sqrt(
                np.mean(change**2)
            )
            pauses.append((score, int(first + last) // 2))
    cuts = [start, end]
    for score, cut in sorted(pauses, reverse=True):
        index = bisect(cuts, cut)
        before, after = cut - cuts[index - 1], cuts[index] - cut
        if min(before, after) >= _SHORTEST_PIECE and (
            score > _MIN_SCORE_TO_CUT or before + after > LONGEST_PIECE
        ):
            cuts.insert(index, cut)
    return cuts[1:-1]


def _short_enough(energy: Energies, start: float, end: float) -> Iterator[tuple[float, float]]:
    """Divide a long span that has no pause, at the quietest place in each piece's second half."""
    while end - start > LONGEST_PIECE:
        cut = quietest_cut(energy, int(start) + LONGEST_PIECE // 2, int(start) + LONGEST_PIECE)
        yield start, cut
        start = cut
    yield start, end


def quietest_cut(energy: Energies, first: int, end: int) -> int:
    """The block in the middle of the quietest few from `first` up to `end`."""
    windows = sliding_window_view(energy[first:end], KEPT_MARGIN)
    return first + int(windows.sum(1).argmin()) + KEPT_MARGIN // 2


def is_steady(energy: Energies) -> Mask:
    """Whether the energy hardly changes along the last axis."""
    return energy.max(-1) <= _MAX_STEADY_RATIO * energy.min(-1)
