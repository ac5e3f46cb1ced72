"""Speech that a model has labelled itself, in segments short enough to train on."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from lfmmi.batch import Batch
from lfmmi.formats.results import Interval, Transcription
from lfmmi.graphs.batch import GraphBatch
from lfmmi.graphs.graph import Graph
from lfmmi.lang.lang import Lang
from lfmmi.models.checkpoint import System
from lfmmi.support.arrays import Floats
from lfmmi.text.unspaced import join_words

MAX_SEGMENT_SECONDS = 20.0
_SPEECH_PAUSE_SECONDS = 1.0  # So much of a pause between words counts as speech.

_Part = tuple[float, float, Sequence[Interval]]  # Its start and end in seconds, and its words.


@dataclass(frozen=True)
class Segment:
    """An utterance or a part of one, with its best path's words as the transcript.

    Attributes:
        features: (frames, dims)
        confidences: (frames,) that of the word at each frame, and 1 between words.
        transcript: the `words` as a numerator or as tokens, whichever the model learns from.
        speech_seconds: its length, without long silences.
    """

    features: Floats
    confidences: Floats
    words: list[str]
    transcript: Graph | list[int]
    speech_seconds: float


def segments_of(system: System, features: Floats, heard: Transcription) -> Iterator[Segment]:
    """Cut one utterance's (frames, dims) between words. Parts with nothing to learn are dropped."""
    lang, shift = system.lang, system.features.frame_shift
    assert lang is not None
    confidences = np.ones(len(features), np.float32)
    for word in heard.words:
        if word.score is not None:
            confidences[round(word.start / shift) : round(word.end / shift)] = math.exp(word.score)
    # In a script with no spaces, a search over tokens gives a time to each character.
    join = " ".join if len(heard.words) == len(heard.text.split()) else join_words
    has_graphs = system.model.supervision == "numerators"
    for run in _known_runs(lang, len(features) * shift, heard.words):
        for start, end, words in _cut_at_pauses(*run):
            labels = [word.label for word in words]
            frames = slice(round(start / shift), round(end / shift))
            transcript = lang.numerator(join(labels)) if has_graphs else lang.encode(join(labels))
            yield Segment(
                features[frames], confidences[frames], labels, transcript, _speech_seconds(words)
            )


def _known_runs(lang: Lang, seconds: float, words: Sequence[Interval]) -> Iterator[_Part]:
    """The parts between any words that the search can write but `lang` cannot, as a phrase's."""
    start, first = 0.0, 0
    for index, word in enumerate(words):
        if lang.unknown_words(word.label):
            if index > first:
                yield start, word.start, words[first:index]
            start, first = word.end, index + 1
    if first < len(words):
        yield start, seconds, words[first:]


def _pauses(words: Sequence[Interval]) -> list[float]:
    return [after.start - before.end for before, after in pairwise(words)]


def _speech_seconds(words: Sequence[Interval]) -> float:
    silence = sum(max(pause - _SPEECH_PAUSE_SECONDS, 0) for pause in _pauses(words))
    return words[-1].end - words[0].start - silence


def _cut_at_pauses(start: float, end: float, words: Sequence[Interval]) -> Iterator[_Part]:
    """Cut at the longest pause near the middle. Unlike a cut by loudness, it splits no word."""
    if end - start <= MAX_SEGMENT_SECONDS or len(words) < 2:
        yield start, end, words
        return
    pauses = _pauses(words)
    margin = len(pauses) // 4
    last = max(range(margin, len(pauses) - margin), key=pauses.__getitem__)
    cut = words[last].end + pauses[last] / 2
    yield from _cut_at_pauses(start, cut, words[: last + 1])
    yield from _cut_at_pauses(cut, end, words[last + 1 :])


def batch_of(segments: Sequence[Segment]) -> Batch:
    features = [segment.features for segment in segments]
    transcripts = [segment.transcript for segment in segments]
    blank = [""] * len(features)
    batch = Batch(
        ids=blank,
        speakers=blank,
        texts=blank,
        features=pad_sequence([torch.from_numpy(matrix) for matrix in features], batch_first=True),
        lengths=torch.tensor([len(matrix) for matrix in features]),
        scorable=torch.ones(len(features), dtype=torch.bool),
    )
    if graphs := [graph for graph in transcripts if isinstance(graph, Graph)]:
        batch.numerators = GraphBatch(graphs)
    else:
        tokens = [torch.tensor(transcript) for transcript in transcripts]
        batch.targets = pad_sequence(tokens, batch_first=True)
        batch.target_lengths = torch.tensor([len(row) for row in tokens])
    return batch
