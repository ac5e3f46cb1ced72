"""Making more voices from few, by moving the formants and the pitch of log mel filterbanks.

Speed perturbation moves tempo, pitch and formants together. These move them apart, and cost one
small matrix product an utterance, so the features can stay cached.
"""

from __future__ import annotations

import numpy as np

from lfmmi.audio.features import FeatureConfig, Matrix
from lfmmi.audio.filterbank import FilterbankOptions, filter_edges, hertz_to_mel, mel_to_hertz
from lfmmi.support.arrays import Floats

_WARP_KNOTS = 4  # The warp is linear between so many random shifts.
_WARP_FADES = 400, 200  # Mels over which it falls to zero at the low end and at the high end.
_ENVELOPE_MELS = 215  # The envelope has one cosine for each so many mels. The rest is harmonics.
_RESOLVED_HERTZ = 900, 1300  # Filters show single harmonics up to the first, and none above.


def can_change_voice(features: FeatureConfig) -> bool:
    return features.kind == "fbank" and not features.options.get("use_energy")


class VoicePerturbation:
    """Vocal tract length perturbation, and a change of pitch.

    Args:
        warp: the most that any frequency moves, in mels.
        pitch: the most that the pitch moves, in semitones.
    """

    def __init__(self, features: FeatureConfig, warp: float, pitch: float) -> None:
        assert features.dims is not None and features.sample_rate is not None
        options = FilterbankOptions(**{"num_filters": features.dims, **features.options})
        self._warp, self._pitch = warp, pitch
        self._centres = centres = filter_edges(features.sample_rate, options)[1:-1]
        from_low, from_high = centres - centres[0], centres[-1] - centres
        fade = np.minimum(from_low / _WARP_FADES[0], from_high / _WARP_FADES[1])
        self._warp_fade = fade.clip(max=1)
        self._pitch_fade = np.interp(mel_to_hertz(centres), _RESOLVED_HERTZ, (1, 0))
        cosines = 1 + int(from_low[-1] / _ENVELOPE_MELS)
        self._envelope = _smoothing(len(centres), min(cosines, len(centres)))

    def __call__(self, features: Matrix, random: np.random.Generator) -> None:
        """Change a (frames, dims) matrix in place."""
        centres = self._centres
        knots = np.linspace(centres[0], centres[-1], _WARP_KNOTS)
        shifts = np.interp(centres, knots, random.uniform(-self._warp, self._warp, _WARP_KNOTS))
        warped = self._resampling(centres + shifts * self._warp_fade)

        factor = 2 ** (random.uniform(-self._pitch, self._pitch) / 12)
        shifts = hertz_to_mel(mel_to_hertz(centres) / factor) - centres
        harmonics = np.eye(len(centres)) - self._envelope
        pitched = self._envelope + harmonics @ self._resampling(centres + shifts * self._pitch_fade)
        features[:] = features @ (warped @ pitched).astype(np.float32)

    def _resampling(self, mels: Floats) -> Floats:
        """(dims, dims) the matrix that gives each filter the spectrum's value at `mels` (dims,)."""
        filters = np.arange(len(self._centres))
        positions = np.interp(mels, self._centres, filters)
        return (1 - np.abs(filters[:, None] - positions)).clip(min=0)


def _smoothing(dims: int, cosines: int) -> Floats:
    """(dims, dims) the projection on the first few cosines of the DCT-II."""
    basis = np.cos(np.pi / dims * (np.arange(dims)[:, None] + 0.5) * np.arange(cosines))
    basis /= np.linalg.norm(basis, axis=0)
    return basis @ basis.T
