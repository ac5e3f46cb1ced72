"""Searches that take the best symbol at every step."""

import numpy as np
from numpy.typing import NDArray

from lfmmi.decoding.tokens.arrays import Array, best_columns, without_gradients
from lfmmi.decoding.tokens.checks import Lengths, check_column, check_maxima, checked_lengths
from lfmmi.decoding.tokens.hypothesis import Hypothesis
from lfmmi.decoding.tokens.protocols import TransducerScorer
from lfmmi.decoding.tokens.readers import Joint
from lfmmi.support.arrays import Floats, Ints


def ctc_greedy_search(log_probs: Array, lengths: Lengths, *, blank: int = 0) -> list[Hypothesis]:
    """Take each frame's best class, then drop repeats and blanks.

    Args:
        log_probs: (batch, frames, classes). Logits give the same tokens, with another score.
        lengths: (batch,)
        blank: the blank's column.

    Returns:
        One hypothesis an utterance, with the score of that single alignment.
    """
    sizes = checked_lengths("log_probs", log_probs, lengths)
    batch, frames, classes = log_probs.shape
    check_column("blank", blank, classes)
    is_inside = np.arange(frames) < sizes[:, None]
    best, symbols = best_columns(log_probs)
    best = np.where(is_inside, best, 0)
    check_maxima("log_probs", best, np.arange(batch), normalised=False)
    emitted = is_inside & (symbols != blank)
    emitted[:, 1:] &= symbols[:, 1:] != symbols[:, :-1]
    times = np.broadcast_to(np.arange(frames), symbols.shape)
    return _collect(symbols, times, emitted, best, finished=[True] * batch)


@without_gradients()
def transducer_greedy_search(
    scorer: TransducerScorer,
    encoded: Array,
    lengths: Lengths,
    *,
    blank: int = 0,
    eos: int | None = None,
    max_labels: int | None = None,
) -> list[Hypothesis]:
    """Take the best symbol until the last frame's blank, or the end symbol.

    The arguments are those of `transducer_beam_search`. A label beyond `max_labels` ends its
    hypothesis unfinished.

    Returns:
        One hypothesis an utterance, with the score of that single alignment.
    """
    joint = Joint(scorer, encoded, lengths, 1, blank, eos, max_labels)
    batch = len(encoded)
    frames, counts = np.zeros(batch, np.int64), np.zeros(batch, np.int64)
    is_cut_short = np.zeros(batch, np.bool_)
    is_going = joint.lengths > 0
    steps = [(np.full(batch, blank), frames, np.zeros(batch))]
    while len(rows := is_going.nonzero()[0]):
        log_probs = joint.log_probs(rows, frames[rows])
        symbols, best = np.full(batch, blank), np.zeros(batch)
        symbols[rows], best[rows] = log_probs.argmax(1), log_probs.max(1)
        is_label = symbols != blank
        if eos is not None:
            is_going &= symbols != eos
            is_label &= is_going
        counts += is_label
        is_cut_short |= counts > joint.max_labels
        labels = np.where(is_label & ~is_cut_short, symbols, blank)
        steps.append((labels, frames, np.where(is_cut_short, 0, best)))
        joint.read(labels)
        frames = frames + ~is_label
        is_going &= ~is_cut_short & (frames < joint.lengths)
    labels, times, scores = (np.stack(parts, 1) for parts in zip(*steps, strict=True))
    return _collect(labels, times, labels != blank, scores, finished=(~is_cut_short).tolist())


def _collect(
    symbols: Ints, frames: Ints, emitted: NDArray[np.bool_], scores: Floats, *, finished: list[bool]
) -> list[Hypothesis]:
    """Turn one path per utterance into hypotheses. The arrays are (batch, steps)."""
    totals = scores.sum(1, dtype=np.float64).tolist()
    return [
        Hypothesis(
            symbols[row, kept].tolist(), totals[row], frames[row, kept].tolist(), finished[row]
        )
        for row, kept in enumerate(emitted)
    ]
