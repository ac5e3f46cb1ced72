"""Changing the sample rate with a windowed-sinc filter, the one that Lhotse and torchaudio use.

With the rates in the ratio `down : up`, every `down` input samples give `up` output samples, and
the filter's weights repeat with that period. A period of output is therefore one stretch of input
times one matrix, and many periods are a matrix product. Each output sample reads only the input
within six zero crossings of it, so the matrix is a narrow band.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from lfmmi.audio.banded import TILE_COLUMNS, BandedMatrix, overlapping_rows
from lfmmi.audio.samples import Samples
from lfmmi.support.arrays import Ints

_ZERO_CROSSINGS = 6  # On each side of the filter's centre.
_ROLLOFF = 0.99  # The cutoff, as a share of the lower rate's Nyquist frequency.
_MAX_RATIO_TERM = 1000  # The usual rates stay exact.


def resample(samples: Samples, rate: int, new_rate: int) -> Samples:
    """(samples,) at `rate` to (samples,) at `new_rate`. Beyond its ends, the audio is silent."""
    return ResamplingStream(rate, new_rate).accept(samples, last=True)


class ResamplingStream:
    """Resamples audio that arrives bit by bit."""

    def __init__(self, rate: int, new_rate: int) -> None:
        self._down, self._up = down, up = _ratio(rate, new_rate)
        self.output_rate = rate * up / down  # `new_rate`, unless the ratio was rounded.
        self._lowpass = None if down == up else polyphase_filter(down, up)
        self._held = np.zeros(self._lowpass.context if self._lowpass else 0, np.float32)
        self._num_in = self._num_out = 0

    def accept(self, samples: Samples, *, last: bool = False) -> Samples:
        """The output that the next (samples,) settle. `last` ends the audio."""
        if (lowpass := self._lowpass) is None:
            return samples
        self._num_in += len(samples)
        silence = np.zeros(lowpass.period + lowpass.context if last else 0, np.float32)
        held = np.concatenate([self._held, samples, silence])
        output = lowpass.apply(held)
        periods = len(output) // lowpass.weights.columns
        self._held = held[periods * lowpass.period :]
        if last:
            length = int(_output_lengths(np.array(self._num_in), self._down, self._up))
            output = output[: max(length - self._num_out, 0)]
        self._num_out += len(output)
        return output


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
    """Filters whole periods of audio. It keeps no state, so it can be given audio bit by bit.

    Attributes:
        period: in input samples.
        context: how many input samples a period needs before it, and as many after it.
        weights: (context + period + context, output samples)
    """

    period: int
    context: int
    weights: BandedMatrix

    def apply(self, samples: Samples) -> Samples:
        """The output of as many periods as (samples,) holds, between the context at its ends."""
        stretches = overlapping_rows(samples, self.period + 2 * self.context, self.period)
        return self.weights.transform(stretches).ravel()


@lru_cache(maxsize=64)
def polyphase_filter(down: int, up: int) -> PolyphaseFilter:
    """The filter that makes `up` samples of every `down`. The two have no common factor."""
    cutoff = _ROLLOFF * min(down, up) / down  # In zero crossings per input sample.
    context = math.ceil(_ZERO_CROSSINGS / cutoff)
    # BLAS cannot read rows that overlap. Joining short periods makes one longer than any tile.
    repeats = math.ceil((TILE_COLUMNS * down / up + 2 * context + 2) / down)
    # Each output sample's time, in input samples. Lhotse rounds its phase to single precision,
    # and so does this, since stored models were trained on the result.
    phases = (np.arange(up, dtype=np.float32) / np.float32(up)).astype(np.float64)
    times = context + down * (np.arange(repeats)[:, None] + phases).ravel()
    period = repeats * down
    crossings = (np.arange(period + 2 * context)[:, None] - times) * cutoff
    band = np.abs(crossings) < _ZERO_CROSSINGS
    hann = np.cos(crossings[band] * (np.pi / 2 / _ZERO_CROSSINGS)) ** 2
    weights = np.zeros(crossings.shape)
    weights[band] = cutoff * np.sinc(crossings[band]) * hann
    return PolyphaseFilter(period, context, BandedMatrix(weights))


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
