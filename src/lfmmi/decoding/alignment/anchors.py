"""Which words of a long text can belong to each frame, so that alignment need not try them all.

An anchor is a run of tokens that the model heard with no text to guide it, that the text has
too, and around which the two are alike. The longest series of anchors that advances through both
fixes a band, with room for some of them to be wrong.
"""

from bisect import bisect_left
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from lfmmi.support.arrays import Ints

_MAX_ANCHOR_TOKENS = 24
_CONTEXT_TOKENS = 20  # On either side of an anchor, where the two must be alike.
_MIN_SIMILARITY = 0.5
_MAX_PLACES_PER_RUN = 8
# How far the band reaches past the anchors on either side.
_MARGIN_SECONDS = 10
_MARGIN_WORDS = 30
_MAX_REACH_WORDS = 400  # From the line through the anchors.
_MAX_WORDS_PER_SECOND = 8
_HASH_FACTOR = np.uint64(0x9E3779B97F4A7C15)


class Anchors(NamedTuple):
    """(anchors + 2,) each, from frame -1 and word 0 to the numbers of frames and of words."""

    frames: Ints
    words: Ints


def find_anchors(
    heard: Ints, heard_frames: Ints, written: Ints, written_words: Ints, shape: tuple[int, int]
) -> Anchors:
    """The longest series. A text so short that all of it can be tried gets none.

    Args:
        heard, heard_frames: (tokens,) the tokens in the audio, and the frame of each.
        written, written_words: (tokens,) those in the text, and the word of each.
        shape: the number of frames and of words.
    """
    frames, words = shape
    matches = _matches(heard, written) if words > _MAX_REACH_WORDS else []
    in_heard, in_written = _longest_series(matches)
    return Anchors(
        np.r_[-1, heard_frames[in_heard], frames], np.r_[0, written_words[in_written], words]
    )


def words_within_reach(anchors: Anchors, frame_seconds: float) -> Ints:
    """The words that may have been said.

    Where two anchors have far more text between them than time to say it, such as the chapters
    before the one that was recorded, only the words near either anchor are among them.
    """
    seconds = np.diff(anchors.frames) * frame_seconds
    reach = _MAX_REACH_WORDS + (_MAX_WORDS_PER_SECOND * seconds).astype(np.int64)
    is_near = np.ones(anchors.words[-1], bool)
    starts, ends = anchors.words[:-1] + reach, anchors.words[1:] - reach
    for start, end in zip(starts[starts < ends], ends[starts < ends], strict=True):
        is_near[start:end] = False
    return np.flatnonzero(is_near)


def word_band(anchors: Anchors, frame_seconds: float) -> tuple[Ints, Ints]:
    """(frames,) each: the first and the last gap between words to try, from 0 to `words`."""
    times, places = anchors
    frames, words = times[-1], places[-1]
    if words <= _MAX_REACH_WORDS:
        return np.zeros(frames, np.int64), np.full(frames, words)
    margin = round(_MARGIN_SECONDS / frame_seconds)
    early, late = np.arange(frames) - margin, np.arange(frames) + margin
    low = places[(np.searchsorted(times, early) - 2).clip(min=0)] - _MARGIN_WORDS
    high = places[(np.searchsorted(times, late) + 1).clip(max=len(times) - 1)] + _MARGIN_WORDS
    low = np.maximum(low, np.interp(early, times, places).astype(np.int64) - _MAX_REACH_WORDS)
    high = np.minimum(high, np.interp(late, times, places).astype(np.int64) + _MAX_REACH_WORDS)
    return low.clip(0, words), high.clip(0, words)


def _as_string(tokens: Ints) -> str:
    """A character for each token, since strings are quick to slice and compare."""
    return "".join(map(chr, tokens.tolist()))


def _run_hashes(tokens: Ints, size: int) -> Ints:
    """(tokens,) a hash of the run of `size` that starts at each. The last runs are cut short."""
    padded = np.pad(tokens + 1, (0, size)).astype(np.uint64)
    hashes = np.zeros(len(tokens), np.uint64)
    for offset in range(size):
        hashes *= _HASH_FACTOR
        hashes += padded[offset : offset + len(tokens)]
    return hashes.view(np.int64)


def _matches(heard: Ints, written: Ints) -> list[tuple[int, int]]:
    """Pairs of positions, with the first increasing and, where that repeats, the second falling."""
    from rapidfuzz.distance import Levenshtein  # Short texts need no anchors.

    if not len(heard) or not len(written):
        return []

    def distinct(size: int) -> int:
        return 1 + int(np.count_nonzero(np.diff(np.sort(_run_hashes(written, size)))))

    # Just long enough to tell most places apart, whether tokens are phones or words.
    most = distinct(_MAX_ANCHOR_TOKENS)
    size = next(size for size in range(2, _MAX_ANCHOR_TOKENS + 1) if 2 * distinct(size) >= most)
    heard_runs = _run_hashes(heard, size)[: 1 - size].tolist()
    written_runs = _run_hashes(written, size)[: 1 - size]
    shared = np.flatnonzero(np.isin(written_runs, heard_runs))
    places = defaultdict(list)
    for j, run in zip(shared.tolist(), written_runs[shared].tolist(), strict=True):
        places[run].append(j)
    heard_text, written_text = _as_string(heard), _as_string(written)
    found = []
    for i, run in enumerate(heard_runs):
        options = places.get(run, [])
        # A text that repeats itself is taken to keep pace with the audio.
        expected = bisect_left(options, i * len(written) // len(heard))
        first = max(expected - _MAX_PLACES_PER_RUN // 2, 0)
        for j in reversed(options[first : first + _MAX_PLACES_PER_RUN]):
            back, ahead = min(_CONTEXT_TOKENS, i, j), size + _CONTEXT_TOKENS
            pair = heard_text[i - back : i + ahead], written_text[j - back : j + ahead]
            if Levenshtein.normalized_similarity(*pair) >= _MIN_SIMILARITY:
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
