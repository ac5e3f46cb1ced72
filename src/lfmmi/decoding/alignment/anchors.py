"""Which words of a long text can belong to each frame, so that alignment need not try them all.

An anchor is a run of tokens that the model heard with no text to guide it, that the text has
too, and around which the two are alike. The longest series of anchors that advances through both
fixes a band, with room for some of them to be wrong.
"""

from bisect import bisect_left
from collections import defaultdict

import numpy as np
from rapidfuzz.distance import Levenshtein

from lfmmi.support.arrays import Ints

# In tokens.
_LONGEST_RUN = 24
_CONTEXT = 20
_LIKENESS = 0.5
_MOST_PLACES = 8
# How far the band reaches past the anchors on either side, and at most from the line through them.
_SECONDS = 10
_WORDS, _MOST_WORDS = 30, 400


def word_band(
    heard: Ints,
    heard_frames: Ints,
    written: Ints,
    written_words: Ints,
    shape: tuple[int, int],
    frame_seconds: float,
) -> tuple[Ints, Ints]:
    """(frames,) each: the first and the last gap between words to try, from 0 to `words`.

    Args:
        heard, heard_frames: (tokens,) the tokens in the audio, and the frame of each.
        written, written_words: (tokens,) those in the text, and the word of each.
        shape: the number of frames and of words.
    """
    frames, words = shape
    if words <= _MOST_WORDS:
        return np.zeros(frames, np.int64), np.full(frames, words)
    i, j = _longest_series(_anchors(*("".join(map(chr, x.tolist())) for x in (heard, written))))
    times, places = np.r_[-1, heard_frames[i], frames], np.r_[0, written_words[j], words]
    early, late = (np.arange(frames) + way * round(_SECONDS / frame_seconds) for way in (-1, 1))
    low = places[(np.searchsorted(times, early) - 2).clip(min=0)] - _WORDS
    high = places[(np.searchsorted(times, late) + 1).clip(max=len(times) - 1)] + _WORDS
    low = np.maximum(low, np.interp(early, times, places).astype(np.int64) - _MOST_WORDS)
    high = np.minimum(high, np.interp(late, times, places).astype(np.int64) + _MOST_WORDS)
    return low.clip(0, words), high.clip(0, words)


def _anchors(heard: str, written: str) -> list[tuple[int, int]]:
    """Pairs of positions, with the first increasing and, where that repeats, the second falling."""

    def distinct(size: int) -> int:
        return len({written[j : j + size] for j in range(len(written))})

    # Just long enough to tell most places apart, whether tokens are phones or words.
    most = distinct(_LONGEST_RUN)
    size = next(size for size in range(2, _LONGEST_RUN + 1) if 2 * distinct(size) >= most)
    places = defaultdict(list)
    for j in range(len(written) - size + 1):
        places[written[j : j + size]].append(j)
    found = []
    for i in range(len(heard) - size + 1):
        options = places.get(heard[i : i + size], [])
        # A text that repeats itself is taken to keep pace with the audio.
        first = max(bisect_left(options, i * len(written) // len(heard)) - _MOST_PLACES // 2, 0)
        for j in reversed(options[first : first + _MOST_PLACES]):
            back, ahead = min(_CONTEXT, i, j), size + _CONTEXT
            pair = heard[i - back : i + ahead], written[j - back : j + ahead]
            if Levenshtein.normalized_similarity(*pair) >= _LIKENESS:
                found.append((i, j))
    return found


def _longest_series(anchors: list[tuple[int, int]]) -> Ints:
    """(2, series) by patience sorting: `ends[n]` is the least j that ends a series of n + 1."""
    ends: list[int] = []
    lengths = []
    for _, j in anchors:
        lengths.append(bisect_left(ends, j))
        ends[lengths[-1] : lengths[-1] + 1] = [j]
    series: list[tuple[int, int]] = []
    for anchor, length in zip(reversed(anchors), reversed(lengths), strict=True):
        if length == len(ends) - 1 - len(series):
            series.append(anchor)
    return np.array(series[::-1], np.int64).reshape(-1, 2).T
