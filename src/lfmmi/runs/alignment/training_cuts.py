"""Cutting an aligned recording into utterances to train on, without its doubtful parts."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from lfmmi.formats.results import Alignment

# In seconds.
_SHORTEST, _LONGEST = 1.0, 15.0
_PAUSE, _LONG_PAUSE = 0.2, 1.5
_PADDING = 0.25


def training_spans(alignment: Alignment, min_score: float) -> Iterator[tuple[float, float, slice]]:
    """Yield each utterance's start and end, and which of the alignment's words it has.

    A phrase is what lies between two pauses. It is left out whole if it has a word that scores
    under `min_score` or whose reading is unknown, or if a mismatch is in it or runs into it.
    """
    words = alignment.words
    if not words:
        return
    starts, ends = np.array([(word.start, word.end) for word in words]).T
    # For each gap between words, how far the silence after one word and before the next reaches.
    quiet_until, quiet_since = np.append(starts, alignment.duration), np.append(0.0, ends)
    is_clean = np.ones(len(words) + 1, bool)
    for each in alignment.mismatches:
        gap = int(np.searchsorted(ends, each.start, side="right"))
        is_clean[gap] = False
        if each.kind == "not_in_text":
            quiet_until[gap] = min(quiet_until[gap], each.start)
            quiet_since[gap] = max(quiet_since[gap], each.end)
    after, before = quiet_until[1:] - ends, starts - quiet_since[:-1]
    pauses = np.minimum(after[:-1], before[1:])

    def short_enough(first: int, end: int) -> Iterator[tuple[int, int]]:
        while end - first > 1 and ends[end - 1] - starts[first] > _LONGEST:
            reach = max(int(np.searchsorted(ends, starts[first] + _LONGEST)), first + 1)
            least = first + (reach - first) // 4
            cut = least + 1 + int(pauses[least:reach].argmax())
            yield first, cut
            first = cut
        yield first, end

    stretches: list[list[int]] = []
    for first, end in pairwise([0, *(np.flatnonzero(pauses >= _PAUSE) + 1).tolist(), len(words)]):
        if (
            is_clean[first + 1 : end].all()
            and (is_clean[first] or before[first] >= _PAUSE)
            and (is_clean[end] or after[end - 1] >= _PAUSE)
            and all(alignment.spoken[first:end])
            and min(word.score or 0.0 for word in words[first:end]) >= min_score
        ):
            goes_on = stretches and stretches[-1][1] == first and is_clean[first]
            if goes_on and before[first] < _LONG_PAUSE:
                stretches[-1][1] = end
            else:
                stretches.append([first, end])
    for first, end in (span for stretch in stretches for span in short_enough(*stretch)):
        start = starts[first] - min(_PADDING, before[first] / 2)
        finish = ends[end - 1] + min(_PADDING, after[end - 1] / 2)
        if finish - start >= _SHORTEST:
            yield round(float(start), 3), round(float(finish), 3), slice(first, end)
