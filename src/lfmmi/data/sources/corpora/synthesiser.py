"""A small formant synthesiser: just enough of a voice to say the digits.

Pulses and noise are cut into 10 ms frames, and each frame is filtered by the resonances of the
sound that it falls in. The resonances glide from one sound to the next.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

SAMPLE_RATE = 16_000
FRAMES_PER_SECOND = 100
_HOP = SAMPLE_RATE // FRAMES_PER_SECOND


class Sound(NamedTuple):
    """A steady stretch: its frames, three formants in Hz, and the levels of voicing and hiss."""

    frames: float
    f1: float
    f2: float
    f3: float
    voicing: float = 1.0
    hiss: float = 0.0
    hiss_centre: float = 4000.0
    hiss_width: float = 2000.0


PHONES = {
    "AH": [Sound(10, 640, 1200, 2400)],
    "AO": [Sound(14, 570, 850, 2400)],
    "AY": [Sound(11, 740, 1200, 2500), Sound(8, 420, 1950, 2600)],
    "EH": [Sound(11, 540, 1800, 2500)],
    "EY": [Sound(11, 480, 1950, 2550), Sound(8, 330, 2250, 2850)],
    "IH": [Sound(10, 400, 1950, 2550)],
    "IY": [Sound(15, 280, 2280, 3000)],
    "OW": [Sound(9, 540, 1000, 2400), Sound(8, 400, 800, 2300)],
    "UW": [Sound(18, 310, 900, 2250)],
    "R": [Sound(8, 350, 1150, 1500, 0.7)],
    "W": [Sound(9, 300, 620, 2200, 0.6)],
    "N": [Sound(9, 250, 1450, 2700, 0.35)],
    "V": [Sound(7, 250, 1100, 2200, 0.25, 0.06, 2500, 2500)],
    "Z": [Sound(9, 250, 1500, 2600, 0.25, 0.2, 5500, 1100)],
    "F": [Sound(10, 350, 1100, 2200, 0, 0.1, 2500, 2500)],
    "TH": [Sound(10, 350, 1400, 2600, 0, 0.1, 6500, 2500)],
    "S": [Sound(11, 350, 1500, 2600, 0, 0.3, 5500, 1100)],
    "T": [Sound(3, 350, 1700, 2600, 0), Sound(6, 350, 1700, 2600, 0, 0.3, 3900, 1000)],
    "K": [Sound(4, 300, 2000, 2500, 0), Sound(4, 300, 2000, 2500, 0, 0.3, 2100, 500)],
}
_PAUSE = Sound(0, 500, 1400, 2500, 0)


@dataclass(frozen=True)
class Voice:
    pitch: float  # Hz
    size: float  # Scales every resonance, as a shorter vocal tract does.
    brightness: float  # The weight of each formant against the one below.
    tempo: float

    @classmethod
    def draw(cls, random: np.random.Generator) -> Voice:
        high = random.random()
        return cls(
            pitch=90 + 120 * high + random.uniform(0, 20),
            size=0.92 + 0.18 * high + random.uniform(-0.03, 0.03),
            brightness=random.uniform(0.45, 0.75),
            tempo=random.uniform(0.88, 1.15),
        )


def speak(
    words: Sequence[Sequence[str]], voice: Voice, random: np.random.Generator
) -> tuple[NDArray[np.float32], list[tuple[float, float]]]:
    """Say words, given as phones, over noise. Returns samples, and each word's times in seconds."""
    tempo = voice.tempo * random.uniform(0.9, 1.1)
    frames = [_PAUSE] * random.integers(12, 35)
    times = []
    for word in words:
        start = len(frames)
        for sound in (sound for phone in word for sound in PHONES[phone]):
            frames += [sound] * round(sound.frames / tempo * random.uniform(0.85, 1.15))
        times.append((start / FRAMES_PER_SECOND, len(frames) / FRAMES_PER_SECOND))
        if random.random() < 0.4:
            frames += [_PAUSE] * random.integers(4, 22)
    frames += [_PAUSE] * random.integers(10, 25)
    speech = _render(np.array(frames, np.float32), voice, random)
    noise = _coloured_noise(len(speech), random) * 10 ** (-random.uniform(15, 35) / 20)
    mixed = speech / speech.std() + noise
    return (mixed * random.uniform(0.1, 0.8) / np.abs(mixed).max()).astype(np.float32), times


def _render(frames: NDArray[np.float32], voice: Voice, random: np.random.Generator) -> NDArray:
    """(frames, fields of Sound) to (frames * hop,) samples."""
    count = len(frames)
    hertz = np.linspace(0, SAMPLE_RATE / 2, _HOP + 1, dtype=np.float32) / voice.size
    vowel = np.zeros((count, len(hertz)), np.float32)
    for number in range(3):
        centre = _glide(frames[:, 1 + number], 5) * random.uniform(0.97, 1.03)
        detuning = (hertz - centre) / (70 + 30 * number)
        vowel += voice.brightness**number / (1 + detuning**2)
    hiss = np.exp(-0.5 * ((hertz - frames[:, 6:7]) / frames[:, 7:8]) ** 2)

    time = np.arange(count * _HOP) / SAMPLE_RATE
    sway = np.sin(2 * np.pi * (random.uniform(0.5, 2) * time + random.random()))
    cycles = np.cumsum(voice.pitch * (1.08 - 0.16 * time / time[-1] + 0.05 * sway)) / SAMPLE_RATE
    pulses = np.diff(np.floor(cycles), prepend=0) * np.sqrt(SAMPLE_RATE / voice.pitch)
    breath = _spectra(random.standard_normal(len(time)))
    spectra = (_spectra(pulses) + 0.1 * breath) * vowel * _glide(frames[:, 4], 3)
    spectra += breath * hiss * 0.4 * _glide(frames[:, 5], 3)

    pieces = np.fft.irfft(spectra) * _WINDOW
    samples = np.zeros((count + 1, _HOP))
    samples[:-1] += pieces[:, :_HOP]
    samples[1:] += pieces[:, _HOP:]
    return samples.ravel()[_HOP // 2 : -_HOP // 2]


# Applied before and after the filter, its squares sum to one.
_WINDOW = np.sin(np.pi * (np.arange(2 * _HOP) + 0.5) / (2 * _HOP))


def _spectra(samples: NDArray) -> NDArray:
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(samples, _HOP // 2), 2 * _HOP)
    return np.fft.rfft((windows[::_HOP] * _WINDOW).astype(np.float32))


def _glide(track: NDArray[np.float32], width: int) -> NDArray[np.float32]:
    """(frames,) to its moving average, (frames, 1)."""
    kernel = np.full(width, 1 / width, np.float32)
    return np.convolve(np.pad(track, width // 2, "edge"), kernel, "valid")[:, None]


def _coloured_noise(size: int, random: np.random.Generator) -> NDArray:
    """Unit-variance noise, anywhere from white to a rumble."""
    kernel = random.uniform(0, 0.9) ** np.arange(16)
    return np.convolve(random.standard_normal(size), kernel / np.linalg.norm(kernel), "same")
