"""How well an aligned word fits the audio, as the log of a confidence.

The evidence is the log-posterior of the aligned token at each frame (see `posteriors`), which is
near 0 where the text is right. The constants were chosen on speakers outside the test set.
"""

import math
from collections.abc import Sequence
from statistics import fmean, median_high

from lfmmi.support.arrays import Floats

MIN_POSTERIOR = 1e-10  # So that one frame cannot outweigh a whole word.
MIN_SCORE = math.log(MIN_POSTERIOR)
FILLER_SCORE = math.log(0.2)  # A filler fits any speech, so nothing shows that its word was said.

_NEIGHBOURS = 3  # On either side.
_MIN_PASSAGE_SCORE = -1.0
_PASSAGE_WEIGHT, _MAX_PASSAGE_PENALTY = 2.0, 4.0


def word_score(frame_scores: Floats, token_scores: Sequence[float]) -> float:
    """Halfway between the means over its (frames,) and over its tokens.

    By frames alone, one long vowel that fits would hide the other tokens, squeezed into a frame
    each. By tokens alone, a token stretched over other sounds would count for little.
    """
    return (float(frame_scores.mean()) + fmean(token_scores)) / 2


def in_context(scores: Sequence[float]) -> list[float]:
    """Lower the scores of words in a passage that fits badly as a whole.

    Among text that was never said, one word in ten happens to fit some sound. The median leaves
    the neighbours of a single wrong word as they were.
    """
    lowered = []
    for index, score in enumerate(scores):
        passage = median_high(scores[max(index - _NEIGHBOURS, 0) : index + _NEIGHBOURS + 1])
        penalty = _PASSAGE_WEIGHT * max(_MIN_PASSAGE_SCORE - passage, 0.0)
        lowered.append(max(score - min(penalty, _MAX_PASSAGE_PENALTY), MIN_SCORE))
    return lowered
