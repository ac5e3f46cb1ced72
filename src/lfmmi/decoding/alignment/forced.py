"""Forced alignment.

A segment's score is the mean over its frames of the log-posterior of the aligned token. For CTC
that is the network's own output. LF-MMI scores mean nothing frame by frame, so there it is the
token's occupancy in the denominator: how likely the token is at that frame, given all that the
denominator allows. Either way it is near 0 where the transcript is right, and far below where
it is not.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from lfmmi.errors import InputError
from lfmmi.graphs.graph import graph_from_fst
from lfmmi.kernels import get_backend
from lfmmi.kernels.interface import LeakyHmm
from lfmmi.lang.grammar.sentence import Sentence
from lfmmi.lang.lang import Lang
from lfmmi.losses.likelihood import best_path
from lfmmi.support.arrays import Floats, Ints
from lfmmi.text.words import split_words

LEAST_POSTERIOR = 1e-10  # So that one frame cannot outweigh a whole word.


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


def align(
    lang: Lang, scores: torch.Tensor | NDArray[Any], text: str, *, backend: str = "auto"
) -> FrameAlignment:
    """Align a transcript with one utterance's (frames, classes) scores."""
    values = torch.as_tensor(scores).detach().float()
    if values.dim() != 2 or values.shape[1] != lang.num_classes:
        raise InputError(f"Scores must be (frames, {lang.num_classes}), not {tuple(values.shape)}.")
    if not (values < torch.inf).all():
        raise InputError("The scores hold NaN or +inf. Check the audio and the model.")
    # The phone LM is left out: unsmoothed, it could forbid what was said.
    fst = lang.hmm.expand(Sentence.build(lang.spell(text), lang.units).fst())
    graph = graph_from_fst(fst, "The transcript")
    if len(values) < (graph.min_frames or 0):
        raise InputError(
            f"The transcript needs {graph.min_frames} output frames and the audio gives "
            f"{len(values)}. Check that they belong together."
        )
    if not len(values):
        return FrameAlignment([], [], 0.0)
    path = best_path(values[None], torch.tensor([len(values)]), graph, backend=backend)
    if path.score[0] == -torch.inf:
        raise InputError("No path spells the transcript. Check that it belongs to this audio.")
    arcs = path.arcs[0].cpu().numpy()
    tokens = lang.hmm.column_tokens[graph.label[arcs]]
    frame_scores = _log_posteriors(lang, values, tokens, backend)

    def segment(label: str, start: int, end: int) -> Segment:
        return Segment(label, start, end, float(frame_scores[start:end].mean()))

    outputs = fst.olabel[arcs]  # Word + 2 on a token's first frame; 1 between words.
    starts = np.flatnonzero(outputs)
    bounds = np.append(np.flatnonzero((outputs > 0) | (tokens == 0)), len(tokens))
    ends = bounds[np.searchsorted(bounds, starts, side="right")]
    phones = [
        segment(lang.units.name(tokens[start]), start, end)
        for start, end in zip(starts.tolist(), ends.tolist(), strict=True)
    ]
    written, words = split_words(text), []
    for output, group in groupby(phones, key=lambda phone: outputs[phone.start]):
        if output > 1:
            members = list(group)
            words.append(segment(written[output - 2], members[0].start, members[-1].end))
    return FrameAlignment(words, phones, float(frame_scores.mean()))


def _log_posteriors(lang: Lang, scores: torch.Tensor, tokens: Ints, backend: str) -> Floats:
    """(frames,) the log-posterior of each frame's token."""
    own = lang.hmm.column_tokens == tokens[:, None]
    return np.log((column_posteriors(lang, scores, backend) * own).sum(1).clip(LEAST_POSTERIOR, 1))


def column_posteriors(lang: Lang, scores: torch.Tensor, backend: str = "auto") -> Floats:
    """(frames, classes) for one utterance's (frames, classes) scores, whatever its text."""
    if not lang.mmi:
        return scores.softmax(1).cpu().numpy()
    occupancy = (
        get_backend(backend, scores.device)
        .denominator_sums(scores[None], torch.tensor([len(scores)]), _hmm(lang), occupancy=True)
        .occupancy
    )
    assert occupancy is not None
    return occupancy.scaled(scores.new_ones(1))[0].cpu().numpy()


@lru_cache(maxsize=1)
def _hmm(lang: Lang) -> LeakyHmm:
    """Kept between calls, with the layout that a backend makes for it."""
    return LeakyHmm(lang.denominator(), leak=1e-5, boundary="graph", clamp=30.0)
