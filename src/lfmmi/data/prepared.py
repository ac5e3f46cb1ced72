"""Making a split ready to be batched: its features, its supervision, and what is left out."""

from __future__ import annotations

import logging
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from lfmmi.audio.features import FeatureConfig
from lfmmi.audio.reading import LONGEST_UTTERANCE, too_long
from lfmmi.data.batching.config import LoaderConfig
from lfmmi.data.batching.limits import Integers
from lfmmi.data.batching.training_set import TrainingSet
from lfmmi.data.corpus import Skip, Split, log_skips
from lfmmi.data.dataset import BatchDataset
from lfmmi.data.inputs.augment import AugmentConfig
from lfmmi.data.inputs.cached import FeatureSource
from lfmmi.data.inputs.on_the_fly import OnTheFlySource
from lfmmi.data.inputs.transforms import AudioAugmenter
from lfmmi.data.inputs.voices import can_change_voice
from lfmmi.data.model_inputs import ModelInputs
from lfmmi.data.skipping import (
    NOT_FINITE,
    TOO_SHORT,
    check_enough_is_left,
    frames_needed,
    skipped_audio_share,
    training_faults,
)
from lfmmi.data.supervision import compile_supervision, shortest_path
from lfmmi.data.unlabeled import with_transcribed_share
from lfmmi.errors import InputError

logger = logging.getLogger(__name__)

_AUDIO_SETTINGS = "augment.noise, reverb, volume and transforms"
_SAMPLE_SIZE = 64


@dataclass(frozen=True)
class PreparedSplit:
    """A split with its caches filled. `rows` are the utterances to use."""

    dataset: BatchDataset
    lengths: Integers
    rows: Integers
    skipped: list[Skip]
    training: TrainingSet | None = None

    @property
    def epoch_frames(self) -> int:
        """The frames of one epoch, at the original speed."""
        weights = self.dataset.split.weights
        lengths = self.lengths if weights is None else self.lengths * weights
        return round(lengths[self.rows].sum())

    def sample(self, size: int) -> Integers:
        """Up to `size` of `rows`, always the same ones, drawn in proportion to their weights."""
        random, weights = np.random.default_rng(0), self.dataset.split.weights
        if weights is None:
            return random.permutation(self.rows)[:size]
        # Waiting times: the first to end are a weighted draw without replacement.
        times = random.exponential(1 / weights[self.rows])
        return self.rows[np.argsort(times)[:size]]


def prepare_split(
    split: Split,
    inputs: ModelInputs,
    *,
    train: bool,
    cache_dir: Path,
    loader: LoaderConfig,
    augment: AugmentConfig,
    num_classes: int | None,
    seed: int,
) -> PreparedSplit:
    features = inputs.features
    is_text = features.kind == "none"
    if is_text and inputs.supervision == "numerators":
        raise InputError(f"{split.name} is plain text, which trains only model=lm.")
    if train and not is_text:
        _warn_of_unused_warps(augment, features)
    source = _feature_source(split, train, inputs, loader, augment, cache_dir, seed)
    versions = [] if source is None else [source.at_speed(compact=train)]
    if features.kind == "stored":  # The length of audio is checked as it is read.
        longest = int(versions[0].lengths.argmax())
        if versions[0].lengths[longest] * features.frame_shift > LONGEST_UTTERANCE + 1:
            raise split.utterance_error(longest, too_long(LONGEST_UTTERANCE))
    compiled = compile_supervision(
        split,
        inputs.lang,
        inputs.supervision,
        cache_dir,
        count_tokens=is_text,
        num_classes=num_classes,
        jobs=loader.prepare_jobs,
    )
    dataset = BatchDataset(split, versions, compiled, features, augment, inputs.subsampling, seed)
    # A language model also predicts the end symbol.
    lengths = compiled.lengths + 1 if is_text else versions[0].lengths
    if train:
        rows, skipped = _training_rows(dataset, lengths, inputs, loader)
        if split.model_labelled is not None:
            weighted = with_transcribed_share(split, rows, lengths, loader.transcribed_share)
            dataset = replace(dataset, split=weighted)
        needed = frames_needed(compiled.lengths, inputs)
        training = TrainingSet(dataset, rows, lengths, needed, source, loader)
        return PreparedSplit(training.dataset, lengths, rows, [*split.skipped, *skipped], training)
    skipped = split.skips_without_speech(lengths == 0, TOO_SHORT)
    log_skips(split.name, skipped)
    if not lengths.any():
        raise InputError(f"{split.name}: every utterance is {TOO_SHORT}. Check the audio.")
    return PreparedSplit(dataset, lengths, np.flatnonzero(lengths), [*split.skipped, *skipped])


def _training_rows(
    dataset: BatchDataset, lengths: Integers, inputs: ModelInputs, loader: LoaderConfig
) -> tuple[Integers, list[Skip]]:
    """The utterances to train on, and the transcribed ones that cannot be trained on."""
    split, supervision = dataset.split, dataset.supervision
    faults = training_faults(lengths, supervision.scorable, supervision.lengths, inputs, loader)
    usable = ~np.any(list(faults.values()), axis=0)
    transcribed = np.ones(len(split), bool)
    if split.model_labelled is not None:
        transcribed = ~np.array(split.model_labelled)
    for row in np.flatnonzero(~transcribed).tolist():
        # To learn silence wherever the model has heard no word would teach it to drop words.
        usable[row] &= bool(split.texts[row])
    skipped = [
        skip
        for reason, faulty in faults.items()
        for skip in split.skips(faulty & transcribed, reason)
    ]
    log_skips(split.name, skipped)
    rows = np.flatnonzero(usable & transcribed)
    # Chunks cannot be counted together with utterances, whose share was checked as they were cut.
    counted = skipped if split.extracted else [*split.skipped, *skipped]
    check_enough_is_left(
        [skip.reason for skip in counted],
        len(rows),
        loader.max_skipped,
        skipped_audio_share(int(lengths[rows].sum()), int(lengths[transcribed].sum()), inputs),
    )
    is_imported = inputs.features.kind == "stored" or split.numerators is not None
    if is_imported and not split.extracted and loader.max_skipped < 1:
        _check_sample(dataset, rows[:: len(rows) // _SAMPLE_SIZE + 1], lengths, inputs, loader)
    return np.flatnonzero(usable), skipped


def _check_sample(
    dataset: BatchDataset,
    rows: Integers,
    lengths: Integers,
    inputs: ModelInputs,
    loader: LoaderConfig,
) -> None:
    """Try a few stored features and imported numerators, which only training would else read."""
    min_output_frames = np.zeros(len(rows), np.int64)
    if dataset.split.numerators is not None and dataset.supervision.numerators is not None:
        graphs = dataset.supervision.numerators
        min_output_frames[:] = [shortest_path(graphs[row]) for row in rows.tolist()]
    in_vocabulary = np.ones(len(rows), bool)
    faults = training_faults(lengths[rows], in_vocabulary, min_output_frames, inputs, loader)
    reasons = {row: reason for reason, faulty in faults.items() for row in rows[faulty].tolist()}
    if inputs.features.kind == "stored":
        for row in rows.tolist():
            matrix = dataset.versions[0].matrices[row]
            if not len(matrix) or not np.isfinite(matrix).all():
                reasons.setdefault(row, NOT_FINITE)
    check_enough_is_left(
        list(reasons.values()),
        len(rows) - len(reasons),
        loader.max_skipped,
        what="sampled training utterances",
    )


def _warn_of_unused_warps(augment: AugmentConfig, features: FeatureConfig) -> None:
    """A recipe may bring them, so other features are no error."""
    if (augment.freq_warp or augment.pitch_shift) and not can_change_voice(features):
        logger.warning(
            "Ignoring augment.freq_warp and augment.pitch_shift, which need features.kind=fbank "
            "without use_energy."
        )
    if augment.time_warp and features.kind == "waveform":
        logger.warning("Ignoring augment.time_warp, since the model reads samples.")


def check_chunks(loader: LoaderConfig, augment: AugmentConfig) -> None:
    """Chunks need cached features, since each is normalised as part of its whole utterance."""
    if loader.on_the_fly or augment.changes_audio:
        raise InputError(
            "Chunks are cut from cached features, so they cannot go with loader.on_the_fly or "
            f"{_AUDIO_SETTINGS}. Drop chunks.frames, or augment the CutSet beforehand."
        )


def _feature_source(
    split: Split,
    train: bool,
    inputs: ModelInputs,
    loader: LoaderConfig,
    augment: AugmentConfig,
    cache_dir: Path,
    seed: int,
) -> FeatureSource | None:
    """None for plain text."""
    features, jobs = inputs.features, loader.prepare_jobs
    augmented = train and augment.changes_audio
    if augmented and features.kind in ("none", "stored") and not split.extracted:
        raise InputError(
            f"{_AUDIO_SETTINGS} need audio, and this model reads "
            f"{'text' if features.kind == 'none' else 'stored features'}. Unset them, or give "
            "data with audio and features.kind=fbank."
        )
    if split.extracted:
        check_chunks(loader, augment)
    if features.kind == "none":
        return None
    if features.kind == "stored" or split.extracted:
        return FeatureSource(split, features, cache_dir, jobs)
    if inputs.frozen and not (loader.on_the_fly or augmented):
        return FeatureSource(split, features, cache_dir, jobs, inputs.frozen)
    # A cache of the waveform would only be a copy of the audio.
    if loader.on_the_fly or augment.changes_audio or features.kind == "waveform":
        augmenter = AudioAugmenter(augment, seed, cache_dir) if augmented else None
        return OnTheFlySource(split, features, cache_dir, jobs, augmenter)
    return FeatureSource(split, features, cache_dir, jobs)
