"""How well the words' confidences tell right words from wrong ones."""

from collections.abc import Iterable

import numpy as np

from lfmmi.evaluation.error_rates import align_words
from lfmmi.evaluation.records import Record

_BINS = 10


def judged_words(records: Iterable[Record]) -> tuple[np.ndarray, np.ndarray]:
    """(words,) each: the hypotheses' confidences, and whether the words are right."""
    confidences, right = [], []
    for record in records:
        if record.confidences:
            confidences += record.confidences
            right += [ours == wanted for wanted, ours in align_words(record) if ours]
    return np.array(confidences, float), np.array(right, bool)


def auc(confidences: np.ndarray, right: np.ndarray) -> float | None:
    """The chance that a right word has more confidence than a wrong one, where a tie is half."""
    if right.all() or not right.any():
        return None
    wrong = np.sort(confidences[~right])
    below = [np.searchsorted(wrong, confidences[right], side) for side in ("left", "right")]
    return float(np.mean(below) / len(wrong))


def calibration_bins(confidences: np.ndarray, right: np.ndarray) -> list[tuple[int, float, float]]:
    """For each tenth of the range that has words: their number, mean confidence and share right."""
    index = (confidences * _BINS).astype(int).clip(max=_BINS - 1)
    bins = []
    for number in np.unique(index):
        inside = index == number
        mean, share = confidences[inside].mean(), right[inside].mean()
        bins.append((int(inside.sum()), float(mean), float(share)))
    return bins
