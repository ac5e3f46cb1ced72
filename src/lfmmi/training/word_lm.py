"""The word LM of a run's training transcripts."""

from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lfmmi.lm.estimate import estimate_lm
from lfmmi.lm.mix import mix_lms
from lfmmi.lm.ngram import ArpaLm
from lfmmi.training.state_cache import cached_state, text_digest


def transcripts_lm(
    texts: Sequence[str], weights: NDArray[np.float64] | None, order: int, cache_dir: Path
) -> ArpaLm:
    """Estimate it, or read it from the cache.

    Args:
        weights: (utterances,) as in `Split`. Kneser-Ney's discounts need true counts, so each
            weight's texts get an LM of their own, whose share is that of their words in an epoch.
    """
    groups = [(texts, 1.0)] if weights is None else _by_weight(texts, weights)

    def estimate() -> dict[str, Any]:
        (first, total), *others = groups
        lm = estimate_lm(first, order)
        for group, words in others:
            total += words
            lm = mix_lms(lm, estimate_lm(group, order), words / total)
        return lm.state_dict()

    sources = [order, *((text_digest(group), words) for group, words in groups)]
    return ArpaLm.from_state_dict(cached_state(cache_dir, "word-lm", sources, estimate))


def _by_weight(
    texts: Sequence[str], weights: NDArray[np.float64]
) -> list[tuple[Sequence[str], float]]:
    """The texts of each weight, and the words of theirs that an epoch holds."""
    groups: list[tuple[Sequence[str], float]] = []
    for weight in np.unique(weights).tolist():
        group = list(compress(texts, weights == weight))
        if words := weight * sum(len(text.split()) for text in group):
            groups.append((group, words))
    return groups or [(texts, 1.0)]
