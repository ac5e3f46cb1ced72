"""Reading every utterance of a split, to find all that training would stumble on."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from lfmmi.audio.features import Extractor
from lfmmi.audio.reading import load_utterance
from lfmmi.data.batching.allowed_lengths import padded_lengths, speeds_to_fit
from lfmmi.data.batching.config import LoaderConfig
from lfmmi.data.batching.limits import Integers
from lfmmi.data.batching.sampler import fixed_batches
from lfmmi.data.batching.weighted import WeightedSlots
from lfmmi.data.batching.workers import TaskLoader, worker_count
from lfmmi.data.corpus import Skip, Split
from lfmmi.data.inputs.cached import Features, FeatureSource, check_compatible
from lfmmi.data.model_inputs import ModelInputs
from lfmmi.data.skipping import (
    IMPOSSIBLE,
    NOT_FINITE,
    TOO_LONG,
    TOO_SHORT,
    UNKNOWN_WORDS,
    check_enough_is_left,
    skipped_audio_share,
    training_faults,
)
from lfmmi.data.supervision import imported_numerator, shortest_path, transcript_length
from lfmmi.errors import InputError
from lfmmi.support.progress import progress
from lfmmi.support.wording import counted

_BLOCK = 256
_DELETED = ", so its words count as deletions"


@dataclass
class Findings:
    """What was found in one split.

    Attributes:
        errors: what would stop a run.
        skipped: the utterances that a run would leave out.
        notes: those that it would keep, though something is amiss.
        unknown_words: the words that the units lack, with their counts.
        lengths: the frames, or tokens, of each utterance that a run would use.
        batches: how many they make. In training, that is in each epoch.
        padding: the share of the padded batches that is padding.
    """

    errors: list[str] = field(default_factory=list)
    skipped: list[Skip] = field(default_factory=list)
    notes: list[Skip] = field(default_factory=list)
    unknown_words: Counter[str] = field(default_factory=Counter)
    lengths: list[int] = field(default_factory=list)
    batches: int = 0
    padding: float = 0.0


@dataclass
class _Utterance:
    """What reading one utterance showed.

    Attributes:
        length: its frames, or tokens. None if it cannot be read.
        unknown_words: those that the units cannot spell.
        replaced_words: those that are read as the unknown word.
    """

    length: int | None = None
    min_output_frames: int = 0
    is_finite: bool = True
    unknown_words: list[str] = field(default_factory=list)
    replaced_words: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def inspect_split(
    split: Split,
    inputs: ModelInputs,
    loader: LoaderConfig,
    *,
    train: bool,
    num_classes: int | None = None,
    speeds: Sequence[float] = (1.0,),
) -> Findings:
    """Read all of a split.

    Args:
        num_classes: the score width that imported numerators must fit.
        speeds: those that training plays audio at.
    """
    found = Findings()
    for skip in split.skipped:
        is_deleted = skip.reference is not None and not train
        found.skipped.append(skip._replace(reason=skip.reason + _DELETED) if is_deleted else skip)
    if inputs.features.kind != "none":
        try:
            check_compatible(split, inputs.features)
        except InputError as error:
            found.errors.append(str(error))
            return found
    all_frames = 0
    skip_reasons = [skip.reason for skip in split.skipped]
    not_finite = 0
    used_rows = []
    for rows, utterances in _read_blocks(split, inputs, num_classes, loader.prepare_jobs):
        faults = _faults(utterances, inputs, loader)
        for row, utterance, fault in zip(rows, utterances, faults, strict=True):
            key, where = split.ids[row], split.origin(row)
            found.errors += utterance.errors
            found.unknown_words.update(utterance.unknown_words + utterance.replaced_words)
            found.notes += [Skip(key, note, where) for note in utterance.notes]
            all_frames += utterance.length or 0
            # Only training leaves out an utterance for its transcript or its length.
            if utterance.length == 0 and not train:
                reason = TOO_SHORT + _DELETED if split.transcribed else TOO_SHORT
                found.skipped.append(Skip(key, reason, where))
            elif fault is not None and train:
                found.skipped.append(Skip(key, _explained(fault, utterance, inputs), where))
                skip_reasons.append(fault)
            else:
                if fault not in (None, TOO_LONG):
                    found.notes.append(Skip(key, _explained(fault, utterance, inputs), where))
                if not utterance.is_finite:
                    found.notes.append(Skip(key, f"{NOT_FINITE}, so it is not scored", where))
                    not_finite += 1
                if utterance.length:
                    found.lengths.append(utterance.length)
                    used_rows.append(row)
    if train and not found.errors:
        try:
            check_enough_is_left(
                skip_reasons + [NOT_FINITE] * not_finite,
                len(found.lengths) - not_finite,
                loader.max_skipped,
                skipped_audio_share(sum(found.lengths), all_frames, inputs),
            )
        except InputError as error:
            found.errors.append(str(error))
    if found.lengths:
        lengths = np.array(found.lengths)
        if train:
            weights = None if split.weights is None else split.weights[used_rows]
            batches = _training_batches(lengths, weights, speeds, inputs, loader)
        else:
            batches = [lengths[batch] for batch in fixed_batches(lengths, loader.limits())]
        padded = sum(len(batch) * batch.max() for batch in batches)
        found.batches = len(batches)
        found.padding = float(1 - sum(batch.sum() for batch in batches) / padded)
    return found


def _read_blocks(
    split: Split, inputs: ModelInputs, num_classes: int | None, jobs: int | None
) -> Iterator[tuple[range, list[_Utterance]]]:
    blocks = [range(len(split))[start : start + _BLOCK] for start in range(0, len(split), _BLOCK)]
    reader = _Reader(split, inputs, num_classes)
    results = TaskLoader(reader, blocks, workers=worker_count(len(blocks), jobs))
    with progress(f"Reading {split.name}", len(split), "utterances") as advance:
        for rows, utterances in zip(blocks, results, strict=True):
            yield rows, utterances
            advance(len(rows))


def _faults(
    utterances: list[_Utterance], inputs: ModelInputs, loader: LoaderConfig
) -> list[str | None]:
    """Why training would skip each utterance, if it would."""
    faults = training_faults(
        np.array([utterance.length or 0 for utterance in utterances]),
        np.array([not utterance.unknown_words for utterance in utterances]),
        np.array([utterance.min_output_frames for utterance in utterances]),
        inputs,
        loader,
    )
    reasons: list[str | None] = [None] * len(utterances)
    for reason, faulty in faults.items():
        for index in np.flatnonzero(faulty).tolist():
            # Unreadable audio has no length to judge, and is an error already.
            if utterances[index].length is not None or reason == UNKNOWN_WORDS:
                reasons[index] = reason
    return reasons


def _explained(reason: str, utterance: _Utterance, inputs: ModelInputs) -> str:
    if reason == UNKNOWN_WORDS:
        return f"{reason}: {' '.join(utterance.unknown_words)}"
    if reason == IMPOSSIBLE:
        frames = counted(-(-(utterance.length or 0) // inputs.subsampling), "output frame")
        return f"{reason}: it has {frames}, and needs {utterance.min_output_frames}"
    if reason == TOO_LONG:
        return f"{reason}: {utterance.length}"
    return reason


def _training_batches(
    lengths: Integers,
    weights: NDArray[np.float64] | None,
    speeds: Sequence[float],
    inputs: ModelInputs,
    loader: LoaderConfig,
) -> list[Integers]:
    """The lengths in each batch of the first epoch.

    No audio is resampled here, so a length at another speed may be a frame off training's.
    """
    from_audio = inputs.features.kind not in ("none", "stored")
    if not from_audio:
        speeds = (1.0,)
    allowed = loader.lengths_for(lengths, speeds, inputs.subsampling)
    versions = []
    for speed in speeds:
        if from_audio and allowed is not None and loader.length_fit == "speed":
            versions.append(lengths / speeds_to_fit(lengths, speed, allowed))
        else:
            versions.append(lengths / speed)
    played = np.stack(versions, axis=1).round().astype(np.int64)
    # A speed that makes an utterance too long gives way to the original.
    fits = played <= loader.longest_training_utterance(inputs.subsampling)
    played = np.where(fits, played, lengths[:, None]).clip(min=1)
    if allowed is not None:
        played = padded_lengths(played.clip(max=allowed[-1]), allowed)
    slots = WeightedSlots(played, weights, seed=0)
    sampler = loader.sampler(slots.lengths)
    utterances, _ = slots.draw(epoch=0)
    return [played[utterances[batch], sampler.variants[batch]] for batch in sampler]


@dataclass
class _Reader:
    split: Split
    inputs: ModelInputs
    num_classes: int | None

    def __call__(self, rows: range) -> list[_Utterance]:
        return [self._read(row) for row in rows]

    def _read(self, row: int) -> _Utterance:
        utterance = _Utterance()
        # Each is tried even if the other fails, so that one run shows every problem.
        for read in (self._read_transcript, self._read_speech):
            try:
                read(row, utterance)
            except InputError as error:
                key = re.escape(self.split.ids[row])
                is_named = re.search(rf"(utterance|:) {key}(:| \(| is )", str(error))
                named = error if is_named else self.split.utterance_error(row, error)
                utterance.errors.append(str(named))
        return utterance

    def _read_transcript(self, row: int, utterance: _Utterance) -> None:
        lang, text = self.inputs.lang, self.split.texts[row]
        if self.split.numerators is not None:
            graph = imported_numerator(self.split, row, self.num_classes)
            utterance.min_output_frames = shortest_path(graph)
        elif lang is not None:
            is_text = self.inputs.features.kind == "none"
            length = transcript_length(text, lang, self.inputs.supervision, is_text)
            utterance.min_output_frames = length
            utterance.unknown_words = lang.unknown_words(text)
            utterance.replaced_words = lang.replaced_words(text)
            if utterance.replaced_words:
                words = " ".join(utterance.replaced_words)
                utterance.notes.append(f"read as the unknown word: {words}")
            if is_text:
                utterance.length = length + 1  # A language model also predicts the end symbol.

    def _read_speech(self, row: int, utterance: _Utterance) -> None:
        split, kind = self.split, self.inputs.features.kind
        if kind == "none":
            return
        if kind == "stored":
            assert split.num_frames is not None
            matrix = self._stored.matrices[row]
            if len(matrix) != split.num_frames[row]:
                listed = split.num_frames[row]
                utterance.notes.append(f"{len(matrix)} frames, but is listed with {listed}")
            utterance.length, utterance.is_finite = len(matrix), bool(np.isfinite(matrix).all())
        else:
            assert split.audio is not None
            samples, rate = load_utterance(split.audio[row])
            if rate != self._extractor.sample_rate:
                utterance.notes.append(f"resampled from {rate} to {self._extractor.sample_rate} Hz")
            if len(samples) and not samples.any():
                utterance.notes.append("every sample is zero")
            utterance.length, utterance.is_finite = self._extractor.inspect(samples, rate)

    @cached_property
    def _extractor(self) -> Extractor:
        return Extractor(self.inputs.features)

    @cached_property
    def _stored(self) -> Features:
        # Stored features are not cached.
        return FeatureSource(self.split, self.inputs.features, cache_dir="").at_speed()
