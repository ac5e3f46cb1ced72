"""Aligning a text of any length, which may lack some of the speech or hold words never said.

Each frame's scores are taken relative to their mean under the posteriors, which is about what
the best path would get with no text to follow. Right text then scores near 0, and wrong text far
below. Garbage, which stands for any sound, scores a fixed rate between the two during speech.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from lfmmi.decoding.alignment.anchors import word_band
from lfmmi.decoding.alignment.banded_viterbi import banded_best_path
from lfmmi.decoding.alignment.forced import MIN_POSTERIOR, Segment
from lfmmi.decoding.alignment.posteriors import checked_scores, column_posteriors, token_posteriors
from lfmmi.decoding.alignment.text_graph import BETWEEN_WORDS, FILLER, GARBAGE, TextGraph, TextWord
from lfmmi.lang.lang import Lang
from lfmmi.support.arrays import Floats, Ints
from lfmmi.support.masks import runs

FILLER_LABEL = "<unk>"
FILLER_SCORE = float(np.log(0.5))  # Nothing speaks for or against a word with no pronunciation.
LEAST_SCORE = float(np.log(MIN_POSTERIOR))
# In nats a second.
_GARBAGE, _FILLER, _GARBAGE_IN_A_PAUSE = 25.0, 20.0, 2.0
_OF_BLANKS = 0.7
_LEAST_RELATIVE = -12.0  # So that a very sure model does not drop a word for one letter.
# In seconds.
_AROUND_A_TOKEN = 0.12
_SHORTEST_WORD, _LONGEST_WORD = 0.06, 1.2
_SHORTEST_SPEECH = 0.2


@dataclass(frozen=True)
class Placed:
    """A word of the text, from frame `start` up to `end`. `reading` is None for any sound."""

    index: int
    start: int
    end: int
    score: float
    reading: int | None


@dataclass(frozen=True)
class LongAlignment:
    """`extra_speech` holds the frames of speech that the text lacks. Unsaid words are left out."""

    words: list[Placed]
    phones: list[Segment]
    extra_speech: list[tuple[int, int]]


@dataclass(frozen=True)
class _Frames:
    """What is kept of the network's output.

    Attributes:
        relative: (1 + frames, columns) for the graph's columns, with its dummy frame.
        log_posteriors: (frames, tokens) for `tokens`, those in the graph, sorted.
        heard: (frames,) the likeliest token, or 0 for a blank, silence or space.
    """

    relative: Floats
    log_posteriors: Floats
    tokens: Ints
    heard: Ints


def align_long(
    lang: Lang, pieces: Iterable[Any], words: Sequence[TextWord], frame_seconds: float
) -> LongAlignment:
    """Align `words` with the (frames, classes) scores of a recording's pieces, end to end."""
    graph = TextGraph(lang, words, frame_seconds)
    frames = _read_frames(lang, pieces, graph.columns)
    if not len(frames.heard):
        return LongAlignment([], [], [])
    return _align(lang, graph, frames, words, frame_seconds)


def _align(
    lang: Lang, graph: TextGraph, frames: _Frames, words: Sequence[TextWord], frame_seconds: float
) -> LongAlignment:
    heard, reach = frames.heard, round(_AROUND_A_TOKEN / frame_seconds)
    speech = np.convolve(heard > 0, np.ones(2 * reach + 1))[reach : reach + len(heard)] > 0
    cost = frame_seconds
    if lang.topology == "ctc" and speech.any():
        # With few tokens a second, blanks would pass over speech more cheaply than garbage.
        blanks = -frames.relative[1:, 0][speech].mean(dtype=np.float64)
        cost = np.clip(_OF_BLANKS * blanks / _GARBAGE, frame_seconds / 4, frame_seconds)
    frames.relative[:, -2] = -_FILLER * cost
    frames.relative[1:, -1] = -np.where(speech, _GARBAGE, _GARBAGE_IN_A_PAUSE) * cost
    onsets = np.flatnonzero((np.diff(heard, prepend=0) != 0) & (heard > 0))
    written = [
        (token, index)
        for index, word in enumerate(words)
        for spellings in (word.readings[0] if word.readings else ())
        for token in spellings[0].tokens
    ]
    tokens, owners = np.array(written, np.int64).reshape(-1, 2).T
    shape = len(heard), len(words)
    low, high = word_band(heard[onsets], onsets, tokens, owners, shape, frame_seconds)
    band = graph.gaps[np.r_[0, low]], graph.gaps[np.r_[high[0], high] + 1]
    path = banded_best_path(graph.arcs, frames.relative, *band)
    assert path is not None  # Garbage can read every frame, and skip every word.
    states = np.searchsorted(graph.arcs.offsets, path[1:], side="right") - 1
    return _segments(lang, graph, frames, states, words, frame_seconds)


def _read_frames(lang: Lang, pieces: Iterable[Any], columns: Ints) -> _Frames:
    column_tokens = lang.hmm.column_tokens
    tokens = np.unique(column_tokens[columns])
    gaps = [lang.units.silence or 0, lang.units.separator or 0]
    is_speech = ~np.isin(np.arange(len(lang.tokens)), gaps)
    # These grow in place, where a list of arrays would need its memory twice to be joined.
    relative, log_posteriors, heard = bytearray(2 * (len(columns) + 2)), bytearray(), bytearray()
    for piece in filter(len, pieces):
        scores = checked_scores(lang, piece)
        posteriors, values = column_posteriors(lang, scores), scores.clip(min=-1e4)
        own = values[:, columns] - (posteriors * values).sum(1, keepdims=True)
        relative += np.pad(own.clip(min=_LEAST_RELATIVE), ((0, 0), (0, 2))).astype("f2").tobytes()
        by_token = token_posteriors(lang, posteriors)
        kept = by_token[:, tokens].clip(MIN_POSTERIOR, 1)
        log_posteriors += np.log(kept).astype("f2").tobytes()
        best = by_token.argmax(1)
        heard += (best * is_speech[best]).tobytes()
    count = len(heard) // 8
    return _Frames(
        np.frombuffer(relative, "f2").reshape(1 + count, len(columns) + 2),
        np.frombuffer(log_posteriors, "f2").reshape(count, len(tokens)),
        tokens,
        np.frombuffer(heard, np.int64),
    )


def _segments(
    lang: Lang,
    graph: TextGraph,
    frames: _Frames,
    states: Ints,
    words: Sequence[TextWord],
    frame_seconds: float,
) -> LongAlignment:
    """From the state at each frame."""
    tokens, owners = graph.token[states], graph.word[states]
    column = np.searchsorted(frames.tokens, tokens).clip(max=len(frames.tokens) - 1)
    scores = frames.log_posteriors[np.arange(len(states)), column].astype(np.float64)
    scores[tokens == FILLER] = FILLER_SCORE
    changes = np.diff(np.where(tokens == FILLER, -2 - owners, states), prepend=-1, append=-1)
    phones = []
    spans: dict[int, tuple[int, int]] = {}
    for start, end in pairwise(np.flatnonzero(changes).tolist()):
        if (token := tokens[start]) > 0 or token == FILLER:
            label = FILLER_LABEL if token == FILLER else lang.units.name(token)
            phones.append(Segment(label, start, end, float(scores[start:end].mean())))
            if (index := int(owners[start])) != BETWEEN_WORDS:
                spans[index] = spans.get(index, (start,))[0], end
    placed = {}
    for index, (start, end) in spans.items():
        reading = int(graph.reading[states[start]])
        known = reading if reading < len(words[index].readings) else None
        placed[index] = Placed(index, start, end, float(scores[start:end].mean()), known)
    extra, indices, starts = [], [-1, *spans, len(words)], [start for start, _ in spans.values()]
    for start, end in runs(tokens == GARBAGE):
        sounds = start + np.flatnonzero(frames.heard[start:end])
        if not len(sounds):
            continue
        start, end = int(sounds[0]), int(sounds[-1]) + 1
        gap = int(np.searchsorted(starts, start))
        index, seconds = indices[gap] + 1, (end - start) * frame_seconds
        if indices[gap + 1] == index + 1 and _SHORTEST_WORD <= seconds <= _LONGEST_WORD:
            # One word in the place of another is a misreading: it keeps its place.
            placed[index] = Placed(index, start, end, LEAST_SCORE, None)
            phones.append(Segment(FILLER_LABEL, start, end, LEAST_SCORE))
        elif seconds >= _SHORTEST_SPEECH:
            extra.append((start, end))
    phones.sort(key=lambda phone: phone.start)
    return LongAlignment([placed[index] for index in sorted(placed)], phones, extra)
