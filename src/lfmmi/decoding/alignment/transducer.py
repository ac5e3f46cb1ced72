"""Forced alignment with a transducer, through the protocol that its searches use.

Let best[u, t] be the best score of having emitted u labels and being at frame t:

    best[u, t] = max(best[u, t - 1] + blank[u, t - 1], best[u - 1, t] + label[u - 1, t])

With waited[u, t] the sum of blank[u, :t], a whole row of that is one running maximum:

    best[u, t] = waited[u, t] + max over s <= t of (best[u - 1, s] + label[u - 1, s] - waited[u, s])
"""

import numpy as np

from lfmmi.decoding.alignment.forced import Segment
from lfmmi.decoding.tokens.arrays import Array, without_gradients
from lfmmi.decoding.tokens.protocols import TransducerScorer
from lfmmi.decoding.tokens.readers import Joint
from lfmmi.errors import InputError
from lfmmi.lang.lang import Lang
from lfmmi.text.words import split_words

_MIN_LOG_PROB = -1e6  # Stands for -inf, which cannot be subtracted.


def align_transducer(
    scorer: TransducerScorer, lang: Lang, encoded: Array, text: str
) -> tuple[list[Segment], list[Segment]]:
    """The words and the tokens of `text` in `encoded` (frames, dims). A token lasts one frame."""
    tokens = lang.encode(text)
    frames, log_probs = best_emissions(scorer, encoded, tokens)
    units = [
        Segment(lang.tokens[token], frame, frame + 1, log_prob)
        for token, frame, log_prob in zip(tokens, frames, log_probs, strict=True)
    ]
    words: list[Segment] = []
    first = 0
    for word in split_words(text):
        if words and lang.units.separator:
            first += 1
        own = units[first : first + len(lang.encode(word))]
        score = sum(unit.score for unit in own) / len(own)
        words.append(Segment(word, own[0].start, own[-1].end, score))
        first += len(own)
    return words, units


@without_gradients()
def best_emissions(
    scorer: TransducerScorer, encoded: Array, tokens: list[int]
) -> tuple[list[int], list[float]]:
    """The frame and the log-probability of each token, on the best path through `encoded`."""
    if not len(encoded):
        raise InputError("The audio is too short to align. Check the recording.")
    joint = Joint(scorer, encoded[None], [len(encoded)], beam=1, blank=0, eos=None, max_labels=None)
    every_frame = np.arange(len(encoded))
    entering = np.where(every_frame == 0, 0.0, -np.inf)
    # For each row u and frame t: whether the best path to (u, t) emitted its last label at t.
    enters, label_log_probs = [], []
    for token in [*tokens, None]:
        log_probs = joint.log_probs(np.zeros_like(every_frame), every_frame)
        blanks = log_probs[:, 0].clip(min=_MIN_LOG_PROB).astype(np.float64)
        waited = blanks.cumsum() - blanks
        lead = entering - waited
        best_lead = np.maximum.accumulate(lead)
        enters.append(lead == best_lead)
        if token is not None:
            label_log_probs.append(log_probs[:, token].clip(min=_MIN_LOG_PROB))
            entering = waited + best_lead + label_log_probs[-1]
            joint.read(np.array([token], np.int64))
    frames, frame = [], len(encoded) - 1
    for row in reversed(enters[1:]):
        frame = int(np.flatnonzero(row[: frame + 1])[-1])
        frames.append(frame)
    frames.reverse()
    return frames, [float(row[frame]) for row, frame in zip(label_log_probs, frames, strict=True)]
