"""Kaldi's log mel filterbanks and MFCCs, with the options and defaults of Lhotse's layers.

There are two steps. `Framing` says where the frames lie, and pads an utterance's ends. Then
`Filterbank.of_stretch` makes the features of the frames in any stretch of those samples. Each
depends on its own frame alone, so that step also serves audio that arrives bit by bit.

A frame has its mean taken out, and is pre-emphasised and windowed. Its power spectrum is summed
under triangles that are evenly spaced in mels. The logs of those sums are the filterbank, and
their liftered cosine transform is the MFCCs.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lfmmi.audio.banded import BandedMatrix, overlapping_rows
from lfmmi.audio.samples import Samples
from lfmmi.errors import InputError
from lfmmi.support.arrays import Floats, Ints
from lfmmi.support.settings import check_choice, check_integer, check_number

Matrix = NDArray[np.float32]

WINDOW_SECONDS = 0.025
_BLOCK_FRAMES = 128  # So many are computed at once, which keeps them in the CPU's cache.
_MIN_MEL_ENERGY = np.finfo(np.float32).eps
_WINDOWS: dict[str, Callable[[int], Floats]] = {
    "povey": lambda length: np.hanning(length) ** 0.85,
    "hanning": np.hanning,
    "hamming": np.hamming,
    "rectangular": np.ones,
    "blackman": lambda length: np.blackman(length + 1)[:-1],  # Lhotse's is the periodic one.
}


@dataclass(frozen=True)
class FilterbankOptions:
    """`features.options` for fbank.

    Attributes:
        num_filters: The number of mel filters. By default `features.dims`.
        frame_length: The length of each frame's window, in seconds.
        snip_edges: Make only the frames that lie within the audio, instead of mirroring its ends.
        remove_dc_offset: Subtract each window's mean.
        preemph_coeff: The coefficient of the pre-emphasis filter, which boosts high frequencies.
        window_type: The window function. `povey` is Kaldi's variant of the Hann window.
        round_to_power_of_two: Pad each window to a power of two for the FFT.
        use_energy: Add the frame's log energy as a first column. For `mfcc`, it replaces the first
            coefficient.
        raw_energy: Measure that energy before pre-emphasis and windowing.
        energy_floor: The least value of that energy.
        use_fft_mag: Sum the spectrum's magnitudes instead of its powers.
        low_freq: The lower edge of the filters, in Hz.
        high_freq: Their upper edge, in Hz. If it is not positive, it is an offset from half the
            sample rate.
        torchaudio_compatible_mel_scale: Use Kaldi's filters, and not those of Lhotse's early
            versions.
        norm_filters: Make each filter of Lhotse's early versions add up to 1.
    """

    num_filters: int
    frame_length: float = WINDOW_SECONDS
    snip_edges: bool = False
    remove_dc_offset: bool = True
    preemph_coeff: float = 0.97
    window_type: str = "povey"
    round_to_power_of_two: bool = True
    use_energy: bool = False
    raw_energy: bool = True
    energy_floor: float = 1e-10
    use_fft_mag: bool = False
    low_freq: float = 20.0
    high_freq: float | None = -400.0
    torchaudio_compatible_mel_scale: bool = True
    norm_filters: bool = False

    def __post_init__(self) -> None:
        check_integer("features.options.num_filters", self.num_filters, 1, 100_000)
        check_number("features.options.frame_length", self.frame_length, 0.002, 10)
        check_choice("features.options.window_type", self.window_type, _WINDOWS)
        check_number("features.options.preemph_coeff", self.preemph_coeff, -math.inf)
        check_number("features.options.energy_floor", self.energy_floor, -math.inf)
        check_number("features.options.low_freq", self.low_freq, 0)
        check_number("features.options.high_freq", self.high_freq or 0, -math.inf)


@dataclass(frozen=True, kw_only=True)
class MfccOptions(FilterbankOptions):
    """`features.options` for mfcc.

    Attributes:
        num_ceps: For `mfcc`: the number of coefficients. By default `features.dims`.
        cepstral_lifter: For `mfcc`: how much the higher coefficients are scaled up. 0 turns this
            off.
    """

    num_ceps: int
    cepstral_lifter: float = 22

    def __post_init__(self) -> None:
        super().__post_init__()
        check_integer("features.options.num_ceps", self.num_ceps, 1, 100_000)
        check_number("features.options.cepstral_lifter", self.cepstral_lifter, 0)


@dataclass(frozen=True)
class Framing:
    """Frame t is the `length` samples from `t * shift - lead`, with the audio's ends mirrored."""

    length: int
    shift: int
    snip_edges: bool

    @property
    def lead(self) -> int:
        """How many samples the first frame starts before the audio."""
        return 0 if self.snip_edges else (self.length - self.shift) // 2

    def count(self, samples: int) -> int:
        """The number of frames in so many samples."""
        if self.snip_edges:
            return max(1 + (samples - self.length) // self.shift, 0)
        return (samples + self.shift // 2) // self.shift

    def span(self, frames: int) -> int:
        """The number of samples that so many frames cover."""
        return (frames - 1) * self.shift + self.length

    def count_complete(self, samples: int) -> int:
        """The number of frames that so many samples settle, if more samples may follow."""
        return min(1 + (samples + self.lead - self.length) // self.shift, self.count(samples))

    def stretch(self, latest: Samples, total: int, first: int, end: int) -> Samples:
        """The samples of frames `first` up to `end`, from the `latest` of the audio's `total`."""
        start = first * self.shift - self.lead
        stop, offset = start + self.span(end - first), total - len(latest)
        inside = latest[max(start, 0) - offset : stop - offset]
        if start >= 0 and stop <= total:
            return inside
        before = latest[_mirrored(np.arange(start, 0), total) - offset]
        after = latest[_mirrored(np.arange(max(start, total), stop), total) - offset]
        return np.concatenate([before, inside, after])


class Filterbank:
    """Log mel energies or, given `MfccOptions`, MFCCs. Threads can share one."""

    def __init__(self, sample_rate: int, frame_shift: float, options: FilterbankOptions) -> None:
        length = math.floor(options.frame_length * sample_rate)
        self.framing = Framing(length, math.floor(frame_shift * sample_rate), options.snip_edges)
        self._options = options
        self._fft_length = length
        if options.round_to_power_of_two:
            self._fft_length = 1 << (length - 1).bit_length()
        self._window = np.zeros(self._fft_length, np.float32)
        self._window[:length] = _WINDOWS[options.window_type](length)
        # numpy's FFT stays in single precision only if it also scales, so this undoes the scale.
        scale = self._fft_length if options.use_fft_mag else self._fft_length**2
        self._filters = BandedMatrix(scale * _mel_filters(sample_rate, self._fft_length, options))
        self._cosines = None
        self.dims = options.num_filters + int(options.use_energy)
        if isinstance(options, MfccOptions):
            self._cosines, self.dims = BandedMatrix(_liftered_cosines(options)), options.num_ceps

    def __call__(self, samples: Samples) -> Matrix:
        """(samples,) on the scale of 16-bit integers, to (frames, dims)."""
        framing, count = self.framing, self.framing.count(len(samples))
        if not count:
            return np.zeros((0, self.dims), np.float32)
        padded = framing.stretch(samples, len(samples), 0, count)
        blocks = [
            self.of_stretch(padded[first * framing.shift :][: framing.span(_BLOCK_FRAMES)])
            for first in range(0, count, _BLOCK_FRAMES)
        ]
        return np.concatenate(blocks)

    def of_stretch(self, samples: Samples) -> Matrix:
        """(frames, dims) for the whole frames in contiguous (samples,), which begin with one."""
        options, length, shift = self._options, self.framing.length, self.framing.shift
        frames = overlapping_rows(samples, length, shift)
        means = np.zeros(len(frames), np.float32)
        if options.remove_dc_offset:
            means = np.einsum("ij->i", frames) / np.float32(length)

        # Frames overlap, so it is quicker to pre-emphasise the samples once and take out what
        # that leaves of each mean. A frame's first sample stands in for the one before it.
        coefficient, left_over = options.preemph_coeff, np.float32(1 - options.preemph_coeff)
        emphasised = np.zeros(len(samples) + self._fft_length - length, np.float32)
        emphasised[1 : len(samples)] = samples[1:] - coefficient * samples[:-1]
        windowed = overlapping_rows(emphasised, self._fft_length, shift).copy()
        windowed[:, 0] = left_over * frames[:, 0]
        windowed -= left_over * means[:, None]
        windowed *= self._window

        spectrum = np.abs(np.fft.rfft(windowed, norm="forward"))
        if not options.use_fft_mag:
            spectrum *= spectrum
        features = np.log(np.maximum(self._filters.transform(spectrum), _MIN_MEL_ENERGY))
        if self._cosines is not None:
            features = self._cosines.transform(features)
        if not options.use_energy:
            return features
        measured = frames - means[:, None] if options.raw_energy else windowed
        energy = np.maximum(np.square(measured).sum(1) + 1e-15, options.energy_floor)
        others = features if self._cosines is None else features[:, 1:]
        return np.column_stack([np.log(energy), others])


def _mirrored(positions: Ints, length: int) -> Ints:
    """Where positions outside the audio fall within it. It is reflected as often as it takes."""
    folded = positions % (2 * length)
    return np.minimum(folded, 2 * length - 1 - folded)


def hertz_to_mel(hertz: Floats | float) -> Floats:
    return 1127 * np.log(1 + hertz / 700)


def mel_to_hertz(mels: Floats) -> Floats:
    return 700 * np.expm1(mels / 1127)


def filter_edges(sample_rate: int, options: FilterbankOptions) -> Floats:
    """(filters + 2,) mels. Each filter rises from one to the next, and falls to the third."""
    nyquist = sample_rate / 2
    low, high = options.low_freq, options.high_freq or 0
    if high <= 0:
        high += nyquist
    if not 0 <= low < high <= nyquist:
        raise InputError(
            f"features.options.low_freq and high_freq give a band from {low:g} to {high:g} Hz. "
            f"Give one between 0 and {nyquist:g} Hz, half the sample rate."
        )
    return np.linspace(hertz_to_mel(low), hertz_to_mel(high), options.num_filters + 2)


def _mel_filters(sample_rate: int, fft_length: int, options: FilterbankOptions) -> Floats:
    """(spectrum bins, filters) triangles. The last bin has no weight."""
    bins = np.arange(fft_length // 2)
    if options.torchaudio_compatible_mel_scale:
        mels = hertz_to_mel(bins * sample_rate / fft_length)
    else:
        mels = hertz_to_mel(bins * sample_rate / (fft_length - 1))
    edges = filter_edges(sample_rate, options)
    rising = (mels[:, None] - edges[:-2]) / (edges[1:-1] - edges[:-2])
    falling = (edges[2:] - mels[:, None]) / (edges[2:] - edges[1:-1])
    filters = np.minimum(rising, falling).clip(min=0)
    if options.norm_filters and not options.torchaudio_compatible_mel_scale:
        filters /= filters.sum(0).clip(min=_MIN_MEL_ENERGY)
    return np.pad(filters, ((0, 1), (0, 0)))


def _liftered_cosines(options: MfccOptions) -> Floats:
    """(filters, cepstra) the orthonormal DCT-II, with the higher cepstra scaled up."""
    size, lifter, order = options.num_filters, options.cepstral_lifter, np.arange(options.num_ceps)
    cosines = np.cos(np.pi / size * (np.arange(size)[:, None] + 0.5) * order) * math.sqrt(2 / size)
    cosines[:, 0] /= math.sqrt(2)
    if lifter > 0:
        cosines *= 1 + lifter / 2 * np.sin(np.pi * order / lifter)
    return cosines
