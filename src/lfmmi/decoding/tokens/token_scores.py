"""How sure the network was of each token of a hypothesis, from which words get confidences."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from lfmmi.decoding.tokens.arrays import Array, as_scores, without_gradients
from lfmmi.decoding.tokens.hypothesis import Hypothesis
from lfmmi.decoding.tokens.protocols import TransducerScorer
from lfmmi.decoding.tokens.readers import Joint
from lfmmi.support.arrays import Floats, Ints


def ctc_token_scores(log_probs: Array, hypothesis: Hypothesis) -> Floats:
    """(tokens,) each one's highest log-probability in (frames, classes), up to the next token."""
    scores = as_scores(log_probs)
    bounds = pairwise([*hypothesis.frames, len(scores)])
    peaks = [
        scores[start : max(end, start + 1), token].max()
        for token, (start, end) in zip(hypothesis.tokens, bounds, strict=True)
    ]
    return np.array(peaks, np.float32)


@without_gradients()
def transducer_token_scores(
    scorer: TransducerScorer, encoded: Array, lengths: Ints, hypotheses: Sequence[Hypothesis]
) -> list[Floats]:
    """(tokens,) log-probabilities for one hypothesis of each of `encoded` (batch, frames, dims).

    A token's is among the labels alone, since a blank at its frame would only have put it off.
    """
    counts = np.array([len(hypothesis.tokens) for hypothesis in hypotheses])
    tokens, frames = np.zeros((2, len(counts), counts.max(initial=0)), np.int64)
    for row, hypothesis in enumerate(hypotheses):
        tokens[row, : counts[row]] = hypothesis.tokens
        frames[row, : counts[row]] = hypothesis.frames
    joint = Joint(scorer, encoded, lengths, beam=1, blank=0, eos=None, max_labels=None)
    scores = np.zeros(tokens.shape, np.float32)
    for step in range(tokens.shape[1]):
        (rows,) = (counts > step).nonzero()
        log_probs = joint.log_probs(rows, frames[rows, step])
        of_token = log_probs[np.arange(len(rows)), tokens[rows, step]]
        scores[rows, step] = of_token - np.logaddexp.reduce(log_probs[:, 1:], axis=1)
        joint.read(tokens[:, step])
    return [own[:count] for own, count in zip(scores, counts, strict=True)]
