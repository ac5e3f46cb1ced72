"""Forced alignment: every word of a transcript gets a time, whether it was said or not.

A token's score is the mean of its log-posterior over its frames. For a word's, see `confidence`.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from lfmmi.decoding.alignment.banded_viterbi import EPSILON, ArcsByTarget, banded_best_path
from lfmmi.decoding.alignment.confidence import MIN_POSTERIOR, word_score
from lfmmi.decoding.alignment.posteriors import checked_scores, column_posteriors, token_posteriors
from lfmmi.errors import InputError
from lfmmi.graphs.fst import Fst
from lfmmi.lang.grammar.sentence import SentenceAcceptor, fewest_frames
from lfmmi.lang.lang import Lang
from lfmmi.support.arrays import Floats, Ints
from lfmmi.text.words import split_words


@dataclass(frozen=True)
class Segment:
    """A word or token, from output frame `start` up to but not including `end`."""

    label: str
    start: int
    end: int
    score: float


@dataclass(frozen=True)
class FrameAlignment:
    """`phones` has every token, silence included. `score` is the mean over all the frames."""

    words: list[Segment]
    phones: list[Segment]
    score: float


def align(lang: Lang, scores: Any, text: str) -> FrameAlignment:
    """Align a transcript with one utterance's (frames, classes) scores, an array or a tensor."""
    values, spellings = checked_scores(lang, scores), lang.spell(text)
    if len(values) < (needed := fewest_frames(spellings, lang.units, lang.hmm)):
        raise InputError(
            f"The transcript needs {needed} output frames and the audio gives {len(values)}. "
            "Check that they belong together."
        )
    if not len(values):
        return FrameAlignment([], [], 0.0)
    # The phone LM is left out: unsmoothed, it could forbid what was said.
    fst = lang.hmm.expand(SentenceAcceptor.build(spellings, lang.units).fst())
    arcs = _best_path(fst, values)
    tokens = lang.hmm.column_tokens[fst.ilabel[arcs] - 1]
    posteriors = token_posteriors(lang, column_posteriors(lang, values))
    frame_scores = np.log(posteriors[np.arange(len(tokens)), tokens].clip(MIN_POSTERIOR, 1))

    outputs = fst.olabel[arcs]  # Word + 2 on a token's first frame; 1 between words.
    starts = np.flatnonzero(outputs)
    bounds = np.append(np.flatnonzero((outputs > 0) | (tokens == 0)), len(tokens))
    ends = bounds[np.searchsorted(bounds, starts, side="right")]
    phones = [
        Segment(lang.units.name(tokens[start]), start, end, float(frame_scores[start:end].mean()))
        for start, end in zip(starts.tolist(), ends.tolist(), strict=True)
    ]
    written, words = split_words(text), []
    for output, group in groupby(phones, key=lambda phone: outputs[phone.start]):
        if output > 1:
            members = list(group)
            start, end = members[0].start, members[-1].end
            score = word_score(frame_scores[start:end], [phone.score for phone in members])
            words.append(Segment(written[output - 2], start, end, score))
    return FrameAlignment(words, phones, float(frame_scores.mean()))


def _best_path(fst: Fst, scores: Floats) -> Ints:
    """(frames,) the arcs of an FST over columns + 1, which starts in state 0."""
    assert fst.start == 0
    # The search ends in the last state, so epsilons lead from each final state to a new one.
    finals, last = np.flatnonzero(fst.final_cost < np.inf), fst.num_states
    dst = np.append(fst.dst, np.full(len(finals), last))
    order = np.argsort(dst, kind="stable")
    arcs = ArcsByTarget(
        offsets=np.searchsorted(dst[order], np.arange(last + 2)).astype(np.int32),
        src=np.append(fst.src, finals)[order].astype(np.int32),
        column=np.append(fst.ilabel - 1, np.full(len(finals), EPSILON))[order].astype(np.int32),
        weight=-np.append(fst.cost, fst.final_cost[finals])[order].astype(np.float32),
    )
    every_state = np.zeros(len(scores), np.int64), np.full(len(scores), last + 1)
    path = banded_best_path(arcs, scores, *every_state)
    if path is None:
        raise InputError("No path spells the transcript. Check that it belongs to this audio.")
    return order[path]
