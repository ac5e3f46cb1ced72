"""Scores of features that arrive bit by bit, from any network with a finite context.

The network runs on a window that holds the new frames and their context, and the outputs near the
window's edges, which lack theirs, are dropped. At the stream's two ends the window's edge is the
utterance's, so there too the scores are as offline. A network that returns a state is given that
in place of the left context.
"""

from __future__ import annotations

import numpy as np

from lfmmi.models.network import ContinuedScoreFunction
from lfmmi.support.arrays import Floats


class ScoreStream:
    """`context` is (left, right) in input frames, as `Encoder` defines it.

    Attributes:
        num_frames: the output frames so far, whether returned or skipped.
    """

    def __init__(
        self, function: ContinuedScoreFunction, subsampling: int, context: tuple[int, int]
    ) -> None:
        self._function, self._subsampling = function, subsampling
        left, self._right = context
        # A window starts where an output frame does, so this counts output frames.
        self._left_frames = -(-left // subsampling)
        self._window: Floats | None = None
        self._state: Floats | None = None
        self._num_done = 0  # The window's output frames that have been returned or skipped.
        self.num_frames = 0

    def accept(self, features: Floats, *, last: bool = False, skip: bool = False) -> Floats | None:
        """The next (frames, dims) to the next (output frames, classes), or None if none is due.

        With `skip`, those that are due are not wanted, and the network does not run.
        """
        window = features if self._window is None else np.concatenate([self._window, features])
        self._window, step, done = window, self._subsampling, self._num_done
        ready = -(-len(window) // step) if last else (len(window) - self._right) // step
        if ready <= done:
            return None
        self.num_frames += ready - done
        # The left context is kept even with a state, because a skip discards the state.
        self._num_done = min(ready, self._left_frames)
        self._window = window[(ready - self._num_done) * step :]
        if skip:
            self._state = None
            return None
        first = 0 if self._state is None else done
        scores, self._state = self._function(
            window[first * step : ready * step + self._right], self._state
        )
        return scores[done - first : ready - first]
