"""How well the words' confidences tell right words from wrong ones."""

from collections.abc import Iterable

import numpy as np

from lfmmi.evaluation.error_rates import align_words
from lfmmi.evaluation.records import Record

_BINS = 10
_SIDE = 200  # Of the plot, in pixels.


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
    members = (index == each for each in np.unique(index))
    return [(int(m.sum()), float(confidences[m].mean()), float(right[m].mean())) for m in members]


def calibration_svg(bins: list[tuple[int, float, float]]) -> str:
    points = [(f"{_SIDE * x:.1f}", f"{_SIDE * (1 - y):.1f}") for _, x, y in bins]
    low, middle = _SIDE + 16, _SIDE // 2
    return (
        f'<svg role="img" aria-label="Calibration plot" style="width:18em" font-size="11" '
        f'fill="currentColor" text-anchor="middle" viewBox="-30 -10 {_SIDE + 40} {_SIDE + 35}">'
        f'<path d="M0 0V{_SIDE}H{_SIDE}M0 {_SIDE}L{_SIDE} 0" fill="none" stroke="#999"/>'
        f'<polyline points="{" ".join(map(",".join, points))}" fill="none" stroke="#2f62d6"/>'
        + "".join(f'<circle cx="{x}" cy="{y}" r="3" fill="#2f62d6"/>' for x, y in points)
        + f'<text x="-8" y="{low}">0</text><text x="{_SIDE}" y="{low}">1</text>'
        f'<text x="-12" y="4">1</text><text x="{middle}" y="{low}">confidence</text>'
        f'<text transform="translate(-10 {middle}) rotate(-90)">share right</text></svg>'
    )
