"""Aligning a text of any length, which may lack some of the speech or hold words never said.

Each frame's scores are taken relative to their mean under the posteriors, which is about what
the best path would get with no text to follow. Right text then scores near 0, and wrong text far
below. Garbage, which stands for any sound, scores a fixed rate between the two during speech.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from lfmmi.decoding.alignment.anchors import Anchors, find_anchors, word_band, words_within_reach
from lfmmi.decoding.alignment.banded_viterbi import banded_best_path
from lfmmi.decoding.alignment.confidence import FILLER_SCORE, MIN_POSTERIOR, MIN_SCORE, word_score
from lfmmi.decoding.alignment.forced import Segment
from lfmmi.decoding.alignment.posteriors import checked_scores, column_posteriors, token_posteriors
from lfmmi.decoding.alignment.text_graph import (
    BETWEEN_WORDS,
    FILLER,
    GARBAGE,
    TextGraph,
    TextWord,
    text_columns,
)
from lfmmi.lang.lang import Lang
from lfmmi.support.arrays import Floats, Ints
from lfmmi.support.masks import runs

FILLER_LABEL = "<unk>"
# Costs, in nats a second.
_GARBAGE_COST, _FILLER_COST, _GARBAGE_COST_IN_PAUSES = 25.0, 20.0, 2.0
_MAX_GARBAGE_TO_BLANK_COST = 0.7
_MIN_RELATIVE_SCORE = -12.0  # So that a very sure model does not drop a word for one letter.
_SPEECH_MARGIN_SECONDS = 0.12  # Around a token that was heard.
_MIN_WORD_SECONDS, _MAX_WORD_SECONDS = 0.06, 1.2
_MIN_EXTRA_SPEECH_SECONDS = 0.2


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
    columns = text_columns(lang, words)
    frames = _read_frames(lang, pieces, columns)
    if not len(frames.heard):
        return LongAlignment([], [], [])
    _score_garbage(lang, frames, frame_seconds)
    anchors = _anchors(frames.heard, words)
    kept = words_within_reach(anchors, frame_seconds)
    candidates = [words[index] for index in kept.tolist()]
    graph = TextGraph(lang, candidates, columns, frame_seconds)
    low, high = word_band(Anchors(anchors.frames, kept.searchsorted(anchors.words)), frame_seconds)
    band = graph.gaps[np.r_[0, low]], graph.gaps[np.r_[high[0], high] + 1]
    path = banded_best_path(graph.arcs, frames.relative, *band)
    assert path is not None  # Garbage can read every frame, and skip every word.
    states = np.searchsorted(graph.arcs.offsets, path[1:], side="right") - 1
    found, phones = _place_words(lang, graph, frames, states, candidates)
    placed = {kept.item(n): replace(word, index=kept.item(n)) for n, word in found.items()}

    extra_speech = []
    indices, starts = [-1, *placed, len(words)], [word.start for word in placed.values()]
    for start, end in _garbage_speech(graph.token[states], frames.heard):
        gap = bisect_left(starts, start)
        index, seconds = indices[gap] + 1, (end - start) * frame_seconds
        if indices[gap + 1] == index + 1 and _MIN_WORD_SECONDS <= seconds <= _MAX_WORD_SECONDS:
            # One word in the place of another is a misreading: it keeps its place.
            placed[index] = Placed(index, start, end, MIN_SCORE, None)
            phones.append(Segment(FILLER_LABEL, start, end, MIN_SCORE))
        elif seconds >= _MIN_EXTRA_SPEECH_SECONDS:
            extra_speech.append((start, end))
    phones.sort(key=lambda phone: phone.start)
    return LongAlignment([placed[index] for index in sorted(placed)], phones, extra_speech)


def _score_garbage(lang: Lang, frames: _Frames, frame_seconds: float) -> None:
    """Fill in the last two columns of `frames.relative`: the filler's and the garbage's."""
    heard, reach = frames.heard, round(_SPEECH_MARGIN_SECONDS / frame_seconds)
    is_speech = np.convolve(heard > 0, np.ones(2 * reach + 1))[reach : reach + len(heard)] > 0
    scale = frame_seconds
    if lang.topology == "ctc" and is_speech.any():
        # With few tokens a second, blanks would pass over speech more cheaply than garbage.
        blank_cost = -frames.relative[1:, 0][is_speech].mean(dtype=np.float64)
        scale = _MAX_GARBAGE_TO_BLANK_COST * blank_cost / _GARBAGE_COST
        scale = np.clip(scale, frame_seconds / 4, frame_seconds)
    frames.relative[:, -2] = -_FILLER_COST * scale
    frames.relative[1:, -1] = -np.where(is_speech, _GARBAGE_COST, _GARBAGE_COST_IN_PAUSES) * scale


def _anchors(heard: Ints, words: Sequence[TextWord]) -> Anchors:
    """Between the tokens that were heard and each word's likeliest spelling."""
    onsets = np.flatnonzero((np.diff(heard, prepend=0) != 0) & (heard > 0))
    written: list[int] = []
    ends = [0]
    for word in words:
        if word.readings:
            for spellings in word.readings[0]:
                written += spellings[0].tokens
        ends.append(len(written))
    owners = np.repeat(np.arange(len(words)), np.diff(ends))
    shape = len(heard), len(words)
    return find_anchors(heard[onsets], onsets, np.array(written, np.int64), owners, shape)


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
        relative += (
            np.pad(own.clip(min=_MIN_RELATIVE_SCORE), ((0, 0), (0, 2))).astype("f2").tobytes()
        )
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


def _place_words(
    lang: Lang, graph: TextGraph, frames: _Frames, states: Ints, words: Sequence[TextWord]
) -> tuple[dict[int, Placed], list[Segment]]:
    """The words by their index, and the phones, from the (frames,) states of the best path."""
    tokens, owners = graph.token[states], graph.word[states]
    column = np.searchsorted(frames.tokens, tokens).clip(max=len(frames.tokens) - 1)
    scores = frames.log_posteriors[np.arange(len(states)), column].astype(np.float64)
    scores[tokens == FILLER] = FILLER_SCORE
    # Each state is a phone, except that all the states of a word's filler are one.
    changes = np.diff(np.where(tokens == FILLER, -2 - owners, states), prepend=-1, append=-1)
    phones, by_word = [], defaultdict(list)
    for start, end in pairwise(np.flatnonzero(changes).tolist()):
        token = tokens[start]
        # A filler that lies in a pause stands for a word that was not said.
        if token > 0 or (token == FILLER and frames.heard[start:end].any()):
            label = FILLER_LABEL if token == FILLER else lang.units.name(token)
            phones.append(Segment(label, start, end, float(scores[start:end].mean())))
            by_word[int(owners[start])].append(phones[-1])
    by_word.pop(BETWEEN_WORDS, None)
    placed = {}
    for index, own in by_word.items():
        start, end = own[0].start, own[-1].end
        score = word_score(scores[start:end], [phone.score for phone in own])
        reading = int(graph.reading[states[start]])
        is_filler = reading == len(words[index].readings)
        placed[index] = Placed(index, start, end, score, None if is_filler else reading)
    return placed, phones


def _garbage_speech(tokens: Ints, heard: Ints) -> Iterator[tuple[int, int]]:
    """Each run of garbage in the path's (frames,) tokens, cut down to the speech in it."""
    for start, end in runs(tokens == GARBAGE):
        speech = start + np.flatnonzero(heard[start:end])
        if len(speech):
            yield int(speech[0]), int(speech[-1]) + 1
