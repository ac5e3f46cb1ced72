"""Changing the sample rate with a windowed-sinc filter, the one that Lhotse and torchaudio use.

With the rates in the ratio `down : up`, every `down` input samples give `up` output samples, and
the filter's weights repeat with that period. A period of output is therefore one stretch of input
times one matrix, and many periods are a matrix product. Each output sample reads only the input
within six zero crossings of it, so the matrix is a narrow band. It is kept as tiles of
neighbouring columns, each without its rows of zeros.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from lfmmi.audio.samples import Samples
from lfmmi.support.arrays import Ints

_ZERO_CROSSINGS = 6  # On each side of the filter's centre.
_ROLLOFF = 0.99  # The cutoff, as a share of the lower rate's Nyquist frequency.
_MAX_RATIO_TERM = 1000  # The usual rates stay exact.
_TILE_COLUMNS = 32
_BLOCK_SAMPLES = 1 << 16  # So much input is filtered at once, which keeps it in the CPU's cache.


def resample(samples: Samples, rate: int, new_rate: int) -> Samples:
    """(samples,) at `rate` to (samples,) at `new_rate`. Beyond its ends, the audio is silent."""
    down, up = _ratio(rate, new_rate)
    if down == up or not len(samples):
        return samples
    lowpass = polyphase_filter(down, up)
    length = int(_output_lengths(np.array(len(samples)), down, up))
    periods = -(-length // lowpass.outputs)
    padded = np.zeros(periods * lowpass.inputs + 2 * lowpass.context + lowpass.inputs, np.float32)
    padded[lowpass.context : lowpass.context + len(samples)] = samples
    return lowpass.apply(padded)[:length]


def resampled_lengths(lengths: NDArray[np.int64], rates: Ints, new_rate: int) -> NDArray[np.int64]:
    """The lengths that `resample` gives for (utterances,) lengths at (utterances,) rates."""
    result = lengths.copy()
    for rate in np.unique(rates).tolist():
        down, up = _ratio(rate, new_rate)
        if down != up:
            result[rates == rate] = _output_lengths(lengths[rates == rate], down, up)
    return result


@dataclass(frozen=True, eq=False)
class PolyphaseFilter:
    """Turns each period of `inputs` samples into `outputs` samples. It keeps no state.

    Attributes:
        context: how many input samples a period needs before it, and as many after it.
        tiles: for each, the first input sample that it reads, counted from the start of the
            context; its first output sample; and its (input samples, output samples) weights.
    """

    inputs: int
    outputs: int
    context: int
    tiles: tuple[tuple[int, int, NDArray[np.float32]], ...]

    def apply(self, samples: Samples) -> Samples:
        """The output of as many periods as (samples,) holds, between the context at its ends."""
        span = self.inputs + 2 * self.context
        if len(samples) < span:
            return np.zeros(0, np.float32)
        stretches = sliding_window_view(samples, span)[:: self.inputs]
        result = np.empty((len(stretches), self.outputs), np.float32)
        step = max(_BLOCK_SAMPLES // self.inputs, 1)
        for start in range(0, len(stretches), step):
            periods = slice(start, start + step)
            for first_input, first_output, weights in self.tiles:
                rows, columns = weights.shape
                np.matmul(
                    stretches[periods, first_input : first_input + rows],
                    weights,
                    out=result[periods, first_output : first_output + columns],
                )
        return result.ravel()


@lru_cache(maxsize=64)
def polyphase_filter(down: int, up: int) -> PolyphaseFilter:
    """The filter that makes `up` samples of every `down`. The two have no common factor."""
    cutoff = _ROLLOFF * min(down, up) / down  # In zero crossings per input sample.
    context = math.ceil(_ZERO_CROSSINGS / cutoff)
    # BLAS cannot read rows that overlap. Joining short periods makes one longer than any tile.
    repeats = math.ceil((_TILE_COLUMNS * down / up + 2 * context + 2) / down)
    # Each output sample's time, in input samples. Lhotse rounds its phase to single precision,
    # and so does this, since stored models were trained on the result.
    phases = (np.arange(up, dtype=np.float32) / np.float32(up)).astype(np.float64)
    times = context + down * (np.arange(repeats)[:, None] + phases).ravel()
    tiles = []
    for first_output in range(0, len(times), _TILE_COLUMNS):
        centres = times[first_output : first_output + _TILE_COLUMNS]
        positions = np.arange(math.ceil(centres[0]) - context, math.ceil(centres[-1]) + context)
        crossings = (positions[:, None] - centres) * cutoff
        hann = np.cos(crossings * (np.pi / 2 / _ZERO_CROSSINGS)) ** 2
        weights = cutoff * np.sinc(crossings) * hann * (np.abs(crossings) < _ZERO_CROSSINGS)
        tiles.append((int(positions[0]), first_output, weights.astype(np.float32)))
    return PolyphaseFilter(repeats * down, repeats * up, context, tuple(tiles))


@lru_cache(maxsize=256)
def _ratio(rate: int, new_rate: int) -> tuple[int, int]:
    """The rates as `down, up`. Odd ones are rounded, since the filter grows with these terms."""
    ratio = Fraction(min(rate, new_rate), max(rate, new_rate)).limit_denominator(_MAX_RATIO_TERM)
    low, high = ratio.as_integer_ratio()
    return (low, high) if rate < new_rate else (high, low)


def _output_lengths(lengths: Ints, down: int, up: int) -> NDArray[np.int64]:
    """Lhotse rounds up in single precision, and a sample more or less can change a frame count."""
    rounded = np.ceil((up * lengths / down).astype(np.float32)).astype(np.int64)
    return np.minimum(rounded, (lengths // down + 1) * up)
