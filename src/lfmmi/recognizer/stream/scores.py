"""Scores of features that arrive bit by bit, from any network with a finite context.

The network has no state. Its ordinary function runs on a window that holds the new frames and
their context, and the outputs near the window's edges, which lack theirs, are dropped. At the
stream's two ends the window's edge is the utterance's, so there too the scores are as offline.
"""

from __future__ import annotations

import numpy as np

from lfmmi.models.network import ScoreFunction
from lfmmi.support.arrays import Floats


class ScoreStream:
    """`context` is (left, right) in input frames, as `Encoder` defines it."""

    def __init__(self, function: ScoreFunction, subsampling: int, context: tuple[int, int]) -> None:
        self._function, self._subsampling = function, subsampling
        left, self._right = context
        # A window starts where an output frame does, so this counts output frames.
        self._history = -(-left // subsampling)
        self._window: Floats | None = None
        self._num_done = 0  # The window's output frames that have been returned.

    def accept(self, features: Floats, *, last: bool = False) -> Floats | None:
        """The next (frames, dims) to the next (output frames, classes), or None if none is due."""
        window = features if self._window is None else np.concatenate([self._window, features])
        self._window, step = window, self._subsampling
        ready = -(-len(window) // step) if last else (len(window) - self._right) // step
        if ready <= self._num_done:
            return None
        if last:
            return self._function(window)[self._num_done :]
        scores = self._function(window[: ready * step + self._right])[self._num_done : ready]
        self._num_done = min(ready, self._history)
        self._window = window[(ready - self._num_done) * step :]
        return scores
