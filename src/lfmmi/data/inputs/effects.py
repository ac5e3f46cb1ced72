"""Acoustic effects on one channel of audio. Every array here is (samples,)."""

import numpy as np

from lfmmi.audio.samples import Samples

_RT60_SECONDS = (0.2, 0.8)
_DIRECT_TO_REVERBERANT_DB = (-5, 10)
# A window holds two periods of a low voice, and the search covers one.
_TEMPO_WINDOW_SECONDS, _TEMPO_SEARCH_SECONDS = 0.04, 0.0075


def add_noise(samples: Samples, noise: Samples, snr: float) -> Samples:
    """Mix at `snr` decibels, over the whole utterance. A shorter noise is repeated."""
    return samples + _at_power(np.resize(noise, len(samples)), _power(samples) / 10 ** (snr / 10))


def reverberate(samples: Samples, rir: Samples) -> Samples:
    """Convolve with a room impulse response, keeping the timing, length and power."""
    size = 1 << (len(samples) + len(rir)).bit_length()
    wet = np.fft.irfft(np.fft.rfft(samples, size) * np.fft.rfft(rir, size), size)
    direct = int(np.abs(rir).argmax())
    return _at_power(wet[direct : direct + len(samples)], _power(samples))


def simulate_rir(rate: int, random: np.random.Generator) -> Samples:
    """Polack's model of a room: the direct sound, then white noise that decays exponentially."""
    length = round(random.uniform(*_RT60_SECONDS) * rate)
    tail = random.standard_normal(length) * 10 ** (-3 * np.arange(length) / length)
    energy = 10 ** (-random.uniform(*_DIRECT_TO_REVERBERANT_DB) / 10)
    return np.concatenate([[1], _at_power(tail, energy / length)], dtype=np.float32)


def change_tempo(samples: Samples, rate: int, factor: float) -> Samples:
    """Speak `factor` times as fast at the same pitch, by waveform-similarity overlap-add."""
    hop, search = round(_TEMPO_WINDOW_SECONDS * rate / 2), round(_TEMPO_SEARCH_SECONDS * rate)
    length = round(len(samples) / factor)
    window = np.hanning(2 * hop + 1)[:-1]
    padded = np.pad(samples, (hop + search, round(hop * factor) + 3 * hop + 2 * search))
    result, continuation = np.zeros(length + 4 * hop), search
    for place in range(0, length + hop, hop):
        earliest = round(place * factor)
        candidates = padded[earliest : earliest + 2 * (hop + search)]
        similarity = np.correlate(candidates, padded[continuation : continuation + 2 * hop])
        start = earliest + (int(similarity.argmax()) if place else search)
        result[place : place + 2 * hop] += window * padded[start : start + 2 * hop]
        continuation = start + hop
    return result[hop : hop + length].astype(np.float32)


def _power(samples: np.ndarray) -> float:
    return float(np.square(samples, dtype=np.float64).sum()) / max(len(samples), 1)


def _at_power(samples: np.ndarray, power: float) -> Samples:
    """Silence stays silent."""
    return (samples * (power / (_power(samples) or np.inf)) ** 0.5).astype(np.float32)
