"""Reading every utterance of a split, to find all that training would stumble on."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from lfmmi.audio.features import Extractor, FeatureConfig
from lfmmi.audio.reading import load_utterance
from lfmmi.data.batching.config import LoaderConfig
from lfmmi.data.batching.limits import Integers
from lfmmi.data.batching.sampler import fixed_batches
from lfmmi.data.batching.training_set import TOO_LONG
from lfmmi.data.batching.workers import TaskLoader, worker_count
from lfmmi.data.corpus import Skip, Split
from lfmmi.data.inputs.cached import TOO_SHORT, Features, FeatureSource, check_compatible
from lfmmi.data.supervision import IMPOSSIBLE, RULED_OUT
from lfmmi.errors import InputError
from lfmmi.lang.grammar.phone_lm import PhoneLm
from lfmmi.support.progress import progress

if TYPE_CHECKING:
    from lfmmi.lang.lang import Lang

_BLOCK = 256


@dataclass
class Findings:
    """What was found in one split.

    Attributes:
        errors: what would stop a run.
        skipped: the utterances that a run would leave out.
        notes: those that it would keep, though something is amiss.
        unknown_words: the words that the units lack, with their counts.
        lengths: the frames, or tokens, of each utterance that a run would use.
        batches: how many they make.
        padding: the share of the padded batches that is padding.
    """

    errors: list[str] = field(default_factory=list)
    skipped: list[Skip] = field(default_factory=list)
    notes: list[Skip] = field(default_factory=list)
    unknown_words: Counter[str] = field(default_factory=Counter)
    lengths: list[int] = field(default_factory=list)
    batches: int = 0
    padding: float = 0.0


class Setup(NamedTuple):
    """What the run's settings decide.

    Attributes:
        subsampling: None if the model puts no limit on how short an utterance may be.
        num_classes: the score width that imported numerators must fit.
    """

    features: FeatureConfig
    lang: Lang | None
    loader: LoaderConfig
    subsampling: int | None
    num_classes: int | None = None


def inspect_split(split: Split, setup: Setup, *, train: bool, jobs: int | None = None) -> Findings:
    """Only training leaves out an utterance for its transcript or its length."""
    total = Findings(skipped=list(split.skipped))
    if setup.features.kind != "none":
        try:
            check_compatible(split, setup.features)
        except InputError as error:
            total.errors.append(str(error))
            return total
    blocks = [range(len(split))[start : start + _BLOCK] for start in range(0, len(split), _BLOCK)]
    workers = worker_count(len(blocks), jobs)
    loader = TaskLoader(_Inspector(split, setup, train), blocks, workers=workers)
    with progress(f"Reading {split.name}", len(split), "utterances") as advance:
        for block, found in zip(blocks, loader, strict=True):
            total.errors += found.errors
            total.skipped += found.skipped
            total.notes += found.notes
            total.unknown_words += found.unknown_words
            total.lengths += found.lengths
            advance(len(block))
    if total.lengths:
        total.batches, total.padding = _batching(np.array(total.lengths), setup.loader, train)
    return total


def _batching(lengths: Integers, loader: LoaderConfig, train: bool) -> tuple[int, float]:
    if train:
        as_they_are = replace(loader, allowed_lengths=None, length_fit="pad")
        batches = list(as_they_are.sampler(lengths[:, None]))
    else:
        batches = fixed_batches(lengths, loader.limits())
    padded = sum(len(batch) * lengths[batch].max() for batch in batches)
    return len(batches), float(1 - lengths.sum() / padded)


@dataclass
class _Inspector:
    split: Split
    setup: Setup
    train: bool

    def __call__(self, rows: range) -> Findings:
        found = Findings()
        for row in rows:
            self._inspect(row, found)
        return found

    def _inspect(self, row: int, found: Findings) -> None:
        notes: list[str] = []
        faults: list[str] = []
        length = needed = None
        # Each is tried even if the other fails, so that one run shows every problem.
        try:
            needed = self._min_frames(row, found, notes, faults)
        except InputError as error:
            found.errors.append(self._named(row, error))
        try:
            length = self._length(row, notes)
        except InputError as error:
            found.errors.append(self._named(row, error))
        if length and needed is not None and self.setup.subsampling is not None:
            frames = -(-length // self.setup.subsampling)
            if frames < needed:
                faults.append(f"{IMPOSSIBLE}: it has {frames} output frames, and needs {needed}")
        if self.train and length and length > (self.setup.loader.limits().max_frames or length):
            faults.append(f"{TOO_LONG}: {length}")
        reasons = [TOO_SHORT] if length == 0 else faults if self.train else []
        key, where = self.split.ids[row], self.split.origin(row)
        if reasons:
            found.skipped.append(Skip(key, "; ".join(reasons), where))
        else:
            notes += faults
            found.lengths += [length] if length else []
        found.notes += [Skip(key, note, where) for note in notes]

    def _named(self, row: int, error: InputError) -> str:
        named = f" {self.split.ids[row]}" in str(error)
        return str(error if named else self.split.utterance_error(row, error))

    def _min_frames(
        self, row: int, found: Findings, notes: list[str], faults: list[str]
    ) -> int | None:
        lang, width = self.setup.lang, self.setup.num_classes
        if self.split.numerators is not None:
            graph = self.split.numerators[row]
            if width is not None and graph.num_classes > width:
                raise InputError(
                    f"its numerator has label {graph.num_classes}, but there are {width} pdfs."
                )
            if graph.min_frames is None:
                faults.append("its numerator has no path")
            return graph.min_frames
        if lang is None:
            return None
        text = self.split.texts[row]
        if words := lang.unknown_words(text):
            found.unknown_words.update(words)
            faults.append(f"unknown words: {' '.join(words)}")
            return None
        if words := lang.replaced_words(text):
            found.unknown_words.update(words)
            notes.append(f"read as the unknown word: {' '.join(words)}")
        if isinstance(lang.grammar, PhoneLm) and not lang.grammar.smoothed:
            faults += [] if lang.numerator(text).num_arcs else [RULED_OUT]
        return lang.min_frames(text)

    def _length(self, row: int, notes: list[str]) -> int | None:
        split, lang, kind = self.split, self.setup.lang, self.setup.features.kind
        if kind == "none":
            text = split.texts[row]
            return None if lang is None or lang.unknown_words(text) else len(lang.encode(text)) + 1
        if kind == "stored":
            assert split.num_frames is not None
            matrix = self._stored.matrices[row]
            if len(matrix) != split.num_frames[row]:
                notes.append(f"{len(matrix)} frames, but is listed with {split.num_frames[row]}")
        else:
            assert split.audio is not None
            samples, rate = load_utterance(split.audio[row])
            if rate != self._extractor.sample_rate:
                notes.append(f"resampled from {rate} to {self._extractor.sample_rate} Hz")
            if len(samples) and not samples.any():
                notes.append("every sample is zero")
            matrix = self._extractor(samples, rate)
        if not np.isfinite(matrix).all():
            notes.append("its features hold NaN or infinity, so it is not scored")
        return len(matrix)

    @cached_property
    def _extractor(self) -> Extractor:
        return Extractor(self.setup.features)

    @cached_property
    def _stored(self) -> Features:
        # Stored features are not cached.
        return FeatureSource(self.split, self.setup.features, cache_dir="").at_speed()
