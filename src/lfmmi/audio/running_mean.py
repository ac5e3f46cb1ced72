"""Mean normalisation of log filterbanks that never looks ahead, so that a model can stream.

The mean m is an exponential moving average in which frame x counts with the weight
w = exp(level(x) / 2), where level(x) is its mean log power. So speech counts for much more than
silence, and a long pause does not drag the mean down to the noise floor.

The mean has a level and a spectral shape. The level is subtracted whole, which makes the result
independent of the recording's gain. The shape of the first few frames is that of one phone, not of
the speaker or the channel, so it is trusted only as the effective number of frames n grows:

    n = (sum of w)^2 / (sum of w^2)
    result = x - level(m) - (m - level(m)) * n / (n + PRIOR_FRAMES)
"""

import numpy as np
from numpy.typing import NDArray

DECAY = 1 - 1 / 600  # Per frame: a time constant of six seconds.
PRIOR_FRAMES = 50
_BLOCK_FRAMES = 2048  # Over a block, DECAY ** -frames stays small.
_DECAYS = DECAY ** np.arange(1, _BLOCK_FRAMES + 1)[:, None]


class RunningMean:
    """Normalises one recording, whose frames may come in pieces of any size."""

    def __init__(self, dims: int) -> None:
        self._sums = np.zeros(dims + 2)  # The decayed sums of w x, w and w^2.

    def __call__(self, features: NDArray[np.float32]) -> NDArray[np.float32]:
        """Normalise the next (frames, dims)."""
        result = np.empty_like(features)
        for start in range(0, len(features), _BLOCK_FRAMES):
            block = slice(start, start + _BLOCK_FRAMES)
            result[block] = features[block] - self._means(features[block])
        return result

    def _means(self, features: NDArray[np.float32]) -> NDArray[np.float64]:
        """What to subtract from each of (frames, dims)."""
        weights = np.exp(0.5 * _levels(features))
        terms = np.concatenate([weights * features, weights, weights**2], axis=1)
        decay = _DECAYS[: len(features)]
        sums = decay * (self._sums + (terms / decay).cumsum(0))
        self._sums = sums[-1]
        total, squares = sums[:, -2:-1], sums[:, -1:]
        means = sums[:, :-2] / total
        level = _levels(means)
        frames = total**2 / squares
        return level + (means - level) * (frames / (frames + PRIOR_FRAMES))


def _levels(frames: NDArray[np.floating]) -> NDArray[np.float64]:
    """(frames, 1) the mean of each. For a stream's few frames, `mean` costs twice as much."""
    return np.add.reduce(frames, 1, np.float64, keepdims=True) / frames.shape[1]
